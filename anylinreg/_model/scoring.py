"""Measure the errors of a line: on rows, or on their `Compressed`."""

import math
from collections.abc import Callable

from .._backends import Array, Backend, kernel, updated
from .._compress.compressed import Compressed, Line
from .._errors import warn
from .._inputs.layout import Layout
from .._inputs.nonfinite import raise_bad_values
from .._matrix.rows import Block, Rows, Sums
from .anchor import Anchor, from_anchor

Anchored = tuple[Line, Anchor | None]
_Totals = Callable[[Callable[[Block, Array], Sums]], Sums]
"""The weight of all rows, and then the sums of a function of each block and its residuals."""


def score_rows(
    metric: str,
    rows: Rows,
    line: Anchored | None,
    layout: Layout,
    names: tuple[str, str] = ("X", "y"),
) -> Array:
    """A metric, (..., 1, k), of a line on the rows; with no line, X holds the predictions."""
    backend = rows.backend
    with rows.sharing():
        value, bad, constant = backend.call(lambda: _score_rows(rows, line, metric=metric))
    if backend.surely(bad):
        raise_bad_values(rows, layout, names, can_drop=False)
    if metric == "r2":
        _warn_if_constant(backend, constant)
    return value


def _warn_if_constant(backend: Backend, constant: Array) -> None:
    if backend.surely(constant):
        warn(
            "R² is undefined for a target that is constant or has no rows, so it is NaN. Use mse "
            "instead.",
            RuntimeWarning,
        )


@kernel
def _score_rows(rows: Rows, line: Anchored | None, *, metric: str) -> tuple[Array, Array, Array]:
    """The metric, where the rows hold bad values, and where the target is constant."""
    backend = rows.backend
    xp, wide = backend.xp, backend.wide
    origins: tuple[Array | None, Array | None] = None, None
    if line is not None:
        x, y, intercept = from_anchor(*line, wide)
        coef, origins = backend.cast(line[0][0], wide), (x, y)
    elif any(rows.large_integers):  # which a cast would round
        origins = (_centre_and_scale(rows)[0],) * 2
    # A stack of lines on the same rows makes a block's residuals that many times larger.
    lines = 1 if line is None else max(1, math.prod(coef.shape[:-2]) // math.prod(rows.batch))
    blocking = rows.blocking(
        wide, shrink=2 * lines, leaves=line is None or coef.ndim <= rows.y.ndim
    )

    def residual(block: Block) -> Array:
        X, y, _ = block
        return y - X if line is None else y - intercept - backend.times(X, coef)

    def totals(sums: Callable[[Block, Array], Sums]) -> Sums:
        def on_block(block: Block) -> Sums:
            return block.weight(), *sums(block, residual(block))

        return rows.total(on_block, wide, blocking, origins)

    def norms(block: Block) -> Sums:
        misses = residual(block)
        misses = misses if block.weights is None else misses * xp.sqrt(block.weights)
        return xp.sqrt(block.weight()), backend.column_norms(misses)

    constant = None
    if metric == "mae":
        weight, loss = totals(lambda block, r: (block.sum(xp.abs(r)),))
    elif metric == "mse":
        weight, loss = totals(lambda block, r: (block.squares(r),))
    elif metric == "rmse":  # as norms, which stay in range where squares would not
        weight, loss = rows.fold(norms, xp.hypot, wide, blocking, origins)
    else:
        loss, spread, constant = _against_the_mean(rows, totals, origins[1])
    value = loss / weight if constant is None else xp.where(constant, xp.nan, 1 - loss / spread)
    usable = True if line is None else xp.isfinite(intercept)  # a NaN model is not the data's fault
    return backend.cast(value, rows.dtype), ~xp.isfinite(loss) & usable, constant


def _against_the_mean(rows: Rows, totals: _Totals, origin: Array | None) -> Sums:
    """The sums of the squares of the residuals and of y about its mean, in one unit; and where y
    is constant. `totals` sees y as measured from `origin`."""
    backend = rows.backend
    xp, eps, tiny = backend.xp, backend.eps(backend.wide), backend.tiny(backend.wide)

    def squares(centre: Array, scale: Array | None) -> Sums:
        def sums(block: Block, residual: Array) -> Sums:
            deviation = block.y - (centre if origin is None else centre - origin)
            if scale is not None:
                deviation, residual = deviation / scale, residual / scale
            return block.squares(residual), block.sum(deviation), block.squares(deviation)

        weight, loss, offset, square = totals(sums)
        return loss, square - offset * (offset / weight), square

    # The mean of a sample is nearly always a good enough centre, and squares are in range.
    sample = rows.sample(64).whole()
    guess = backend.detach(sample.sum(sample.y) / backend.safe_divisor(sample.weight()))
    loss, spread, square = found = squares(guess, None)
    sound = (spread > square / 16) & (square > tiny**0.5) & xp.isfinite(loss + square)
    loss, spread, square = backend.when(~sound, lambda _: squares(*_centre_and_scale(rows)), found)
    constant = ~(spread > 256 * eps * square)
    return loss, xp.where(constant, 1.0, spread), constant


def _centre_and_scale(rows: Rows) -> tuple[Array, Array]:
    """The mean of y, and a unit in which its squares neither overflow nor underflow."""
    backend = rows.backend
    if not rows.drop_missing:
        rows = updated(rows, X=rows.y, base=None)  # X need not be read

    def sums(block: Block) -> Sums:
        return block.weight(), block.sum(block.y), block.sum(backend.xp.abs(block.y))

    weight, *totals = rows.total(sums, backend.wide, rows.blocking(backend.wide, leaves=1))
    centre, size = (backend.detach(total / backend.safe_divisor(weight)) for total in totals)
    return centre, backend.power_of_two(size)


def score_compressed(compressed: Compressed, line: Line, anchor: Anchor | None) -> Array:
    """R² of a line on rows that are known only by their statistics."""
    backend = compressed.backend
    value, constant = backend.call(_score_compressed, compressed, line, anchor)
    _warn_if_constant(backend, constant)
    return value


@kernel
def _score_compressed(
    compressed: Compressed, line: Line, anchor: Anchor | None
) -> tuple[Array, Array]:
    backend = compressed.backend
    xp = backend.xp
    spread = xp.hypot(backend.column_norms(compressed.targets), compressed.leftover)
    constant = spread <= backend.eps(backend.wide) ** 2 * xp.abs(compressed.y_mean[0])
    value = 1 - (compressed_rmse(compressed, line, anchor) / backend.safe_divisor(spread)) ** 2
    return backend.cast(xp.where(constant, xp.nan, value), compressed.dtype), constant


def compressed_rmse(compressed: Compressed, line: Line, anchor: Anchor | None) -> Array:
    """The root mean squared error of a line, from the statistics of the rows."""
    backend = compressed.backend
    hypot = backend.xp.hypot
    coef, (x, y, offset) = (
        backend.cast(line[0], backend.wide),
        from_anchor(line, anchor, backend.wide),
    )
    (x_high, x_low), (y_high, y_low) = compressed.x_mean, compressed.y_mean
    if anchor is not None:
        x_high, y_high = x_high - x, y_high - y
    bias = ((y_high - x_high @ coef) - offset) + (y_low - x_low @ coef)
    misfit = backend.column_norms(compressed.targets - compressed.factor @ coef)
    return hypot(hypot(misfit, compressed.leftover), bias)
