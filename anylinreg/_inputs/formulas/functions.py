"""What the code of a formula can call, and the arithmetic that it does."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._errors import counted
from .learnt import Learnt
from .ranks import as_categorical, clip, first_ranked, for_pandas, ranked_like
from .room import require_room_for_columns

_TRANSFORMS = (
    "np", "log", "log10", "log2", "exp", "exp2", "I", "center", "scale", "standardize", "poly",
    "bs", "cc", "cr", "cs", "contr", "Treatment", "Poly", "Sum", "Helmert", "Diff",
)  # fmt: skip
_BY_ROW = "I", "C", "Q", "exp10", "Treatment", "contr.treatment", "np.where", "np.clip", "np.round"
_LOCATIONS = "knots", "lower_bound", "upper_bound"
"""The arguments of a spline that are values of its column."""
_LAG_METHODS = "shift", "diff", "pct_change", "rolling", "expanding", "ewm"
_LAG_FUNCTIONS = np.roll, np.diff, np.ediff1d, np.convolve
_ARITHMETIC_METHODS = "add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "dot"
_LOGICAL_UFUNCS = "logical_", "bitwise_", "invert"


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


def _kind(value: Any) -> str:
    """That of NumPy's dtype, also for a number of Python."""
    dtype = (
        np.dtype(type(value)) if isinstance(value, int | float) else getattr(value, "dtype", None)
    )
    return getattr(dtype, "kind", "O")


def as_operand(value: Any) -> Any:
    """Booleans and integers as floats, which add up and do not wrap around. Those that float64
    would round are Python's integers."""
    if isinstance(value, float) and 2.0**53 <= abs(value) < 2.0**128:
        return int(value)  # so that subtracting it from such integers is exact
    if isinstance(value, int) or _kind(value) not in "biu":
        return value
    values = np.asarray(value)
    floats = values.astype(float)
    long = values.itemsize == 8 and abs(floats).max(initial=0) >= 2**53
    return (values.astype(object) if long else floats if values.ndim else values * 1)[()]


def _are_objects_of_numbers(value: Any) -> bool:
    objects = getattr(value, "dtype", None) == np.dtype(object) and value.size > 0
    return objects and isinstance(np.asarray(value).flat[0], int | float)


def _as_floats(value: Any) -> Any:
    if isinstance(value, int) and abs(value) >= 2**63:
        return float(value)
    return value.astype(float) if _are_objects_of_numbers(value) else value


def operate(learnt: Learnt, name: str, /, *operands: Any) -> Any:
    """Apply the function of this name in the module `operator`."""
    if learnt.version == 2:
        operands = tuple(each if _kind(each) == "b" else as_operand(each) for each in operands)
    elif name == "xor" and any(_kind(each) != "b" for each in operands):
        raise TypeError("^ is not a power. Write **, as in I(x**2); or != for an exclusive or")
    elif name in ("and_", "or_", "xor", "invert"):
        operands = tuple(map(_as_condition, operands))
    elif name != "not_":
        _note_sum(learnt, name, operands)
        operands = tuple(map(as_operand, operands))
    return getattr(operator, name)(*operands)


def _note_sum(learnt: Learnt, name: str, operands: Sequence[Any]) -> None:
    learnt.adds_booleans |= name == "add" and all(_kind(each) == "b" for each in operands)


def _as_condition(value: Any) -> Any:
    if _kind(value) not in "iuf":
        return value
    if not np.isin(value, (0, 1)).all():
        raise TypeError(
            "&, | and ~ take conditions, or columns of 0 and 1. Compare first, within brackets, "
            "as in (a > 0) & (b > 0)"
        )
    return np.equal(value, 1)


