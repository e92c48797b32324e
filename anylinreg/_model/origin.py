"""Which group or window each entry along the leading axis of a model is the fit of."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._backends import backend_of, is_array
from .._errors import counted, listed
from .._inputs.labels import label_sets, matches
from .._inputs.nonfinite import row_name
from .._matrix.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Origin:
    unit: str
    """Either "group" or "window"."""
    names: tuple[Hashable, ...]
    labels: tuple[np.ndarray, ...]
    """For each name, the label or time of each entry. Once one entry is picked, these are 0-D."""
    refit: "Refit | None" = None
    """For windows whose factors would dwarf the result, so that they are made when asked for."""
    entries: np.ndarray | None = None
    """Which of its windows these are."""

    def __getitem__(self, index: Any) -> "Origin":
        index = backend_of(index).to_host(index) if is_array(index) else index
        labels = tuple(each[index, ...] for each in self.labels)
        entries = None if self.entries is None else self.entries[index, ...]
        return Origin(self.unit, self.names, labels, self.refit, entries)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle of a few windows holds only their rows."""
        kept: tuple[Any, ...] = ()
        if self.refit is not None and self.entries is not None:
            kept = self.refit.only(self.entries)
        return Origin, (self.unit, self.names, self.labels, *kept)


class Refit(Protocol):
    @property
    def model(self) -> Any:
        """That of all the windows again, this time with its factors."""

    def only(self, entries: np.ndarray) -> tuple["Refit", np.ndarray]:
        """With only the rows of these windows, and where the windows are among those."""


def own_entries(origin: Origin, groups: Any, X: Matrix) -> np.ndarray:
    """For each row of X, the entry of its own group or window; -1 if it has no label."""
    n, shape = X.shape[-2], origin.labels[0].shape
    if len(shape) != 1:
        raise ValueError(f"This model is the fit of one {origin.unit}. Call predict(X) alone.")
    if origin.unit == "group":
        return _own_groups(origin, groups, n, X.index)
    if groups is not None:
        raise ValueError("This model has a window for each row. Pass rowwise=True, not groups.")
    if n != shape[0]:
        raise ValueError(
            f"X has {counted(n, 'row')}, but the model has {counted(shape[0], 'window')}. Pass "
            "one row for each, or pick one window with model[i]."
        )
    return np.arange(n)


def _own_groups(origin: Origin, groups: Any, n: int, index: Any) -> np.ndarray:
    sets = [] if groups is None else label_sets(groups)
    columns, named = [each.labels for each in sets], dict(sets)
    if len(named) == len(columns) and all(name in named for name in origin.names):
        columns = [named[name] for name in origin.names]
    if len(columns) != len(origin.names):
        raise ValueError(
            f"This model was fitted in groups of {listed(origin.names)}, but groups has "
            f"{counted(len(columns), 'column')}. Pass those labels for each row as groups."
        )
    entries, unseen = matches(columns, origin.labels, "groups", n, index)
    if unseen:
        row, label = unseen
        raise ValueError(
            f"groups has the label {label!r} at {row_name(row, index)}, and the model has no fit "
            "of that group. Leave those rows out, or fit again with them."
        )
    return entries
