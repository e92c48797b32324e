"""Turn what a caller passes into arrays of real numbers that live together."""

import decimal
import numbers
from typing import Any

import numpy as np

from .._backends import NUMPY, Array, Backend, backend_of, is_array, is_dask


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
    return home.from_host(array) if home is not None and is_plain(values) else array


def _from_python(values: Any, name: str) -> np.ndarray:
    if is_dask(values):
        raise TypeError(
            f"{name} is a Dask collection, but this needs the rows in memory. Pass "
            f"{name}.compute()."
        )
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is sparse, which is not supported. Pass {name}.toarray().")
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
    """An array of Python objects as float64, if each is a real number or None."""
    real = (numbers.Real, decimal.Decimal, np.bool_, type(None))
    if not all(issubclass(kind, real) for kind in set(map(type, objects.flat))):
        stray = next(item for item in objects.flat if not isinstance(item, real))
        raise TypeError(not_numeric(name, type(stray).__name__, f", such as {stray!r}"))
    return objects.astype(np.float64)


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
