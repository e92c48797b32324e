"""Which group or window each entry along the leading axis of a model is the fit of."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import backend_of, is_array


@dataclass(frozen=True, eq=False)
class Origin:
    unit: str
    """Either "group" or "window"."""
    names: tuple[Hashable, ...]
    labels: tuple[np.ndarray, ...]
    """For each name, the label or time of each entry. Once one entry is picked, these are 0-D."""

    def __getitem__(self, index: Any) -> "Origin":
        index = backend_of(index).to_host(index) if is_array(index) else index
        return Origin(self.unit, self.names, tuple(each[index, ...] for each in self.labels))
