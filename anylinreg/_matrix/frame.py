"""The matrix of a dataframe: its columns side by side, with categories as dummies."""

import itertools
from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._backends import NUMPY, STATIC, Array, Backend, DType, Record, updated
from .._tolerances import SHORT_FRAME_ROWS
from .matrix import Dense, stored_precision
from .sparse import Sparse

SPARSE_COLUMNS = 32
"""From so many dummies and sparse columns on, a frame is held as a sparse matrix."""


class SparseColumn:
    """The numbers of a column that is mostly zeros. It is read as an array is."""

    def __init__(self, rows: np.ndarray, values: np.ndarray, length: int) -> None:
        self.rows, self.values, self.length, self.dtype = rows, values, length, values.dtype

    def __len__(self) -> int:
        return self.length

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        column = np.zeros(self.length, dtype or self.dtype)
        column[self.rows] = self.values
        return column

    def __getitem__(self, index: Any) -> np.ndarray:
        if not isinstance(index, slice) or (index.step or 1) < 0:
            return np.asarray(self)[index]
        wanted = range(self.length)[index]
        own = slice(*np.searchsorted(self.rows, [wanted.start, wanted.stop]))
        places, off = np.divmod(self.rows[own] - wanted.start, wanted.step)
        return np.asarray(SparseColumn(places[off == 0], self.values[own][off == 0], len(wanted)))


class Part(NamedTuple):
    """A column of numbers; or one of codes, -1 for null, with a dummy for each of `levels`."""

    values: Any
    levels: range | None = None
    base: float = 0.0
    """What has been taken from large integers, to hold them as floats."""

    @property
    def width(self) -> int:
        return 1 if self.levels is None else len(self.levels)

    @property
    def dtype(self) -> np.dtype:
        """Of the numbers that it stands for."""
        if self.levels is not None:
            return np.dtype(bool)
        return np.dtype(np.int64) if self.base else self.values.dtype


class Frame(Record):
    """A `Matrix` on NumPy that builds only the rows that are asked for."""

    parts: tuple[Part, ...] = field(metadata=STATIC)
    rows: range = field(metadata=STATIC)
    index: Any = field(metadata=STATIC)
    like: Dense = field(metadata=STATIC)
    """An empty block, with the dtype and the facts that all blocks share."""
    built: Dense | None = field(default=None, metadata=STATIC)
    """All the rows."""
    zeros: np.ndarray | None = field(default=None, metadata=STATIC)
    """Flags the columns that are read as 0."""
    is_sparse: ClassVar[bool] = False

    @property
    def backend(self) -> Backend:
        return NUMPY

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), self.like.values.shape[1]

    @property
    def dtype(self) -> DType:
        return self.like.values.dtype

    @property
    def rounding(self) -> float | tuple[float, ...]:
        return self.like.rounding

    @property
    def large(self) -> bool:
        return self.like.large

    def __getitem__(self, index: tuple[Any, slice, slice]) -> "Frame":
        return updated(self, rows=self.rows[index[1]], index=None)

    def dense(self) -> Dense:
        return self._build(slice(self.rows.start, self.rows.stop, self.rows.step))

    @property
    def width(self) -> int:
        return self.shape[1]

    def shiftable(self, row: Array) -> Array:
        return row

    def load(self, origin: Array | None, dtype: DType) -> Array:
        return self.dense().load(origin, dtype)

    def pick(self, rows: Array) -> Dense:
        return self._build(self.rows.start + self.rows.step * rows)

    def without(self, columns: np.ndarray) -> "Frame":
        return updated(self, zeros=columns if self.zeros is None else columns | self.zeros)

    def as_array(self, dtype: DType) -> None:
        return None

    def compact(self) -> "Frame | Sparse":
        """As a sparse matrix, if it has many dummies or sparse columns; or, if it is short, with
        its rows built once for all passes."""
        is_thin = [
            part.levels is not None or isinstance(part.values, SparseColumn) for part in self.parts
        ]
        widths = [part.width for part in self.parts]
        starts, entries = np.cumsum(widths) - widths, []
        if sum(itertools.compress(widths, is_thin)) < SPARSE_COLUMNS:
            return updated(self, built=self.dense()) if len(self.rows) < SHORT_FRAME_ROWS else self
        from scipy.sparse import coo_array

        for start, (values, levels, _) in itertools.compress(
            zip(starts, self.parts, strict=True), is_thin
        ):
            if levels is None:
                entries.append((values.values, values.rows, np.full(len(values.rows), start)))
                continue
            rows = np.flatnonzero((values >= levels.start) | (values < 0))
            codes = values[rows]  # a null is a NaN in the first dummy
            columns = np.minimum(start + np.maximum(codes - levels.start, 0), self.shape[1] - 1)
            entries.append((np.where(codes < 0, np.nan, 1.0), rows, columns))
        data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        numbers = [part for part, thin in zip(self.parts, is_thin, strict=True) if not thin]
        matrix = coo_array((data.astype(self.dtype), (rows, columns)), self.shape).tocsr()
        places = starts[~np.array(is_thin)]
        return Sparse(matrix, frame(numbers) if numbers else None, places, self.like, self.index)

    def _build(self, rows: slice | np.ndarray) -> Dense:
        block = self._of_parts(rows)
        return block if self.zeros is None else block.without(self.zeros)

    def _of_parts(self, rows: slice | np.ndarray) -> Dense:
        """In Fortran order."""
        if self.built is not None:
            return updated(self.built, values=self.built.values[rows])
        pieces = [
            values[rows][None] if levels is None else _dummies(values[rows], levels)
            for values, levels, _ in self.parts
        ]
        if len(pieces) == 1:
            return updated(self.like, values=pieces[0].astype(self.dtype, copy=False).T)
        block = np.concatenate(pieces, dtype=self.dtype).T
        for codes, levels, _ in self.parts:
            if levels is not None and not levels:  # it has no dummy in which its nulls could show
                block[codes[rows] < 0] = np.nan
        return updated(self.like, values=block)


def frame(parts: Sequence[Part], index: Any = None) -> Frame:
    dtypes = [part.dtype for part in parts]
    precision = {dtype: stored_precision(*NUMPY.kind(dtype)) for dtype in set(dtypes)}
    widths = [part.width for part in parts]
    rounding = np.repeat([precision[dtype] for dtype in dtypes], widths).tolist()
    base = tuple(np.repeat([part.base for part in parts], widths).tolist())
    large, dtype = any(base), np.result_type(*precision, bool)
    if dtype.kind != "f" and (large or any(part.levels is not None for part in parts)):
        dtype = np.dtype(np.float64)  # there may be NaN
    like = Dense(np.empty((0, len(base)), dtype), tuple(rounding), large, base if large else None)
    return Frame(tuple(parts), range(len(parts[0].values)), index, like)


def _dummies(codes: np.ndarray, levels: range) -> np.ndarray:
    dummies = codes == np.arange(levels.start, levels.stop)[:, None]
    return dummies if codes.min(initial=0) >= 0 else np.where(codes < 0, np.nan, dummies)
