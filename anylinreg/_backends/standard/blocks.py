"""Work on the rows of arrays: a block at a time, or picked by index."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ..records import tree_map
from ..types import Array
from .arrays import Arrays

Blocks = Sequence[Array | None]
"""Arrays of shape (..., n, columns) that are cut into row blocks together."""


def cut_rows(arrays: Blocks, start: int, stop: int) -> list[Array | None]:
    """Rows `start` to `stop` of each array; the standard forbids a stop past the end."""
    return [None if a is None else a[..., start : min(stop, a.shape[-2]), :] for a in arrays]


def write_rows(start: int, buffer: Array, block: Array) -> None:
    buffer[..., start : start + block.shape[-2], :] = block


def row_count(arrays: Blocks) -> int:
    return next(a.shape[-2] for a in arrays if a is not None)


class RowBlocks(Arrays):
    def sharing(self, values: int, columns: int) -> AbstractContextManager[None]:
        """A scope for a job of this size, within which `map` may use several threads."""
        return nullcontext()

    def map[T, U](self, fn: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        """`fn` of each item, in order. A backend may run them side by side."""
        return map(fn, items)

    def map_width(self) -> int:
        """How many items a `map` from here would work on at once, at most."""
        return 1

    def fold_rows[T](
        self, fn: Callable[..., T], combine: Callable[[T, T], T], arrays: Blocks, rows: int
    ) -> T:
        """Combine `fn(*block)` over blocks of `rows` rows."""
        starts = range(0, row_count(arrays), rows)
        return functools.reduce(combine, (fn(*cut_rows(arrays, s, s + rows)) for s in starts))

    def map_rows[T](self, fn: Callable[..., T], arrays: Blocks, rows: int) -> T:
        """Join `fn(*block)`, an array or a tuple of them, over blocks of `rows` rows."""
        n = row_count(arrays)
        first = fn(*cut_rows(arrays, 0, rows))
        if n <= rows:
            return first
        out = tree_map(lambda a: self.empty((*a.shape[:-2], n, a.shape[-1]), a), first)

        def fill(start: int) -> None:
            block = fn(*cut_rows(arrays, start, start + rows)) if start else first
            tree_map(functools.partial(write_rows, start), out, block)

        list(self.map(fill, range(0, n, rows)))
        return out

    def scan_batches[T](
        self, step: Callable[..., T], state: T, arrays: Blocks, order: Array, size: int
    ) -> T:
        """Fold `step(state, *batch)` over the rows in `order`, `size` at a time."""
        n = order.shape[0]
        row_bytes = 8 * sum(math.prod(a.shape) for a in arrays if a is not None) // n
        span = size * max(1, self.block_bytes // 4 // (size * row_bytes))
        for start in range(0, n, span):  # one gather serves many batches
            rows = order[start : min(start + span, n)]
            gathered = [None if a is None else self.take_rows(a, rows) for a in arrays]
            batches = (self._split(array, size) for array in gathered)
            for batch in zip(*batches, strict=False):
                state = step(state, *batch)
        return state

    def sum_by_label(self, rows: Array, scale: Array, codes: np.ndarray, count: int) -> Array:
        """For each of `count` labels, the sum of `scale * rows` over the rows that have it."""
        order = np.argsort(codes, kind="stable")
        codes, sums = codes[order], self.take_rows(scale * rows, self.from_host(order))
        # Neighbours with one label add up in pairs. Running sums would mix light and heavy labels.
        while True:
            sums = self.xp.concat([sums, self.xp.zeros_like(sums[..., :1, :])], axis=-2)
            ranks = np.arange(len(codes)) - np.searchsorted(codes, codes)
            if not ranks.any():
                break
            left = np.flatnonzero(ranks % 2 == 0)
            right = np.where(np.append(ranks[1:], 0)[left] > 0, left + 1, len(codes))
            sums = sum(self.take_rows(sums, self.from_host(side)) for side in (left, right))
            codes = codes[left]
        places = np.full(count, len(codes))
        places[codes] = np.arange(len(codes))
        return self.take_rows(sums, self.from_host(places))

    def shards(self, array: Array, guess: bool = False) -> int:
        """Over how many devices the first axis is spread; with `guess`, may be spread."""
        return 1

    def on_shards[T](self, fn: Callable[..., T], *args: Any) -> T:
        """`fn` of the problems that each device holds."""
        raise NotImplementedError

    def strided_rows(self, arrays: Blocks, stride: int) -> Blocks:
        return tuple(None if a is None else a[..., ::stride, :] for a in arrays)

    def take_rows(self, array: Array, rows: Array) -> Array:
        """The rows at some indices, which are not negative."""
        return self.xp.take(array, rows, axis=-2)

    def _split(self, array: Array | None, size: int) -> Iterable[Array | None]:
        if array is None:
            return itertools.repeat(None)
        return [cut_rows([array], s, s + size)[0] for s in range(0, array.shape[-2], size)]
