"""Copies of small chunks, gathered until they are worth compressing."""

from typing import Any

from .._backends import updated
from .._inputs.problem import make_rows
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
        self._like = updated(like, X=None, y=None, weights=None, weight_unit=None)
        self._kind, self._capacity, self._filled = _kind(like), _capacity(like), 0
        self.chunks: list[tuple[int, slice]] = []
        columns = [(array.shape[-1], array.dtype) for array in (like.X, like.y)]
        if like.weights is not None:
            columns.append((1, backend.wide))
        lead, empty = (*like.batch, self._capacity), backend.xp.empty
        self._arrays = [empty((*lead, n), dtype=d, device=backend.device) for n, d in columns]

    def accepts(self, rows: Rows) -> bool:
        return self._filled + rows.sizes[0] <= self._capacity and _kind(rows) == self._kind

    def append(self, rows: Rows, number: int) -> None:
        backend, start = self._backend, self._filled
        blocks = [rows.X[..., :, :], rows.y]
        if rows.weights is not None:
            blocks.append(backend.cast(rows.weights, backend.wide))
        pairs = zip(self._arrays, blocks, strict=True)
        self._arrays = [backend.write_rows(array, start, block) for array, block in pairs]
        self._filled += rows.sizes[0]
        self.chunks.append((number, slice(start, self._filled)))

    def drain(self) -> tuple[Rows, list[tuple[int, slice]]]:
        """The waiting rows, good until the next `append`, and the chunks that they came from."""
        X, y, weights = (*(array[..., : self._filled, :] for array in self._arrays), None)[:3]
        rows = make_rows(X, y, weights, self._like.drop_missing, allow_empty=True)
        chunks, self.chunks, self._filled = self.chunks, [], 0
        base, (x_large, y_large) = self._like.base, rows.large_integers
        large = x_large or bool(base), y_large
        return updated(rows, rounding=self._like.rounding, base=base, large_integers=large), chunks


def _kind(rows: Rows) -> tuple[Any, ...]:
    return rows.X.dtype, rows.y.dtype, rows.rounding, rows.base, rows.weights is None


def _capacity(rows: Rows) -> int:
    """Enough rows that their Gram matrix costs more than factoring and merging it."""
    n, p, _ = rows.sizes
    row_bytes = 8 * rows.values // n
    return max(_BYTES // row_bytes, min(32 * p, 8 * _BYTES // row_bytes), 2 * p)
