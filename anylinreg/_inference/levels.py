"""The parameters of a term that has one for each level of a category, as in an event study."""

from collections.abc import Hashable
from typing import NamedTuple

from .._errors import listed
from .._inputs.formulas.code import read_code
from .._inputs.formulas.indicators import read_indicators
from .._inputs.formulas.learnt import Learnt
from .._inputs.formulas.parsing import Term, parse
from .._inputs.layout import parts_of
from .inference import Inference
from .names import positions


class Series(NamedTuple):
    category: str
    levels: list[Hashable]
    references: list[Hashable]
    places: dict[Hashable, int]
    """Of the parameter of each other level."""


def series_of(result: Inference, wanted: str | None) -> Series:
    """That of the term whose text or whose category is `wanted`; or else of the only one."""
    formula, found = result._model._layout.formula, {}
    if formula is not None:
        learnt = Learnt.from_json(formula.learnt)
        parsed = parse(formula.text, learnt.columns, learnt.features)
        terms = {
            ":".join(f.text for f in term): term for term in parsed.features + parsed.endogenous
        }
        each = {text: _series(result, text, term, learnt) for text, term in terms.items()}
        found = {text: series for text, series in each.items() if series}
    matches = [
        text
        for text, series in found.items()
        if wanted is None
        or wanted.replace(" ", "") in (text.replace(" ", ""), series.category.replace(" ", ""))
    ]
    if len(matches) > 1:  # plain dummies may stand beside it, as controls
        matches = [text for text in matches if text.startswith("i(")] or matches
    if len(matches) != 1:
        has = f"The formula has {listed(matches or list(found))}" if found else "This fit has none"
        raise ValueError(
            f"An event study needs one term such as i(year, treated, ref=2006); got {wanted!r}. "
            f"{has}. Pass the whole term, or its category."
        )
    return found[matches[0]]


def _series(result: Inference, text: str, term: Term, learnt: Learnt) -> Series | None:
    categories = [f for f in term if read_indicators(f) or f.text in learnt.levels]
    if len(categories) != 1 or text not in result._meanings:
        return None
    (factor,), indicators = categories, read_indicators(categories[0])
    levels = learnt.levels[(indicators.category if indicators else factor).text]
    prefix = indicators.name if indicators else factor.text
    owners = {
        part: i for i in positions(text, result._meanings) for part in parts_of(result.names[i])
    }
    places = {v: owners[name] for v in levels if (name := f"{prefix}[{v}]") in owners}
    places = {v: i for v, i in places.items() if result._dropped.get(i) != "reference"}
    name = read_code(factor.text).arguments.get(0, factor.text) if factor.is_code else factor.text
    return Series(name.strip("`"), levels, [v for v in levels if v not in places], places)
