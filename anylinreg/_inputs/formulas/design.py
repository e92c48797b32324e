"""The tables of X and y that a formula makes of a frame."""

import contextlib
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._errors import counted
from ..categories import dropped_levels, with_levels, without_dropped_levels
from ..columns import Column, Table
from ..frames import column_names_of, column_of, columns_in, pandas_index, wrapped
from ..labels import is_categorical
from ..layout import DroppedLevels, Formula
from ..nonfinite import FILL_OR_DROP, empty_column, row_name
from .factors import Context, evaluate
from .indicators import read_indicators
from .learnt import Learnt
from .parsing import Factor, Parsed, Term, parse, require_meaningful
from .terms import (
    Span,
    Values,
    columns_of,
    indicator_columns,
    product,
    references_among,
    require_room_for_terms,
)
from .variables import Variable, read_variables


class Design(NamedTuple):
    X: Table
    y: Table | None
    formula: Formula
    dropped: DroppedLevels


def read_formula(
    formula: str | Formula,
    frame: Any,
    counts: np.ndarray | None,
    drop: bool,
    *,
    targets: bool = True,
    reserved: Sequence[Hashable] = (),
    allow_empty: bool = True,
    all_levels: bool = False,
    excused: DroppedLevels | None = None,
) -> Design:
    """Text is fitted to the frame, and a `Formula` reuses what it learnt.

    Only the rows that `counts` flags are read. A dot does not stand for the `reserved` columns.
    The `excused` levels are read as missing values. With `all_levels`, a category keeps the levels
    that it declares, since later rows may have them.
    """
    columns, fitting = column_names_of(frame), isinstance(formula, str)
    text, parsed, learnt = _parsed(formula, frame, columns, reserved)
    instruments = bool(parsed.instruments) if isinstance(formula, str) else formula.instruments
    features = parsed.features + parsed.endogenous + parsed.instruments * instruments
    written = dict.fromkeys(itertools.chain(*features, *parsed.targets * targets))
    indicators = {factor: found for factor in written if (found := read_indicators(factor))}
    parts = (indicators[f].factors if f in indicators else [f] for f in written)
    factors, index = list(dict.fromkeys(itertools.chain(*parts))), pandas_index(frame)
    effects = [columns_in(name, columns) or [name] for name in parsed.absorbed]
    absorbed = tuple("^".join(map(str, names)) for names in effects)
    labels = [Factor(str(name), False) for names in effects for name in names if drop and targets]
    variables = read_variables(frame, factors + labels)
    rows = _complete_rows(variables, len(wrapped(frame)), counts, drop, index)
    if len(rows) and not (allow_empty or rows.any()):
        for name, variable in variables.items():
            if variable.nulls().all():
                raise empty_column(f"column {name!r}")

    context = Context(variables, rows, index, learnt, fitting)
    values = {factor: evaluate(factor, context) for factor in factors}
    dropped: DroppedLevels = {}
    for factor, (column, *_) in values.items():
        if not fitting and (column.levels is None) == (factor.text in learnt.levels):
            raise TypeError(
                f"{factor.text!r} was {'numeric' if column.levels else 'categorical'} in the "
                "fit, and is not now. Convert it."
            )
        if column.levels is None:
            continue
        if fitting:
            learnt.levels[factor.text] = (
                list(column.levels)
                if all_levels and _is_declared(factor, frame)
                else _levels_in(column, rows)
            )
            dropped |= _only_in_dropped_rows(factor, column, context)
        column = without_dropped_levels(column, excused or {})
        values[factor] = [with_levels(column, tuple(learnt.levels[factor.text]), rows)]

    for factor, found in indicators.items():
        if fitting:
            learnt.references[factor.text] = references_among(
                factor.text, found, values, parsed.intercept
            )
        values[factor] = indicator_columns(found, values, learnt.references[factor.text])
    if fitting:
        require_room_for_terms(features, values, len(rows))
    X = Table(_features(parsed, values, instruments, learnt), False, index, len(rows))
    y = [
        _blanked(product(each), rows)
        for term in parsed.targets * targets
        for each in itertools.product(*map(values.__getitem__, term))
    ]
    if isinstance(formula, str):
        formula = Formula(
            text, learnt.as_json(), parsed.intercept, absorbed, instruments=instruments
        )
    return Design(X, Table(y, len(y) == 1, index) if y else None, formula, dropped)


