"""Batches of groups of like size, so that they can be solved as one stack."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Padded(NamedTuple):
    """A batch of groups of like size, padded with repeats to the size of the largest."""

    groups: np.ndarray
    rows: np.ndarray
    present: np.ndarray
    """False for the padding."""


def padded_groups(
    order: np.ndarray, sizes: np.ndarray, least: int, most: int, growth: float
) -> Iterator[Padded]:
    """Batches of about `most` rows, of groups within a factor `growth` of one size.

    Every group is padded to at least `least` rows.
    """
    starts = np.cumsum(sizes) - sizes
    classes = np.ceil(np.log(np.maximum(sizes, least) / least) / np.log(growth))
    for size_class in np.unique(classes):
        members = np.flatnonzero(classes == size_class)
        steps = np.arange(max(least, sizes[members].max()))
        count = max(1, most // len(steps))
        for groups in np.split(members, range(count, len(members), count)):
            last = sizes[groups, None] - 1
            rows = order[starts[groups, None] + np.minimum(steps, last)]
            yield Padded(groups, rows, steps <= last)
