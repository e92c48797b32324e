"""Find the backend that holds an array, and run functions on it."""

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import field, fields
from typing import Any, ClassVar, dataclass_transform

import array_api_compat as compat
import numpy as np

from .dask import is_dask
from .numpy import NumPy
from .records import leaves, record
from .standard import Backend
from .types import Array

NUMPY = NumPy()
_NUMPY_TYPES = (np.ndarray, np.generic)
_KNOWN: dict[type, dict[Any, Backend]] = {}
"""By the type of an array and then by its device, for every library but NumPy and JAX."""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Record:
    """A `record` whose first field is an array, or a record of this kind.

    One that callers get to hold must be `frozen`.
    """

    _first: ClassVar[str]

    def __init_subclass__(cls, frozen: bool = False) -> None:
        cls._first = fields(record(cls, frozen))[0].name  # type: ignore[arg-type]

    @property
    def backend(self) -> Backend:
        first = getattr(self, self._first)
        if type(first) is np.ndarray:
            return NUMPY
        return first.backend if isinstance(first, Record) else backend_of(first)


def is_array(obj: object) -> bool:
    """Whether `obj` is an array of a library that follows the standard."""
    if isinstance(obj, _NUMPY_TYPES) or type(obj) in _KNOWN:
        return True
    return compat.is_array_api_obj(obj) and not is_dask(obj)


def backend_of(array: Array) -> Backend:
    """The backend that holds an array."""
    if isinstance(array, _NUMPY_TYPES):
        return NUMPY
    known = _KNOWN.get(type(array), {})
    if not known and compat.is_jax_array(array):
        return _shims("jax").jax_backend(array)
    device = array.device
    key = device if device.__hash__ else str(device)
    if (backend := known.get(key)) is None:
        backend = backend_for(compat.array_namespace(array), device)
        _KNOWN[type(array)] = known | {key: backend}
    return backend


@functools.cache
def _shims(library: str) -> Any:
    """Importing them imports the library, so this waits until its arrays are met."""
    return importlib.import_module(f".{library}", __package__)


def backend_for(xp: Any, device: Any = None) -> Backend:
    """The backend for a library's module, such as `torch`, on a device or its default one."""
    name = getattr(xp, "__name__", "").removeprefix("array_api_compat.").partition(".")[0]
    if name == "numpy":
        return NUMPY
    if name == "jax":
        return _shims("jax").Jax(device)
    if name == "cupy":
        return _shims("cupy").CuPy(device)
    if not hasattr(xp, "empty"):
        raise TypeError(
            f"xp must be an array library's module, such as numpy or torch; got {xp!r}."
        )
    sample = xp.empty(0) if device is None else xp.empty(0, device=device)
    if name == "torch":
        return _shims("torch").Torch(compat.array_namespace(sample), sample.device)
    return Backend(compat.array_namespace(sample), sample.device)


def read(array: Array) -> np.ndarray | None:
    """The values of a small array, or None under a transform that hides them."""
    backend = backend_of(array)
    return None if backend.is_traced(array) else backend.to_host(array)


def is_eager(*records: Any) -> bool:
    """Whether no transform hides the values of any array in these. The first has their backend."""
    return not any(map(records[0].backend.is_traced, leaves(records)))


def maybe(flags: Array) -> bool:
    """Whether a flag is set, or might be because a transform hides them."""
    backend = backend_of(flags)
    return (backend is not NUMPY and backend.is_traced(flags)) or backend.any(flags)


def surely(flags: Array) -> bool:
    """Whether a flag is seen to be set. Under a transform nothing can be raised."""
    backend = backend_of(flags)
    return not backend.is_traced(flags) and backend.any(flags)


def kernel[**P, T](fn: Callable[P, T]) -> Callable[P, T]:
    """Mark a pure function that a library may compile whole.

    Its first argument is an array, or has a `backend`. Those that are passed by keyword are static.
    """

    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        backend = getattr(args[0], "backend", None) or backend_of(args[0])
        return (fn if backend is NUMPY else backend.compile(fn))(*args, **kwargs)

    return run


def public[**P, T](fn: Callable[P, T]) -> Callable[P, T]:
    """Mark an entry point. `torch.compile` runs it as it is, and does not trace into it."""

    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        torch = sys.modules.get("torch")
        compiling = torch is not None and torch.compiler.is_compiling()
        return (torch.compiler.disable(fn) if compiling else fn)(*args, **kwargs)  # type: ignore[union-attr]

    return run
