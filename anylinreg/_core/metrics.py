"""How close predictions are to targets: `mse`, `rmse`, `mae` and `r2`."""

import math
from typing import Any

from .._backends import Array, Backend, backend_of, kernel, public, updated
from .arrays import home_of, require_together
from .compressed import Compressed, best_intercept
from .design import numeric
from .errors import warn
from .faults import raise_bad_values
from .frames import read_table, require_aligned
from .layout import Layout
from .problem import make_rows
from .rows import Block, Rows
from .weights import weights_column

Line = tuple[Array, Array]
"""A coef (..., p, k) and an intercept (..., 1, k)."""


@public
def mse(y_true: Any, y_pred: Any, weights: Any = None, axis: int = 0) -> Array:
    """The weighted mean squared error along `axis`, the axis of the rows."""
    return _metric("mse", y_true, y_pred, weights, axis)


@public
def rmse(y_true: Any, y_pred: Any, weights: Any = None, axis: int = 0) -> Array:
    """The square root of `mse`, in the units of y."""
    return _metric("rmse", y_true, y_pred, weights, axis)


@public
def mae(y_true: Any, y_pred: Any, weights: Any = None, axis: int = 0) -> Array:
    """The weighted mean absolute error along `axis`, the axis of the rows."""
    return _metric("mae", y_true, y_pred, weights, axis)


@public
def r2(y_true: Any, y_pred: Any, weights: Any = None, axis: int = 0) -> Array:
    """1 - mse / the variance of `y_true`. A constant target gives NaN, with a warning."""
    return _metric("r2", y_true, y_pred, weights, axis)


def _metric(metric: str, y_true: Any, y_pred: Any, weights: Any, axis: int) -> Array:
    given = {"y_true": y_true, "y_pred": y_pred} | ({} if weights is None else {"weights": weights})
    tables = {name: read_table(values, name) for name, values in given.items()}
    require_aligned(**tables)
    true, pred = tables["y_true"], tables["y_pred"]
    if true and pred and not pred.is_series:
        names = [column.name for column in true.columns]
        if set(names) == {column.name for column in pred.columns}:
            tables["y_pred"] = read_table(y_pred, "y_pred", names)
    home = home_of(*given.values())
    arrays = {name: numeric(values, tables[name], name, home) for name, values in given.items()}
    require_together(**arrays)
    y_true, y_pred, weights = arrays["y_true"], arrays["y_pred"], arrays.get("weights")

    shape = tuple(y_true.shape)
    if shape != tuple(y_pred.shape):
        raise ValueError(
            f"y_true has shape {shape} and y_pred has shape {tuple(y_pred.shape)}. Reshape one "
            "to match: broadcasting would compare rows that do not belong together."
        )
    if axis not in range(-len(shape), len(shape)):
        raise ValueError(f"axis must be one of the axes of y_true, of shape {shape}; got {axis}.")
    if 0 in shape:
        raise ValueError(f"y_true has no rows or no columns: its shape is {shape}.")

    backend = backend_of(y_true)
    xp = backend.xp
    axis %= len(shape)
    # A last axis after the rows is the targets, unless each value has a weight of its own.
    by_value = weights is not None and tuple(weights.shape) == shape
    target_axis = axis == len(shape) - 2 and not by_value
    if not target_axis:
        y_true, y_pred = (xp.moveaxis(v, axis, -1)[..., None] for v in (y_true, y_pred))
        weights = xp.moveaxis(weights, axis, -1) if by_value else weights
    weights = weights_column(weights, tuple(y_true.shape[:-1]))
    layout = Layout(target_axis, target_axis)
    rows = make_rows(y_pred, y_true, weights, drop=False)
    return layout.per_target(measure(metric, rows, None, layout, ("y_pred", "y_true")))


def measure(
    metric: str, rows: Rows, line: Line | None, layout: Layout, names: tuple[str, str] = ("X", "y")
) -> Array:
    """A metric, (..., 1, k), of a line on the rows; with no line, X holds the predictions."""
    backend = rows.backend
    with rows.sharing():
        value, bad, constant = backend.call(lambda: _measure(rows, line, metric=metric))
    if backend.surely(bad):
        raise_bad_values(rows, layout, names, can_drop=False)
    if metric == "r2":
        warn_if_constant(backend, constant)
    return value


def warn_if_constant(backend: Backend, constant: Array) -> None:
    if backend.surely(constant):
        warn(
            "R² is undefined for a target that is constant or has no rows, so it is NaN. Use mse "
            "instead.",
            RuntimeWarning,
        )