def attribute(learnt: Learnt, value: Any, name: str) -> Any:
    """A column has the methods of a pandas series, and those that only an array has."""
    import pandas as pd

    is_column = isinstance(value, np.ndarray | pd.Series) and value.ndim == 1
    if learnt.version == 2 or not is_column or not hasattr(pd.Series, name):
        return getattr(value, name)
    if name in _LAG_METHODS:
        _lag()
    if name in _ARITHMETIC_METHODS or name.removeprefix("r") in _ARITHMETIC_METHODS:
        value = as_operand(value)
    elif name in ("astype", "map", "apply") and value.dtype == np.float64:
        value = _with_integers(pd.Series(value))
    elif name == "cat" and value.dtype != "category":
        value = as_categorical(value)
    elif name == "clip" and (level := first_ranked([value])) is not None:
        return functools.partial(clip, value, level)
    return getattr(pd.Series(for_pandas(value)), name)


def _with_integers(series: Any) -> Any:
    """Code reads integers as floats, but as text 3 must not become "3.0"."""
    whole = (series % 1 == 0) & (series.abs() < 2**53)
    integers = series.where(whole, 0).astype(np.int64)
    return integers if whole.all() else series.astype(object).mask(whole, integers.astype(object))


def call(
    learnt: Learnt, text: str, function: Callable[..., Any], /, *args: Any, **options: Any
) -> Any:
    """Call a function of a formula. A stateful one reads its state by `text`, or else fills it."""
    if _is_stateful(function):
        return _call_stateful(
            text, learnt.transforms.setdefault(text, {}), function, *args, **options
        )
    if learnt.version > 2:
        _note_sum(learnt, getattr(function, "__name__", ""), args)
        args = _arguments(function, args)
    owner = getattr(function, "__self__", None)
    if hasattr(owner, "iloc"):
        args, options = tuple(map(for_pandas, args)), {k: for_pandas(v) for k, v in options.items()}
    try:
        result = function(*args, **options)
    except TypeError:  # NumPy has no logarithm of Python's integers
        result = function(*map(_as_floats, args), **options)
    level = first_ranked([owner, *args, *options.values()])
    converts = getattr(function, "__name__", None) == "astype"
    if converts and getattr(result, "dtype", None) == "category":
        raise TypeError("a formula makes its categories with C, as in C(year)")
    return result if level is None or converts else ranked_like(level, result)


def _arguments(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """NumPy's arithmetic gets the operands that the signs get."""
    if any(function is each for each in _LAG_FUNCTIONS) and args and np.ndim(args[0]) == 1:
        _lag()
    if not isinstance(function, np.ufunc):
        return args
    if len(args) > function.nin:  # NumPy would write its result into the next one
        base = ". For another base, write I(log(x) / log(10))" * (function is np.log)
        count = counted(function.nin, "argument")
        raise TypeError(f"{function.__name__} takes {count}, but got {len(args)}{base}")
    return args if function.__name__.startswith(_LOGICAL_UFUNCS) else tuple(map(as_operand, args))


def _call_stateful(
    text: str,
    state: dict[str, Any],
    function: Callable[..., Any],
    column: Any,
    /,
    *args: Any,
    **options: Any,
) -> Any:
    """Long integers are measured from one of them first, if that leaves the result as it is."""
    if _kind(column) in "Mm":
        raise TypeError("it holds dates or times. Convert them to numbers, such as days")
    column, names = as_operand(column), list(inspect.signature(function).parameters)[1:]
    options = dict(zip(names, args, strict=False)) | options
    sizes = options.get("df") or 0, options.get("degree") or 0, np.size(options.get("knots", ()))
    require_room_for_columns(f"The formula's {text}", int(max(sizes)), len(column))
    moves = options.get("center", True) is True and not options.get("raw")
    if not state and moves and _are_objects_of_numbers(column):
        state["origin"] = int(column[len(column) // 2])
    if (origin := state.get("origin")) is not None:
        column = column - origin
        for name in (name for name in _LOCATIONS if options.get(name) is not None):
            shifted = np.vectorize(lambda value: float(as_operand(value) - origin), otypes=[float])
            options[name] = shifted(np.array(options[name], object)).tolist()
    return function(_as_floats(column), **options, _state=state)
