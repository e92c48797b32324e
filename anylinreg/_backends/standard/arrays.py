"""A library on one device: its settings, its dtypes, and making and reading its arrays."""

import functools
from typing import Any

import numpy as np

from ..types import Array, DType

ACCELERATOR = {"on_host": False, "block_bytes": 1 << 29, "batch_bytes": 1 << 31, "gram_leaves": 1}
ACCELERATOR |= {"size_growth": 4}
"""The settings of a `Backend` on a GPU, which wants few and large operations."""


class Arrays:
    block_bytes = 1 << 21
    """How much of X to work on at once."""
    batch_bytes = 1 << 22
    """How much of a batch of problems to solve at once."""
    leaf_rows: int | None = 512
    """How many rows one matrix product may sum. None leaves a block whole."""
    gram_leaves = 1
    """How many leaves a Gram matrix may sum at once, where it blocks its own sums."""
    rounding_bias = 4.0
    """How much worse the rounding of a product can be where values repeat, and it leans one way."""
    qr_values = 0
    """Up to so many values in X and y, a QR decomposition is quicker than a further pass."""
    size_growth = 1.3
    """The ratio between the sizes that uneven problems are padded to."""
    on_host = True
    """Whether arrays live in main memory."""
    compiles = False
    """Whether each new shape must be compiled. Such arrays cannot be written to."""
    fits_sparse = False
    """Whether X may be a sparse matrix of this library."""

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.device = device

    def describe(self, array: Array) -> str:
        """Where an array lives, in words. Arrays with the same description can be mixed."""
        return f"{self.xp.__name__.removeprefix('array_api_compat.')} on {self.device}"

    def hardware(self) -> str:
        """The make of the device, in words."""
        return str(self.device)

    # Dtypes

    @functools.cached_property
    def _dtypes(self) -> dict[str, DType]:
        return self.xp.__array_namespace_info__().dtypes(device=self.device)

    @property
    def widest_float(self) -> DType:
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
            wanted = {"f": self.widest_float, "b": self.xp.bool}.get(values.dtype.kind, self.index)
            dtype = self.xp.float32 if values.dtype == np.float32 else wanted
        return self.xp.asarray(values.copy(), dtype=dtype, device=self.device)

    def receive(self, array: Array, source: "Arrays") -> Array:
        """Another backend's array on this one."""
        return self.from_host(source.to_host(array))

    def to_host(self, array: Array) -> np.ndarray:
        """A NumPy array of the same values."""
        return np.from_dlpack(array, device="cpu")

    def sparse_to_host(self, array: Array) -> Any:
        """A sparse array of this library as one of SciPy's; None for a dense one."""
        return None

    def sparse_from_host(self, matrix: Any) -> Any:
        """One of SciPy's sparse arrays, as something that multiplies this library's dense ones."""
        return matrix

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

    def empty(self, shape: tuple[int, ...], like: Array) -> Array:
        return self.xp.empty(shape, dtype=like.dtype, device=self.device)

    def copy(self, array: Array) -> Array:
        return self.xp.asarray(array, copy=True)

    def eye(self, size: int, dtype: DType) -> Array:
        return self.xp.eye(size, dtype=dtype, device=self.device)

    def arange(self, size: int) -> Array:
        return self.xp.arange(size, dtype=self.index, device=self.device)
