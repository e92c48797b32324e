"""What the code of a formula can call, and the arithmetic that it does."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_TRANSFORMS = (
    "np", "log", "log10", "log2", "exp", "exp2", "I", "center", "scale", "standardize", "poly",
    "bs", "cc", "cr", "cs", "contr", "Treatment", "Poly", "Sum", "Helmert", "Diff",
)  # fmt: skip
_BY_ROW = "I", "C", "Q", "exp10", "Treatment", "contr.treatment", "np.where", "np.clip", "np.round"
_LOCATIONS = "knots", "lower_bound", "upper_bound"
"""The arguments of a spline that are values of its column."""


class Marked(NamedTuple):
    """What `C` gives."""

    values: Any
    levels: Sequence[Any] | None
    reference: Any


def _mark(values: Any, contrasts: Any = None, *, levels: Sequence[Any] | None = None) -> Marked:
    from formulaic.transforms.contrasts import UNSET

    kind = getattr(contrasts, "__name__", type(contrasts).__name__)
    if contrasts is not None and "Treatment" not in kind:
        raise ValueError(
            "only treatment contrasts are supported, as in C(town, contr.treatment('ely'))"
        )
    base = getattr(contrasts, "base", UNSET)
    return Marked(values, levels, None if base is UNSET else base)


def _lag(*_: Any, **__: Any) -> None:
    raise ValueError(
        "a formula does not know which rows follow each other. Add the lag as a column, within "
        'each unit, as with frame.groupby("firm")["x"].shift() or pl.col("x").shift().over("firm")'
    )


@functools.cache
def functions() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    plain = {name: getattr(np, name) for name in ("sqrt", "log1p", "sin", "cos", "abs")}
    own = {"C": _mark, "exp10": lambda x: 10.0**x, "lag": _lag}
    return {name: TRANSFORMS[name] for name in _TRANSFORMS} | plain | own


def works_by_row(function: str) -> bool:
    """Whether the function of this name is known to give each row a value from that row alone."""
    found = vars(np).get(function[3:]) if function.startswith("np.") else functions().get(function)
    elementwise = isinstance(found, np.ufunc) and found.signature is None
    return elementwise or function in _BY_ROW or _is_stateful(found)


def _is_stateful(function: Any) -> bool:
    return getattr(function, "__is_stateful_transform__", False)


def as_operand(value: Any) -> Any:
    """Booleans and integers as floats, which add up and do not wrap around. Those that float64
    would round are Python's integers."""
    if isinstance(value, float) and 2.0**53 <= abs(value) < 2.0**128:
        return int(value)  # so that subtracting it from such integers is exact
    if getattr(getattr(value, "dtype", None), "kind", "O") not in "biu":
        return value
    values = np.asarray(value)
    floats = values.astype(float)
    long = values.itemsize == 8 and abs(floats).max(initial=0) >= 2**53
    return (values.astype(object) if long else floats if values.ndim else values * 1)[()]


def _are_objects_of_numbers(value: Any) -> bool:
    objects = isinstance(value, np.ndarray) and value.dtype == object and value.size > 0
    return objects and isinstance(value.flat[0], int | float)


def _as_floats(value: Any) -> Any:
    if isinstance(value, int) and abs(value) >= 2**63:
        return float(value)
    return value.astype(float) if _are_objects_of_numbers(value) else value


def attribute(value: Any, name: str) -> Any:
    """A column also has the methods of a pandas series, such as `isin` and `str`."""
    import pandas as pd

    if isinstance(value, np.ndarray) and value.ndim == 1 and not hasattr(value, name):
        value = pd.Series(value)
    return getattr(value, name)


def call(
    states: dict[str, Any], text: str, function: Callable[..., Any], /, *args: Any, **options: Any
) -> Any:
    """Call a function of a formula. A stateful one reads its state by `text`, or else fills it."""
    if _is_stateful(function):
        return _call_stateful(states.setdefault(text, {}), function, *args, **options)
    try:
        return function(*args, **options)
    except TypeError:  # NumPy has no logarithm of Python's integers
        return function(*map(_as_floats, args), **options)


def _call_stateful(
    state: dict[str, Any], function: Callable[..., Any], column: Any, /, *args: Any, **options: Any
) -> Any:
    """Long integers are measured from one of them first, if that leaves the result as it is."""
    if getattr(getattr(column, "dtype", None), "kind", "") in ("M", "m"):
        raise TypeError("it holds dates or times. Convert them to numbers, such as days")
    column, names = as_operand(column), list(inspect.signature(function).parameters)[1:]
    options = dict(zip(names, args, strict=False)) | options
    moves = options.get("center", True) is True and not options.get("raw")
    if not state and moves and _are_objects_of_numbers(column):
        state["origin"] = int(column[len(column) // 2])
    if (origin := state.get("origin")) is not None:
        column = column - origin
        for name in (name for name in _LOCATIONS if options.get(name) is not None):
            shifted = np.vectorize(lambda value: float(as_operand(value) - origin), otypes=[float])
            options[name] = shifted(np.array(options[name], object)).tolist()
    return function(_as_floats(column), **options, _state=state)
