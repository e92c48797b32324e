"""Copies of small chunks, gathered until they are worth compressing."""

from typing import Any

from .._backends import Array, tree_map
from .._inputs.problem import make_rows
from .._matrix.matrix import Dense
from .._matrix.rows import Rows

_BYTES = 1 << 24
_LARGE = 400_000
"""A chunk of this many values costs less to compress alone than to copy."""


def is_large(rows: Rows) -> bool:
    """Whether a chunk should pass the buffer by."""
    n, p, _ = rows.sizes
    return 2 * n >= _capacity(rows) or (rows.values >= _LARGE and n >= 16 * p)


class Buffer:
    """It holds copies, so the source is free to reuse its own memory."""

    def __init__(self, like: Rows) -> None:
        backend = self._backend = like.backend
        self._kind, self._capacity, self._filled = _kind(like), _capacity(like), 0
        self._drop_missing = like.drop_missing
        self.chunks: list[tuple[int, slice]] = []
        lead, empty = (*like.batch, self._capacity), backend.xp.empty
        self._parts = tree_map(
            lambda v: empty((*lead, v.shape[-1]), dtype=v.dtype, device=backend.device),
            _parts(like),
        )

    def accepts(self, rows: Rows) -> bool:
        return self._filled + rows.sizes[0] <= self._capacity and _kind(rows) == self._kind

    def append(self, rows: Rows, number: int) -> None:
        write, start = self._backend.write_rows, self._filled
        self._parts = tree_map(lambda all_, new: write(all_, start, new), self._parts, _parts(rows))
        self._filled += rows.sizes[0]
        self.chunks.append((number, slice(start, self._filled)))

    def drain(self) -> tuple[Rows, list[tuple[int, slice]]]:
        """The waiting rows, good until the next `append`, and the chunks that they came from."""
        parts = tree_map(lambda values: values[..., : self._filled, :], self._parts)
        chunks, self.chunks, self._filled = self.chunks, [], 0
        return make_rows(*parts, self._drop_missing, allow_empty=True), chunks


def _parts(rows: Rows) -> tuple[Dense, Dense, Array | None]:
    weights = None if rows.weights is None else rows.backend.cast(rows.weights, rows.backend.wide)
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
    return max(_BYTES // row_bytes, min(32 * p, 8 * _BYTES // row_bytes), 2 * p)
