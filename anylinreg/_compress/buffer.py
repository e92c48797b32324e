"""Copies of small chunks, gathered until they are worth compressing."""

import math
from functools import partial
from typing import Any

from .._backends import Array, backend_of, is_array, kernel, tree_map, write_rows
from .._inputs.problem import make_rows
from .._matrix.elementary import joined
from .._matrix.matrix import Dense
from .._matrix.rows import Rows

_BYTES = 1 << 24
_MOST_CHUNKS = 64
_LARGE = 400_000
"""A chunk of this many values costs less to compress alone than to copy."""


def is_large(rows: Rows) -> bool:
    """Whether a chunk should pass the buffer by."""
    n, p, _ = rows.sizes
    large = 2 * n >= _capacity(rows) or (rows.values >= _LARGE and n >= 16 * p)
    return large or rows.backend.compiles


class Bundle:
    """Copies of chunks, still unread, from a library that compiles each shape that it meets.

    One program joins them, whatever their lengths.
    """

    def __init__(self) -> None:
        self.chunks: list[tuple[Array, ...]] = []
        self.numbers: list[int] = []
        self._kind: Any = None
        self._values = 0

    @staticmethod
    def kind(chunk: Any) -> Any:
        """Chunks of one kind can be joined. None for one that must be read alone."""
        if not (isinstance(chunk, tuple | list) and len(chunk) in (2, 3) and is_array(chunk[0])):
            return None
        backend = backend_of(chunk[0])
        if not backend.compiles or not all(is_array(v) and backend_of(v) is backend for v in chunk):
            return None
        if any(backend.is_traced(v) or backend.shards(v) > 1 or not v.ndim for v in chunk):
            return None
        shape = chunk[0].shape
        axis = max(len(shape) - 2, 0)
        if math.prod(shape) >= _LARGE or any(
            v.shape[: axis + 1] != shape[: axis + 1] for v in chunk
        ):
            return None
        return backend, axis, [(v.dtype, v.shape[:axis], v.shape[axis + 1 :]) for v in chunk]

    def accepts(self, kind: Any) -> bool:
        room = len(self.chunks) < _MOST_CHUNKS and 8 * self._values < _BYTES
        return room and (kind == self._kind or not self.chunks)

    def append(self, chunk: Any, kind: Any, number: int) -> None:
        self.numbers.append(number)
        self.chunks.append(tuple(map(kind[0].copy, chunk)))
        self._kind, self._values = kind, self._values + math.prod(chunk[0].shape)

    def joined(self) -> tuple[Array, ...]:
        return _join(self.chunks[0][0], self.chunks, axis=self._kind[1])


@kernel
def _join(like: Array, chunks: list[tuple[Array, ...]], *, axis: int) -> tuple[Array, ...]:
    return joined(chunks, axis)


class Buffer:
    """It holds copies, so the source is free to reuse its own memory."""

    def __init__(self, like: Rows) -> None:
        self._kind, self._capacity, self._filled = _kind(like), _capacity(like), 0
        self._drop_missing = like.drop_missing
        self.chunks: list[tuple[int, slice]] = []
        lead, empty = (*like.batch, self._capacity), like.backend.empty
        self._parts = tree_map(lambda v: empty((*lead, v.shape[-1]), v), _parts(like))

    def accepts(self, rows: Rows) -> bool:
        return self._filled + rows.sizes[0] <= self._capacity and _kind(rows) == self._kind

    def append(self, rows: Rows, number: int) -> None:
        start = self._filled
        tree_map(partial(write_rows, start), self._parts, _parts(rows))
        self._filled += rows.sizes[0]
        self.chunks.append((number, slice(start, self._filled)))

    def drain(self) -> tuple[Rows, list[tuple[int, slice]]]:
        """The waiting rows, good until the next `append`, and the chunks that they came from."""
        parts = tree_map(lambda values: values[..., : self._filled, :], self._parts)
        chunks, self.chunks, self._filled = self.chunks, [], 0
        return make_rows(*parts, self._drop_missing, allow_empty=True), chunks


def _parts(rows: Rows) -> tuple[Dense, Dense, Array | None]:
    weights = (
        None if rows.weights is None else rows.backend.cast(rows.weights, rows.backend.widest_float)
    )
    return rows.X.dense(), rows.y, weights


def _kind(rows: Rows) -> tuple[Any, ...]:
    """Chunks of one kind can share a buffer."""
    X, y = rows.X, rows.y
    base = X[..., :1, :].dense().base if X.large else None
    return X.dtype, X.rounding, X.large, base, y.dtype, y.large, rows.weights is None


def _capacity(rows: Rows) -> int:
    """Enough rows that their Gram matrix costs more than factoring and merging it."""
    n, p, _ = rows.sizes
    row_bytes = 8 * rows.values // n
    return max(
        _BYTES // row_bytes,
        min(32 * p, 8 * _BYTES // row_bytes),
        min(2 * p, 32 * _BYTES // row_bytes),
    )
