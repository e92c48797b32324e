"""Evaluate the factors of a formula on the rows of a frame that count."""

import builtins
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._errors import counted, listed
from ..arrays import not_numeric
from ..categories import with_levels
from ..frames import Column, coded, column_names_of, read_any_column
from ..nonfinite import row_name
from .parsing import Factor


class _Marked(NamedTuple):
    """What `C` gives."""

    values: Any
    levels: Sequence[Any] | None
    reference: Any


def _mark(values: Any, contrasts: Any = None, *, levels: Sequence[Any] | None = None) -> _Marked:
    if contrasts is not None and "Treatment" not in getattr(
        contrasts, "__name__", type(contrasts).__name__
    ):
        raise ValueError(
            "only treatment contrasts are supported, as in C(town, contr.treatment('ely'))"
        )
    base = getattr(contrasts, "base", None)
    return _Marked(values, levels, base if isinstance(base, str | int | float) else None)


def functions() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    plain = {name: getattr(np, name) for name in ("sqrt", "log1p", "sin", "cos", "abs")}
    return TRANSFORMS | plain | {"C": _mark, "exp10": lambda x: 10.0**x}


def read_variables(frame: Any, factors: Iterable[Factor]) -> dict[str, Column]:
    """The columns that they read. Text and dates become categories, for now."""
    columns, known, found = column_names_of(frame), functions(), {}
    for factor in factors:
        for name in factor.names():
            if name in columns and name not in found:
                found[name] = read_any_column(frame, name)
            elif name not in columns and not (
                factor.is_code and (name in known or hasattr(builtins, name))
            ):
                raise ValueError(
                    f"The formula names {name!r}, but the frame has no such column. Its columns "
                    f"are {listed(columns, 30)}. Put backticks around a name with spaces."
                )
    return found


def nulls_of(column: Column) -> np.ndarray:
    return np.isnan(column.values) if column.levels is None else column.values < 0


def evaluate(
    factor: Factor,
    variables: dict[str, Column],
    rows: np.ndarray,
    learnt: dict[str, Any],
    index: Any,
) -> list[Column]:
    """Its columns, which are null outside the flagged `rows`. `learnt` is read, or else filled."""
    if not factor.is_code:
        return [_as_it_is(variables[factor.text], rows, factor.text in learnt["levels"])]
    from formulaic.utils.stateful_transforms import stateful_eval

    # A lag reaches into the rows that do not count, and leaves a gap of its own.
    lagged = "lag(" in factor.text
    seen = slice(None) if lagged or rows.all() else rows
    own = {name: variables[name] for name in factor.names() if name in variables}
    names = functions() | {name: _for_code(column, seen, lagged) for name, column in own.items()}
    names |= {"Q": names.get, "lag": _lag}
    try:
        with np.errstate(all="ignore"):
            found = stateful_eval(factor.text, names, None, learnt["transforms"], None)
    except Exception as error:
        _refuse_numbers_as_text(own.values(), rows)
        raise ValueError(f"The formula's {factor.text} failed: {error}") from error

    facts = getattr(found, "__formulaic_metadata__", None)
    found = getattr(found, "__wrapped__", found)
    if isinstance(found, _Marked):
        return [
            _category(factor.text, found, own, seen, len(rows), factor.text not in learnt["levels"])
        ]
    if not isinstance(found, dict) and np.ndim(found) == 2:
        found = dict(
            zip(getattr(facts, "column_names", None) or range(found.shape[1]), found.T, strict=True)
        )
    named = (
        {f"{factor.text}[{key}]": v for key, v in found.items()}
        if isinstance(found, dict)
        else {factor.text: found}
    )
    columns = [_column(name, np.asarray(values), seen, len(rows)) for name, values in named.items()]
    for column in columns:
        if column.levels is not None and factor.text not in learnt["levels"]:
            _refuse_numbers_as_text(own.values(), rows)  # 2 * "1.5" is "1.51.5"
        _require_finite(column, rows & ~(lagged & nulls_of(column)), own, index)
    return columns


def _lag(values: np.ndarray, offset: int = 1) -> np.ndarray:
    places = np.arange(len(values)) - offset
    return np.where((places >= 0) & (places < len(values)), values[places % len(values)], math.nan)