def _parsed(
    formula: str | Formula, frame: Any, columns: list[Hashable], reserved: Sequence[Hashable]
) -> tuple[str, Parsed, Learnt]:
    if not columns:
        raise TypeError(
            'A formula takes a pandas, Polars or Arrow frame in memory, as in fit("y ~ x", frame); '
            f"got {type(frame).__name__}."
        )
    if isinstance(formula, str):
        dotted = [str(name) for name in columns if name not in reserved]
        parsed = parse(formula, dotted, rows=len(wrapped(frame)))
        require_meaningful(formula, parsed, columns)
        if parsed.has_dot and len(set(dotted)) < len(dotted):
            twice = next(name for name in dotted if dotted.count(name) > 1)
            raise ValueError(f"The frame has two columns that read as {twice!r}. Rename one.")
        return formula, parsed, Learnt(dotted * parsed.has_dot)
    if not formula.trusted:
        raise ValueError(
            f"The formula {formula.text!r} came from a file, and running it runs Python code. "
            "If you trust it, load the file with trust_formula=True."
        )
    learnt = Learnt.from_json(formula.learnt)
    return formula.text, parse(formula.text, learnt.columns, learnt.features), learnt


def _complete_rows(
    variables: dict[str, Variable], n: int, counts: np.ndarray | None, drop: bool, index: Any
) -> np.ndarray:
    rows = np.ones(n, bool) if counts is None or counts.shape != (n,) else counts.copy()
    for name, variable in variables.items():
        null = variable.nulls() & rows
        if null.any() and not drop:
            where = f"{counted(null.sum(), 'row')}, first at {row_name(int(null.argmax()), index)}"
            raise ValueError(f"The frame has NaN in column {name!r} ({where}). {FILL_OR_DROP}")
        rows &= ~null
    return rows


def _only_in_dropped_rows(factor: Factor, column: Column, context: Context) -> DroppedLevels:
    """Code has run only on the rows that count, so it must now run on the others."""
    rows, names = context.rows, [name for name in factor.names() if name in context.variables]
    if factor.is_code and not rows.all() and factor.text not in context.learnt.own_rows:
        present = ~np.any([context.variables[name].nulls() for name in names], axis=0)
        with contextlib.suppress(ValueError):  # those rows may hold anything
            (column,) = evaluate(factor, context._replace(rows=present | rows, fitting=False))
    return dropped_levels([column], rows)


def _blanked(column: Column, rows: np.ndarray) -> Column:
    """So that a row which lacks only a label is dropped like any other."""
    if rows.all() or column.levels is not None:
        return column
    return column._replace(values=np.where(rows, column.values, math.nan))


def _is_declared(factor: Factor, frame: Any) -> bool:
    """Whether its levels are those of a categorical column."""
    names = [found for name in factor.names() for found in columns_in(name, column_names_of(frame))]
    plain = not factor.is_code or factor.text.startswith("C(")
    return plain and len(names) == 1 and is_categorical(column_of(frame, names[0]))


def _levels_in(column: Column, rows: np.ndarray) -> list[Any]:
    seen = np.bincount(column.values[rows] + 1)[1:]
    return [(column.levels or ())[i] for i in np.flatnonzero(seen)]


def _features(parsed: Parsed, values: Values, instruments: bool, learnt: Learnt) -> list[Column]:
    """Those of the controls, then of the endogenous terms, and then of any instruments."""
    spanned: Span = {(frozenset(), frozenset())} if parsed.intercept else set()
    columns: list[Column] = []

    def add(terms: tuple[Term, ...], spanned: Span) -> int:
        for term in terms:
            start = len(columns)
            columns.extend(columns_of(term, values, spanned))
            learnt.terms[":".join(factor.text for factor in term)] = [start, len(columns)]
        return len(columns)

    ends = [add(parsed.features, spanned), add(parsed.endogenous, spanned.copy())]
    for text in (":".join(factor.text for factor in term) for term in parsed.endogenous):
        if len(set(learnt.terms[text])) == 1:
            raise ValueError(
                f"The controls of the formula already span {text}, so it cannot be endogenous. "
                "Move each term that has it to the endogenous ones."
            )
    learnt.endogenous = ends if parsed.endogenous else []
    for term in parsed.instruments * instruments:
        columns.extend(columns_of(term, values, spanned))
    return columns
