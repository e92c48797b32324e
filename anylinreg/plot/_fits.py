"""Pictures of a fit: its line and its bands."""

import itertools
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.collections import PolyCollection
from matplotlib.colors import hsv_to_rgb, to_hex, to_rgb
from matplotlib.typing import ColorType

from .._backends import ArrayLike
from .._inference.inference import Inference
from .._model.model import LinearModel
from ._canvas import (
    GREY,
    dots,
    labelled_axes,
    line_style,
    on_host,
    one_column,
    single,
    update_legend,
)

_FITS: WeakKeyDictionary[Artist, tuple[tuple[float, float], ColorType]] = WeakKeyDictionary()
"""For each line and band drawn: the slope and intercept of its model, and its colour."""


def fitted_line(
    model: LinearModel, x: ArrayLike, y: ArrayLike, ax: Axes | None = None, **style: object
) -> Axes:
    """Draw the data of a one-feature model, and its line.

    On shared Axes each model gets its own colour, and the same data are drawn only once. Further
    data take a pale shade of their line's colour.

    Parameters
    ----------
    model : LinearModel
        A model of one feature and one target.
    x : array_like of shape (n,) or (n, 1)
        The feature. The line spans its range.
    y : array_like of shape (n,)
        The target.
    ax : Axes, optional
        See `anylinreg.plot`.
    **style
        See `anylinreg.plot`.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If the model or the data have several features, problems or targets.

    Examples
    --------
    >>> x, y, _ = alr.data.simulate(50, coef=3, intercept=7)
    >>> ax = alr.plot.fitted_line(alr.fit(x, y), x, y)
    >>> robust = alr.fit(x, y, loss=alr.Huber())
    >>> ax = alr.plot.fitted_line(robust, x, y, ax, color="black", label="Huber")
    """
    x, y = one_column(x, "x"), one_column(y, "y")
    slope, intercept = fit = _slope_and_intercept(model)
    ax = labelled_axes(ax, model._layout.column_labels(1)[0], model._layout.target_labels(1)[0])
    ends = np.array([np.nanmin(x), np.nanmax(x)])
    name = f"slope {slope:.4g}, intercept {intercept:.4g}"
    heights = single(model.to(np).predict(ends[:, None] if model._layout.feature_axis else ends), 1)
    look = line_style(style, label=name)
    if look.get("color") is None:
        look["color"] = _color_for(fit, ax)
    shown = [line.get_xydata() for line in ax.lines if line.get_linestyle() == "None"]
    if not any(np.array_equal(rows, np.column_stack([x, y]), equal_nan=True) for rows in shown):
        pale = to_hex(tuple(0.5 + 0.5 * np.array(to_rgb(look["color"]))))
        dots(ax, x, y, pale if shown else "C0")
    _FITS[ax.plot(ends, heights, **look)[0]] = fit, look["color"]
    update_legend(ax)
    return ax


def band(
    inference: Inference,
    x: ArrayLike,
    kind: Literal["mean", "prediction"] = "mean",
    ax: Axes | None = None,
    **style: object,
) -> Axes:
    """Draw the confidence or prediction band of a one-feature model.

    The band takes the colour of that model's `fitted_line`, if it is on the same Axes.

    Parameters
    ----------
    inference : Inference
        The result of `infer`. Its `level` is the band's coverage.
    x : array_like of shape (n,) or (n, 1)
        The feature. The band spans its range.
    kind : {"mean", "prediction"}, default "mean"
        "mean" bounds the line itself, and "prediction" a new observation.
    ax : Axes, optional
        See `anylinreg.plot`.
    **style
        See `anylinreg.plot`.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If `kind` is neither of those, or there are several features, problems or targets.

    Examples
    --------
    >>> x, y, _ = alr.data.simulate(50, coef=3, intercept=7)
    >>> model = alr.fit(x, y)
    >>> ax = alr.plot.fitted_line(model, x, y)
    >>> ax = alr.plot.band(alr.infer(model), x, "prediction", ax)
    """
    model, x = inference._model, one_column(x, "x")
    fit = _slope_and_intercept(model)
    grid = np.linspace(np.nanmin(x), np.nanmax(x), 200)
    points = grid[:, None] if model._layout.feature_axis else grid
    ends = on_host(inference.interval(points.tolist(), kind)).reshape(-1, 2)
    ax = labelled_axes(ax, model._layout.column_labels(1)[0], model._layout.target_labels(1)[0])
    name = f"{100 * inference.level:.4g}% {'confidence' if kind == 'mean' else 'prediction'} band"
    given = normalize_kwargs(style, PolyCollection)
    color = given.pop("color", None)
    color = _color_for(fit, ax) if color is None else color
    look: dict[str, Any] = {"facecolor": color, "edgecolor": color, "label": name}
    look["alpha"] = 0.3 if kind == "mean" else 0.12
    look["linewidth"] = 1 if given.keys() & {"edgecolor", "linestyle"} else 0
    look |= given
    _FITS[ax.fill_between(grid, *ends.T, **look)] = fit, look["facecolor"]
    update_legend(ax)
    return ax


def _slope_and_intercept(model: LinearModel) -> tuple[float, float]:
    return float(single(model.coef, 0, "feature")), float(single(model.intercept, 0, "feature"))


def _color_for(fit: tuple[float, float], ax: Axes) -> ColorType:
    """The colour that this fit has on the Axes, or else one that nothing there has."""
    drawn = [_FITS[artist] for artist in ax.get_children() if artist in _FITS]
    for other, color in reversed(drawn):
        if other == fit:
            return color
    taken = {to_hex(line.get_color()) for line in ax.lines} | {to_hex(c) for _, c in drawn}
    cycle = (f"C{i}" for i in range(1, 10))  # C0 is the data's
    hues = (to_hex(tuple(hsv_to_rgb((0.618 * i % 1, 0.9, 0.55)))) for i in range(500))
    return next((c for c in itertools.chain(cycle, hues) if to_hex(c) not in taken), GREY)
