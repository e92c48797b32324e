"""Which parameters a name stands for."""

import re
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from .._errors import listed
from .._inputs.formulas.learnt import Learnt
from .._inputs.layout import Layout, as_typed, parts_of

Meanings = dict[Hashable, set[tuple[int, ...]]]
"""For each name, the positions of its parameters. An ambiguous name has several such groups."""


def meanings_of(names: tuple[Hashable, ...], layout: Layout, intercept: bool) -> Meanings:
    """The name of a category or a term stands for all its columns."""
    meanings: Meanings = {}
    for i, name in enumerate(names):
        meanings.setdefault(name, set()).add((i,))
    for name, columns in layout.groups():
        meanings.setdefault(name, set()).add(tuple(intercept + j for j in columns))
    if layout.formula is None:
        return meanings
    text, indicators = layout.formula.text, dict[Hashable, set[tuple[int, ...]]]()
    for term, at in meanings.items():  # the columns of i(year, ...) also go by `year`
        if (found := re.fullmatch(r"i\((\w+)(,[^:]*)?\)", str(term))) and found[1] not in meanings:
            indicators.setdefault(found[1], set()).update(at)
    meanings |= indicators
    meanings |= {as_typed(str(name), text): at for name, at in meanings.items()}
    turned = {":".join(parts_of(name)[::-1]): at for name, at in meanings.items()}
    return meanings | {name: at for name, at in turned.items() if name not in meanings}


def references_of(layout: Layout) -> dict[Hashable, Hashable]:
    """The level that the dummies of each category are measured from, or "none"."""
    found: dict[Hashable, Hashable] = {}
    if layout.formula is not None:  # a category may be in interactions alone
        dummies = {part for name in layout.feature_names or () for part in parts_of(name)}
        for name, levels in Learnt.from_json(layout.formula.learnt).levels.items():
            found[name] = "none" if f"{name}[{levels[0]}]" in dummies else levels[0]
    for feature in layout.features or ():
        if feature.levels:
            found[feature.name] = feature.levels[0] if feature.has_reference else "none"
    return found


def is_name(name: object, known: Collection[Hashable]) -> bool:
    try:
        return name in known
    except TypeError:  # a list or an array
        return False


def as_list(names: Any, known: Collection[Hashable]) -> list[Any]:
    """One name or several, as a list. A tuple may be either."""
    if is_name(names, known) or isinstance(names, str) or not np.iterable(names):
        return [names]
    return names.tolist() if isinstance(names, np.ndarray) else list(names)


def positions(name: Hashable, meanings: Meanings) -> tuple[int, ...]:
    if len(meanings[name]) > 1:
        raise ValueError(f"Several parameters are called {name!r}. Rename the column.")
    return next(iter(meanings[name]))


def read_keep(keep: Any, known: Collection[Hashable], option: str = "keep") -> list[Hashable]:
    """The names that an option asks for."""
    wanted = as_list(keep, known)
    unknown = [name for name in wanted if not is_name(name, known)]
    if unknown or not wanted:
        raise ValueError(f"{option} takes names from {listed(list(known), 30)}; got {unknown}.")
    return wanted
