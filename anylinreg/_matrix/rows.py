"""The rows of a problem, and passes over them that never copy more than a block."""

import math
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from .._backends import (
    STATIC,
    Array,
    Backend,
    DType,
    backend_of,
    is_array,
    record,
    tree_map,
    updated,
)
from .precision import accurate_sum, add_pairs, measured

Sums = tuple[Array, ...]


class Blocking(NamedTuple):
    """How a pass cuts the rows: into blocks, and each block into leaves that are summed apart."""

    rows: int
    leaves: int = 1

    @property
    def leaf_rows(self) -> int:
        return self.rows // self.leaves


class Block(NamedTuple):
    """Some rows as floats. Deleted rows hold finite values, and have weight 0."""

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

    def sum(self, values: Array) -> Array:
        """The weighted sum of each column of values for these rows."""
        return backend_of(values).inner(self.weights_or_ones(), values)

    def squares(self, values: Array) -> Array:
        """The weighted sum of the squares of each column."""
        weighted = values if self.weights is None else values * self.weights
        return backend_of(values).column_dots(values, weighted)


@record
class Rows:
    """X (..., n, p), y (..., n, k) and weights (..., n, 1), in their own dtypes."""

    X: Array
    y: Array
    weights: Array | None = None
    weight_unit: Array | None = None
    """A power of two near the largest weight. Blocks hold weights in this unit."""
    dtype: DType = field(default=None, metadata=STATIC)
    """The dtype of results."""
    rounding: float | tuple[float, ...] = field(default=0.0, metadata=STATIC)
    """The relative precision of X as stored, or of each column; 0 for integers."""
    base: tuple[float, ...] | None = field(default=None, metadata=STATIC)
    """What a frame has taken from each column of X, to hold its large integers as floats."""
    drop_missing: bool = field(default=False, metadata=STATIC)
    has_zero_weights: bool = field(default=False, metadata=STATIC)
    large_integers: tuple[bool, bool] = field(default=(False, False), metadata=STATIC)
    """Whether X, and y, hold integers that the widest float would round."""

    @property
    def backend(self) -> Backend:
        return backend_of(self.y)

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(self.y.shape[:-2])

    @property
    def sizes(self) -> tuple[int, int, int]:
        """n, p and k."""
        return self.y.shape[-2], self.X.shape[-1], self.y.shape[-1]

    @property
    def values(self) -> int:
        """How many numbers X and y hold."""
        n, p, k = self.sizes
        return math.prod(self.batch) * n * (p + k)

    def sharing(self) -> AbstractContextManager[None]:
        """The scope in which passes over these rows may share blocks out among threads."""
        return self.backend.sharing(self.values, self.X.shape[-1])

    def is_clean(self, dtype: DType) -> bool:
        """Whether X is an array that can be used as it is."""
        deletes = self.drop_missing or self.has_zero_weights
        return is_array(self.X) and self.X.dtype == dtype and not (deletes or self.base)

    def in_block_units(self, weight: Array) -> Array:
        """A sum of the caller's weights, in the unit in which blocks hold them."""
        return weight if self.weight_unit is None else weight / self.weight_unit

    def take(self, rows: slice) -> "Rows":
        weights = None if self.weights is None else self.weights[..., rows, :]
        return updated(self, X=self.X[..., rows, :], y=self.y[..., rows, :], weights=weights)

    def gather(self, index: np.ndarray, present: np.ndarray | None = None) -> "Rows":
        """Copies of the rows of one problem. A 2-D `index` makes a batch, in which the
        entries that are not `present` are padding and get weight 0."""
        backend = self.backend
        flat = backend.from_host(index.ravel())

        def pick(array: Array) -> Array:
            return backend.xp.reshape(backend.take_rows(array, flat), (*index.shape, -1))

        weights, unit = tree_map(pick, self.weights), self.weight_unit
        if present is not None:
            mask = backend.from_host(present[..., None], backend.wide)
            weights = mask if weights is None else backend.cast(weights, backend.wide) * mask
        if weights is not None:
            ones = backend.full((*index.shape[:-1], 1, 1), 1.0, backend.wide)
            unit = ones if unit is None else ones * unit
        return updated(self, X=pick(self.X), y=pick(self.y), weights=weights, weight_unit=unit)

    def deleted(self) -> np.ndarray:
        """On the host: which rows count in no problem."""
        weights = self.whole().weights
        if weights is None:
            return np.zeros(self.sizes[0], bool)
        return self.backend.to_host(weights).reshape(-1, self.sizes[0]).max(axis=0) == 0

    def sample(self, count: int) -> "Rows":
        """At least `count` evenly spaced rows. An odd stride steps over alternating patterns."""
        stride = self.sizes[0] // count
        return self if stride < 3 else self.take(slice(None, None, (stride - 1) | 1))

    def blocking(
        self, dtype: DType, *, shrink: int = 1, leaves: int = 0, tall: bool = True
    ) -> Blocking:
        """Blocks that suit the device; `shrink` them for a pass with many temporaries.

        With `leaves`, blocks are cut further, into so many times the backend's `leaf_rows`.
        """
        backend = self.backend
        n, p, _ = self.sizes
        row_bytes = self.values // n * (4 if dtype == backend.xp.float32 else 8)
        # A block that yields a p × (p + k) matrix must be tall enough to pay for one.
        least = min(4 * p, max(2048, p)) if tall else 1
        rows = max(max(backend.block_bytes // max(row_bytes, 1), least) // shrink, 1)
        if not (leaves and backend.leaf_rows):
            return Blocking(n if n <= rows else rows - rows % 64 or rows)
        blocks = math.ceil(n / rows)
        count = math.ceil(n / blocks / max(leaves * backend.leaf_rows, 4 * p))
        return Blocking(n // (blocks * count) * count, count)

    def load(
        self,
        X: Array,
        y: Array,
        weights: Array | None,
        dtype: DType,
        origins: tuple[Array | None, Array | None] = (None, None),
    ) -> Block:
        """Cast a block, measured from the origins of X and y, with deleted rows cleared."""
        backend = self.backend
        if weights is not None:
            weights = backend.cast(weights, backend.wide) / self.weight_unit
        if self.drop_missing:  # as given: infinity less an infinite origin is not a missing value
            kept = backend.cast(~(_has_nan(backend, X) | _has_nan(backend, y)), backend.wide)
            weights = kept if weights is None else weights * kept
        X = measured(backend, X, origins[0], dtype, self.large_integers[0], self.base)
        y = measured(backend, y, origins[1], dtype, self.large_integers[1])
        if self.drop_missing or self.has_zero_weights:
            # Selected out, not multiplied out: a deleted row may hold NaN or 1e300.
            X, y = backend.clear_rows(X, weights == 0), backend.clear_rows(y, weights == 0)
        return Block(X, y, weights)

    def whole(
        self, origins: tuple[Array | None, Array | None] = (None, None), dtype: DType = None
    ) -> Block:
        """Every row as one block, by default in the widest float."""
        dtype = self.backend.wide if dtype is None else dtype
        return self.load(self.X[..., :, :], self.y, self.weights, dtype, origins)

    def fold(
        self,
        fn: Callable[[Block], Any],
        combine: Callable[[Any, Any], Any],
        dtype: DType,
        blocking: Blocking,
        origins: tuple[Array | None, Array | None] = (None, None),
    ) -> Any:
        """Combine the tuples `fn(block)`, item by item. Zero must be neutral to `combine`."""
        return self.backend.fold_rows(
            lambda *raw: fn(self.load(*raw, dtype, origins)),  # type: ignore[call-arg]
            lambda a, b: tuple(map(combine, a, b)),
            (self.X, self.y, self.weights),
            blocking.rows,
        )

    def total(
        self,
        fn: Callable[[Block], Sums],
        dtype: DType,
        blocking: Blocking,
        origins: tuple[Array | None, Array | None] = (None, None),
        *,
        exact: bool = False,
    ) -> Sums:
        """Sum `fn(block)` in the widest float; if `exact`, with one rounding in all."""
        backend = self.backend
        xp = backend.xp
        # Thousands of blocks would cost float32 its last digits, so their sum is compensated.
        paired = (exact or backend.wide == xp.float32) and blocking.leaf_rows < self.sizes[0]

        def widen(values: Array) -> Array:
            return backend.cast(values, backend.wide) if values.dtype == dtype else values

        def as_leaves(values: Array) -> Array:
            *batch, _, columns = values.shape
            shape = (*batch, blocking.leaves, blocking.leaf_rows, columns)
            return xp.moveaxis(xp.reshape(values, shape), -3, 0)

        def on_block(block: Block) -> tuple[Any, ...]:
            if blocking.leaves == 1 or block.y.shape[-2] != blocking.rows:
                sums = tree_map(widen, fn(block))
            else:
                stacks = tree_map(widen, fn(Block(*tree_map(as_leaves, tuple(block)))))
                if exact:
                    pairs = tuple(accurate_sum(backend, stack, 0) for stack in stacks)
                    return tree_map(lambda part: part[0, ...], pairs)
                sums = tuple(xp.sum(stack, axis=0) for stack in stacks)
            return tuple((part, xp.zeros_like(part)) for part in sums) if paired else sums

        totals = self.fold(
            on_block, add_pairs if paired else operator.add, dtype, blocking, origins
        )
        return tuple(high + low for high, low in totals) if paired else totals


def _has_nan(backend: Backend, block: Array) -> Array:
    """Which rows hold a NaN, as a column."""
    kind, bits = backend.kind(block.dtype)
    if kind == "int":
        return backend.full((*block.shape[:-1], 1), False, backend.xp.bool)
    return backend.any_nan(block if bits >= 32 else backend.cast(block, backend.xp.float32))
