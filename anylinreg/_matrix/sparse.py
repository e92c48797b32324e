"""A matrix that is mostly zeros. Its entries are indexed on the host, by SciPy."""

import dataclasses
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from .._backends import NUMPY, STATIC, Array, Backend, DType, Record, maybe, tree_map, updated
from .._errors import require_memory
from .matrix import Dense, Matrix, dense
from .operator import Operator, with_values

_FILLED = 0.75
"""A column with more entries than this may be far from zero beside its spread, as years are."""


class Sparse(Record):
    """A `Matrix` that is the sum of sparse entries and a few filled columns. Those can shift."""

    entries: Any = field(metadata=STATIC)
    """A `csr_array`, which may share the caller's memory. It is 0 in the filled columns."""
    filled: Matrix | None = field(metadata=STATIC)
    """On the host."""
    places: np.ndarray = field(metadata=STATIC)
    """Of the filled columns."""
    like: Dense = field(metadata=STATIC)
    """An empty block, with the dtype and the facts that all blocks share."""
    index: Any = field(default=None, metadata=STATIC)
    is_sparse: ClassVar[bool] = True

    @property
    def backend(self) -> Backend:
        return self.like.backend

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def dtype(self) -> DType:
        return self.like.dtype

    @property
    def rounding(self) -> float | tuple[float, ...]:
        return self.like.rounding

    @property
    def large(self) -> bool:
        return self.like.large

    @property
    def width(self) -> float:
        return self.entries.nnz / max(self.shape[0], 1) + len(self.places)

    def __getitem__(self, index: tuple[Any, slice, slice]) -> "Sparse":
        if range(self.shape[0])[index[1]] == range(self.shape[0]):
            return self
        filled = self.filled and self.filled[index]
        return updated(self, entries=self.entries[index[1]], filled=filled, index=None)

    def pick(self, rows: Array) -> "Sparse":
        rows = self.backend.to_host(rows)
        filled = self.filled and self.filled.pick(rows)
        return updated(self, entries=self.entries[rows], filled=filled, index=None)

    def dense(self) -> Dense:
        (n, p), remedy = self.shape, "Use fewer rows or columns, or a fit that keeps X sparse."
        size = n * p * self.entries.dtype.itemsize  # on the host, wherever the results are
        require_memory(NUMPY, size, f"A dense copy of {n:,} sparse rows of {p:,} columns", remedy)
        values = self.entries.toarray()
        if self.filled is not None:
            filled = self.filled.dense().values
            values = values.astype(np.result_type(values, filled), copy=False)
            values[:, self.places] = filled
        return updated(self.like, values=self.backend.from_host(values, self.dtype))

    def without(self, columns: np.ndarray) -> "Sparse":
        entries = with_values(self.entries, self.entries.data * ~columns[self.entries.indices])
        filled = self.filled and self.filled.without(columns[self.places])
        return updated(self, entries=entries, filled=filled, like=self.like.without(columns))

    def as_array(self, dtype: DType) -> None:
        return None

    def shiftable(self, row: Array) -> Array:
        """A shift that keeps the matrix sparse: that of the filled columns, and elsewhere 0."""
        filled = np.isin(np.arange(self.shape[1]), self.places)
        return self.backend.xp.where(self.backend.from_host(filled), row, 0.0)

    def missing(self) -> Array:
        """Which rows hold a NaN, as a column."""
        found = np.zeros((self.shape[0], 1), bool)
        found[self.rows_of(np.flatnonzero(np.isnan(self.entries.data)))] = True
        if self.filled is not None:
            found |= self.filled.dense().missing()
        return self.backend.from_host(found)

    def rows_of(self, entries: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.entries.indptr, entries, side="right") - 1

    def load(self, origin: Array | None, dtype: DType) -> Operator:
        """X - origin in `dtype`, which is never formed."""
        backend, places = self.backend, self.backend.from_host(self.places)
        kind = np.float32 if dtype == backend.xp.float32 else np.float64
        entries = with_values(self.entries, self.entries.data.astype(kind, copy=False))
        filled = backend.full((self.shape[0], 0), 0.0, dtype)
        if self.filled is not None:
            block = tree_map(backend.from_host, self.filled.dense())
            filled = block.load(
                None if origin is None else backend.xp.take(origin, places, axis=-1), dtype
            )
        centre = None if origin is None else backend.cast(origin - self.shiftable(origin), dtype)
        centre = centre if centre is not None and maybe(centre != 0) else None
        return Operator(filled, entries, self.places, centre)


def sparse(given: Any, backend: Backend) -> Sparse:
    """From any of SciPy's sparse arrays or matrices, for results on a backend."""
    from scipy.sparse import csr_array

    entries = csr_array(given)
    if not entries.has_canonical_format:
        entries = entries.copy()  # the caller's must not change
        entries.sum_duplicates()
    (n, p), values = entries.shape, dense(entries.data[:, None])
    filled = np.bincount(entries.indices, minlength=p) > _FILLED * n
    places, block = np.flatnonzero(filled), None
    if len(places):
        block = dataclasses.replace(values, values=entries[:, places].toarray())
        entries = with_values(entries, np.where(filled[entries.indices], False, entries.data))
    like = updated(values, values=backend.from_host(np.empty((0, p), entries.dtype)))
    return Sparse(entries, block, places, like)