def _as_it_is(column: Column, rows: np.ndarray, was_category: bool) -> Column:
    """Text is a category, unless it looks like numbers that were not read as such."""
    if column.kind == "date" and not was_category:
        raise TypeError(
            not_numeric(f"Column {column.name!r}", "date")
            + f" For a category, write C({column.name})."
        )
    if column.kind == "text" and not was_category:
        _refuse_numbers_as_text([column], rows)
        _refuse_twins(column, rows)
    return coded(column.name, column.values) if was_category and column.levels is None else column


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


def _refuse_twins(column: Column, rows: np.ndarray) -> None:
    """Levels such as "ely" and "Ely " may be one, typed in two ways."""
    seen: dict[str, Any] = {}
    for code in np.flatnonzero(np.bincount(column.values[rows])):
        level = (column.levels or ())[code]
        plain = unicodedata.normalize("NFKC", str(level)).casefold().strip()
        if seen.setdefault(plain, level) != level:
            raise ValueError(
                f"Column {column.name!r} has both {seen[plain]!r} and {level!r}, which may be "
                "one level. "
                f"Spell them alike; or, if they do differ, write C({column.name})."
            )


def _is_number(text: Any) -> bool:
    try:
        float(str(text).replace(",", ""))
    except ValueError:
        return False
    return True


def _for_code(column: Column, rows: Any, lagged: bool) -> np.ndarray:
    """Integers become floats, whose powers do not wrap around; long ones if they need the
    digits."""
    if column.levels is not None:
        return np.array([*column.levels, None], object)[column.values[rows]]
    whole = column.values if column.integers is None or lagged else column.integers
    values = np.asarray(whole)[rows]
    if values.dtype.kind not in "iu":
        return values
    return values.astype(
        np.longdouble if abs(values.astype(float)).max(initial=0) >= 2**53 else float
    )


def _column(name: str, values: np.ndarray, rows: Any, n: int) -> Column:
    if values.shape != (n if isinstance(rows, slice) else rows.sum(),):
        raise ValueError(
            f"The formula's {name} must have a value for each row; got shape {values.shape}."
        )
    if values.dtype.kind in "OUT":
        column = coded(name, values)
        return column._replace(values=_spread_out(column.values, rows, n, -1))
    integers = None
    if (
        values.dtype == np.longdouble
        and (values == np.round(values)).all()
        and (abs(values) < 2.0**63).all()
    ):
        integers = _spread_out(values.astype(np.int64), rows, n, 0)
    floats = values if values.dtype in (np.float32, np.float64) else values.astype(float)
    return Column(name, _spread_out(floats, rows, n, math.nan), integers=integers)


def _spread_out(values: np.ndarray, rows: Any, n: int, null: float) -> np.ndarray:
    if isinstance(rows, slice):
        return values
    whole = np.full(n, null, values.dtype)
    whole[rows] = values
    return whole


def _category(
    name: str, marked: _Marked, own: dict[str, Column], rows: Any, n: int, fitting: bool
) -> Column:
    """A categorical column keeps its own order of levels."""
    column = coded(name, np.asarray(marked.values))
    column = column._replace(values=_spread_out(column.values, rows, n, -1))
    declared = [
        each.levels
        for each in own.values()
        if each.levels and set(column.levels or ()) <= set(each.levels)
    ]
    levels = list(
        marked.levels
        if marked.levels is not None
        else declared[0]
        if declared
        else column.levels or ()
    )
    if marked.reference in levels:
        levels.insert(0, levels.pop(levels.index(marked.reference)))
    elif marked.reference is not None and fitting:
        raise ValueError(f"The reference of {name} is not among its levels, {listed(levels)}.")
    return with_levels(column, tuple(levels), np.ones(n, bool))


def _require_finite(column: Column, rows: np.ndarray, own: dict[str, Column], index: Any) -> None:
    bad = rows & (column.levels is None) & ~np.isfinite(column.values)
    if bad.any():
        row = int(bad.argmax())
        where = " and ".join(
            f"{name} is {each.values[row]}" for name, each in own.items() if each.levels is None
        )
        raise ValueError(
            f"The formula's {column.name} is {column.values[row]} in {counted(bad.sum(), 'row')}, "
            f"first at {row_name(row, index)}, where {where}. Leave those rows out, or use another "
            "transform, such as log1p."
        )
