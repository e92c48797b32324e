"""Read pandas, Polars and Arrow data through narwhals, a column at a time."""

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import is_array, is_dask
from .._errors import listed
from .._matrix.frame import SparseColumn
from .._tolerances import SHORT_FRAME_ROWS
from .arrays import is_null, is_plain, not_numeric, objects_as_floats


class Column(NamedTuple):
    """Numbers with NaN for null; or, if there are levels, their codes with -1 for null."""

    name: Hashable
    values: Any
    levels: tuple[Hashable, ...] | None = None
    integers: np.ndarray | None = None
    """The exact values of an integer column that has nulls, with 0 for those."""
    kind: str | None = None
    """Either "text" or "date", if such values were coded as a category."""


class Table(NamedTuple):
    columns: list[Column]
    is_series: bool
    labels: Any
    """The pandas index, if there is one."""
    length: int = 0
    """Of a table with no columns."""

    @property
    def shape(self) -> tuple[int, ...]:
        """A series of numbers is 1-D. One of categories has a column for each dummy."""
        n = len(self.columns[0].values) if self.columns else self.length
        flat = self.is_series and self.columns[0].levels is None
        return (n,) if flat else (n, len(self.columns))

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        """None for a series without a name."""
        names = tuple(column.name for column in self.columns)
        return None if names == (None,) else names


def read_table(
    data: Any,
    name: str,
    wanted: Sequence[Hashable] | None = None,
    categorical: Container[Hashable] = (),
) -> Table | None:
    """The columns of a frame or series, or only those `wanted`; None if it is neither.

    Those that are known to be `categorical` may hold plain numbers or text.
    """
    if is_array(data) or is_plain(data) or data is None or is_dask(data):
        return None
    import narwhals as nw

    if nw.dependencies.is_pandas_series(data) and name != "X" and _is_plain_series(data):
        column = Column(None if data.name == "" else data.name, data.to_numpy())
        return Table([column], True, data.index)
    try:
        frame = wrapped(data)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has repeated column names; rename them. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first.")
    if isinstance(frame, nw.Series):
        if name == "X" and wanted and frame.name not in (None, "", *wanted):
            raise ValueError(
                f"X is the series {frame.name!r}, but the fit was of {listed(wanted)}. Rename it, "
                "or pass an array."
            )
        return Table([_read_column(frame, name)], True, pandas_index(data))
    if not isinstance(frame, nw.DataFrame):
        return None
    present = dict.fromkeys(frame.columns)
    if absent := [column for column in wanted or () if column not in present]:
        raise ValueError(
            f"{name} lacks the columns {listed(absent)}, which the model was fitted on; it has "
            f"{listed(list(present))}. Add or rename them, or pass an array to match by position."
        )
    plain = _plain_columns(frame) if 2 * len(wanted or present) >= len(present) else {}

    def read(key: Any) -> Column:
        if key in categorical:
            column = read_any_column(data, key)
            return coded(key, column.values) if column.levels is None else column
        if key in plain:
            return Column(key, plain[key])
        return _read_column(frame.get_column(key), f"{name} column {key!r}")

    return Table([read(key) for key in wanted or present], False, pandas_index(data))


def read_any_column(data: Any, name: Hashable) -> Column:
    """Text and dates are read as categories."""
    import narwhals as nw

    series = wrapped(data).get_column(name)
    if series.dtype.is_temporal():
        dates = series.to_numpy().astype(str).astype(object)
        dates[series.is_null().to_numpy()] = None
        return coded(name, dates)._replace(kind="date")
    if series.dtype == nw.Object and any(isinstance(v, str) for v in series.to_numpy()):
        values = [None if is_null(v) else str(v) for v in series.to_numpy()]
        return coded(name, np.array(values, object))._replace(kind="text")
    if series.dtype == nw.String:
        codes, levels = _read_categories(series.cast(nw.Categorical))
        return Column(name, codes, levels, kind="text")
    return _read_column(series, f"Column {name!r}")


