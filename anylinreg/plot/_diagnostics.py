"""Pictures of the residuals."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy import special

from .._inference.infer import infer
from .._inputs.frames import pandas_index
from .._model.display import label
from .._model.model import LinearModel
from ._canvas import GREY, dots, labelled_axes, one_column, single


def residuals(model: LinearModel, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Residuals against predictions. A good fit shows a level band with no pattern."""
    prediction = single(model.predict(X), 1)
    ax = labelled_axes(ax, "prediction", "residual")
    dots(ax, prediction, one_column(y, "y") - prediction)
    ax.axhline(0, color=GREY, linewidth=1)
    return ax


def qq(model: LinearModel, X: Any, y: Any, weights: Any = None, ax: Axes | None = None) -> Axes:
    """Studentised residuals against normal quantiles. Normal noise lies along the line."""
    values = np.sort(_influence(model, X, y, weights)[1])
    ax = labelled_axes(ax, "normal quantile", "studentised residual")
    dots(ax, special.ndtri((np.arange(len(values)) + 0.5) / len(values)), values)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=1)
    return ax


def leverage(
    model: LinearModel, X: Any, y: Any, weights: Any = None, ax: Axes | None = None
) -> Axes:
    """Studentised residuals against leverage. The three rows of most influence are labelled,
    by their pandas index or else by position."""
    hat, values, rows = _influence(model, X, y, weights)
    index = pandas_index(X, y)
    ax = labelled_axes(ax, "leverage", "studentised residual")
    dots(ax, hat, values)
    ax.axhline(0, color=GREY, linewidth=1)
    for i in np.argsort(values**2 * hat / (1 - hat))[-3:]:
        name = label(rows[i] if index is None else index[[rows[i]]].tolist()[0])
        place = {"xytext": (-4, 3), "textcoords": "offset points", "ha": "right"}
        ax.annotate(name, (hat[i], values[i]), parse_math=False, **place)  # type: ignore[arg-type]
    return ax


def diagnostics(model: LinearModel, X: Any, y: Any, weights: Any = None, axes: Any = None) -> Any:
    """`residuals`, `qq` and `leverage` on three Axes, which are returned."""
    axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")[1] if axes is None else axes
    residuals(model, X, y, axes[0])
    qq(model, X, y, weights, axes[1])
    leverage(model, X, y, weights, axes[2])
    return axes


def _influence(model: LinearModel, X: Any, y: Any, weights: Any) -> tuple[np.ndarray, ...]:
    """The leverage, studentised residual and number of each row that has them."""
    result = infer(model, X, y, weights)
    hat, cooks = single(result.leverage, 1), single(result.cooks, 1)
    rows = np.flatnonzero((hat > 0) & np.isfinite(cooks))
    sign = np.sign(one_column(y, "y") - single(model.predict(X), 1))[rows]
    return hat[rows], sign * np.sqrt(cooks[rows] * hat.sum() * (1 - hat[rows]) / hat[rows]), rows
