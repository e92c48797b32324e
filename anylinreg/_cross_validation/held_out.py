"""The errors of a ridge on held-out rows. For many penalties, they come from its basis."""

import math
from functools import partial

from .._backends import Array, Backend, DType, kernel
from .._compress.compressed import Compressed
from .._compress.totals import Totals
from .._matrix.elementary import joined
from .._matrix.precision import Pair
from .._solvers.direct.inverse import Inverse
from .._solvers.direct.ridge import RidgeBasis
from .._tolerances import NARROW_COLUMNS


@kernel
def errors_on(
    held: Compressed, train: Totals, inverse: Inverse, grid: Array, *, intercept: bool
) -> Array:
    """The weighted mean squared error, (..., g, k), for a column of penalties."""
    X, y = held_out_rows(held, train, intercept)
    X = X if inverse.span is None else (X * inverse.span_scale) @ inverse.span
    return ridge_errors(X, y, inverse.ridge, grid, held.single) + held.leftover**2


def held_out_rows(held: Compressed, train: Totals, intercept: bool) -> Pair:
    """X and y. One more row stands for the gap between the means: the bias of the predictions."""
    x_gap, y_gap = held.x_mean[0], held.y_mean[0]
    if intercept:
        x_gap = (x_gap - train.x_mean[0]) + (held.x_mean[1] - train.x_mean[1])
        y_gap = (y_gap - train.y_mean[0]) + (held.y_mean[1] - train.y_mean[1])
    return joined([held.factor, x_gap], -2), joined([held.targets, y_gap], -2)


def scoring_dtype(backend: Backend, single: bool, targets: int) -> DType:
    """With many targets the products take all the time, and need only the data's precision."""
    return (
        backend.product_dtype(backend.xp.float32)
        if single and targets >= NARROW_COLUMNS
        else backend.widest_float
    )


def ridge_errors(X: Array, y: Array, ridge: RidgeBasis, grid: Array, single: bool) -> Array:
    """Summed over some rows, (..., g, k). Few fits cost less to form than the rows do to rotate."""
    backend, (*batch, m, k), count = ridge.backend, y.shape, grid.shape[0]
    if ridge.stiffness is None or 2 * count * k > min(X.shape[-2:]):
        return _in_basis(X @ ridge.basis, y, ridge, grid, single)
    fits = ridge.rotated[..., None, :] / (1 + ridge.extra(grid.mT))[..., None]
    predictions = X @ (ridge.basis @ backend.xp.reshape(fits, (*batch, -1, count * k)))
    misses = backend.xp.reshape(predictions, (*batch, m, count, k)) - y[..., None, :]
    return backend.xp.sum(misses * misses, axis=-3)


def _in_basis(X: Array, y: Array, ridge: RidgeBasis, grid: Array, single: bool) -> Array:
    """Summed over rows that are given in the basis of the ridge."""
    backend, (m, r), k = ridge.backend, X.shape[-2:], y.shape[-1]
    unit = backend.power_of_two(backend.column_norms(y)) if single else 1.0
    dtype = scoring_dtype(backend, single, k)
    arrays = (backend.cast(v, dtype)[..., None, :, :] for v in (X, ridge.rotated / unit, y / unit))
    each = 8 * math.prod(y.shape[:-2]) * (m * k + r * min(m, k))
    count = max(1, backend.block_bytes // each)
    return backend.map_rows(partial(_at_penalties, ridge, *arrays), [grid], count) * unit**2


def _at_penalties(ridge: RidgeBasis, X: Array, rotated: Array, y: Array, grid: Array) -> Array:
    backend, kept = ridge.backend, 1 + 0 * grid
    if ridge.stiffness is not None:
        kept = 1 / (1 + ridge.extra(grid.mT).mT)
    kept = backend.cast(kept, X.dtype)[..., None, :]
    misses = (X * kept) @ rotated if X.shape[-2] < y.shape[-1] else X @ (kept.mT * rotated)
    misses -= y
    return backend.cast(backend.column_dots(misses, misses)[..., 0, :], backend.widest_float)
