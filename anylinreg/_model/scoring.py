"""Measure the errors of a line: on rows, or on their `Compressed`."""

import math
from functools import partial
from typing import NamedTuple

from .._backends import Array, backend_of, epsilon, kernel, surely, tiniest, updated
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._compress.totals import Line
from .._errors import warn
from .._inputs.layout import Layout
from .._inputs.nonfinite import raise_bad_values
from .._matrix.elementary import joined
from .._matrix.matrix import Dense
from .._matrix.rows import Arrays, Block, Blocking, Origins, Rows
from .anchor import Anchor, from_anchor

Anchored = tuple[Line, Anchor | None]


class _Pass(NamedTuple):
    """How to read the rows, and take residuals from them. With no coef, X holds predictions."""

    origins: Origins
    blocking: Blocking
    coef: Array | None = None
    intercept: Array | None = None

    def residual(self, block: Block) -> Array:
        if self.coef is None:
            return block.y - block.X
        return block.y - self.intercept - block.times(self.coef)

    def absolute_errors(self, block: Block) -> Arrays:
        return block.weight(), block.sum(abs(self.residual(block)))

    def squared_errors(self, block: Block) -> Arrays:
        return block.weight(), block.squares(self.residual(block))

    def norms(self, block: Block) -> Arrays:
        """Those stay in range where squares would not."""
        misses = self.residual(block)
        misses = misses if block.weights is None else misses * block.weights**0.5
        return block.weight() ** 0.5, backend_of(misses).column_norms(misses)

    def squares_about(self, centre: Array, unit: Array | None, block: Block) -> Arrays:
        deviation = block.y - (centre if self.origins[1] is None else centre - self.origins[1])
        residual = self.residual(block)
        if unit is not None:
            deviation, residual = deviation / unit, residual / unit
        return (
            block.weight(),
            block.squares(residual),
            block.sum(deviation),
            block.squares(deviation),
        )


def score_rows(
    metric: str,
    rows: Rows,
    line: Anchored | None,
    layout: Layout,
    names: tuple[str, str] = ("X", "y"),
) -> Array:
    """A metric, (..., 1, k), of a line on the rows; with no line, X holds the predictions."""
    backend, rows = rows.backend, rows.for_products()
    with rows.sharing():
        value, bad, constant = backend.call(partial(_score_rows, metric=metric), rows, line)
    if surely(bad):
        raise_bad_values(rows, layout, names, can_drop=False)
    if metric == "r2":
        _warn_if_constant(constant)
    return value


def _warn_if_constant(constant: Array) -> None:
    if surely(constant):
        warn(
            "R² is undefined for a target that is constant or has no rows, so it is NaN. Use mse "
            "instead.",
            RuntimeWarning,
        )


