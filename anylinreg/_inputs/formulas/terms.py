"""The columns of the terms of a formula. Categories stay codes, and interactions are sparse."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..._errors import listed
from ..._matrix.frame import SparseColumn
from ..categories import with_levels
from ..columns import Column
from ..levels import positions
from .indicators import Indicators
from .parsing import Factor, Term
from .room import require_few_cells, require_room_for_columns

type Values = dict[Factor, list[Column]]
type Span = set[tuple[frozenset[Factor], frozenset[Factor]]]
"""The products of some numbers with the dummies of some categories that terms have spanned."""


def require_room_for_terms(terms: Sequence[Term], values: Values, n: int) -> None:
    numeric = [term for term in terms if all(values[f][0].levels is None for f in term)]
    made = sum(math.prod(len(values[f]) for f in term) for term in numeric if term[1:])
    require_room_for_columns("The formula", made, n)
    for term in terms:
        categories = {str(f): levels for f in term if (levels := values[f][0].levels)}
        require_few_cells(list(categories), math.prod(map(len, categories.values())), n)


def columns_of(term: Term, values: Values, spanned: Span) -> list[Column]:
    """What the term adds to the earlier ones. It then counts as `spanned` too."""
    categories = [factor for factor in term if values[factor][0].levels is not None]
    numbers = frozenset(term) - set(categories)
    subsets = (
        frozenset(subset)
        for size in range(len(categories) + 1)
        for subset in itertools.combinations(categories, size)
    )
    new = [subset for subset in subsets if (numbers, subset) not in spanned]
    spanned |= {(numbers, subset) for subset in new}
    if categories and not term[1:]:  # coded as the column of any frame is
        return values[term[0]]
    columns: list[Column] = []
    for coding in _merged([dict.fromkeys(subset, 1) for subset in new]):
        factors = [factor for factor in term if factor in numbers or factor in coding]
        if coding:
            columns += _interaction([(values[f], coding.get(f)) for f in factors])
        else:
            columns += map(product, itertools.product(*map(values.__getitem__, factors)))
    return columns


def references_among(
    text: str, indicators: Indicators, values: Values, intercept: bool
) -> list[object]:
    """The levels that an `i(...)` leaves out. Plain dummies beside an intercept need one."""
    levels = values[indicators.category][0].levels or ()
    places = positions(indicators.references, levels).tolist()
    if -1 in places:
        raise ValueError(
            f"The reference of {text} is not among its levels in the rows that count, "
            f"{listed(levels)}. Choose one of those."
        )
    places = places or [0] * (intercept and indicators.times is None)
    if len(set(places)) >= len(levels):
        raise ValueError(f"The formula's {text} has no level but its reference. Leave it out.")
    return [levels[place] for place in dict.fromkeys(places)]


def indicator_columns(
    indicators: Indicators, values: Values, references: list[object]
) -> list[Column]:
    (category,), times = values[indicators.category], indicators.times
    if times is not None and values[times][0].levels is not None:
        raise TypeError(
            f"The second argument of i(...) must be a number or a condition, but {times} is a "
            f"category. Compare it with a level, as in i({indicators.name}, {times} == 'yes')."
        )
    levels = (*references, *(each for each in category.levels or () if each not in references))
    category = with_levels(category, levels, None)._replace(name=indicators.name)
    others = [] if times is None else [(values[times], None)]
    return list(_interaction([([category], len(references)), *others]))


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


def product(parts: Sequence[Column]) -> Column:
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
    order = np.argsort(cells.astype(np.min_scalar_type(-math.prod(sizes) - 1)), kind="stable")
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
