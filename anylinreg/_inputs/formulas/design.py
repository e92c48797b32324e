"""The tables of X and y that a formula makes of a frame. Categories stay codes, and their
interactions are sparse, so no dummy is formed."""

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._errors import counted
from ..._matrix.frame import SparseColumn
from ..categories import dropped_levels, with_levels, without_dropped_levels
from ..columns import Column, Table
from ..frames import column_names_of, named_column, pandas_index, wrapped
from ..layout import DroppedLevels, Formula
from ..nonfinite import FILL_OR_DROP, empty_column, row_name
from .factors import Context, evaluate
from .learnt import Learnt
from .parsing import Factor, Parsed, parse, require_meaningful
from .room import require_few_cells, require_room_for_columns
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
    excused: DroppedLevels | None = None,
) -> Design:
    """Text is fitted to the frame, and a `Formula` reuses what it learnt.

    Only the rows that `counts` flags are read. A dot does not stand for the `reserved` columns.
    The `excused` levels are read as missing values.
    """
    columns, fitting = column_names_of(frame), isinstance(formula, str)
    text, parsed, learnt = _parsed(formula, frame, columns, reserved)
    terms = parsed.features + parsed.targets * targets
    factors, index = list(dict.fromkeys(itertools.chain(*terms))), pandas_index(frame)
    absorbed = tuple(str(named_column(name, columns) or name) for name in parsed.absorbed)
    variables = read_variables(
        frame, factors + [Factor(name, False) for name in absorbed if drop and targets]
    )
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
            learnt.levels[factor.text] = _levels_in(column, rows)
            dropped |= _only_in_dropped_rows(factor, column, context)
        column = without_dropped_levels(column, excused or {})
        values[factor] = [with_levels(column, tuple(learnt.levels[factor.text]), rows)]

    X = Table(_features(parsed, values, len(rows), fitting), False, index, len(rows))
    y = [
        _blanked(_product(each), rows)
        for term in parsed.targets * targets
        for each in itertools.product(*map(values.__getitem__, term))
    ]
    if isinstance(formula, str):
        formula = Formula(text, learnt.as_json(), parsed.intercept, absorbed)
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


def _levels_in(column: Column, rows: np.ndarray) -> list[Any]:
    seen = np.bincount(column.values[rows] + 1)[1:]
    return [(column.levels or ())[i] for i in np.flatnonzero(seen)]


def _features(
    parsed: Parsed, values: dict[Factor, list[Column]], n: int, fitting: bool
) -> list[Column]:
    """Each term adds what the earlier ones do not span."""
    numeric = [term for term in parsed.features if all(values[f][0].levels is None for f in term)]
    made = sum(math.prod(len(values[f]) for f in term) for term in numeric if term[1:])
    require_room_for_columns("The formula", made * fitting, n)
    spanned = {(frozenset[Factor](), frozenset[Factor]())} if parsed.intercept else set()
    columns = []
    for term in parsed.features:
        categories = [factor for factor in term if values[factor][0].levels is not None]
        numbers = frozenset(term) - set(categories)
        subsets = (
            frozenset(s)
            for size in range(len(categories) + 1)
            for s in itertools.combinations(categories, size)
        )
        new = [subset for subset in subsets if (numbers, subset) not in spanned]
        spanned |= {(numbers, subset) for subset in new}
        if categories and not term[1:]:  # coded as the column of any frame is
            columns += values[term[0]]
            continue
        for coding in _merged([dict.fromkeys(subset, 1) for subset in new]):
            factors = [factor for factor in term if factor in numbers or factor in coding]
            if not coding:
                columns += map(_product, itertools.product(*map(values.__getitem__, factors)))
                continue
            if fitting:
                cells = math.prod(len(values[f][0].levels or ()) for f in coding)
                require_few_cells([str(f) for f in factors if f in coding], cells, n)
            columns += _interaction([(values[f], coding.get(f)) for f in factors])
    return columns


def _merged(codings: list[dict[Factor, int]]) -> list[dict[Factor, int]]:
    """Each says from which level on its categories have dummies. A coding without a category, and
    the same with all but its reference, make one with all its levels."""
    for short, long in itertools.permutations(codings, 2):
        extra = long.keys() - short.keys()
        if len(extra) == 1 and short.items() < long.items() and long[factor := extra.pop()] == 1:
            return _merged(
                [
                    long | {factor: 0} if each is long else each
                    for each in codings
                    if each is not short
                ]
            )
    return codings


def _product(parts: Sequence[Column]) -> Column:
    """Of columns of numbers."""
    if len(parts) == 1:
        return parts[0]
    name = ":".join(str(part.name) for part in parts)
    return Column(name, math.prod((np.asarray(part.values, float) for part in parts), start=1.0))


def _interaction(factors: list[tuple[list[Column], int | None]]) -> Iterator[Column]:
    """Of columns of numbers, and of categories, each with the first level that has a dummy."""
    categories = [columns[0] for columns, first in factors if first is not None]
    sizes, n = [len(each.levels or ()) for each in categories], len(categories[0].values)
    null = np.any([each.values < 0 for each in categories], axis=0)
    cells = np.ravel_multi_index(
        [each.values for each in categories], [max(s, 1) for s in sizes], "clip"
    )
    cells[null] = -1
    order = np.argsort(cells, kind="stable")
    ends = np.cumsum(np.bincount(cells + 1, minlength=math.prod(sizes) + 1))
    nulls = order[: ends[0]]  # they show in the first column alone
    choices = (
        [(str(column.name), column) for column in columns]
        if first is None
        else [
            (f"{columns[0].name}[{level}]", code)
            for code, level in enumerate(columns[0].levels or ())
        ][first:]
        for columns, first in factors
    )
    for choice in itertools.product(*choices):
        names, parts = zip(*choice, strict=True)
        cell = np.ravel_multi_index([part for part in parts if isinstance(part, int)], sizes)
        rows, nulls = np.sort(np.append(order[ends[cell] : ends[cell + 1]], nulls)), nulls[:0]
        numbers = (part.values[rows] for part in parts if isinstance(part, Column))
        values = math.prod(numbers, start=np.where(null[rows], math.nan, 1.0))
        yield Column(":".join(names), SparseColumn(rows, values, n))
