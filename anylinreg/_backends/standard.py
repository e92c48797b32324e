"""Every shim, in the pure array API standard. Other backends override what they do better."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from .records import Array, DType, tree_map

T = TypeVar("T")
U = TypeVar("U")
Blocks = Sequence[Array | None]
"""Arrays of shape (..., n, columns) that are cut into row blocks together."""

ACCELERATOR = {"on_host": False, "block_bytes": 1 << 29, "batch_bytes": 1 << 29, "gram_leaves": 1}
"""The settings of a `Backend` on a GPU, which wants few and large operations."""


def cut_rows(arrays: Blocks, start: int, stop: int) -> list[Array | None]:
    """Rows `start` to `stop` of each array; the standard forbids a stop past the end."""
    return [None if a is None else a[..., start : min(stop, a.shape[-2]), :] for a in arrays]


class Backend:
    """An array library on one device."""

    block_bytes = 1 << 21
    """How much of X to work on at once."""
    batch_bytes = 1 << 22
    """How much of a batch of problems to solve at once."""
    leaf_rows: int | None = 512
    """How many rows one matrix product may sum. None leaves a block whole."""
    gram_leaves = 1
    """How many leaves a Gram matrix may sum at once, where it blocks its own sums."""
    size_growth = 1.3
    """The ratio between the sizes that uneven problems are padded to."""
    on_host = True
    """Whether arrays live in main memory."""

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.device = device
        if "cuda" in str(device).lower():
            vars(self).update(ACCELERATOR, size_growth=2.0)

    def describe(self, array: Array) -> str:
        """Where an array lives, in words. Arrays with the same description can be mixed."""
        return f"{self.xp.__name__.removeprefix('array_api_compat.')} on {self.device}"

    # Dtypes

    @functools.cached_property
    def _dtypes(self) -> dict[str, DType]:
        return self.xp.__array_namespace_info__().dtypes(device=self.device)

    @property
    def wide(self) -> DType:
        """The widest float that the device offers."""
        return self._dtypes.get("float64", self.xp.float32)

    @property
    def index(self) -> DType:
        """The widest integer that the device offers."""
        return self._dtypes.get("int64", self.xp.int32)

    def kind(self, dtype: DType) -> tuple[str, int]:
        """("float", bits), ("int", bits), or the name of an unusable dtype and 0."""
        if self.xp.isdtype(dtype, "real floating"):
            return "float", self.xp.finfo(dtype).bits
        if self.xp.isdtype(dtype, "integral"):
            return "int", self.xp.iinfo(dtype).bits
        return ("int", 1) if self.xp.isdtype(dtype, "bool") else (str(dtype), 0)

    def eps(self, dtype: DType) -> float:
        """The spacing of float32 or float64 at 1."""
        return 2.0**-23 if dtype == self.xp.float32 else 2.0**-52

    def tiny(self, dtype: DType) -> float:
        """The smallest normal float32 or float64."""
        return 2.0**-126 if dtype == self.xp.float32 else 2.0**-1022

    def product_dtype(self, dtype: DType) -> DType:
        """The dtype to multiply in, to get at least the full precision of `dtype`."""
        return dtype

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    # Making and reading arrays

    def adopt(self, array: Array) -> Array:
        """A caller's array in the plain form that the other shims expect."""
        return array

    def from_host(self, values: Any, dtype: DType = None) -> Array:
        """NumPy data or a Python number on this device, narrowed if the device needs it."""
        values = np.asarray(values)
        if dtype is None:
            wanted = {"f": self.wide, "b": self.xp.bool}.get(values.dtype.kind, self.index)
            dtype = self.xp.float32 if values.dtype == np.float32 else wanted
        return self.xp.asarray(values.copy(), dtype=dtype, device=self.device)

    def receive(self, array: Array, source: "Backend") -> Array:
        """Another backend's array on this one."""
        return self.from_host(source.to_host(array))

    def to_host(self, array: Array) -> np.ndarray:
        """A NumPy array of the same values."""
        return np.from_dlpack(array, device="cpu")

    def read(self, array: Array) -> np.ndarray | None:
        """The values of a small array, or None under a transform that hides them."""
        return None if self.is_traced(array) else self.to_host(array)

    def is_traced(self, array: Array) -> bool:
        """Whether a transform hides the values."""
        return False

    def is_watched(self, array: Array) -> bool:
        """Whether autodiff may be following an array."""
        return self.is_traced(array)

    def detach(self, array: Array) -> Array:
        """The same values, as a constant to autodiff."""
        return array

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def eye(self, size: int, dtype: DType) -> Array:
        return self.xp.eye(size, dtype=dtype, device=self.device)

    def arange(self, size: int) -> Array:
        return self.xp.arange(size, dtype=self.index, device=self.device)

    # Elementwise

    def nonzero(self, values: Array) -> Array:
        """The values, with 1 in place of 0: safe to divide by."""
        return self.xp.where(values == 0, 1.0, values)

    def clamp(self, values: Array, limit: Array | float) -> Array:
        """The values, kept between -limit and limit."""
        if isinstance(limit, float):
            return self.xp.clip(values, -limit, limit)
        return self.xp.minimum(self.xp.maximum(values, -limit), limit)

    def power_of_two(self, sizes: Array) -> Array:
        """A power of two within a factor of two below each size; for 0, one near 1."""
        xp, eps = self.xp, self.eps(sizes.dtype)
        smallest = self.tiny(sizes.dtype) / eps
        sizes = xp.where(sizes > smallest, sizes, smallest + self.cast(sizes == 0, sizes.dtype))
        return (xp.nextafter(sizes, sizes + sizes) - sizes) / eps

    # Linear algebra, on stacks of matrices

    def inner(self, a: Array, b: Array) -> Array:
        """aᵀ b."""
        return a.mT * b if a.shape[-2] == 1 else a.mT @ b

    def times(self, a: Array, b: Array) -> Array:
        """a b, for a block of rows `a`."""
        return a * b if a.shape[-1] == 1 else a @ b

    def column_dots(self, a: Array, b: Array) -> Array:
        """The diagonal of aᵀ b, as a row."""
        return self.xp.sum(a * b, axis=-2, keepdims=True)

    def count(self, flags: Array, axis: int) -> Array:
        """How many flags are set along an axis, which is kept."""
        return self.xp.sum(self.cast(flags, self.index), axis=axis, keepdims=True)

    def diagonal(self, matrix: Array) -> Array:
        """The diagonal, as a row."""
        return self.xp.linalg.diagonal(matrix)[..., None, :]

    def square_sum(self, matrix: Array) -> Array:
        """The sum of the squares of all entries, (..., 1, 1)."""
        return self.xp.sum(matrix * matrix, axis=(-2, -1), keepdims=True)

    def column_norms(self, matrix: Array) -> Array:
        """The Euclidean norm of each column, as a row, even where squares would overflow."""
        xp = self.xp
        if matrix.shape[-2] == 1:
            return xp.abs(matrix)
        largest = xp.max(xp.abs(matrix), axis=-2, keepdims=True)
        scaled = matrix / self.nonzero(largest)
        return largest * xp.sqrt(self.column_dots(scaled, scaled))

    def append_sum(self, matrix: Array, block: Array) -> Array:
        """`matrix` with one more row: the sum of the rows of `block`."""
        return self.xp.concat([matrix, self.xp.sum(block, axis=-2, keepdims=True)], axis=-2)

    def median(self, block: Array) -> Array:
        """The median of each column, as a row."""
        n, ranked = block.shape[-2], self.xp.sort(block, axis=-2, stable=False)
        return (ranked[..., (n - 1) // 2, None, :] + ranked[..., n // 2, None, :]) / 2

    def subtract_row(self, block: Array, row: Array) -> Array:
        """block - row, in the dtype of the row. The result may be `block` itself."""
        return self.cast(block, row.dtype) - row

    def any_nan(self, block: Array) -> Array:
        """Which rows hold a NaN, as a column."""
        return self.xp.any(self.xp.isnan(block), axis=-1, keepdims=True)

    def clear_rows(self, block: Array, rows: Array) -> Array:
        """The block with 0 in the flagged rows. The result may be `block` itself."""
        return self.xp.where(rows, 0.0, block)

    def cholesky(self, matrix: Array) -> Array:
        """The upper factor. A failure gives NaN, perhaps for the whole stack."""
        xp = self.xp
        try:
            upper = xp.linalg.cholesky(matrix).mT
        except np.linalg.LinAlgError:
            return matrix * math.nan
        # A GPU library may stop at the bad pivot, and return the unfinished factor.
        pivots = self.diagonal(upper)
        return xp.where(xp.all(pivots > 0, axis=-1, keepdims=True), upper, xp.nan)

    def invert_upper(self, matrix: Array) -> Array:
        """The inverse of an upper triangular matrix with no zero on its diagonal."""
        return self.xp.linalg.inv(matrix)

    def linear_solve(self, matrix: Array, sides: Array) -> Array:
        """matrix⁻¹ sides, for a regular matrix."""
        return self.xp.linalg.solve(matrix, sides)

    def qr_r(self, matrix: Array) -> Array:
        """The R of a reduced QR decomposition."""
        return self.xp.linalg.qr(matrix)[1]

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        """The reduced singular value decomposition: U, s, Vᵀ."""
        U, s, Vt = self.xp.linalg.svd(matrix, full_matrices=False)
        return U, s, Vt

    def singular_values(self, matrix: Array) -> Array:
        return self.xp.linalg.svdvals(matrix)

    # Control flow

    def any(self, flags: Array) -> bool:
        return bool(self.xp.any(flags))

    def maybe(self, flags: Array) -> bool:
        """Whether a flag is set, or might be because a transform hides them."""
        values = self.read(flags)
        return values is None or bool(values.any())

    def surely(self, flags: Array) -> bool:
        """Whether a flag is seen to be set. Under a transform nothing can be raised."""
        values = self.read(flags)
        return values is not None and bool(values.any())

    def when(self, flags: Array, step: Callable[[T], T], state: T) -> T:
        """`step(state)` if any flag is set. The step must be harmless where none is."""
        return step(state) if self.any(flags) else state

    def mend(self, flags: Array, fix: Callable[[U, T], T], given: U, state: T) -> T:
        """`fix(given, state)`, on just the problems of a batch that have a flag set.

        The flags are (..., 1, k), and all arrays share their leading axes. As with `when`, the
        fix must be harmless to the other problems.
        """
        if not self.any(flags):
            return state
        if flags.ndim == 2 or (known := self.read(flags)) is None:
            return fix(given, state)
        chosen = known.reshape(len(known), -1).max(axis=1)
        if chosen.mean() > 0.7:
            return fix(given, state)
        index = self.from_host(np.flatnonzero(chosen))
        some = fix(*self.gather([(given, state)], index))
        places = np.where(chosen, len(chosen) - 1 + chosen.cumsum(), np.arange(len(chosen)))
        return self.gather((state, some), self.from_host(places))

    def gather(self, batches: Sequence[T], places: Array) -> T:
        """The problems at these places, were the batches laid end to end."""

        def pick(*parts: Array) -> Array:
            whole = parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=0)
            return self.xp.take(whole, places, axis=0)

        return tree_map(pick, *batches)

    def loop(self, flags: Callable[[T], Array], step: Callable[[T], T], state: T, limit: int) -> T:
        """Repeat `step` while any of `flags(state)` is set, at most `limit` times."""
        for _ in range(limit):
            if not self.any(flags(state)):
                break
            state = step(state)
        return state

    def iterate(
        self,
        flags: Callable[[T], Array],
        step: Callable[[T], T],
        state: T,
        limit: int,
        observe: Callable[[T], U],
    ) -> tuple[T, U]:
        """`loop`, stacking `observe(state)` after each step. Entries past the end are junk."""
        seen = []
        for count in range(1, limit + 1):
            state = step(state)
            seen.append(observe(state))
            if (self.on_host or count % 16 == 0) and not self.any(flags(state)):
                break
        return state, tree_map(lambda *entries: self.xp.stack(entries), *seen)

    def host_indices(self, fn: Callable[[int], np.ndarray], argument: Array, size: int) -> Array:
        """The `size` integers that `fn` computes on the host from an integer on the device."""
        return self.from_host(fn(int(argument)))

    def compile(self, fn: Callable[..., T]) -> Callable[..., T]:
        """`fn` as one unit of work. Its keyword-only arguments are static."""
        return fn

    def padded(self, size: int) -> int:
        """The size to use for at least `size` items, where each new size must be compiled."""
        return size

    def call(self, fn: Callable[..., T], *args: Any) -> T:
        """Run `fn` at full precision, with overflow and NaN passing in silence."""
        with np.errstate(all="ignore"):
            return fn(*args)

    def solve(self, fn: Callable[..., T], *args: Any, gradient: Any) -> T:
        """`call`, hidden from autodiff, which is given `gradient` instead.

        `gradient(args, result, cotangent)` returns one tree like `args`. Where there is no
        rule, a string names the function in the error that differentiating it raises.
        """
        return self.call(fn, *args)

    # Row blocks

    def sharing(self, values: int, columns: int) -> AbstractContextManager[None]:
        """A scope for a job of this size, within which `map` may use several threads."""
        return nullcontext()

    def map(self, fn: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        """`fn` of each item, in order. A backend may run them side by side."""
        return map(fn, items)

    def fold_rows(
        self, fn: Callable[..., T], combine: Callable[[T, T], T], arrays: Blocks, rows: int
    ) -> T:
        """Combine `fn(*block)` over blocks of `rows` rows."""
        starts = range(0, row_count(arrays), rows)
        return functools.reduce(combine, (fn(*cut_rows(arrays, s, s + rows)) for s in starts))

    def map_rows(self, fn: Callable[..., T], arrays: Blocks, rows: int) -> T:
        """Join `fn(*block)`, an array or a tuple of them, over blocks of `rows` rows."""
        n = row_count(arrays)
        first = fn(*cut_rows(arrays, 0, rows))
        if n <= rows:
            return first
        out = tree_map(lambda a: self._empty_like(a, (*a.shape[:-2], n, a.shape[-1])), first)

        def fill(start: int) -> None:
            block = fn(*cut_rows(arrays, start, start + rows)) if start else first
            tree_map(lambda whole, part: self.write_rows(whole, start, part), out, block)

        list(self.map(fill, range(0, n, rows)))
        return out

    def scan_batches(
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

    def write_rows(self, buffer: Array, start: int, block: Array) -> Array:
        """The buffer with `block` at row `start`. The old buffer must not be used again."""
        buffer[..., start : start + block.shape[-2], :] = block
        return buffer

    def sum_by_label(self, rows: Array, scale: Array, codes: np.ndarray, count: int) -> Array:
        """For each of `count` labels, the sum of `scale * rows` over the rows that have it."""
        xp = self.xp
        ranked = self.take_rows(scale * rows, self.from_host(np.argsort(codes, kind="stable")))
        edges = np.cumsum(np.bincount(codes + 1, minlength=count + 1))
        running = xp.cumulative_sum(ranked, axis=-2, include_initial=True)
        running = self.take_rows(running, self.from_host(edges))
        return running[..., 1:, :] - running[..., :-1, :]

    def row_shards(self, array: Array) -> int:
        """Over how many devices the rows of an array are spread."""
        return 1

    def map_shards(self, fn: Callable[..., T], arrays: Blocks) -> T:
        """`fn` of the rows that each device holds, stacked along a new first axis."""
        raise NotImplementedError

    def take_rows(self, array: Array, rows: Array) -> Array:
        """The rows at some indices, which are not negative."""
        return self.xp.take(array, rows, axis=-2)

    def pick_rows(self, array: Array, rows: Array) -> Array:
        """(..., sets, size, m): for each problem, its rows at the indices (..., sets, size)."""
        xp, (*batch, n, m) = self.xp, array.shape
        if batch:
            rows = rows + xp.reshape(n * self.arange(math.prod(batch)), (*batch, 1, 1))
        picked = self.take_rows(xp.reshape(array, (-1, m)), xp.reshape(rows, (-1,)))
        return xp.reshape(picked, (*rows.shape, m))

    def picker(self, index: Array, width: int) -> Callable[[Array], Array]:
        """A quicker `take_along_axis` on the last axis, for several arrays of this `width`."""
        xp, lead = self.xp, index.shape[:-1]
        starts = xp.reshape(width * self.arange(math.prod(lead)), (*lead, 1))
        flat = xp.reshape(starts + index, (-1,))
        return lambda values: xp.reshape(xp.take(xp.reshape(values, (-1,)), flat), index.shape)

    def transposed(self, matrix: Array) -> Array:
        """The transpose, stored so that its rows are quick to pick."""
        flat = self.xp.reshape(matrix.mT, (-1,))
        return self.xp.reshape(flat, matrix.mT.shape)

    def _split(self, array: Array | None, size: int) -> Iterable[Array | None]:
        if array is None:
            return itertools.repeat(None)
        return [cut_rows([array], s, s + size)[0] for s in range(0, array.shape[-2], size)]

    def _empty_like(self, like: Array, shape: tuple[int, ...]) -> Array:
        return self.xp.empty(shape, dtype=like.dtype, device=self.device)


def row_count(arrays: Blocks) -> int:
    return next(a.shape[-2] for a in arrays if a is not None)


HIGHER_ORDER = "the gradient of a fit"


def no_gradient(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"anylinreg cannot differentiate {name}. Only the closed form of fit has a gradient, "
        "of first order and in reverse mode. Detach the inputs to treat them as constants."
    )