@kernel
def _score_rows(rows: Rows, line: Anchored | None, *, metric: str) -> tuple[Array, Array, Array]:
    """The metric, where the rows hold bad values, and where the target is constant."""
    backend = rows.backend
    xp, usable, constant = backend.xp, True, None
    if line is None:
        origin = _centre_and_unit(rows)[0] if rows.X.large or rows.y.large else None
        reading = _Pass((origin, origin), rows.blocking(shrink=2, leaves=1))
    else:
        x, y, intercept = from_anchor(*line, backend.widest_float)
        coef = backend.cast(line[0][0], backend.widest_float)
        # A stack of lines on the same rows makes a block's residuals that many times larger.
        lines = max(1, math.prod(coef.shape[:-2]) // math.prod(rows.batch))
        blocking = rows.blocking(shrink=2 * lines, leaves=coef.ndim <= len(rows.y.shape))
        reading = _Pass((x, y), blocking, coef, intercept)
        usable = xp.isfinite(intercept)  # a NaN model is not the data's fault

    if metric == "r2":
        loss, spread, constant = _against_the_mean(rows, reading)
        value = xp.where(constant, xp.nan, 1 - loss / spread)
    elif metric == "rmse":
        weight, loss = rows.fold(reading.norms, xp.hypot, *reading[:2])
        value = loss / weight
    else:
        weight, loss = rows.total(
            reading.absolute_errors if metric == "mae" else reading.squared_errors, *reading[:2]
        )
        value = loss / weight
    return backend.cast(value, rows.dtype), ~xp.isfinite(loss) & usable, constant


def _against_the_mean(rows: Rows, reading: _Pass) -> Arrays:
    """The sums of the squares of the residuals and of y about its mean, in one unit; and where y
    is constant."""
    backend, sample = rows.backend, rows.sample(64)
    xp = backend.xp
    # The mean of a sample is nearly always a good enough centre, and squares are in range.
    guess = backend.detach(sample.sum(sample.y) / backend.safe_divisor(sample.weight()))
    loss, spread, square = found = _squares(rows, reading, guess, None)
    sound = (
        (spread > square / 16)
        & (square > tiniest(backend.widest_float) ** 0.5)
        & xp.isfinite(loss + square)
    )
    loss, spread, square = backend.when(
        ~sound, lambda _: _squares(rows, reading, *_centre_and_unit(rows)), found
    )
    constant = ~(spread > 256 * epsilon(backend.widest_float) * square)
    return loss, xp.where(constant, 1.0, spread), constant


def _squares(rows: Rows, reading: _Pass, centre: Array, unit: Array | None) -> Arrays:
    weight, loss, offset, square = rows.total(
        partial(reading.squares_about, centre, unit), *reading[:2]
    )
    return loss, square - offset * (offset / weight), square


def _centre_and_unit(rows: Rows) -> tuple[Array, Array]:
    """The mean of y, and a unit in which its squares neither overflow nor underflow."""
    backend = rows.backend
    if not rows.drop_missing:  # X need not be read
        rows = updated(rows, X=rows.y, implicit=False)
    weight, *totals = rows.total(lambda b: (b.weight(), b.sum(b.y), b.sum(abs(b.y))))
    centre, size = (backend.detach(total / backend.safe_divisor(weight)) for total in totals)
    return centre, backend.power_of_two(size)


def score_compressed(compressed: Compressed, line: Line, anchor: Anchor | None) -> Array:
    """R² of a line on rows that are known only by their statistics."""
    backend = compressed.backend
    value, constant = backend.call(_score_compressed, compressed, line, anchor)
    _warn_if_constant(constant)
    return value


@kernel
def _score_compressed(
    compressed: Compressed, line: Line, anchor: Anchor | None
) -> tuple[Array, Array]:
    backend = compressed.backend
    xp = backend.xp
    spread = xp.hypot(backend.column_norms(compressed.targets), compressed.leftover)
    constant = spread <= epsilon(backend.widest_float) ** 2 * xp.abs(compressed.y_mean[0])
    value = 1 - (compressed_rmse(compressed, line, anchor) / backend.safe_divisor(spread)) ** 2
    return backend.cast(xp.where(constant, xp.nan, value), compressed.dtype), constant


def compress_errors(rows: Rows, layout: Layout, names: tuple[str, str]) -> Compressed:
    """Statistics that merge, of y and of the absolute errors. X holds the predictions."""
    backend = rows.backend
    origin = _centre_and_unit(rows)[0] if rows.X.large or rows.y.large else None
    predictions, y, _ = rows.load((origin, origin))
    both = joined([y if origin is None else y + origin, abs(y - predictions)], -1)
    nothing = Dense(backend.xp.zeros_like(both[:, :1]))
    found = backend.call(compress_strictly, updated(rows, X=nothing, y=Dense(both)))
    if surely(~found.usable):
        raise_bad_values(rows, layout, names, can_drop=False)
    return found


def score_compressed_errors(metric: str, errors: Compressed) -> Array:
    """A metric, (1, k), from the result of `compress_errors`."""
    backend, k, mean = errors.backend, errors.targets.shape[-1] // 2, errors.y_mean[0]
    xp, spread = backend.xp, backend.xp.hypot(backend.column_norms(errors.targets), errors.leftover)
    rmse = xp.hypot(mean, spread)[:, k:]
    if metric != "r2":
        value = mean[:, k:] if metric == "mae" else rmse if metric == "rmse" else rmse**2
        return backend.cast(value, errors.dtype)
    constant = (spread <= epsilon(spread.dtype) ** 2 * abs(mean))[:, :k]
    _warn_if_constant(constant)
    value = 1 - (rmse / backend.safe_divisor(spread[:, :k])) ** 2
    return backend.cast(xp.where(constant, xp.nan, value), errors.dtype)


def compressed_rmse(compressed: Compressed, line: Line, anchor: Anchor | None) -> Array:
    """The root mean squared error of a line, from the statistics of the rows."""
    backend = compressed.backend
    hypot = backend.xp.hypot
    coef = backend.cast(line[0], backend.widest_float)
    x, y, offset = from_anchor(line, anchor, backend.widest_float)
    (x_high, x_low), (y_high, y_low) = compressed.x_mean, compressed.y_mean
    if anchor is not None:
        x_high, y_high = x_high - x, y_high - y
    bias = ((y_high - x_high @ coef) - offset) + (y_low - x_low @ coef)
    misfit = backend.column_norms(compressed.targets - compressed.factor @ coef)
    return hypot(hypot(misfit, compressed.leftover), bias)
