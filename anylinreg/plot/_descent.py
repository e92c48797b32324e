"""Pictures of a descent."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from .._api.fit import fit
from .._api.sweep import Sweep
from .._backends import ArrayLike
from .._model.model import History, LinearModel
from ._canvas import (
    distinct_styles,
    labelled_axes,
    legend,
    line_style,
    on_host,
    one_column,
    single,
    update_legend,
)

type Run = LinearModel | History


def loss_curves(
    runs: Run | Sweep | Sequence[Run] | Mapping[Any, Run], ax: Axes | None = None, **style: object
) -> Axes:
    """Draw the loss against the epoch, on a logarithmic scale.

    Parameters
    ----------
    runs : LinearModel, History, Sweep, or a list or dict of models or histories
        The descents to draw. The keys of a dict name them in the legend. The rates of a sweep
        that diverged are dashed.
    ax : Axes, optional
        See `anylinreg.plot`.
    **style
        See `anylinreg.plot`. It applies to every curve.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    TypeError
        If a run is neither a model nor a history.
    ValueError
        If there are no runs, a model was not fitted by descent or has several problems or
        targets, or one `label` is given for several curves.

    Examples
    --------
    >>> x, y, _ = alr.data.simulate(50, coef=3, intercept=7)
    >>> plain = alr.fit(x, y, solver=alr.GradientDescent(0.1))
    >>> heavy = alr.fit(x, y, solver=alr.GradientDescent(0.1, momentum=0.5))
    >>> ax = alr.plot.loss_curves({"plain": plain, "momentum": heavy})
    """
    names, curves, looks = _sweep_curves(runs) if isinstance(runs, Sweep) else _run_curves(runs)
    if "label" in style and len(curves) > 1:
        raise ValueError(
            f"label names one curve, but there are {len(curves)}. Pass a dict of runs by name."
        )
    ax = labelled_axes(ax, "epoch", "loss")
    lines = [
        ax.plot(loss, **line_style(style, **look))[0]
        for loss, look in zip(curves, looks, strict=True)
    ]
    ax.set_yscale("log")
    start = max(loss[0] for loss in curves)
    if any((loss > 100 * start).any() for loss in curves) and len(curves) > 1:
        least = min(np.nanmin(loss) for loss in curves)
        ax.set_ylim(least / 2 or None, 100 * start)  # a run that blows up must not flatten the rest
    if "label" in style:
        update_legend(ax)
    elif names:
        legend(ax, lines, names)
    return ax


def descent_path(
    run: Run, x: ArrayLike, y: ArrayLike, ax: Axes | None = None, **style: object
) -> Axes:
    """Draw the steps of a one-feature descent over the contours of the mean squared error.

    A star marks the least-squares line. To see the true shape of the contours, call
    `ax.axis("equal")` afterwards.

    Parameters
    ----------
    run : LinearModel or History
        A descent with `keep_path=True`.
    x : array_like of shape (n,) or (n, 1)
        The feature that it was fitted on.
    y : array_like of shape (n,)
        The target that it was fitted on.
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
    TypeError
        If `run` is neither a model nor a history.
    ValueError
        If the run kept no path, or has several features, problems or targets.

    Warns
    -----
    RankWarning
        If `x` is constant, so that no one line is best.

    Examples
    --------
    >>> x, y, _ = alr.data.simulate(50, coef=3, intercept=7)
    >>> model = alr.fit(x, y, solver=alr.GradientDescent(0.1, keep_path=True))
    >>> ax = alr.plot.descent_path(model, x, y)
    """
    history, x, y = _history(run), one_column(x, "x"), one_column(y, "y")
    if history.coef is None:
        raise ValueError("This run kept no path. Fit with GradientDescent(keep_path=True).")
    steps = np.column_stack(
        [single(part, 1, "feature") for part in (history.coef, history.intercept)]
    )
    model = fit(x, y, missing="drop")
    best = np.array([model.coef, model.intercept])
    ax = labelled_axes(ax, "slope", "intercept")
    ax.plot(*steps.T, **line_style(style, marker=".", markersize=4, linewidth=1, label="descent"))
    if not any(np.array_equal(line.get_xydata(), [best]) for line in ax.lines):
        ax.plot(*best, "*", color="black", markersize=11, zorder=3, label="closed form")
        rings = list(best + _contours(x[np.isfinite(x + y)], steps - best))
        contours = LineCollection(rings, colors="0.75", linewidths=0.8, zorder=1)
        ax.add_collection(contours, autolim=False)
    ax.margins(0.25)
    update_legend(ax, "upper left")
    return ax


def learning_rates(sweep: Sweep, ax: Axes | None = None, **style: object) -> Axes:
    """Draw the final loss against the learning rate.

    A rate that diverged has no final loss, and is drawn as a dashed vertical line.

    Parameters
    ----------
    sweep : Sweep
        The result of `sweep_learning_rates`.
    ax : Axes, optional
        See `anylinreg.plot`.
    **style
        See `anylinreg.plot`. It applies to the line through the stable rates.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If the sweep has several problems or targets.

    Examples
    --------
    >>> x, y, _ = alr.data.simulate(50, coef=3, intercept=7)
    >>> ax = alr.plot.learning_rates(alr.sweep_learning_rates(x, y, [0.01, 0.1, 10]))
    """
    order = np.argsort(on_host(sweep.rates))
    rates, final = on_host(sweep.rates)[order], single(sweep.loss, 2)[-1, order]
    failed = single(sweep.diverged, 1)[order] > 0
    ax = labelled_axes(ax, "learning rate", "final loss")
    ax.set_xscale("log")
    if not failed.all():
        ax.plot(rates[~failed], final[~failed], **line_style(style, marker="o", label="stable"))
        ax.set_yscale("log")
    elif not ax.has_data():
        ax.set_yticks([])
    if failed.any():
        name = "every rate diverged" if failed.all() else "diverged"
        full_height = ax.get_xaxis_transform()
        ax.vlines(rates[failed], 0, 1, "C3", "dashed", label=name, transform=full_height)
    update_legend(ax)
    return ax


def _sweep_curves(sweep: Sweep) -> tuple[list[Any], list[np.ndarray], list[dict[str, Any]]]:
    """The name, losses and look of each rate."""
    rates, failed = on_host(sweep.rates), single(sweep.diverged, 1) > 0
    colors = plt.colormaps["viridis"](np.linspace(0, 0.9, len(rates)))
    names, looks = [], []
    for rate, diverged, color in zip(rates, failed, colors, strict=True):
        names.append(f"rate {rate:.3g}" + (", diverged" if diverged else ""))
        looks.append({"color": color, "linestyle": "--" if diverged else "-"})
    return names, list(single(sweep.loss, 2).T), looks


def _run_curves(runs: Any) -> tuple[list[Any], list[np.ndarray], list[dict[str, Any]]]:
    """The name, losses and look of each run. A lone run has no name."""
    if isinstance(runs, list | tuple):
        runs = {f"run {i}": run for i, run in enumerate(runs)}
    if not isinstance(runs, Mapping):
        return [], [single(_history(runs).loss, 1)], [{}]
    if not runs:
        raise ValueError("runs is empty. Pass at least one model that descent fitted.")
    curves = [single(_history(run).loss, 1) for run in runs.values()]
    return list(runs), curves, distinct_styles(len(runs)) if len(runs) > 10 else [{}] * len(runs)


def _contours(x: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Rings of equal MSE about its minimum, out to beyond these errors of slope and intercept.

    Errors of w and b add (std(x) w)² + (mean(x) w + b)² to the MSE, so each ring is an ellipse.
    Whole ellipses still fill the picture when the caller changes its limits or its aspect.
    """
    spread = x.std() or 1e-6 * (abs(x.mean()) or 1)  # a constant x gives parallel lines
    to_circle = np.array([[spread, x.mean()], [0, 1]])
    reach = np.nanmax(np.hypot(*(errors @ to_circle).T)) or 1
    angles = np.linspace(0, 2 * np.pi, 361)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.inv(to_circle)
    return reach * 1.5 ** np.arange(-9, 4)[:, None, None] * ring


def _history(run: Run) -> History:
    if not isinstance(run, LinearModel | History):
        raise TypeError(
            f"Pass a model that descent fitted, or its history; got {type(run).__name__}."
        )
    history = run.history if isinstance(run, LinearModel) else run
    if history is None:
        raise ValueError("There is no history to draw. Fit with solver=GradientDescent().")
    return history
