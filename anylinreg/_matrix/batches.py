"""Hand a solver its problems in the sizes that suit the device."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from .._backends import NUMPY, Array, backend_of, kernel, leaves, tree_map, updated
from .elementary import joined, with_zero_rows
from .rows import Rows

LEAST_PADDED_ROWS, PADDED_VALUES = 256, 1 << 19
"""Where each shape is compiled, rows are padded to a power of two, up to so many values."""


def in_chunks[T](solve: Callable[..., T], rows: Rows, *shared: Any) -> T:
    """`solve(rows, *shared)`: on each device its own problems, and a few at a time, so that they
    stay in cache. `shared` holds records, whose arrays have all the leading axes or none."""
    backend, batch = rows.backend, rows.batch
    if backend.compiles:
        if batch and backend.shards(rows.y.values, guess=True) > 1:
            return backend.on_shards(partial(in_chunks, solve), rows, *shared)
        rows = _rounded_up(rows)
    chunks = min(batch[0], math.ceil(rows.values * 8 / backend.batch_bytes)) if batch else 1
    with rows.sharing():
        if batch == (1,) and backend is NUMPY:  # its products are quickest on single matrices
            found = solve(*tree_map(lambda v: v[0] if v.ndim == 3 else v, (rows, *shared)))
            return tree_map(operator.itemgetter(None), found)
        if chunks <= 1 or backend.is_traced(rows.y.values):  # each would be compiled anew
            return solve(rows, *shared)
        each = spans(batch[0], math.ceil(batch[0] / chunks))
        return joined(list(backend.map(partial(_solve_span, solve, rows, shared), each)), 0)


def spans(size: int, step: int) -> list[slice]:
    """Slices of `step` items, or at least one, that cover `size` items."""
    step = max(step, 1)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def unshared(rows: Rows) -> Rows:
    """With X and the weights along all the leading axes of y. Where it can, this copies nothing."""
    if tuple(rows.X.shape[:-2]) == rows.batch and rows.weights is None:
        return rows
    return tree_map(partial(with_batch, rows.batch), rows)


def with_batch(batch: tuple[int, ...], values: Array) -> Array:
    if tuple(values.shape[:-2]) == batch:
        return values
    return backend_of(values).xp.broadcast_to(values, (*batch, *values.shape[-2:]))


def _solve_span[T](solve: Callable[..., T], rows: Rows, shared: Any, span: slice) -> T:
    def own(array: Array) -> Array:
        return (
            array[span, ...] if array.ndim > len(rows.batch) + 1 and array.shape[0] > 1 else array
        )

    some = tree_map(own, (rows, *shared))
    return in_chunks(solve, *some) if some[0].batch == (1,) else solve(*some)


def _rounded_up(rows: Rows) -> Rows:
    """A small, tall problem with rows of weight 0 added, so that many sizes share one program."""
    backend, (n, p, _) = rows.backend, rows.sizes
    size = max(LEAST_PADDED_ROWS, 1 << (n - 1).bit_length())
    if n - 1 <= p or rows.values * size > PADDED_VALUES * n or rows.X.large or rows.y.large:
        return rows
    if any(backend.is_traced(array) or backend.shards(array) > 1 for array in leaves(rows)):
        return rows
    return _padded(rows, size=size)


@kernel
def _padded(rows: Rows, *, size: int) -> Rows:
    backend, weights, unit = rows.backend, rows.weights, rows.weight_unit
    if weights is None:
        weights, unit = (
            backend.full((*rows.batch, m, 1), 1.0, backend.widest_float) for m in (rows.sizes[0], 1)
        )
    X, y, weights = tree_map(partial(with_zero_rows, size=size), (rows.X, rows.y, weights))
    weights = backend.cast(weights, backend.widest_float)
    return updated(rows, X=X, y=y, weights=weights, weight_unit=unit, has_zero_weights=True)
