"""Labels that put rows into groups, folds or clusters. They are read on the host."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._backends import backend_of, is_array
from .arrays import is_plain
from .errors import counted
from .frames import Table, require_aligned
from .rows import Rows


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


def factorize(labels: Any, name: str, rows: Rows, index: Any) -> Labels:
    """Code a label for each row: numbers, text or dates. `index` is the pandas index, if any."""
    n, on_device = rows.sizes[0], is_array(labels)
    values = backend_of(labels).to_host(labels) if on_device else _read(labels, name, index)
    if values.shape != (n,):
        raise ValueError(
            f"{name} has shape {values.shape}, but there must be one label for each of "
            f"{counted(n, 'row')}."
        )
    gaps = _gaps(values)
    if gaps.any():
        bad = gaps & ~rows.deleted()
        if bad.any() or gaps.all():
            raise ValueError(
                f"{name} has missing labels ({counted(bad.sum(), 'row')}, first at row "
                f"{bad.argmax()}). Give those rows a label, or leave them out."
            )
        stand_in = gaps.argmin()  # any label will do for a deleted row
        values = values[np.where(gaps, stand_in, np.arange(n))]

    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) < 2 * n:
        offsets = values.astype(np.int64) - values.min().astype(np.int64)
        present = np.bincount(offsets) > 0
        distinct = np.flatnonzero(present).astype(values.dtype) + values.min()
        return Labels(distinct, (np.cumsum(present) - 1)[offsets])
    if values.dtype.kind not in "OUST":
        return Labels(*np.unique(values, return_inverse=True))
    items = values.tolist()
    try:  # hashing is far faster than sorting every string
        code = {label: position for position, label in enumerate(sorted(set(items)))}
    except TypeError:
        raise TypeError(f"{name} mixes types. Convert all labels to text or to numbers.") from None
    distinct = np.fromiter(code, object, len(code)).astype(values.dtype)
    return Labels(distinct, np.fromiter(map(code.__getitem__, items), np.intp, n))


def _read(labels: Any, name: str, index: Any) -> np.ndarray:
    """A list or series of labels as a NumPy array, with None for null."""
    if is_plain(labels):
        values = np.asarray(labels)
        # NumPy would turn a stray number or NaN among text into text.
        mixed = values.dtype.kind == "U" and set(map(type, labels)) - {str, np.str_}
        return np.asarray(labels, dtype=object) if mixed else values
    import narwhals as nw

    series = nw.from_native(labels, pass_through=True, allow_series=True)
    if not isinstance(series, nw.Series):
        return np.asarray(labels)
    theirs = Table([], True, nw.maybe_get_index(series))
    require_aligned(X=Table([], False, index), **{name: theirs})
    values, null = series.to_numpy(), series.is_null().to_numpy()
    return np.where(null, None, values.astype(object)) if null.any() else values  # type: ignore[call-overload]


def pandas_index(*data: Any) -> Any:
    """The index of the first of these that has one."""
    return next((d.index for d in data if hasattr(d, "iloc")), None)


def _gaps(values: np.ndarray) -> np.ndarray:
    """Which labels are NaN, NaT or None."""
    return (values != values) | (np.equal(values, None) if values.dtype == object else False)  # type: ignore[call-overload]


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
