"""Evaluate the factors of a formula on the rows of a frame that count."""

import builtins
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._errors import counted, listed
from ..arrays import not_numeric
from ..categories import with_levels
from ..columns import Column, coded, of_numbers
from ..levels import as_levels, positions, require_one_spelling
from ..nonfinite import row_name
from .code import read_code
from .functions import Marked, as_operand, attribute, call, functions, operate, works_by_row
from .learnt import Learnt
from .own_rows import (
    Results,
    depends_on_further_rows,
    depends_on_other_rows,
    describe_rows,
    own_rows,
    warn_of_unknown_rows,
)
from .parsing import Factor
from .variables import Variable


class Context(NamedTuple):
    variables: dict[str, Variable]
    rows: np.ndarray
    """Flags those that count."""
    index: Any
    """That of pandas, if any."""
    learnt: Learnt
    fitting: bool
    """Whether `learnt` is to be filled, and not only read."""


def evaluate(factor: Factor, context: Context) -> list[Column]:
    """Its columns. Those of code are null in the rows that do not count."""
    variables, rows, _, learnt, fitting = context
    was_category = factor.text in learnt.levels
    if not factor.is_code:
        variable = variables[factor.text]
        return [variable.category if was_category else _as_it_is(variable.column, rows)]

    code = read_code(factor.text)
    own = {name: variables[name] for name in code.names if name in variables}
    columns = [variable.column for variable in own.values()]
    if factor.text in learnt.own_rows:
        rows = own_rows(factor.text, learnt.own_rows[factor.text], columns, rows)
    run = functools.partial(_run, factor.text, own, context)
    try:
        found = run(slice(None) if rows.all() else np.flatnonzero(rows))
    except MemoryError:
        raise
    except Exception as error:
        _refuse_numbers_as_text(columns, rows)
        raise ValueError(f"The formula's {factor.text} failed: {_cause(error)}") from error

    results = _named(factor.text, found)
    for name, values in results.items():
        _require_one_for_each_row(name, values, rows)
    by_row = code.only_calls and all(map(works_by_row, code.functions))
    if not (by_row or factor.text in learnt.own_rows):
        _check_other_rows(factor.text, run, results, columns, context)

    if isinstance(found, Marked):
        category = _category(factor.text, found, columns, rows, fitting)
        if fitting and found.reference is not None:
            learnt.references[factor.text] = list((category.levels or ())[:1])
        return [category]
    made = [_column(name, values, rows, was_category) for name, values in results.items()]
    for column in made:
        if column.levels is not None and not was_category:
            _refuse_numbers_as_text(columns, rows)  # 2 * "1.5" is "1.51.5"
            if any(each.kind == "text" for each in columns):
                require_one_spelling(column.levels, f"The formula's {column.name}", factor.text)
        _require_finite(column, rows, own, context.index)
    return made


def _check_other_rows(
    text: str, run: Callable[..., Any], results: Results, columns: list[Column], context: Context
) -> None:
    """If a value depends on the other rows, a fit keeps which they were. Other rows fail."""
    _, rows, _, learnt, fitting = context

    def rerun(some: np.ndarray, direction: int = 0) -> Results:
        return _named(text, run(some, direction))

    unchecked = learnt.version == 2  # its fit did not look
    if depends_on_other_rows(rerun, results, columns, rows) or (
        unchecked and depends_on_further_rows(rerun, results, rows)
    ):
        if fitting:
            learnt.own_rows[text] = describe_rows(columns, rows)
        elif rows.sum() == learnt.n_rows:
            warn_of_unknown_rows(text)
        else:
            own_rows(text, None, columns, rows)


def _run(
    text: str, own: dict[str, Variable], context: Context, rows: Any, direction: int = 0
) -> Any:
    """The value of some code on these rows. The first and the last move in this `direction`."""
    learnt = context.learnt

    @functools.cache
    def read(name: str) -> Any:
        if name in own:
            if context.fitting:
                own[name].learn_order(learnt)
            values = own[name].for_code(rows, learnt)
            return _with_ends_moved(values, direction) if direction else values
        return functions()[name] if name in functions() else getattr(builtins, name)

    def category(name: str) -> Column:
        return own[name].category._replace(values=own[name].category.values[rows])

    hooks = {
        "__read__": read,
        "__category__": category,
        "__operate__": functools.partial(operate, learnt),
        "__attribute__": functools.partial(attribute, learnt),
        "__call__": functools.partial(call, learnt),
    }
    with np.errstate(all="ignore"):
        return eval(read_code(text).compiled, functions() | hooks)


def _with_ends_moved(values: Any, direction: int) -> Any:
    if not isinstance(values, np.ndarray) or isinstance(values[0], str | None):
        return values
    end = direction > 0 if values.dtype == bool else direction * (1 + 2 * abs(values).max())
    return np.r_[end, values[1:-1], end]


def _cause(error: Exception) -> str:
    if isinstance(error, NameError):
        known = listed([name for name in functions() if name not in ("np", "lag")], 30)
        return f"{error}. It can call NumPy, as in np.tanh(x), and {known}."
    if "truth value" in str(error):
        return "combine conditions with & and |, as in (0 < x) & (x < 1), or use np.where."
    return str(error).rstrip(".") + "."


