"""What the caller's data looked like, so that results can look the same."""

import itertools
import re
from collections.abc import Hashable
from dataclasses import dataclass, field

from .._backends import Array
from .._errors import listed
from .formulas.learnt import Learnt
from .levels import spelling

type DroppedLevels = dict[Hashable, tuple[Hashable, ...]]
"""By category, the levels that only dropped or zero-weight rows had."""

_KEPT = {True: slice(None), False: 0}
"""The index that keeps an axis, or drops it."""


@dataclass(frozen=True)
class Feature:
    """A column of a frame. A categorical one becomes a dummy for each level that is coded."""

    name: Hashable
    levels: tuple[Hashable, ...] | None = None
    has_reference: bool = True

    @property
    def names(self) -> tuple[Hashable, ...]:
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.levels[self.has_reference :])


@dataclass(frozen=True)
class Formula:
    """A formula that has been fitted to a frame."""

    text: str
    learnt: str
    """The numbers of its transforms and the levels of its categories, as JSON."""
    intercept: bool
    absorbed: tuple[str, ...]
    trusted: bool = field(default=True, compare=False)
    """False if it came from a file. It is Python code."""
    instruments: bool = False
    """Whether its columns end with the excluded instruments. Those of a model do not."""


@dataclass(frozen=True)
class Layout:
    """The axes and names of X and y.

    Inside the package X is always (..., n, p), y is (..., n, k), a value for each column is
    a row (..., 1, p), and a value for each problem is (..., 1, 1).
    """

    feature_axis: bool = True
    target_axis: bool = True
    features: tuple[Feature, ...] | None = None
    target_names: tuple[Hashable, ...] | None = None
    formula: Formula | None = None
    dropped_levels: DroppedLevels = field(default_factory=dict, compare=False)

    @property
    def feature_names(self) -> tuple[Hashable, ...] | None:
        if self.features is None:
            return None
        return tuple(name for feature in self.features for name in feature.names)

    def column_labels(self, p: int) -> tuple[Hashable, ...]:
        """The names of the features, made up if there are none."""
        return self.feature_names or _made_up("x", p, self.feature_axis)

    def places(self, p: int) -> dict[Hashable, list[int]]:
        """The columns that each name stands for. That of a category or a term has all its own, and
        columns without names also go by their position."""
        if self.features is None:
            return {
                key: [j] for keys in (self.column_labels(p), range(p)) for j, key in enumerate(keys)
            }
        found: dict[Hashable, list[int]] = {
            name: [j] for j, name in enumerate(self.column_labels(p))
        }
        return found | dict(self.groups())

    def groups(self) -> list[tuple[Hashable, list[int]]]:
        """The columns of each feature; and of each term of a formula, also as that was typed."""
        spans = [(feature.name, [j, j + 1]) for j, feature in enumerate(self.features or ())]
        if self.formula is not None:
            terms = Learnt.from_json(self.formula.learnt).terms
            terms |= {as_typed(term, self.formula.text): span for term, span in terms.items()}
            spans += terms.items()
        starts = self.starts()
        return [(name, list(range(starts[start], starts[stop]))) for name, (start, stop) in spans]

    def reference_columns(self) -> list[int]:
        """Those of a level that the formula names as a reference, which an interaction may keep."""
        named = {} if self.formula is None else Learnt.from_json(self.formula.learnt).references
        dummies = {f"{factor}[{level}]" for factor, levels in named.items() for level in levels}
        names = (self.feature_names or ()) if dummies else ()
        return [j for j, name in enumerate(names) if not dummies.isdisjoint(parts_of(name))]

    def starts(self) -> list[int]:
        """The first column of each feature, and then the number of columns."""
        return [0, *itertools.accumulate(len(feature.names) for feature in self.features or ())]

    def target_labels(self, k: int) -> tuple[Hashable, ...]:
        return self.target_names or _made_up("y", k, self.target_axis)

    def same_but_for_order(self, other: "Layout") -> bool:
        def contents(layout: Layout) -> tuple[object, ...]:
            columns = {f.name: f.levels and set(f.levels) for f in layout.features or ()}
            return layout.feature_axis, layout.target_axis, columns, set(layout.target_names or ())

        return contents(self) == contents(other)

    def same_but_for_spelling(self, other: "Layout") -> bool:
        """A file of an earlier format has its own names for dates, and says less of a formula."""

        def contents(layout: Layout) -> tuple[object, ...]:
            columns = [
                (_respelled(f.name), f.levels and list(map(spelling, f.levels)), f.has_reference)
                for f in layout.features or ()
            ]
            text = layout.formula and layout.formula.text
            return layout.feature_axis, layout.target_axis, columns, layout.target_names, text

        learnt = [Learnt.from_json(each.formula.learnt) for each in (self, other) if each.formula]
        return contents(self) == contents(other) and (not learnt or Learnt.agrees_with(*learnt))

    def difference(self, other: "Layout") -> str:
        """How two unequal layouts differ, in words."""
        if self.formula != other.formula:
            return "their formulas differ, or have learnt different transforms or levels"
        names = [[f.name for f in layout.features or ()] for layout in (self, other)]
        if names[0] != names[1]:
            return f"the columns of X are [{listed(names[0])}] and then [{listed(names[1])}]"
        for mine, theirs in zip(self.features or (), other.features or (), strict=True):
            if mine != theirs:
                levels = [listed(feature.levels or ()) for feature in (mine, theirs)]
                return f"the levels of {mine.name!r} are [{levels[0]}] and then [{levels[1]}]"
        if self.target_names != other.target_names:
            return f"the targets are {self.target_names} and then {other.target_names}"
        return "X or y has a different number of axes"

    def coef(self, values: Array) -> Array:
        """(..., p, k) in the caller's shape."""
        return scalar_if_0d(values[..., _KEPT[self.feature_axis], _KEPT[self.target_axis]])

    def per_target(self, values: Array) -> Array:
        """(..., 1, k) in the caller's shape."""
        return scalar_if_0d(values[..., 0, _KEPT[self.target_axis]])

    def per_feature(self, values: Array) -> Array:
        """(..., 1, p) in the caller's shape."""
        return scalar_if_0d(values[..., 0, _KEPT[self.feature_axis]])

    def per_row(self, values: Array) -> Array:
        """(..., n, k) in the caller's shape."""
        return values[..., _KEPT[self.target_axis]]

    def canonical_coef(self, coef: Array) -> Array:
        """Undo `coef`."""
        coef = coef if self.target_axis else coef[..., None]
        return coef if self.feature_axis else coef[..., None, :]

    def canonical_per_target(self, values: Array) -> Array:
        """Undo `per_target`."""
        return values[..., None, :] if self.target_axis else values[..., None, None]


