"""The rows of a problem, and passes over them that never copy more than a block."""

import math
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import STATIC, Array, DType, Record, backend_of, kernel, tree_map, updated
from .matrix import Dense, Matrix
from .operator import Operator, times
from .precision import accurate_sum, add_pairs

SPARSE_BLOCK_VALUES = 1 << 20
"""How many entries a pass takes at once."""

Arrays = tuple[Array, ...]
Origins = tuple[Array | None, Array | None]
"""What to measure X and y from. None stands for zero."""


class Blocking(NamedTuple):
    """How a pass cuts the rows: into blocks, and each block into leaves that are summed apart."""

    rows: int
    leaves: int
    leaf_rows: int


class Block(NamedTuple):
    """Some rows as floats, measured from their origins. Deleted rows hold 0, and have weight 0."""

    X: Array
    y: Array
    weights: Array | None

    def weights_or_ones(self) -> Array:
        if self.weights is not None:
            return self.weights
        return backend_of(self.y).full((*self.y.shape[:-1], 1), 1.0, self.y.dtype)

    def weight(self) -> Array:
        """The sum of the weights, (..., 1, 1)."""
        backend, (*batch, n, _) = backend_of(self.y), self.y.shape
        if self.weights is None:
            return backend.full((*batch, 1, 1), n, self.y.dtype)
        return backend.xp.sum(self.weights, axis=-2, keepdims=True)

    def times(self, coef: Array) -> Array:
        """X @ coef."""
        return times(self.X, coef)

    def sum(self, values: Array) -> Array:
        """The weighted sum of each column of values for these rows."""
        return backend_of(values).inner(self.weights_or_ones(), values)

    def squares(self, values: Array) -> Array:
        """The weighted sum of the squares of each column."""
        weighted = values if self.weights is None else values * self.weights
        return backend_of(values).column_dots(values, weighted)

    def products(self) -> Arrays:
        """The weighted XᵀX and Xᵀy, the sums of the squares of y, and the sums of X and of y."""
        backend, (X, y, weights) = backend_of(self.y), self
        if weights is None:
            roots = backend.full((*y.shape[:-1], 1), 1.0, y.dtype)
        else:
            roots = backend.cast(backend.xp.sqrt(weights), y.dtype)
            X, y = X * roots, y * roots
        # The light products go first: they pull the block into cache for the heavy one.
        yx, x = backend.inners((y, roots), X)
        return backend.inner(X, X), yx.mT, backend.column_dots(y, y), x, backend.inner(roots, y)


