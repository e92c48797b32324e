"""The problem that the lasso's solver sees, and what its parts do with rows of numbers."""

import math
from dataclasses import field

from ..._backends import STATIC, Array, Record, backend_of
from ..._matrix.precision import Pair


class LassoBatch(Record):
    """Minimise `|y - coef @ columns|² / 2 + Σ l1 |coef| + Σ l2 coef² / 2` for each fit.

    A fit is one target at one penalty, and its coefficients are a row of (..., k, fits, p). The
    fits of a target differ only in l1, so they have one Hessian. The columns have norm 1, or 0 if
    they are constant, and y has a norm near 1.
    """

    columns: Array
    """(..., k, p, m); or (..., 1, p, m), for all targets."""
    y: Array
    l1: Array
    l2: Array | None
    bounds: Pair | None
    tolerance: float = field(metadata=STATIC)

    @property
    def capacity(self) -> int:
        """The most columns in a set. Without l2, all but the first m to join are independent."""
        p, m = self.columns.shape[-2:]
        return min(p, 2 * m + 1) if self.l2 is None else p

    @property
    def most_rounds(self) -> int:
        return 200 + 10 * self.capacity


def times(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix`, as one product over the last leading axis if the matrix does not vary."""
    if matrix.shape[-3] > 1 or rows.shape[-3] == 1:
        return rows @ matrix
    xp, (*batch, count, each, size) = backend_of(rows).xp, rows.shape
    product = xp.reshape(rows, (*batch, count * each, size)) @ matrix[..., 0, :, :]
    return xp.reshape(product, (*product.shape[:-2], count, each, matrix.shape[-1]))


def each_times(rows: Array, matrix: Array) -> Array:
    """`times`, for several rows in each fit: (..., k, fits, several, size)."""
    xp, lead = backend_of(rows).xp, rows.shape[:-1]
    product = times(xp.reshape(rows, (*lead[:-2], -1, rows.shape[-1])), matrix)
    return xp.reshape(product, (*lead, matrix.shape[-1]))


def norms(rows: Array) -> Array:
    xp = backend_of(rows).xp
    return xp.sqrt(xp.linalg.vecdot(rows, rows))[..., None]


def patternless(rows: Array) -> Array:
    """A fixed vector as long as a row, which no data are likely to resemble."""
    backend = backend_of(rows)
    return backend.xp.cos(backend.cast(backend.arange(rows.shape[-1]), rows.dtype) ** 2)


def flagged_first(flags: Array) -> Array:
    """The order of the last axis that brings the set flags to the front."""
    backend = backend_of(flags)
    return backend.xp.argsort(backend.cast(~flags, backend.xp.int8), axis=-1, stable=True)


def along(values: Array, index: Array) -> Array:
    """A quicker `take_along_axis` on the last axis, in which the leading axes broadcast."""
    backend, (*lead, width) = backend_of(index), values.shape
    xp = backend.xp
    if (count := math.prod(lead)) > 1:
        index = index + xp.reshape(width * backend.arange(count), (*lead, 1))
    return xp.reshape(xp.take(xp.reshape(values, (-1,)), xp.reshape(index, (-1,))), index.shape)


def spread(values: Array, flags: Array, other: Array | float) -> Array:
    """The values in the places of the set flags, in order, and `other` in the rest."""
    backend = backend_of(flags)
    xp = backend.xp
    count = xp.cumulative_sum(backend.cast(flags, backend.index), axis=-1)
    return xp.where(flags, along(values, xp.where(flags, count - 1, 0)), other)
