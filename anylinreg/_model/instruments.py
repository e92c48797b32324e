"""What a model of two-stage least squares keeps of its instruments."""

from dataclasses import field
from typing import NamedTuple

from .._backends import STATIC, record
from .._compress.compressed import Compressed


class Roles(NamedTuple):
    """Of the columns of `[X, Z]`: the features, and then the excluded instruments."""

    features: int
    columns: int
    endogenous: tuple[int, ...]
    apart: bool
    """Whether Z came as an argument of its own, and not as columns of the frame."""

    @property
    def controls(self) -> list[int]:
        return [j for j in range(self.features) if j not in self.endogenous]

    @property
    def excluded(self) -> list[int]:
        return list(range(self.features, self.columns))


@record
class Instruments:
    compressed: Compressed
    """Of `[X, Z]` and y, with their layout."""
    roles: Roles = field(metadata=STATIC)