class Rows(Record):
    """X (..., n, p), y (..., n, k) and weights (..., n, 1), in their own dtypes."""

    X: Matrix
    y: Dense
    weights: Array | None = None
    weight_unit: Array | None = None
    """A power of two near the largest weight. Blocks hold weights in this unit."""
    single: bool = field(default=False, metadata=STATIC)
    """Whether results are float32."""
    drop_missing: bool = field(default=False, metadata=STATIC)
    has_zero_weights: bool = field(default=False, metadata=STATIC)
    implicit: bool = field(default=False, metadata=STATIC)
    """Whether blocks hold X as an `Operator`, and not as an array."""

    @property
    def dtype(self) -> DType:
        """The dtype of results."""
        return self.backend.xp.float32 if self.single else self.backend.widest_float

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(self.y.values.shape[:-2])

    @property
    def sizes(self) -> tuple[int, int, int]:
        """n, p and k."""
        shape = self.y.values.shape
        return shape[-2], self.X.shape[-1], shape[-1]

    @property
    def values(self) -> int:
        """How many numbers X and y hold."""
        shape = self.y.values.shape
        return math.prod(shape[:-1]) * (self.X.shape[-1] + shape[-1])

    @property
    def deletes(self) -> bool:
        """Whether some rows may not count."""
        return self.drop_missing or self.has_zero_weights

    def sharing(self) -> AbstractContextManager[None]:
        """The scope in which passes over these rows may share blocks out among threads."""
        return self.backend.sharing(self.values, self.X.shape[-1])

    def for_products(self) -> "Rows":
        """For a pass that only multiplies by X. A sparse X then stays sparse."""
        return updated(self, implicit=True) if self.X.is_sparse else self

    def in_block_units(self, weight: Array) -> Array:
        """A sum of the caller's weights, in the unit in which blocks hold them."""
        return weight if self.weight_unit is None else weight / self.weight_unit

    def take(self, rows: slice) -> "Rows":
        weights = None if self.weights is None else self.weights[..., rows, :]
        return updated(self, X=self.X[..., rows, :], y=self.y[..., rows, :], weights=weights)

    def gather(self, index: np.ndarray, present: np.ndarray | None = None) -> "Rows":
        """Copies of some rows. A 2-D `index` adds a last leading axis, and its
        entries that are not `present` are padding and get weight 0."""
        backend = self.backend
        mask = (
            None if present is None else backend.from_host(present[..., None], backend.widest_float)
        )
        return _gathered(self, backend.from_host(index), mask)

    def keeping(self, kept: Array) -> "Rows":
        """With weight 0 for the rows that are not `kept`, which is a column of flags."""
        backend = self.backend
        weights, unit = (
            backend.cast(kept, backend.widest_float),
            backend.full((1, 1), 1.0, backend.widest_float),
        )
        if self.weights is not None:
            weights, unit = (
                weights * backend.cast(self.weights, backend.widest_float),
                self.weight_unit,
            )
        return updated(self, weights=weights, weight_unit=unit, has_zero_weights=True)

    def deleted(self) -> np.ndarray:
        """On the host: which rows count in no problem."""
        if self.weights is None and not self.drop_missing:
            return np.zeros(self.sizes[0], bool)
        weights = self.for_products().map(lambda block: block.weights)
        return self.backend.to_host(weights).reshape(-1, self.sizes[0]).max(axis=0) == 0

    def sample(self, count: int, dtype: DType = None) -> Block:
        """At least `count` evenly spaced rows. An odd stride steps over alternating patterns."""
        stride = self.sizes[0] // count
        if stride < 3:
            return self.load(dtype=dtype)
        X, y, weights = self.backend.strided_rows((self.X, self.y, self.weights), (stride - 1) | 1)
        return updated(self, X=X, y=y, weights=weights).load(dtype=dtype)

    def load(self, origins: Origins = (None, None), dtype: DType = None) -> Block:
        """Every row as one block, by default in the widest float."""
        backend, weights = self.backend, self.weights
        X: Any = self.X if self.implicit else self.X.dense()
        dtype = backend.widest_float if dtype is None else dtype
        if weights is not None:
            weights = backend.cast(weights, backend.widest_float) / self.weight_unit
        if self.drop_missing:  # as given: infinity less an infinite origin is not a missing value
            kept = backend.cast(~(X.missing() | self.y.missing()), backend.widest_float)
            weights = kept if weights is None else weights * kept
        values = X.load(origins[0], dtype), self.y.load(origins[1], dtype)
        if self.drop_missing or self.has_zero_weights:
            # Selected out, not multiplied out: a deleted row may hold NaN or 1e300.
            clear, deleted = Operator.cleared if self.implicit else backend.clear_rows, weights == 0
            values = clear(values[0], deleted), backend.clear_rows(values[1], deleted)
        return Block(*values, weights)

    def blocking(
        self, dtype: DType = None, *, shrink: int = 1, leaves: int = 0, tall: bool = True
    ) -> Blocking:
        """Blocks that suit the device; `shrink` them for a pass with many temporaries.

        With `leaves`, blocks are cut further, into so many times the backend's `leaf_rows`.
        """
        backend, (n, p, _) = self.backend, self.sizes
        if self.X.is_sparse and self.implicit:
            rows = int(SPARSE_BLOCK_VALUES / shrink / (self.X.width + self.sizes[2]))
            rows = min(n, max(rows, 1))
            return Blocking(rows, 1, rows)
        narrow = (backend.widest_float if dtype is None else dtype) == backend.xp.float32
        row_bytes = self.values // n * (4 if narrow else 8)
        if backend.compiles and not self.batch:
            n //= backend.shards(self.y.values, guess=True)
        # A block that yields a p × (p + k) matrix must be tall enough to pay for one.
        least = min(4 * p, max(2048, p)) if tall else 1
        rows = max(max(backend.block_bytes // max(row_bytes, 1), least) // shrink, 1)
        if not (leaves and backend.leaf_rows):
            rows = n if n <= rows else rows - rows % 64 or rows
            return Blocking(rows, 1, rows)
        blocks, least_leaf = math.ceil(n / rows), p * (4 if backend.on_host else 8)
        count = math.ceil(n / blocks / max(leaves * backend.leaf_rows, least_leaf))
        even = (more for more in range(count, count + count // 2) if n % (blocks * more) == 0)
        count = next(even, count)  # rows that are left over take a block of their own
        leaf_rows = n // (blocks * count)
        return Blocking(leaf_rows * count, count, leaf_rows)

    def map[T](
        self,
        fn: Callable[[Block], T],
        origins: Origins = (None, None),
        blocking: Blocking | None = None,
    ) -> T:
        """Join `fn(block)`, an array with a row for each row or a tuple of those."""
        rows = (blocking or self.blocking()).rows
        if self.sizes[0] <= rows:
            return fn(self.load(origins))
        on_block = partial(self._on_block, fn, origins, None)
        return self.backend.map_rows(on_block, (self.X, self.y, self.weights), rows)

    def fold(
        self,
        fn: Callable[[Block], Any],
        combine: Callable[[Any, Any], Any],
        origins: Origins = (None, None),
        blocking: Blocking | None = None,
        dtype: DType = None,
    ) -> Any:
        """Combine the tuples `fn(block)`, item by item. Zero must be neutral to `combine`."""
        return self.backend.fold_rows(
            partial(self._on_block, fn, origins, dtype),
            lambda a, b: tuple(map(combine, a, b)),
            (self.X, self.y, self.weights),
            (blocking or self.blocking()).rows,
        )

    def total(
        self,
        fn: Callable[[Block], Arrays],
        origins: Origins = (None, None),
        blocking: Blocking | None = None,
        dtype: DType = None,
        *,
        exact: bool = False,
    ) -> Arrays:
        """Sum `fn(block)`: several in the widest float, and if `exact` with one rounding in all."""
        backend, blocking = self.backend, blocking or self.blocking(leaves=1)
        if blocking.leaf_rows == self.sizes[0]:
            return fn(self.load(origins, dtype))
        # Thousands of blocks would cost float32 its last digits, so their sum is compensated.
        paired = exact or backend.widest_float == backend.xp.float32
        on_block = partial(_sum_leaves, fn, blocking, exact=exact, paired=paired)
        combine = add_pairs if paired else operator.add
        totals = self.fold(on_block, combine, origins, blocking, dtype)
        return tuple(high + low for high, low in totals) if paired else totals

    def _on_block[T](
        self, fn: Callable[[Block], T], origins: Origins, dtype: DType, *cut: Any
    ) -> T:
        return fn(updated(self, X=cut[0], y=cut[1], weights=cut[2]).load(origins, dtype))


@kernel
def _gathered(rows: Rows, index: Array, mask: Array | None) -> Rows:
    backend, unit, lead = rows.backend, rows.weight_unit, (*rows.batch, *index.shape)
    xp, flat = backend.xp, backend.xp.reshape(index, (-1,))
    weights = None if rows.weights is None else backend.take_rows(rows.weights, flat)
    X = rows.X.pick(flat)
    picked = X if index.ndim == 1 else X.dense(), rows.y.pick(flat), weights
    X, y, weights = tree_map(lambda values: xp.reshape(values, (*lead, values.shape[-1])), picked)
    if mask is not None:
        weights = mask if weights is None else backend.cast(weights, backend.widest_float) * mask
        weights = xp.broadcast_to(weights, (*lead, 1))
    if weights is not None:
        ones = backend.full((*lead[:-1], 1, 1), 1.0, backend.widest_float)
        unit = ones if unit is None else ones * (unit if index.ndim == 1 else unit[..., None])
    return updated(rows, X=X, y=y, weights=weights, weight_unit=unit)


def _sum_leaves(
    fn: Callable[[Block], Arrays], blocking: Blocking, block: Block, *, exact: bool, paired: bool
) -> tuple[Any, ...]:
    """`fn` of each leaf of a block, summed in the widest float; if `paired`, as a `Pair`."""
    backend, dtype = backend_of(block.y), block.y.dtype
    xp, whole = backend.xp, blocking.leaves == 1 or block.y.shape[-2] != blocking.rows
    if not whole:
        block = Block(*tree_map(partial(_as_leaves, blocking), tuple(block)))
    found = [(v, backend.widest_float if v.dtype == dtype else v.dtype) for v in fn(block)]
    if not whole and exact:
        pairs = (accurate_sum(backend.cast(stack, kind), 0) for stack, kind in found)
        return tree_map(lambda part: part[0, ...], tuple(pairs))
    sums = [backend.cast(v, kind) if whole else xp.sum(v, axis=0, dtype=kind) for v, kind in found]
    return tuple((part, xp.zeros_like(part)) for part in sums) if paired else tuple(sums)


def _as_leaves(blocking: Blocking, values: Array) -> Array:
    xp, (*batch, _, columns) = backend_of(values).xp, values.shape
    shape = (*batch, blocking.leaves, blocking.leaf_rows, columns)
    return xp.moveaxis(xp.reshape(values, shape), -3, 0)