def parts_of(name: Hashable) -> list[str]:
    """The factors of an interaction. A colon within the brackets of a level does not part them."""
    return re.split(r":(?![^\[]*\])", str(name))


def as_typed(name: str, formula: str) -> str:
    """formulaic spaces code in its own way: `I(x**2)` is called `I(x ** 2)`."""

    def typed(code: re.Match[str]) -> str:
        found = re.search(r"\s*".join(map(re.escape, code[0].replace(" ", ""))), formula)
        return (found or code)[0]

    return re.sub(r"[\w.]+\(.*?\)(?=$|[:\[])", typed, name)


def _respelled(name: Hashable) -> Hashable:
    """The name of an interaction holds levels, in square brackets."""
    if not isinstance(name, str):
        return name
    return re.sub(r"(?<=\[)[^\[\]]*(?=\])", lambda level: spelling(level[0]), name)


def _made_up(letter: str, count: int, has_axis: bool) -> tuple[str, ...]:
    return tuple(f"{letter}{j}" for j in range(count)) if has_axis else (letter,)


def per_problem(values: Array) -> Array:
    """(..., 1, 1) in the caller's shape."""
    return scalar_if_0d(values[..., 0, 0])


def scalar_if_0d(values: Array) -> Array:
    """NumPy gives a scalar for this index; other libraries keep their array."""
    return values[()] if values.ndim == 0 else values
