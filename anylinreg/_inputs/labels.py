"""Read a label for each row, on the host: for categories, effects, clusters, groups and folds."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import backend_of, is_array
from .._errors import counted
from .._matrix.rows import Rows
from .arrays import is_null, is_plain
from .frames import column_names_of, column_of, pandas_index, require_aligned, wrapped
from .levels import in_numpy, positions, require_one_spelling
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


class LabelSet(NamedTuple):
    name: Hashable
    """That of its series or column, or None."""
    labels: Any


def label_sets(given: Any) -> list[LabelSet]:
    """The columns of a frame or a matrix, the arrays in a list or tuple, or else the one set."""
    if names := column_names_of(given):
        return [LabelSet(name, column_of(given, name)) for name in names]
    first: Any = given[0] if isinstance(given, list | tuple) and given else None
    if hasattr(first, "__len__") and not isinstance(first, str | bytes) and _axes(first):
        sets = list(given)
    else:
        sets = [given[:, j] for j in range(given.shape[1])] if _axes(given) == 2 else [given]
    return [LabelSet(name_of(labels, None), labels) for labels in sets]


def _axes(values: Any) -> int:
    return getattr(values, "ndim", 1)


def name_of(column: Any, default: Hashable) -> Hashable:
    name = getattr(column, "name", None)
    return default if name is None or name == "" else name  # Polars calls no name ""


def factorize(
    labels: Any, name: str, rows: Rows | int, index: Any, remedy: str | None = None
) -> Labels:
    """Code a label for each row: numbers, text or dates, in one column or several.

    Deleted rows need none; of a mere number of `rows`, all do. `index` is the pandas index, if any.
    """
    found, null = with_nulls(labels, name, rows if isinstance(rows, int) else rows.sizes[0], index)
    bad = null if isinstance(rows, int) or not null.any() else null & ~rows.deleted()
    if bad.any() or null.all():
        raise ValueError(
            f"{name} has missing labels ({counted(bad.sum(), 'row')}, first at "
            f"{row_name(int(bad.argmax()), index)}). "
            + (remedy or "Give those rows a label, or leave them out.")
        )
    return found


def with_nulls(labels: Any, name: str, n: int, index: Any) -> tuple[Labels, np.ndarray]:
    """Also says which rows lack a label, in any column. Their code is 0."""
    columns = [_code_rows(each.labels, name, n, index) for each in label_sets(labels)]
    null = np.any([null for _, null in columns], axis=0)
    if len(columns) == 1 or null.all():
        return columns[0][0], null
    present, codes = np.flatnonzero(~null), np.zeros(n, np.intp)
    codes[present] = _combined([found.codes[present] for found, _ in columns])
    examples = np.empty(codes.max() + 1, np.intp)
    examples[codes[present]] = present
    parts = (_items(found.values[found.codes[examples]]) for found, _ in columns)
    return Labels(np.fromiter(zip(*parts, strict=True), object, len(examples)), codes), null


def require_clean_text(
    labels: Any, found: Labels, name: str, rows: Rows | int, by_name: bool = True
) -> None:
    """Refuse text that may spell one level in two ways, in the rows that count. A categorical
    column has declared its levels. `by_name` says that the option also takes `C(column)`."""
    if found.values.dtype.kind not in "OSUT":
        return
    values, sets = found.values, label_sets(labels)
    if not isinstance(rows, int) and (deleted := rows.deleted()).any():
        values = values[np.unique(found.codes[~deleted])]
    for j, each in enumerate(sets):
        if not is_categorical(each.labels):
            levels = dict.fromkeys(label[j] for label in values) if sets[1:] else values.tolist()
            require_one_spelling(levels, name, each.name if by_name else None)


def is_categorical(labels: Any) -> bool:
    if is_plain(labels) or is_array(labels):
        return False
    import narwhals as nw

    return getattr(_as_series(labels), "dtype", None) in (nw.Categorical, nw.Enum)


def by_column(labels: Any, found: Labels) -> tuple[tuple[Hashable, ...], tuple[np.ndarray, ...]]:
    """The name of each column of some groups, and its part of their distinct labels."""
    sets = label_sets(labels)
    if len(sets) == 1:
        return (name_of(sets[0], "group"),), (found.values.copy(),)
    names = (name_of(each, f"group {j}") for j, each in enumerate(sets))
    parts = zip(*found.values, strict=True)
    return tuple(names), tuple(_typed(np.fromiter(part, object)) for part in parts)


def matches(
    columns: Sequence[Any], known: Sequence[np.ndarray], name: str, n: int, index: Any
) -> tuple[np.ndarray, tuple[int, Any] | None]:
    """The position of each row's label among those `known`, by column; -1 if it has none.

    Also the first row whose label is not known, and that label.
    """
    read = [_code_rows(column, name, n, index) for column in columns]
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
    present, null = _read(values)
    _require_one_for_each_row(values, null, name, n, index)
    return present, null


def _code_rows(labels: Any, name: str, n: int, index: Any) -> tuple[Labels, np.ndarray]:
    found, null = code_labels(labels, name)
    _require_one_for_each_row(labels, null, name, n, index)
    return found, null


def _require_one_for_each_row(given: Any, null: np.ndarray, name: str, n: int, index: Any) -> None:
    require_aligned(X=index, **{name: pandas_index(given)})
    if null.shape != (n,):
        raise ValueError(
            f"{name} has shape {null.shape}, but there must be one label for each of "
            f"{counted(n, 'row')}."
        )


def _combined(columns: Sequence[np.ndarray]) -> np.ndarray:
    """One code for each combination of codes, in their sorted order."""
    codes = columns[0]
    for more in columns[1:]:
        codes = _coded(codes * (more.max() + 1) + more, "").codes
    return codes


def _items(values: np.ndarray) -> list[Any]:
    """As Python's own, but for dates, which `tolist` may turn into numbers."""
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def code_labels(labels: Any, name: str) -> tuple[Labels, np.ndarray]:
    """One column of labels, and which rows lack one. Their code is 0."""
    categorical = hasattr(labels, "iloc") and hasattr(labels, "cat")  # pandas has coded them
    present, null = _read(labels.cat.codes if categorical else labels)
    if categorical:
        null, present = present < 0, present[present >= 0]
    if null.all():
        return Labels(np.zeros(1), np.zeros(null.shape, np.intp)), null
    found = _coded(present.ravel(), name)
    if categorical:
        levels = _coded(_read(labels.cat.categories[found.values])[0], name)
        found = Labels(levels.values, levels.codes[found.codes])
    if not null.any():
        return found, null
    codes = np.zeros(null.shape, np.intp)
    codes[~null] = found.codes
    return Labels(found.values, codes), null


