"""Labels that put rows into groups, folds or clusters. They are read on the host."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._backends import backend_of, is_array
from .errors import counted
from .frames import read_labels


class Labels(NamedTuple):
    values: np.ndarray
    """The distinct labels, sorted."""
    codes: np.ndarray
    """For each row, the position of its label in `values`."""

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in order of their label, and the number of rows of each label."""
        # NumPy sorts 16-bit keys by radix, ten times faster than wider ones.
        codes = self.codes.astype(np.uint16) if len(self.values) <= 1 << 16 else self.codes
        return np.argsort(codes, kind="stable"), np.bincount(self.codes, minlength=len(self.values))


def factorize(labels: Any, name: str, n: int, index: Any = None) -> Labels:
    """Code n labels: numbers, text or dates. `index` is the pandas index of X, if any."""
    values = (
        backend_of(labels).to_host(labels) if is_array(labels) else read_labels(labels, name, index)
    )
    if values.shape != (n,):
        raise ValueError(
            f"{name} has shape {values.shape}, but there must be one label for each of "
            f"{counted(n, 'row')}."
        )
    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) < 2 * n:
        least = values.min()
        offsets = values.astype(np.int64) - least.astype(np.int64)
        present = np.bincount(offsets) > 0
        return Labels(
            np.flatnonzero(present).astype(values.dtype) + least, (np.cumsum(present) - 1)[offsets]
        )
    items = values.tolist() if values.dtype.kind in "OUST" else None
    gaps = values != values if items is None else None
    if items is not None and any(item is None or item != item for item in set(items)):
        gaps = np.array([item is None or item != item for item in items])
    if gaps is not None and gaps.any():
        raise ValueError(
            f"{name} has missing labels ({counted(gaps.sum(), 'row')}, first at row "
            f"{gaps.argmax()}). Give those rows a label, or leave them out."
        )
    if items is None:
        return Labels(*np.unique(values, return_inverse=True))
    try:  # hashing is far faster than sorting every string
        distinct = sorted(set(items))
    except TypeError:
        raise TypeError(
            f"{name} mixes labels of different types. Convert them all to text or to numbers."
        ) from None
    code = {label: position for position, label in enumerate(distinct)}
    return Labels(
        np.fromiter(distinct, values.dtype, len(distinct))
        if values.dtype == object
        else np.array(distinct),
        np.fromiter(map(code.__getitem__, items), np.intp, n),
    )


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
            yield Padded(
                groups, order[starts[groups, None] + np.minimum(steps, last)], steps <= last
            )