def coded(name: Hashable, values: np.ndarray) -> Column:
    """Any values as a category, with sorted levels. Whole numbers are integers."""
    if values.dtype.kind in "biuf":
        distinct, codes = np.unique(values, return_inverse=True)
        levels = [
            int(v) if v.dtype.kind == "f" and v % 1 == 0 else v.item() for v in distinct if v == v
        ]
        return Column(name, np.where(codes < len(levels), codes, -1), tuple(levels))
    items = values.tolist()
    place = {level: i for i, level in enumerate(sorted(v for v in set(items) if not is_null(v)))}
    return Column(name, np.array([place.get(item, -1) for item in items], int), tuple(place))


def wrapped(data: Any) -> Any:
    """A narwhals frame or series, also of the bare arrays of pandas and Arrow; else `data`."""
    import narwhals as nw

    if isinstance(data, nw.DataFrame):
        return data
    pd, pa = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pd is not None and isinstance(data, pd.api.extensions.ExtensionArray):
        data = pd.Series(data)
    elif pa is not None and isinstance(data, pa.Array):
        data = pa.chunked_array([data])
    elif pa is not None and isinstance(data, pa.RecordBatch):
        data = pa.table(data)
    return nw.from_native(data, pass_through=True, allow_series=True)


def column_names_of(data: Any) -> list[Hashable]:
    """An empty list, unless `data` is a frame."""
    if is_array(data) or is_plain(data) or is_dask(data) or isinstance(data, str):
        return []
    frame = wrapped(data)
    return list(frame.columns) if hasattr(frame, "get_column") else []


def column_of(data: Any, name: Hashable) -> Any:
    """As a series of the frame's own library."""
    return wrapped(data).get_column(name).to_native()


def without_columns(data: Any, names: Sequence[Hashable]) -> Any:
    return wrapped(data).drop(names).to_native()


def pandas_index(*data: Any) -> Any:
    """The index of the first of these that has one."""
    return next((d.index for d in data if hasattr(d, "iloc")), None)


def _is_plain_series(series: Any) -> bool:
    """Whether one of pandas needs no conversion. Wrapping it would cost half of a small fit."""
    return _is_real(series.dtype) and series.dtype != np.float16


def _plain_columns(frame: Any) -> dict[Hashable, Any]:
    """The columns that need no conversion. Wrapping each would cost more than a small fit."""
    native = frame.to_native()
    if frame.implementation.is_polars():
        return {s.name: s.to_numpy() for s in native.get_columns() if s.name and s.dtype.is_float()}
    if not frame.implementation.is_pandas():
        return {}
    found = _columns_by_dtype(native) if len(native) < SHORT_FRAME_ROWS else {}
    for place, key in enumerate(native.columns.tolist()):
        if key not in found:
            values = _without_pandas(native.iloc[:, place].values)
            if isinstance(values, np.ndarray | SparseColumn) and _is_real(values.dtype):
                found[key] = values
    return found


def _columns_by_dtype(frame: Any) -> dict[Hashable, Any]:
    """The NumPy columns of a pandas frame, with one call for each dtype and not for each column."""
    places = defaultdict(list)
    for place, dtype in enumerate(frame.dtypes.tolist()):
        if _is_real(dtype):
            places[dtype].append(place)
    found: dict[Hashable, Any] = {}
    for own in places.values():
        some = frame if len(own) == frame.shape[1] else frame.take(own, axis=1)
        found |= zip(some.columns.tolist(), some.to_numpy().T, strict=True)
    return found


def _is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _without_pandas(values: Any) -> Any:
    """pandas' sparse columns may be filled with any value, and by default with NaN."""
    if not hasattr(values, "sp_values"):
        return values
    if values.fill_value != 0 or 4 * values.npoints > len(values):
        return values.to_dense()
    return SparseColumn(values.sp_index.indices, values.sp_values, len(values))


