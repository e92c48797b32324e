"""CuPy: it makes each new array on the current GPU, so that is set to the data's."""

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

from .standard import Backend
from .standard.arrays import ACCELERATOR
from .standard.decompositions import in_short_batches
from .types import Array, DType


class CuPy(Backend):
    widest_float = np.dtype(np.float64)
    index = np.dtype(np.int64)

    def __init__(self, device: Any = None) -> None:
        if int(cupy.__version__.partition(".")[0]) < 14:
            raise ImportError(
                f"anylinreg needs CuPy 14 or later, not {cupy.__version__}. Upgrade it."
            )
        from array_api_compat import cupy as xp

        self.device = device if isinstance(device, cupy.cuda.Device) else cupy.cuda.Device(device)
        self.xp = SimpleNamespace(**vars(xp) | {"linalg": in_short_batches(xp)})
        vars(self).update(ACCELERATOR)

    def product_dtype(self, dtype: DType) -> DType:
        return dtype if os.environ.get("CUPY_TF32", "0") in ("", "0") else self.widest_float

    def from_host(self, values: Any, dtype: DType = None) -> Array:
        return self.call(cupy.asarray, np.asarray(values, dtype))

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        return self.call(cupy.full, shape, value, dtype)

    def eye(self, size: int, dtype: DType) -> Array:
        return self.call(cupy.identity, size, dtype)

    def arange(self, size: int) -> Array:
        return self.call(cupy.arange, size)

    def empty(self, shape: tuple[int, ...], like: Array) -> Array:
        return self.call(cupy.empty, shape, like.dtype)

    def library_lstsq(self, X: Array, y: Array) -> Array:
        if X.ndim == 2:
            return cupy.linalg.lstsq(X, y, rcond=None)[0]
        return cupy.linalg.pinv(X) @ y  # its lstsq takes no batch

    def call[T](self, fn: Callable[..., T], *args: Any) -> T:
        with cupy.cuda.Device(self.device.id):
            return fn(*args)
