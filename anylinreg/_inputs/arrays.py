"""Turn what a caller passes into arrays of real numbers that live together."""

import decimal
import numbers
from typing import Any

import numpy as np

from .._backends import NUMPY, Array, Backend, backend_of, is_array, is_dask
from .._matrix.sparse import Sparse, sparse

_MOST_ROUNDING = 1e-2
"""The share of the range of a column that rounding it to float32 may cost."""


def is_null(item: object) -> bool:
    """Whether a Python object marks a missing value: None, NaN, NaT or pandas' NA."""
    same = item == item
    return item is None or not (isinstance(same, bool | np.bool_) and same)


def is_plain(values: object) -> bool:
    """Whether this is Python data, which belongs to no library and so can join any."""
    return isinstance(values, (list, tuple, range, int, float, complex))


def home_of(*inputs: Any) -> Backend | None:
    """The backend of the first input that has one. Frames are NumPy's."""
    for values in inputs:
        if values is not None and not is_plain(values):
            return backend_of(values) if is_array(values) else NUMPY
    return None


def as_array(values: Any, name: str, home: Backend | None = None) -> Array:
    """`values` as an array of real numbers. Lists join `home`, or else become NumPy."""
    if type(values) is np.ndarray and values.dtype.kind == "f":
        return values
    if isinstance(values, list | tuple) and values and isinstance(values[0], np.ma.MaskedArray):
        values = np.ma.stack(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(
            f"{name} has {np.count_nonzero(values.mask)} masked values. Fill them, or pass "
            f'{name}.astype(float).filled(np.nan) with missing="drop".'
        )
    array = values if is_array(values) else _from_python(values, name)
    backend = backend_of(array)
    array = backend.adopt(array)
    kind, bits = backend.kind(array.dtype)
    if kind == "object":
        array = objects_as_floats(array, name)
    elif not bits:
        raise TypeError(not_numeric(name, kind))
    return (
        moved_to(home, array, name) if home and array is not values and is_plain(values) else array
    )


def as_sparse(X: Any) -> Sparse | None:
    """None unless X is a sparse matrix."""
    backend = backend_of(X) if is_array(X) else NUMPY
    given = X if hasattr(X, "tocsr") and X.ndim > 1 else backend.sparse_to_host(X)
    if given is None:
        return None
    if given.ndim > 2:
        raise ValueError(f"A sparse X must be one matrix; got shape {given.shape}.")
    kind, bits = NUMPY.kind(given.dtype)
    if not bits:
        raise TypeError(not_numeric("X", kind))
    return sparse(given, backend)


def moved_to(home: Backend, values: np.ndarray, name: str) -> Array:
    """Host data on a backend, unless its 32 bits would lose the differences between the rows."""
    if home.widest_float == home.xp.float32 and values.size and _needs_64_bits(values):
        raise ValueError(
            f"{name} has values that 32 bits cannot hold or tell apart, and the arrays beside it "
            "have no wider type. Subtract a typical value first; or, in JAX, enable x64."
        )
    return home.from_host(values)


def _needs_64_bits(values: np.ndarray) -> bool:
    values = np.atleast_1d(values)
    if values.dtype.kind != "f":
        return bool((values.astype(np.int32) != values).any())
    with np.errstate(all="ignore"):
        span = np.fmax.reduce(values) - np.fmin.reduce(values)
        return bool(
            ((abs(values.astype(np.float32) - values) > _MOST_ROUNDING * span) & (span > 0)).any()
        )


def _from_python(values: Any, name: str) -> np.ndarray:
    if is_dask(values):
        raise TypeError(
            f"{name} is a Dask collection, but this needs the rows in memory. Pass "
            f"{name}.compute()."
        )
    if hasattr(values, "toarray"):
        return values.toarray()
    if not (is_plain(values) or hasattr(values, "__array__")):
        raise TypeError(
            f"{name} must be an array, a list or a dataframe; got {type(values).__name__}."
        )
    try:
        return np.asarray(values)
    except RuntimeError as error:
        raise TypeError(f"{name} is a list of tensors. Stack them into one.") from error
    except ValueError as error:
        raise ValueError(
            f"{name} has rows of different lengths. Give every row the same columns."
        ) from error


def objects_as_floats(objects: np.ndarray, name: str) -> np.ndarray:
    """An array of Python objects as float64, if each is a real number or null."""
    real = (numbers.Real, decimal.Decimal, np.bool_, type(None))
    if all(issubclass(kind, real) for kind in set(map(type, objects.flat))):
        return objects.astype(np.float64)
    odd = np.reshape([not isinstance(item, real) for item in objects.flat], objects.shape)
    for stray in objects[odd]:
        if np.ndim(stray) or not is_null(stray):
            raise TypeError(not_numeric(name, type(stray).__name__, f", such as {stray!r}"))
    return np.where(odd, np.nan, objects).astype(np.float64)


def not_numeric(name: str, kind: str, example: str = "") -> str:
    """The message for values that are not real numbers, with the conversion that suits them."""
    kind = kind.lower()
    if "complex" in kind:
        held, remedy = "complex numbers", "Use the real and imaginary parts as two columns."
    elif "date" in kind or "time" in kind or "duration" in kind or "period" in kind:
        held, remedy = "dates or times", "Convert them to numbers, such as days since a start date."
    elif "str" in kind or "bytes" in kind:
        held = "text"
        remedy = (
            'Convert numbers with pandas.to_numeric(column, errors="coerce") or a cast to float, '
            'and categories with .astype("category") or a cast to Categorical; or leave it out.'
        )
    else:
        held, remedy = f"values of type {kind}", "Convert them to real numbers."
    return f"{name} holds {held}{example}. {remedy}"


def require_together(**arrays: Array | None) -> None:
    """Refuse arrays of different libraries or devices."""
    if set(map(type, arrays.values())) <= {np.ndarray, type(None)}:
        return
    places = {name: backend_of(a).describe(a) for name, a in arrays.items() if a is not None}
    if len(set(places.values())) == 1:
        return
    (first, home), *others = sorted(places.items(), key=lambda item: -len(item[1]))
    for name, place in others:
        if place not in (home, home.partition(" on ")[0]):  # JAX arrays may have no fixed device
            remedy = (
                "Move the model with model.to(xp, device), or convert the data."
                if "model" in places
                else "Put both in one library and on one device."
            )
            kind = ValueError if place.split()[0] == home.split()[0] else TypeError
            raise kind(f"{first} is in {home}, but {name} is in {place}. {remedy}")