@kernel
def _measure(rows: Rows, line: Line | None, *, metric: str) -> tuple[Array, Array, Array]:
    """The metric, where the rows hold bad values, and where the target is constant."""
    backend = rows.backend
    xp, wide = backend.xp, backend.wide
    if line is not None:
        coef, intercept = (backend.cast(part, wide) for part in line)
    # A stack of lines on the same rows makes a block's residuals that many times larger.
    lines = 1 if line is None else max(1, math.prod(coef.shape[:-2]) // math.prod(rows.batch))
    plan = rows.plan(wide, shrink=2 * lines, leaves=line is None or coef.ndim <= rows.y.ndim)
    large = line is None and any(rows.large_integers)  # integers that a cast would round
    centre, scale = _centre_and_scale(rows) if metric == "r2" or large else (None, None)
    origins = (centre, centre) if large else (None, None)

    def parts(block: Block) -> tuple[Array, Array]:
        """The residuals, and the weights as a column."""
        X, y, w = block
        residual = y - X if line is None else y - intercept - backend.times(X, coef)
        return residual, backend.full((*y.shape[:-1], 1), 1.0, wide) if w is None else w

    def squares(values: Array, block: Block) -> Array:
        return backend.column_dots(
            values, values if block.weights is None else values * block.weights
        )

    def norms(block: Block) -> tuple[Array, ...]:
        residual, weights = parts(block)
        roots = weights if block.weights is None else xp.sqrt(weights)
        return backend.column_norms(roots), backend.column_norms(residual * roots)

    def sums(block: Block) -> tuple[Array, ...]:
        residual, weights = parts(block)
        total = xp.sum(weights, axis=-2, keepdims=True)
        if metric == "mae":
            return total, backend.inner(weights, xp.abs(residual))
        if metric == "mse":
            return total, squares(residual, block)
        deviation = (block.y if large else block.y - centre) / scale
        moments = backend.inner(weights, deviation), squares(deviation, block)
        return total, squares(residual / scale, block), *moments

    if metric == "rmse":  # as norms, which stay in range where squares would not
        weight, loss = rows.fold(norms, xp.hypot, wide, plan, origins)
    else:
        weight, loss, *moments = rows.total(sums, wide, plan, origins)
    value, constant = loss / weight, None
    if metric == "r2":
        offset, square = (moment / weight for moment in moments)
        variance = square - offset * offset
        constant = ~(variance > 256 * backend.eps(wide) * square)
        value = xp.where(constant, xp.nan, 1 - value / xp.where(constant, 1.0, variance))
    usable = True if line is None else xp.isfinite(intercept)  # a NaN model is not the data's fault
    return backend.cast(value, rows.dtype), ~xp.isfinite(loss) & usable, constant


def _centre_and_scale(rows: Rows) -> tuple[Array, Array]:
    """The mean of y, and a unit in which its squares neither overflow nor underflow."""
    backend = rows.backend
    xp, wide = backend.xp, backend.wide
    if not rows.drop_missing:
        rows = updated(rows, X=rows.y, base=None)  # X need not be read

    def sums(block: Block) -> tuple[Array, ...]:
        _, y, w = block
        column = backend.full((*y.shape[:-1], 1), 1.0, wide) if w is None else w
        return (
            xp.sum(column, axis=-2, keepdims=True),
            backend.inner(column, y),
            backend.inner(column, xp.abs(y)),
        )

    weight, *totals = rows.total(sums, wide, rows.plan(wide, leaves=1))
    centre, size = (backend.detach(total / backend.nonzero(weight)) for total in totals)
    return centre, backend.power_of_two(size)


def score_compressed(compressed: Compressed, line: Line) -> Array:
    """R² of a line on rows that are known only by their statistics."""
    backend = compressed.backend
    value, constant = backend.call(_score_compressed, compressed, line)
    warn_if_constant(backend, constant)
    return value


@kernel
def _score_compressed(compressed: Compressed, line: Line) -> tuple[Array, Array]:
    backend = compressed.backend
    xp = backend.xp
    spread = xp.hypot(backend.column_norms(compressed.targets), compressed.leftover)
    constant = spread <= backend.eps(backend.wide) ** 2 * xp.abs(compressed.y_mean[0])
    value = 1 - (compressed_rmse(compressed, line) / backend.nonzero(spread)) ** 2
    return backend.cast(xp.where(constant, xp.nan, value), compressed.dtype), constant


def compressed_rmse(compressed: Compressed, line: Line) -> Array:
    """The root mean squared error of a line, from the statistics of the rows."""
    backend = compressed.backend
    hypot = backend.xp.hypot
    coef, intercept = (backend.cast(part, backend.wide) for part in line)
    bias = best_intercept(compressed, coef) - intercept
    misfit = backend.column_norms(compressed.targets - compressed.factor @ coef)
    return hypot(hypot(misfit, compressed.leftover), bias)
