"""Pictures of a descent."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .._fitting.fit import fit
from .._fitting.sweep import Sweep
from .._model.metrics import mse
from .._model.model import History, LinearModel
from ._canvas import labelled_axes, legend, on_host, one_column, single


def loss_curves(runs: Any, ax: Axes | None = None) -> Axes:
    """Loss by epoch: of a model, a `History`, a `Sweep`, or a list or dict of models."""
    curves: dict[Any, np.ndarray]
    if isinstance(runs, Sweep):
        names = [f"rate {rate:.3g}" for rate in on_host(runs.rates)]
        curves = dict(zip(names, single(runs.loss, 2).T, strict=True))
    else:
        named = runs if isinstance(runs, Mapping) else {None: runs}
        if isinstance(runs, list | tuple):
            named = {f"run {i}": run for i, run in enumerate(runs)}
        curves = {name: single(_history(run).loss, 1) for name, run in named.items()}
    ax = labelled_axes(ax, "epoch", "loss")
    if isinstance(runs, Sweep):
        ax.set_prop_cycle(color=plt.colormaps["viridis"](np.linspace(0, 0.9, len(curves))))
    lines = [ax.plot(loss)[0] for loss in curves.values()]
    ax.set_yscale("log")
    if len(curves) > 1:  # one run that blows up must not flatten the others
        start = max(loss[0] for loss in curves.values())
        least = min(np.nanmin(loss) for loss in curves.values())
        ax.set_ylim(least / 2 or None, min(ax.get_ylim()[1], 100 * start))
    if None not in curves:
        legend(ax, lines, list(curves))
    return ax


def descent_path(run: LinearModel | History, x: Any, y: Any, ax: Axes | None = None) -> Axes:
    """The steps of a one-feature descent (`keep_path=True`) over the contours of the MSE."""
    history, x, y = _history(run), one_column(x, "x"), one_column(y, "y")
    if history.coef is None:
        raise ValueError("This run kept no path. Fit with GradientDescent(keep_path=True).")
    steps = np.column_stack(
        [single(part, 1, "feature") for part in (history.coef, history.intercept)]
    )
    best = fit(x, y, missing="drop")
    least = mse(*(v[np.isfinite(x + y)] for v in (y, best.predict(x))))
    points = np.vstack([steps, [best.coef, best.intercept]])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = 0.25 * np.where(high > low, high - low, 1)
    slope, intercept = np.meshgrid(*np.linspace(low - margin, high + margin, 300).T)
    x = x[np.isfinite(x + y)]
    turn, lift = slope - best.coef, intercept - best.intercept
    excess = x.var() * turn**2 + (x.mean() * turn + lift) ** 2
    ax = labelled_axes(ax, "slope", "intercept")
    levels = least + excess.max() * np.geomspace(1e-4, 1, 13)
    ax.contour(slope, intercept, least + excess, levels, colors="0.75", linewidths=0.8)
    ax.plot(*steps.T, ".-", markersize=4, linewidth=1, label="descent")
    ax.plot(best.coef, best.intercept, "*", color="C1", markersize=14, label="closed form")
    ax.legend(loc="upper left")
    return ax


def learning_rates(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """The final loss at each rate of a sweep. Rates that diverged are crosses along the top."""
    order = np.argsort(on_host(sweep.rates))
    rates, final = on_host(sweep.rates)[order], single(sweep.loss, 2)[-1, order]
    failed = single(sweep.diverged, 1)[order] > 0
    ax = labelled_axes(ax, "learning rate", "final loss")
    ax.loglog(rates[~failed], final[~failed], "o-", label="stable")
    if failed.any():
        heights, along_top = np.full(failed.sum(), 0.96), ax.get_xaxis_transform()
        ax.plot(rates[failed], heights, "x", color="C3", transform=along_top, label="diverged")
    ax.legend(loc="lower left")
    return ax


def _history(run: LinearModel | History) -> History:
    if not isinstance(run, LinearModel | History):
        raise TypeError(
            f"Pass a model that descent fitted, or its history; got {type(run).__name__}."
        )
    history = run.history if isinstance(run, LinearModel) else run
    if history is None:
        raise ValueError("There is no history to draw. Fit with solver=GradientDescent().")
    return history
