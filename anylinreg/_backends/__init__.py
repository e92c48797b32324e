"""The shims: what the array API standard lacks, for each library. No regression lives here."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import array_api_compat as compat
import numpy as np

from .dask import is_dask
from .numpy import NumPy
from .records import STATIC, Array, DType, leaves, record, tree_map, updated
from .standard import Backend

__all__ = [
    "NUMPY",
    "STATIC",
    "Array",
    "Backend",
    "DType",
    "backend_for",
    "backend_of",
    "is_array",
    "is_dask",
    "kernel",
    "leaves",
    "public",
    "record",
    "tree_map",
    "updated",
]

P = ParamSpec("P")
T = TypeVar("T")

NUMPY = NumPy()
_NUMPY_TYPES = (np.ndarray, np.generic)
_KNOWN: dict[tuple[Any, str], Backend] = {}


def is_array(obj: object) -> bool:
    """Whether `obj` is an array of a library that follows the standard."""
    return isinstance(obj, _NUMPY_TYPES) or (compat.is_array_api_obj(obj) and not is_dask(obj))


def backend_of(array: Array) -> Backend:
    """The backend that holds an array."""
    if isinstance(array, _NUMPY_TYPES):
        return NUMPY
    traceable = not compat.is_torch_array(array) and compat.is_jax_array(array)  # torch is quicker
    device = None if traceable else array.device
    key = (type(array), str(device))
    if key not in _KNOWN:
        module = __import__("jax") if traceable else compat.array_namespace(array)
        _KNOWN[key] = backend_for(module, device)
    return _KNOWN[key]


def backend_for(xp: Any, device: Any = None) -> Backend:
    """The backend for a library's module, such as `torch`, on a device or its default one."""
    name = getattr(xp, "__name__", "").removeprefix("array_api_compat.").partition(".")[0]
    if name == "numpy":
        return NUMPY
    if name == "jax":
        from .jax import Jax

        return Jax(device)
    if not hasattr(xp, "empty"):
        raise TypeError(
            f"xp must be an array library's module, such as numpy or torch; got {xp!r}."
        )
    sample = xp.empty(0) if device is None else xp.empty(0, device=device)
    if name == "torch":
        from .torch import Torch

        return Torch(compat.array_namespace(sample), sample.device)
    return Backend(compat.array_namespace(sample), sample.device)


def kernel(fn: Callable[P, T]) -> Callable[P, T]:
    """Mark a pure function that a library may compile whole.

    Its first argument is an array, or has a `backend`. Keyword-only arguments are static.
    """

    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        backend = getattr(args[0], "backend", None) or backend_of(args[0])
        return backend.compile(fn)(*args, **kwargs)

    return run


def public(fn: Callable[P, T]) -> Callable[P, T]:
    """Mark an entry point. `torch.compile` runs it as it is, and does not trace into it."""

    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        torch = sys.modules.get("torch")
        compiling = torch is not None and torch.compiler.is_compiling()
        return (torch.compiler.disable(fn) if compiling else fn)(*args, **kwargs)  # type: ignore[union-attr]

    return run
