"""Pictures of the residuals."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy import special

from .._api.infer import infer
from .._backends import ArrayLike
from .._inputs.frames import pandas_index
from .._model.display import label
from .._model.model import LinearModel
from ._canvas import GREY, dots, labelled_axes, one_column, single


def residuals(
    model: LinearModel, X: ArrayLike, y: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the residuals against the predictions. A good fit shows a level band with no pattern.

    Parameters
    ----------
    model : LinearModel
        Any model of one target.
    X : array_like of shape (n, p) or (n,)
        The features, of training rows or of new ones.
    y : array_like of shape (n,), optional
        The target. A model of a formula finds it in the frame.
    ax : Axes, optional
        See `anylinreg.plot`.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If `X` lacks the model's features, or there are several problems or targets.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(50, 3)
    >>> ax = alr.plot.residuals(alr.fit(X, y), X, y)
    """
    prediction = single(model.predict(X), 1)
    ax = labelled_axes(ax, "prediction", "residual")
    dots(ax, prediction, _errors(model, X, y))
    ax.axhline(0, color=GREY, linewidth=1)
    return ax


def qq(
    model: LinearModel,
    X: ArrayLike,
    y: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the studentised residuals against normal quantiles.

    A studentised residual is a residual divided by its standard error. If the noise is normal,
    the points lie along the line.

    Parameters
    ----------
    model : LinearModel
        An unpenalised least-squares fit.
    X : array_like of shape (n, p) or (n,)
        The features that it was fitted on.
    y : array_like of shape (n,), optional
        The target that it was fitted on. A model of a formula finds it in the frame.
    weights : array_like of shape (n,), optional
        The sample weights of the fit, if it had any.
    ax : Axes, optional
        See `anylinreg.plot`.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If `infer` refuses the model or the rows, or there are several problems or targets.

    Warns
    -----
    RuntimeWarning
        If the fit is exact, so that the residuals are only rounding.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(50, 3)
    >>> ax = alr.plot.qq(alr.fit(X, y), X, y)
    """
    values = np.sort(_influence(model, X, y, weights)[1])
    ax = labelled_axes(ax, "normal quantile", "studentised residual")
    dots(ax, special.ndtri((np.arange(len(values)) + 0.5) / len(values)), values)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=1)
    return ax


def leverage(
    model: LinearModel,
    X: ArrayLike,
    y: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the studentised residuals against leverage.

    A row has high leverage if its features are unusual. The three rows of largest Cook's distance
    are labelled, by their pandas index or else by position.

    Parameters
    ----------
    model : LinearModel
        An unpenalised least-squares fit.
    X : array_like of shape (n, p) or (n,)
        The features that it was fitted on.
    y : array_like of shape (n,), optional
        The target that it was fitted on. A model of a formula finds it in the frame.
    weights : array_like of shape (n,), optional
        The sample weights of the fit, if it had any.
    ax : Axes, optional
        See `anylinreg.plot`.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If `infer` refuses the model or the rows, or there are several problems or targets.

    Warns
    -----
    RuntimeWarning
        If the fit is exact, so that the residuals are only rounding.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(50, 3)
    >>> ax = alr.plot.leverage(alr.fit(X, y), X, y)
    """
    hat, values, rows = _influence(model, X, y, weights)
    index = pandas_index(X, y)
    ax = labelled_axes(ax, "leverage", "studentised residual")
    dots(ax, hat, values)
    ax.axhline(0, color=GREY, linewidth=1)
    worst = np.argsort(values**2 * hat / (1 - hat))[-3:]
    # A higher point's label is raised by a line more, so no two meet at any size of figure.
    line = 1.3 * plt.rcParams["font.size"]
    lifts = line * (np.argsort(np.argsort(values[worst])) - 1)
    for i, lift in zip(worst, lifts, strict=True):
        on_right = hat[i] > (hat.min() + hat.max()) / 2
        ax.annotate(
            label(rows[i] if index is None else index[[rows[i]]].tolist()[0]),
            (hat[i], values[i]),
            xytext=(-16 if on_right else 16, lift),
            textcoords="offset points",
            ha="right" if on_right else "left",
            va="center",
            arrowprops={"arrowstyle": "-", "color": GREY, "relpos": (int(on_right), 0.5)},
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
            parse_math=False,
        )
    ax.margins(y=0.2)
    return ax


def diagnostics(
    model: LinearModel,
    X: ArrayLike,
    y: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    axes: Sequence[Axes] | np.ndarray | None = None,
) -> Sequence[Axes] | np.ndarray:
    """Draw `residuals`, `qq` and `leverage` side by side.

    Parameters
    ----------
    model : LinearModel
        An unpenalised least-squares fit.
    X : array_like of shape (n, p) or (n,)
        The features that it was fitted on.
    y : array_like of shape (n,), optional
        The target that it was fitted on. A model of a formula finds it in the frame.
    weights : array_like of shape (n,), optional
        The sample weights of the fit, if it had any.
    axes : sequence of three Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    sequence of three Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If `infer` refuses the model or the rows, or there are several problems or targets.

    Warns
    -----
    RuntimeWarning
        If the fit is exact, so that the residuals are only rounding.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(50, 3)
    >>> left, middle, right = alr.plot.diagnostics(alr.fit(X, y), X, y)
    """
    axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")[1] if axes is None else axes
    residuals(model, X, y, axes[0])
    qq(model, X, y, weights, axes[1])
    leverage(model, X, y, weights, axes[2])
    return axes


def _errors(model: LinearModel, X: Any, y: Any) -> np.ndarray:
    if y is None:
        return single(model.residuals(X), 1)
    return one_column(y, "y") - single(model.predict(X), 1)


def _influence(model: LinearModel, X: Any, y: Any, weights: Any) -> tuple[np.ndarray, ...]:
    """The leverage, studentised residual and number of each row that has them."""
    result = infer(model, X, y, weights)
    if result.leverage is None:
        raise ValueError(
            "Leverage needs one least-squares fit, with no absorbed effects or instruments. "
            "For this model, use plot.residuals."
        )
    hat, cooks = single(result.leverage, 1), single(result.cooks, 1)
    rows = np.flatnonzero((hat > 0) & np.isfinite(cooks))
    sign = np.sign(_errors(model, X, y))[rows]
    return hat[rows], sign * np.sqrt(cooks[rows] * hat.sum() * (1 - hat[rows]) / hat[rows]), rows
