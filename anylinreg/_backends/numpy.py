"""NumPy: row blocks go to threads, and products avoid the calls that hold the GIL."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import numpy_triangular
from .blas import blas_threads, borrow_threads
from .standard import Backend
from .standard.blocks import Blocks, cut_rows, row_count
from .threads import thread_count, thread_map
from .types import Array, DType

_TILE = 64
_PANEL = 640
_NARROW = 512
_TINY = 256
"""On so few values, the number of calls decides the time."""
_RUNS, _SMALL_RUNS = 16, 64
"""Blocks are summed in so many runs, whatever the thread count, so results repeat. More runs share
the work out more evenly, but each holds its own sums."""


class NumPy(Backend):
    leaf_rows = None
    rounding_bias = 1.25  # its BLAS sums in short panels
    qr_values = 1 << 13
    fits_sparse = True
    widest_float = np.dtype(np.float64)
    index = np.dtype(np.int64)

    def __init__(self) -> None:
        # The same namespace without the Python wrappers, which dominate a small fit.
        reductions = {
            "sum": np.add,
            "max": np.maximum,
            "min": np.minimum,
            "any": np.logical_or,
            "all": np.logical_and,
        }
        direct: dict[str, Callable[..., Array]] = {
            name: functools.partial(ufunc.reduce, axis=None) for name, ufunc in reductions.items()
        }
        direct["clip"] = lambda values, *limits, **named: values.clip(*limits, **named)
        namespace = vars(np) | direct | {"float32": np.dtype(np.float32)}
        super().__init__(SimpleNamespace(**namespace), "cpu")

    def describe(self, array: Array) -> str:
        return "numpy"

    @staticmethod
    @functools.cache
    def kind(dtype: DType) -> tuple[str, int]:
        if dtype.kind in "biu":
            return "int", 1 if dtype.kind == "b" else 8 * dtype.itemsize
        # can_cast admits bfloat16, which NumPy files under "void".
        if dtype.kind == "f" or np.can_cast(dtype, np.float32):
            return "float", 8 * dtype.itemsize
        return dtype.name, 0

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype is dtype else array.astype(dtype, copy=False)

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        out = np.empty(shape, dtype)
        out.fill(value)
        return out

    def arange(self, size: int) -> Array:
        return np.arange(size, dtype=np.int64)

    eye = staticmethod(np.identity)  # type: ignore[assignment]
    adopt = staticmethod(np.asarray)  # type: ignore[assignment]

    def from_host(self, values: Any, dtype: DType = None) -> Array:
        return np.asarray(values, dtype=dtype)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def any(self, flags: Array) -> bool:
        return bool(flags if flags.size == 1 else np.count_nonzero(flags))

    unless_none = Backend.when

    def detached[T](self, tree: T) -> T:
        return tree

    def safe_divisor(self, values: Array) -> Array:
        return values + np.logical_not(values)

    def power_of_two(self, sizes: Array) -> Array:
        return np.ldexp(0.5, np.maximum(np.frexp(sizes)[1], -1000))

    def inner(self, a: Array, b: Array) -> Array:
        broad_gram = a is b and a.ndim == 2 and 48 <= a.shape[1] <= 256
        if broad_gram and a.itemsize == 8 and a.flags.c_contiguous:
            # OpenBLAS cuts a longer Gram matrix into panels whose strides collide in the cache.
            pieces = (a[start : start + _PANEL] for start in range(0, len(a), _PANEL))
            return functools.reduce(operator.iadd, (piece.T @ piece for piece in pieces))
        # matmul keeps the GIL when its result is small. dot does not, but copies strided input.
        if a.ndim == b.ndim == 2 and a.flags.forc and b.flags.forc:
            return a.T.dot(b)
        if a.shape[-2] == 1:  # outer products, for which broadcasting pays for each row
            return np.einsum("...ni,...nj->...ij", a, b)
        return a.mT @ b

    def inners(self, thin: Sequence[Array], block: Array) -> tuple[Array, Array]:
        return self.inner(thin[0], block), self.inner(thin[1], block)  # the block is in cache

    def with_diagonal(self, matrix: Array, row: Array) -> Array:
        if matrix.ndim == row.ndim == 2:
            matrix.flat[:: len(matrix) + 1] = row
        elif matrix.shape[:-2] == row.shape[:-2]:
            np.einsum("...ii->...i", matrix)[...] = row[..., 0, :]
        else:
            return super().with_diagonal(matrix, row)
        return matrix

    def column_dots(self, a: Array, b: Array) -> Array:
        if a.shape[-1] == b.shape[-1] == 1 and a.ndim == 2:
            return self.inner(a, b)
        if a.size <= _TINY and b.size <= _TINY:
            return np.vecdot(a.mT, b.mT)[..., None, :]
        return np.einsum("...nk,...nk->...k", a, b)[..., None, :]

    def diagonal(self, matrix: Array) -> Array:
        return matrix.diagonal(0, -2, -1)[..., None, :]

    def square_sum(self, matrix: Array) -> Array:
        if matrix.ndim == 2 and matrix.size <= _TINY:
            return np.array(np.vdot(matrix, matrix), ndmin=2)
        return np.einsum("...nk,...nk->...", matrix, matrix)[..., None, None]

    def column_norms(self, matrix: Array) -> Array:
        if matrix.shape[-2] == 1:
            return np.abs(matrix)
        if matrix.size <= _TINY:
            return np.hypot.reduce(matrix, axis=-2, keepdims=True)
        norms = np.sqrt(self.column_dots(matrix, matrix))
        doubtful = ~(norms > 1e-140) | np.isinf(norms)  # squares may have left the range
        if self.any(doubtful):
            columns = matrix.mT[doubtful[..., 0, :]].T
            norms[doubtful] = super().column_norms(columns)[0]
        return norms

    def median(self, block: Array) -> Array:
        n = block.shape[-2]
        parted = np.partition(block, n // 2, axis=-2)  # np.median's two pivots are far slower
        upper = parted[..., n // 2, None, :]
        if n % 2:
            return upper
        return (upper + parted[..., : n // 2, :].max(axis=-2, keepdims=True)) / 2

    def subtract_row(self, block: Array, row: Array) -> Array:
        values = self.cast(block, row.dtype)
        if block.size < 4096 or np.broadcast_shapes(block.shape, row.shape) != block.shape:
            return values - row
        if not row.any():
            return values
        n, p = block.shape[-2:]
        copied = values is not block
        in_order = values.ndim == row.ndim == 2 and values.flags.c_contiguous
        if in_order and 1 < p < 64 and n % _TILE == 0:
            # Broadcasting pays for each row, which is slow when rows are short.
            values, row = values.reshape(-1, _TILE * p), row.repeat(_TILE, axis=0).ravel()
        return np.subtract(values, row, out=values if copied else None).reshape(block.shape)

    def any_nan(self, block: Array) -> Array:
        # A product is much faster than `any` along short rows. Squares cannot cancel to NaN.
        return np.isnan(np.einsum("...p,...p->...", block, block))[..., None]

    def clear_rows(self, block: Array, rows: Array) -> Array:
        if not rows.any():
            return block
        block = block.copy(order="K")
        block[rows[..., 0]] = 0
        return block

    cholesky = staticmethod(numpy_triangular.cholesky)
    invert_upper = staticmethod(numpy_triangular.invert_upper)
    qr_r = staticmethod(numpy_triangular.qr_r)

    def sum_by_label(self, rows: Array, scale: Array, codes: np.ndarray, count: int) -> Array:
        if rows.ndim > 2:
            return super().sum_by_label(rows, scale, codes, count)
        from scipy.sparse import csc_array

        n = len(codes)
        return csc_array((scale[:, 0], codes, np.arange(n + 1)), shape=(count, n)) @ rows

    def take_rows(self, array: Array, rows: Array) -> Array:
        # take is the faster, but first copies the whole of an array that is not in C order.
        in_order = isinstance(array, np.ndarray) and array.flags.c_contiguous
        return array.take(rows, axis=-2) if in_order else array[..., rows, :]

    def sharing(self, values: int, columns: int) -> AbstractContextManager[None]:
        if values < 400_000 or columns > 2 * _NARROW:  # too small to repay threads, or too wide
            return nullcontext()
        # Each thread holds a Gram matrix. If those are large, leave many cores to BLAS.
        return borrow_threads() if columns <= _NARROW or blas_threads() <= 2 else nullcontext()

    def map[T, U](self, fn: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        return thread_map(fn, items)

    def map_width(self) -> int:
        return thread_count()

    def fold_rows[T](
        self, fn: Callable[..., T], combine: Callable[[T, T], T], arrays: Blocks, rows: int
    ) -> T:
        n = row_count(arrays)
        if n <= rows:
            return fn(*arrays)
        width = max(a.shape[-1] for a in arrays if a is not None)
        runs = _SMALL_RUNS if 4 * width <= _NARROW else _RUNS
        span = rows * math.ceil(n / rows / runs) if width <= _NARROW else math.ceil(n / 2)

        def fold(start: int) -> T:
            stop = min(start + span, n)
            blocks = (cut_rows(arrays, s, min(s + rows, stop)) for s in range(start, stop, rows))
            return functools.reduce(combine, (fn(*block) for block in blocks))

        return functools.reduce(combine, thread_map(fold, range(0, n, span)))