def _read_column(series: Any, label: str) -> Column:
    import narwhals as nw

    dtype, name = series.dtype, None if series.name == "" else series.name
    if hasattr(series.to_native(), "sparse"):
        return Column(name, series.to_native().to_numpy())
    if dtype.is_float() or dtype.is_integer():
        beyond_numpy = dtype in (nw.Int128, nw.UInt128)
        values = (series.cast(nw.Float64) if beyond_numpy else series).to_numpy()
        if dtype in (nw.Int64, nw.UInt64) and values.dtype.kind == "f":
            return Column(name, values, integers=series.fill_null(0).to_numpy())
        if values.dtype.kind in "fiu":
            return Column(name, values)
    if dtype == nw.Categorical or dtype == nw.Enum:
        codes, levels = _read_categories(series)
        # Intervals and dates become text, which can be matched anywhere and saved.
        plain = tuple(v if isinstance(v, str | int | float) else str(v) for v in levels)
        return Column(name, codes, plain)
    null = series.is_null().to_numpy()
    if dtype == nw.Boolean and not null.any():
        return Column(name, series.to_numpy())
    if dtype.is_temporal():
        raise TypeError(not_numeric(label, "date"))
    values = np.where(null, None, np.asarray(series.to_numpy(), dtype=object))  # type: ignore[call-overload]
    if dtype == nw.String and (stray := _first_non_number(values)) is not None:
        raise TypeError(not_numeric(label, "str", f", such as {values[stray]!r} in row {stray}"))
    return Column(name, objects_as_floats(values, label))


def _first_non_number(values: np.ndarray) -> int | None:
    """The row of the first text that does not spell a number: the likely culprit."""
    for row, value in enumerate(values):
        try:
            value is None or float(value)
        except (TypeError, ValueError):
            return row
    return None


def _read_categories(series: Any) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """Codes and levels, in the declared order; sorted where the library declares none."""
    import narwhals as nw

    native = series.to_native()
    if series.implementation.is_pandas() and hasattr(native, "cat"):
        return native.cat.codes.to_numpy(), tuple(native.cat.categories.tolist())
    if series.implementation.is_polars():
        ordered = series.dtype == nw.Enum
        levels = list(series.dtype.categories) if ordered else sorted(native.drop_nulls().unique())
        codes = native.cast(nw.get_native_namespace(series).Enum(levels)).to_physical()
        return codes.cast(int).fill_null(-1).to_numpy(), tuple(levels)
    encoded = series.to_arrow()
    encoded = encoded.combine_chunks() if hasattr(encoded, "combine_chunks") else encoded
    declared = encoded.dictionary.to_pylist()
    levels = declared if encoded.type.ordered else sorted(declared)
    codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
    return recode(codes, declared, levels), tuple(levels)


def recode(codes: np.ndarray, old: Sequence[Hashable], new: Sequence[Hashable]) -> np.ndarray:
    """Codes for `old` levels as codes for `new` ones; -1 for null and for a level not in `new`."""
    position = {level: code for code, level in enumerate(new)}
    found = [position.get(level, -1) for level in old]
    if -1 in found:  # a number and its text are the same level
        position = {_spelt(level): code for level, code in position.items()}
        found = [
            position.get(_spelt(level), -1) if code < 0 else code
            for level, code in zip(old, found, strict=True)
        ]
    return np.array([*found, -1], dtype=np.int32)[codes]


def _spelt(level: Hashable) -> str:
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def require_aligned(**tables: Table | None) -> None:
    """Refuse pandas inputs whose rows are labelled differently, since rows pair by position."""
    labelled = [
        (name, t.labels) for name, t in tables.items() if t is not None and t.labels is not None
    ]
    for name, labels in labelled[1:]:
        first, reference = labelled[0]
        if len(labels) == len(reference) and not labels.equals(reference):
            raise ValueError(
                f"{first} and {name} have different pandas indexes, so their rows may not belong "
                f"together. Align them with {name}.loc[{first}.index], or pass {name}.to_numpy() "
                "to pair rows by position."
            )
