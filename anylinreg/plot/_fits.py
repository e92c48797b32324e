"""Pictures of a fit: its line, its bands and its coefficients."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .._inference.inference import Inference
from .._model.display import label
from .._model.model import LinearModel
from ._canvas import GREY, dots, labelled_axes, legend, on_host, one_column, single


def fitted_line(model: LinearModel, x: Any, y: Any, ax: Axes | None = None) -> Axes:
    """The data of a one-feature model, and its line."""
    x, y = one_column(x, "x"), one_column(y, "y")
    slope, intercept = (single(part, 0, "feature") for part in (model.coef, model.intercept))
    ax = labelled_axes(ax, model._layout.column_labels(1)[0], model._layout.target_labels(1)[0])
    dots(ax, x, y)
    ends = np.array([np.nanmin(x), np.nanmax(x)])
    name = f"slope {slope:.4g}, intercept {intercept:.4g}"
    heights = single(model.to(np).predict(ends[:, None] if model._layout.feature_axis else ends), 1)
    ax.plot(ends, heights, color="C1", label=name)
    ax.legend()
    return ax


def band(inference: Inference, x: Any, kind: str = "mean", ax: Axes | None = None) -> Axes:
    """The confidence band, or with `kind="prediction"` the prediction band, over the range of x."""
    model, x = inference._model, one_column(x, "x")
    single(model.coef, 0, "feature")
    grid = np.linspace(np.nanmin(x), np.nanmax(x), 200)
    points = grid[:, None] if model._layout.feature_axis else grid
    ends = on_host(inference.interval(points.tolist(), kind)).reshape(-1, 2)
    ax = labelled_axes(ax, model._layout.column_labels(1)[0], model._layout.target_labels(1)[0])
    name = f"{100 * inference.level:.4g}% {'confidence' if kind == 'mean' else 'prediction'} band"
    alpha = 0.3 if kind == "mean" else 0.12
    ax.fill_between(grid, *ends.T, color="C1", alpha=alpha, linewidth=0, label=name)
    ax.legend()
    return ax


def coefficients(inference: Inference, ax: Axes | None = None) -> Axes:
    """Each coefficient with its confidence interval. The intercept is left out."""
    skip = int(inference._model._fit_intercept)
    values = single(inference.params, 1)[skip:]
    low, high = on_host(inference.conf_int).reshape(-1, 2)[skip:].T
    if ax is None:
        ax = plt.subplots(figsize=(6.4, 1.2 + 0.25 * len(values)), layout="constrained")[1]
    labelled_axes(ax, f"coefficient, with {100 * inference.level:.4g}% interval", "")
    places = -np.arange(len(values))
    ax.set_ylim(0.4 - len(values), 0.6)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.hlines(places, low, high)
    ax.plot(values, places, "o", markersize=4)
    ax.set_yticks(places, [label(name) for name in inference.names[skip:]], parse_math=False)
    return ax


def penalty_path(path: LinearModel, ax: Axes | None = None) -> Axes:
    """Each coefficient of a `fit_path` against its penalty."""
    name = next((name for name in ("l1", "l2") if np.ndim(on_host(getattr(path, name))) == 1), None)
    if name is None or len(path._batch) != 1:
        raise ValueError("penalty_path draws the result of fit_path on one problem.")
    grid, coef = on_host(getattr(path, name)), single(path._line[0], 2)
    order = np.argsort(grid)
    ax = labelled_axes(ax, name, "coefficient")
    lines = ax.plot(grid[order], coef[order])
    if grid.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=grid[grid > 0].min(initial=1))
    if len(lines) <= 10:
        legend(ax, lines, path._layout.column_labels(len(lines)))
    return ax
