"""Labels that put rows into groups, folds or clusters. They are read on the host."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._backends import backend_of, is_array
from .._errors import counted
from .._matrix.rows import Rows
from .arrays import is_null, is_plain
from .frames import Table, pandas_index, require_aligned, wrapped
from .nonfinite import row_name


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
    found, null = with_nulls(labels, name, rows.sizes[0], index)
    if null.any() and ((bad := null & ~rows.deleted()).any() or null.all()):
        raise ValueError(
            f"{name} has missing labels ({counted(bad.sum(), 'row')}, first at "
            f"{row_name(int(bad.argmax()), index)}). Give those rows a label, or leave them out."
        )
    return found


def with_nulls(labels: Any, name: str, n: int, index: Any) -> tuple[Labels, np.ndarray]:
    """Also says which rows have no label. Their code is 0."""
    require_aligned(X=Table([], False, index), **{name: Table([], True, pandas_index(labels))})
    categorical = hasattr(labels, "cat") and hasattr(labels.cat, "codes")  # pandas has coded them
    present, null = _read(labels.cat.codes.to_numpy() if categorical else labels)
    if null.shape != (n,):
        raise ValueError(
            f"{name} has shape {null.shape}, but there must be one label for each of "
            f"{counted(n, 'row')}."
        )
    if categorical:
        null, present = present < 0, present[present >= 0]
    if null.all():
        return Labels(np.zeros(1), np.zeros(n, np.intp)), null
    found = _coded(present, name)
    if categorical:
        levels = _coded(_read(labels.cat.categories[found.values])[0], name)
        found = Labels(levels.values, levels.codes[found.codes])
    if not null.any():
        return found, null
    codes = np.zeros(n, np.intp)
    codes[~null] = found.codes
    return Labels(found.values, codes), null


def positions(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Of each label among some that are sorted, matched by value; or -1."""
    kinds = {labels.dtype.kind, known.dtype.kind}
    if "M" in kinds:  # dates may have come in another unit, or as Python's
        labels, known = (np.asarray(each, "datetime64[us]") for each in (labels, known))
    place = {label: i for i, label in enumerate(known.tolist())}
    return np.array([place.get(label, -1) for label in labels.tolist()], np.intp)


def _read(labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """The labels that are present, and where the others are.

    Nulls go first, because beside one every library turns integers into floats, which merge.
    """
    if isinstance(labels, np.ma.MaskedArray):
        labels = labels.tolist()
    if is_plain(labels):
        objects, null = _read_objects(np.array(labels, dtype=object))
        return _typed(objects), null
    if is_array(labels):
        values = backend_of(labels).to_host(labels)
    else:
        series = wrapped(labels.to_series() if hasattr(labels, "nlevels") else labels)  # an Index
        if hasattr(series, "is_null"):
            present, null = _read(series.drop_nulls().to_numpy())  # Polars' NaN is not null
            nulls = np.array(series.is_null().to_numpy(), bool)
            nulls[~nulls] = null
            return present, nulls
        values = np.asarray(labels)
    if values.dtype.kind in "OT":
        return _read_objects(values.astype(object, copy=False))
    null = values != values
    return values[~null] if null.any() else values, null


def _read_objects(objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    items = objects.ravel().tolist()
    nulls = set(filter(is_null, set(items)))
    if not nulls:
        return objects, np.zeros(objects.shape, bool)
    null = np.reshape([item in nulls for item in items], objects.shape)
    return objects[~null], null


def _typed(objects: np.ndarray) -> np.ndarray:
    """The items of a list in NumPy's own dtype, unless that would merge them or make them text."""
    typed = np.array(objects.tolist())
    return typed if typed.dtype.kind in "mM" or (typed.astype(object) == objects).all() else objects


def _coded(values: np.ndarray, name: str) -> Labels:
    n = len(values)
    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) < 2 * n:
        least = values.min()
        offsets = values.astype(np.int64, copy=False) - least.astype(np.int64)
        present = np.bincount(offsets) > 0
        distinct = np.flatnonzero(present).astype(values.dtype) + least
        return Labels(distinct, offsets if present.all() else (np.cumsum(present) - 1)[offsets])
    if values.dtype.kind not in "OUS":
        return Labels(*np.unique(values, return_inverse=True))
    items = values.tolist()
    try:  # hashing is far faster than sorting every string
        code = {label: position for position, label in enumerate(sorted(set(items)))}
    except TypeError:
        raise TypeError(f"{name} mixes types. Convert all labels to text or to numbers.") from None
    distinct = np.fromiter(code, object, len(code)).astype(values.dtype)
    return Labels(distinct, np.fromiter(map(code.__getitem__, items), np.intp, n))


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
