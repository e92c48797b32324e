"""Which parameters a name stands for."""

import re
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from .._errors import listed
from .._inputs.formulas.learnt import Learnt
from .._inputs.layout import Layout

Meanings = dict[Hashable, set[tuple[int, ...]]]
"""For each name, the positions of its parameters. An ambiguous name has several such groups."""


def meanings_of(names: tuple[Hashable, ...], layout: Layout, intercept: bool) -> Meanings:
    """The name of a category stands for all its dummies."""
    meanings: Meanings = {}
    for i, name in enumerate(names):
        meanings.setdefault(name, set()).add((i,))
    start = int(intercept)
    for feature in layout.features or ():
        stop = start + len(feature.names)
        meanings.setdefault(feature.name, set()).add(tuple(range(start, stop)))
        start = stop
    if layout.formula is None:
        return meanings
    text = layout.formula.text
    meanings |= {_as_typed(str(name), text): at for name, at in meanings.items()}
    turned = {":".join(parts_of(name)[::-1]): at for name, at in meanings.items()}
    return meanings | {name: at for name, at in turned.items() if name not in meanings}


def parts_of(name: Hashable) -> list[str]:
    """The factors of an interaction. A colon within the brackets of a level does not part them."""
    return re.split(r":(?![^\[]*\])", str(name))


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


def _as_typed(name: str, formula: str) -> str:
    """formulaic spaces code in its own way: `I(x**2)` is called `I(x ** 2)`."""

    def typed(code: re.Match[str]) -> str:
        found = re.search(r"\s*".join(map(re.escape, code[0].replace(" ", ""))), formula)
        return (found or code)[0]

    return re.sub(r"[\w.]+\(.*?\)(?=$|[:\[])", typed, name)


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


def read_keep(keep: Any, known: Collection[Hashable]) -> list[Hashable]:
    """The names that `keep=` asks for."""
    wanted = as_list(keep, known)
    unknown = [name for name in wanted if not is_name(name, known)]
    if unknown or not wanted:
        raise ValueError(f"keep takes names from {listed(list(known), 30)}; got {unknown}.")
    return wanted
