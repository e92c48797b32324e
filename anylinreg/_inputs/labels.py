"""Labels that put rows into groups, folds or clusters. They are read on the host."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import backend_of, is_array
from .._errors import counted
from .._matrix.rows import Rows
from .arrays import is_null, is_plain
from .frames import Table, column_names_of, column_of, pandas_index, require_aligned, wrapped
from .nonfinite import row_name


class Labels(NamedTuple):
    values: np.ndarray
    """The distinct labels, sorted. Those of several columns are tuples."""
    codes: np.ndarray
    """For each row, the position of its label in `values`."""

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in order of their label, and the number of rows of each label."""
        # NumPy sorts 16-bit keys by radix, ten times faster than wider ones.
        codes = self.codes.astype(np.uint16) if len(self.values) <= 1 << 16 else self.codes
        return np.argsort(codes, kind="stable"), np.bincount(self.codes, minlength=len(self.values))


def factorize(labels: Any, name: str, rows: Rows | int, index: Any) -> Labels:
    """Code a label for each row: numbers, text or dates, in one column or several.

    Deleted rows need none; of a mere number of `rows`, all do. `index` is the pandas index, if any.
    """
    found, null = with_nulls(labels, name, rows if isinstance(rows, int) else rows.sizes[0], index)
    bad = null if isinstance(rows, int) or not null.any() else null & ~rows.deleted()
    if bad.any() or null.all():
        raise ValueError(
            f"{name} has missing labels ({counted(bad.sum(), 'row')}, first at "
            f"{row_name(int(bad.argmax()), index)}). Give those rows a label, or leave them out."
        )
    return found


def with_nulls(labels: Any, name: str, n: int, index: Any) -> tuple[Labels, np.ndarray]:
    """Also says which rows lack a label, in any column. Their code is 0."""
    columns = [_code_column(column, name, n, index) for column in label_columns(labels)]
    null = np.any([null for _, null in columns], axis=0)
    if len(columns) == 1 or null.all():
        return columns[0][0], null
    present, codes = np.flatnonzero(~null), np.zeros(n, np.intp)
    codes[present] = _combined([found.codes[present] for found, _ in columns])
    examples = np.empty(codes.max() + 1, np.intp)
    examples[codes[present]] = present
    parts = (_items(found.values[found.codes[examples]]) for found, _ in columns)
    return Labels(np.fromiter(zip(*parts, strict=True), object, len(examples)), codes), null


def label_columns(labels: Any) -> list[Any]:
    """The columns of a frame, the arrays in a list or tuple, or else just the labels."""
    if names := column_names_of(labels):
        return [column_of(labels, name) for name in names]
    first: Any = labels[0] if isinstance(labels, list | tuple) and labels else None
    return list(labels) if hasattr(first, "__len__") and np.ndim(first) else [labels]


def name_of(column: Any, default: Hashable) -> Hashable:
    name = getattr(column, "name", None)
    return default if name is None or name == "" else name


def by_column(labels: Any, found: Labels) -> tuple[tuple[Hashable, ...], tuple[np.ndarray, ...]]:
    """The name of each column of some groups, and its part of their distinct labels."""
    columns = label_columns(labels)
    if len(columns) == 1:
        return (name_of(columns[0], "group"),), (found.values.copy(),)
    names = column_names_of(labels) or [name_of(c, f"group {j}") for j, c in enumerate(columns)]
    parts = zip(*found.values, strict=True)
    return tuple(names), tuple(_typed(np.fromiter(part, object)) for part in parts)


def matches(
    columns: Sequence[Any], known: Sequence[np.ndarray], name: str, n: int, index: Any
) -> tuple[np.ndarray, tuple[int, Any] | None]:
    """The position of each row's label among those `known`, by column; -1 if it has none.

    Also the first row whose label is not known, and that label.
    """
    read = [_code_column(column, name, n, index) for column in columns]
    null = np.any([null for _, null in read], axis=0)
    if null.all():
        return np.full(n, -1), None
    both = []
    for (found, _), values in zip(read, known, strict=True):
        levels = _coded(values, name)
        both.append(
            np.append(levels.codes, positions(found.values, levels.values)[found.codes]) + 1
        )
    codes, count = _combined(both), len(known[0])
    entries = np.full(codes.max() + 1, -1)
    entries[codes[:count]] = np.arange(count)
    entries = np.where(null, -1, entries[codes[count:]])
    if not (unseen := (entries < 0) & ~null).any():
        return entries, None
    row = int(unseen.argmax())
    label = tuple(_items(found.values)[found.codes[row]] for found, _ in read)
    return entries, (row, label if len(label) > 1 else label[0])


def read_column(values: Any, name: str, n: int, index: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of one value for each row: those that are present, and where the others are."""
    require_aligned(X=Table([], False, index), **{name: Table([], True, pandas_index(values))})
    present, null = _read(values)
    if null.shape != (n,):
        raise ValueError(
            f"{name} has shape {null.shape}, but there must be one label for each of "
            f"{counted(n, 'row')}."
        )
    return present, null


def _combined(columns: Sequence[np.ndarray]) -> np.ndarray:
    """One code for each combination of codes, in their sorted order."""
    codes = columns[0]
    for more in columns[1:]:
        codes = _coded(codes * (more.max() + 1) + more, "").codes
    return codes


def _items(values: np.ndarray) -> list[Any]:
    """As Python's own, but for dates, which `tolist` may turn into numbers."""
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def _code_column(labels: Any, name: str, n: int, index: Any) -> tuple[Labels, np.ndarray]:
    categorical = hasattr(labels, "cat") and hasattr(labels.cat, "codes")  # pandas has coded them
    present, null = read_column(labels.cat.codes if categorical else labels, name, n, index)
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
