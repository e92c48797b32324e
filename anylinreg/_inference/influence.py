"""The rows of a fit in whitened coordinates, with their leverage and influence."""

import dataclasses
import functools
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, Backend, backend_of, epsilon, kernel, updated
from .._compress.totals import Line
from .._errors import require_memory
from .._matrix.elementary import count_true
from .._matrix.operator import pull
from .._matrix.precision import Pair
from .._matrix.rows import Arrays, Block, Rows
from .sparse_rows import SparseRows, sparse_rows
from .whitening import Whitening, bordered


@dataclasses.dataclass(frozen=True, eq=False)
class Whitened:
    """The rows of a fit, on their own device."""

    z: Any
    """(..., n, q): an array, or `SparseRows`."""
    residual: Array
    """(..., n, k), in units of the root mean square of the residuals."""
    share: Array
    """(..., n, 1): the weights, summing to 1."""
    own_share: Array
    """That of one observation. It is less than `share` where a row stands for several."""
    length: Array | None
    """The squared length of each row of z. For `SparseRows` it is left until it is needed."""

    @property
    def backend(self) -> Backend:
        return backend_of(self.share)

    @functools.cached_property
    def leverage(self) -> Array:
        if self.length is not None:
            return self.own_share * self.length
        backend, z = self.backend, self.z
        return self.own_share * backend.call(backend.map_rows, _lengths, [z], block_rows(z))

    def mean(self, values: Array) -> np.ndarray:
        """The weighted mean of each column, on the host."""
        return self.backend.to_host(self.backend.inner(self.share, values)).astype(np.float64)

    def for_influence(self) -> "Whitened":
        """With only what `leverage` and `cooks_distance` read, for a result to keep."""
        return self if self.length is None else updated(self, z=None)

    def with_scores(self, values: Array) -> "Whitened":
        """With these residuals, less their fit on z.

        At the minimum that is 0, but what rounding left of it would pass for a score.
        """
        if isinstance(self.z, SparseRows):
            fitted = self.z.projected(self.share, values)
        else:
            fitted = _projected(self.z, self.share, values)
        return updated(self, residual=values - fitted)


class RowTotals(NamedTuple):
    """Of some rows, on the host, to compare with a fit."""

    n_rows: np.ndarray
    weight: np.ndarray
    x_offset: np.ndarray
    """The mean of X, from the centre of the whitening."""
    bias: np.ndarray
    square: np.ndarray
    """The mean of the residuals and that of their squares, in their unit."""


def whiten_rows(rows: Rows, whitening: Whitening, coef: Array) -> tuple[Whitened, RowTotals]:
    """The rows, with their residuals from the line of this slope through the means."""
    backend, compressed, rows = rows.backend, whitening.compressed, rows.for_products()
    if not rows.implicit:
        remedy = "Classical errors of least squares need no rows: call infer(model)."
        require_memory(backend, 24 * rows.values, "Inference on the rows", remedy)
    y_mean = compressed.y_mean if whitening.intercept else [0.0 * m for m in compressed.y_mean]
    known = whitening.mean, whitening.mean_low, *y_mean, whitening.basis, whitening.unit
    x, x_low, y, y_low, basis, unit = (backend.from_host(v, backend.widest_float) for v in known)
    with rows.sharing():
        (z, residual, share, length), sums = _whiten(
            rows, coef, (x, x_low), (y, y_low), basis, unit, intercept=whitening.intercept
        )
    own_share = share
    if whitening.counts:
        each = backend.from_host(1 / np.maximum(whitening.n, 1), backend.widest_float)
        own_share = backend.cast(share > 0, backend.widest_float) * each
    summary = RowTotals(*(backend.to_host(v).astype(np.float64) for v in sums))
    return Whitened(z, residual, share, own_share, length), summary


@kernel
def _whiten(
    rows: Rows,
    coef: Array,
    x_mean: Pair,
    y_mean: Pair,
    basis: Array,
    unit: Array,
    *,
    intercept: bool,
) -> tuple[Arrays, Arrays]:
    """z, the residuals, the shares and the lengths; and the fields of a `RowTotals`."""
    backend = rows.backend
    xp, wide = backend.xp, backend.widest_float
    coef, corner = backend.cast(coef, wide), -x_mean[1] @ basis
    if intercept:  # z = X @ basis + corner then starts with a 1
        basis, corner = bordered(basis, 0.0), bordered(corner, 1.0)
    line, origins = (coef, y_mean[1] - x_mean[1] @ coef), (x_mean[0], y_mean[0])
    if rows.implicit:
        block = rows.load(origins)
        z, length = sparse_rows(block.X, basis, corner), None
        residual, weights = _residual(line, unit, block), block.weights_or_ones()
        x_sum = pull(block.X, weights).mT
    else:
        z, residual, length, weights = rows.map(
            partial(_whiten_block, basis, corner, line, unit), origins
        )
        x_sum = rows.total(lambda block: (block.sum(block.X),), origins)[0]
    total = xp.sum(weights, axis=-2, keepdims=True)
    divisor = backend.safe_divisor(total)
    share, x_offset = weights / divisor, x_sum / divisor
    weight = total if rows.weight_unit is None else total * rows.weight_unit
    moments = [xp.sum(share * v, axis=-2, keepdims=True) for v in (residual, residual * residual)]
    count = count_true(weights > 0, axis=-2)
    return (z, residual, share, length), (count, weight, x_offset, *moments)


def _whiten_block(basis: Array, corner: Array, line: Line, unit: Array, block: Block) -> Arrays:
    """z, the residuals in their unit, the squared length of z, and the weights."""
    z = block.X @ basis
    z += corner
    return z, _residual(line, unit, block), _lengths(z), block.weights_or_ones()


def _residual(line: Line, unit: Array, block: Block) -> Array:
    return (block.y - line[1] - block.times(line[0])) / unit


def _lengths(z: Array) -> Array:
    return backend_of(z).column_dots(z.mT, z.mT).mT


@kernel
def _projected(z: Array, share: Array, values: Array) -> Array:
    backend = backend_of(z)
    return backend.times(z, backend.inner(share * values, z).mT)


def block_rows(z: Any) -> int:
    """How many whitened rows to work on at once."""
    backend = z.backend if isinstance(z, SparseRows) else backend_of(z)
    row_bytes = 8 * max(math.prod(z.shape) // z.shape[-2], 1)  # effects alone leave no columns
    return max(4 * z.shape[-1], backend.block_bytes // row_bytes)


def pinned_rows(rows: Whitened, whitening: Whitening) -> Array:
    """The rows of leverage 1, which the fit passes through whatever they hold."""
    backend = rows.backend
    rounding_error = (16 * whitening.inverse.error).clip(64 * epsilon(backend.widest_float), 1e-3)
    return 1 - rows.leverage < backend.from_host(rounding_error, backend.widest_float)


def cooks_distance(rows: Whitened, whitening: Whitening) -> Array:
    backend = rows.backend
    with np.errstate(all="ignore"):
        scale = whitening.df / (whitening.rank + whitening.intercept)
        scale = backend.from_host(np.where(whitening.exact, np.nan, scale), backend.widest_float)
        gap = backend.xp.where(pinned_rows(rows, whitening), backend.xp.nan, 1 - rows.leverage)
        reach = scale * rows.own_share * rows.leverage / (gap * gap)
        return rows.residual * rows.residual * reach