def _named(text: str, found: Any) -> dict[str, np.ndarray]:
    """The columns of a result. For `C` of a column, its codes."""
    if isinstance(found, Marked):
        values = found.values
        return {text: np.asarray(values.values if isinstance(values, Column) else values)}
    facts = getattr(found, "__formulaic_metadata__", None)
    found = getattr(found, "__wrapped__", found)
    if not isinstance(found, dict) and np.ndim(found) == 2:
        keys = getattr(facts, "column_names", None) or range(np.shape(found)[1])
        found = dict(zip(keys, np.asarray(found).T, strict=True))
    if isinstance(found, dict):
        return {f"{text}[{key}]": np.asarray(values) for key, values in found.items()}
    return {text: np.asarray(found)}


def _require_one_for_each_row(name: str, values: np.ndarray, rows: np.ndarray) -> None:
    if values.shape != (rows.sum(),):
        raise ValueError(
            f"The formula's {name} must have a value for each row; got shape {values.shape}."
        )


def _as_it_is(column: Column, rows: np.ndarray) -> Column:
    """Text is a category, unless it looks like numbers that were not read as such."""
    name = Factor(str(column.name), False)
    if column.kind == "date":
        raise TypeError(
            not_numeric(f"Column {column.name!r}", "date") + f" For a category, write C({name})."
        )
    if column.kind == "text":
        _refuse_numbers_as_text([column], rows)
        levels: Any = column.levels
        used = (levels[code] for code in np.flatnonzero(np.bincount(column.values[rows])))
        require_one_spelling(used, f"Column {column.name!r}", str(name))
    return column


def _refuse_numbers_as_text(columns: Iterable[Column], rows: np.ndarray) -> None:
    for column in (each for each in columns if each.kind == "text"):
        levels: Any = column.levels
        counts = np.bincount(column.values[rows], minlength=len(levels))
        strays = [i for i, level in enumerate(levels) if counts[i] and not _is_number(level)]
        if 2 * counts[strays].sum() < counts.sum():
            stray = f", but {levels[strays[0]]!r} does not" if strays else ""
            raise ValueError(
                f"Column {column.name!r} is text that reads as numbers{stray}. Convert it with "
                'pandas.to_numeric(column, errors="coerce"); or, for a category, write '
                f"C({column.name})."
            )


def _is_number(text: Any) -> bool:
    try:
        float(str(text).replace(",", ""))
    except ValueError:
        return False
    return True


def _column(name: str, values: np.ndarray, rows: np.ndarray, was_category: bool) -> Column:
    subject, kind = f"The formula's {name}", values.dtype.kind
    if kind in "mMc":
        unit = " Divide a span by its unit, as in (b - a) / np.timedelta64(1, 'D')." * (kind == "m")
        raise TypeError(not_numeric(subject, str(values.dtype)) + unit)
    if kind in "iu":
        values = np.asarray(as_operand(values))
    if was_category or kind in "UST" or (kind == "O" and not _are_numbers(values)):
        column = coded(name, _plain_text(values))
    elif values.dtype == object:
        column = of_numbers(name, values, subject)
    else:
        column = Column(name, values if values.dtype == np.float32 else values.astype(float))
    return _spread_out(column, rows)


def _are_numbers(objects: np.ndarray) -> bool:
    return all(issubclass(kind, int | float) for kind in set(map(type, objects)))


def _plain_text(values: np.ndarray) -> np.ndarray:
    """Levels of an ordered category sort by their spelling again."""
    if values.dtype != object:
        return values
    return np.fromiter((str(v) if isinstance(v, str) else v for v in values), object, len(values))


def _spread_out(column: Column, rows: np.ndarray) -> Column:
    """From the rows that count to all the rows."""
    if rows.all():
        return column

    def spread(values: np.ndarray, null: float) -> np.ndarray:
        whole = np.full(len(rows), null, values.dtype)
        whole[rows] = values
        return whole

    values = spread(column.values, math.nan if column.levels is None else -1)
    integers = None if column.integers is None else spread(column.integers, 0)
    return column._replace(values=values, integers=integers)


def _category(
    name: str, marked: Marked, own: list[Column], rows: np.ndarray, fitting: bool
) -> Column:
    """A categorical column keeps its own order of levels."""
    column = marked.values
    if not isinstance(column, Column):
        column = coded(name, _plain_text(np.asarray(column)))
    column, levels = _spread_out(column._replace(name=name), rows), list(column.levels or ())
    if not fitting:
        return column
    used = [levels[code] for code in np.flatnonzero(np.bincount(column.values[rows] + 1)[1:])]
    declared = (each.levels for each in own if each.levels and set(levels) <= set(each.levels))
    levels = list(next(declared, levels)) if marked.levels is None else as_levels(marked.levels)
    named = [] if marked.levels is None else levels[:1]
    for reference in named if marked.reference is None else [marked.reference]:
        (place,), (seen,) = positions([reference], levels), positions([reference], used)
        if min(place, seen) < 0:
            raise ValueError(
                f"The reference of {name} is not among its levels in the rows that count, "
                f"{listed(used)}. Choose one of those."
            )
        levels.insert(0, levels.pop(place))
    return with_levels(column, tuple(levels), rows)


def _require_finite(column: Column, rows: np.ndarray, own: dict[str, Variable], index: Any) -> None:
    bad = rows & (column.levels is None) & ~np.isfinite(column.values)
    if bad.any():
        row = int(bad.argmax())
        numbers = {name: each.column for name, each in own.items() if each.column.levels is None}
        where = " and ".join(f"{name} is {each.values[row]}" for name, each in numbers.items())
        raise ValueError(
            f"The formula's {column.name} is {column.values[row]} in {counted(bad.sum(), 'row')}, "
            f"first at {row_name(row, index)}{where and f', where {where}'}. Leave those rows out, "
            "or use another transform, such as log1p."
        )