def _as_series(labels: Any) -> Any:
    return wrapped(labels.to_series() if hasattr(labels, "nlevels") else labels)  # an Index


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
    elif hasattr(series := _as_series(labels), "is_null"):
        present, null = _read(_in_full(series.drop_nulls()))  # Polars' NaN is not null
        nulls = np.array(series.is_null().to_numpy(), bool)
        nulls[~nulls] = null
        return present, nulls
    else:
        values = np.asarray(labels)
    if values.dtype.kind in "OT":
        return _read_objects(values.astype(object, copy=False))
    null = values != values
    return values[~null] if null.any() else values, null


def _in_full(series: Any) -> np.ndarray:
    import narwhals as nw

    beyond_numpy = series.dtype in (nw.Int128, nw.UInt128)
    return _typed(np.array(series.to_list(), object)) if beyond_numpy else series.to_numpy()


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
    if typed.shape != objects.shape:
        return objects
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
        dates = [in_numpy(item) for item in items]
        if all(isinstance(date, np.datetime64) for date in dates):  # Python's, of several kinds
            return _coded(np.array(dates), name)
        raise TypeError(f"{name} mixes types. Convert all labels to text or to numbers.") from None
    distinct = np.fromiter(code, object, len(code)).astype(values.dtype)
    return Labels(distinct, np.fromiter(map(code.__getitem__, items), np.intp, n))
