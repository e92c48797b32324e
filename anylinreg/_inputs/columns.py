"""Read a frame or a series, a column at a time."""

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from numbers import Number
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backends import is_array, is_dask
from .._errors import listed
from .._matrix.frame import SparseColumn
from .._tolerances import SHORT_FRAME_ROWS
from .arrays import is_null, is_plain, not_numeric, objects_as_floats
from .frames import pandas_index, wrapped
from .labels import code_labels
from .levels import as_levels, positions


class Column(NamedTuple):
    """Numbers with NaN for null; or, if there are levels, their codes with -1 for null."""

    name: Hashable
    values: Any
    levels: tuple[Hashable, ...] | None = None
    integers: np.ndarray | None = None
    """The exact values of whole numbers that `values` may round, with 0 for null."""
    kind: Literal["text", "date", "ordered"] | None = None
    """Of a category: what was coded as one, or that its declared order ranks its levels."""

    def long_integers(self) -> np.ndarray | None:
        """The values, if they are integers that float64 would round."""
        integers = self.values if self.integers is None else self.integers
        if not isinstance(integers, np.ndarray) or integers.dtype.kind not in "iuO":
            return None
        if integers.itemsize < 8:
            return None
        largest = max(float(integers.max(initial=0)), -float(integers.min(initial=0)))
        return integers if largest >= 2**53 else None


class Table(NamedTuple):
    columns: list[Column]
    is_series: bool
    pandas_index: Any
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
            return read_category(frame.get_column(key))
        if key in plain:
            return Column(key, plain[key])
        return _read_column(frame.get_column(key), f"{name} column {key!r}")

    return Table([read(key) for key in wanted or present], False, pandas_index(data))


def read_any_column(series: Any) -> Column:
    """Of a narwhals series. Text, dates and other labels are read as categories."""
    import narwhals as nw

    if series.dtype == nw.String:
        codes, levels = _read_categories(series.cast(nw.Categorical))
        return Column(series.name, codes, levels, kind="text")
    if series.dtype.is_temporal():
        return coded(series.name, series)._replace(kind="date")
    if series.dtype in (nw.Object, nw.Unknown) and not _is_sparse(series):
        items = series.to_numpy().tolist()
        kinds = {type(item) for item in items if not is_null(item)}
        if any(issubclass(kind, str) for kind in kinds):
            text = [None if is_null(item) else str(item) for item in items]
            return coded(series.name, text)._replace(kind="text")
        if not all(issubclass(kind, Number | np.bool_) for kind in kinds):
            return coded(series.name, series)._replace(kind="date")
    return _read_column(series, f"Column {series.name!r}")


def read_category(series: Any) -> Column:
    """Any narwhals series as a category. Numbers are not rounded on the way."""
    if series.dtype.is_numeric():
        return coded(series.name, series)
    column = read_any_column(series)
    return coded(series.name, series) if column.levels is None else column


def coded(name: Hashable, values: Any) -> Column:
    """Any labels as a category, with sorted levels. Whole numbers are integers."""
    labels, null = code_labels(values, f"Column {name!r}")
    levels = [] if null.all() else as_levels(labels.values)
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in levels)
    return Column(name, np.where(null, -1, labels.codes), tuple(whole))


def of_numbers(name: Hashable, objects: np.ndarray, label: str) -> Column:
    """From Python's numbers, such as decimals, and nulls. Long integers keep their digits."""
    values = objects_as_floats(objects, label)
    if not (abs(values) >= 2.0**53).any() or np.isinf(values).any():
        return Column(name, values)
    present = np.where(np.isnan(values), 0, objects)
    integers = np.fromiter(map(int, present), object, len(present))
    return Column(name, values, integers=integers if (integers == present).all() else None)


def _is_sparse(series: Any) -> bool:
    return hasattr(series.to_native(), "sparse")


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
            values = _without_pandas(native.iloc[:, place])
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


def _without_pandas(series: Any) -> Any:
    """pandas' sparse columns may be filled with any value, and by default with NaN."""
    if _is_real(series.dtype):
        return series.to_numpy()
    if not hasattr(values := series.array, "sp_values"):
        return values
    if values.fill_value != 0 or 4 * values.npoints > len(values):
        return values.to_dense()
    return SparseColumn(values.sp_index.indices, values.sp_values, len(values))


def _read_column(series: Any, label: str) -> Column:
    import narwhals as nw

    dtype, name = series.dtype, None if series.name == "" else series.name
    if _is_sparse(series):
        return Column(name, series.to_native().to_numpy())
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such integers
        return of_numbers(name, np.array(series.to_list(), object), label)
    if dtype.is_float() or dtype.is_integer():
        values = series.to_numpy()
        if dtype in (nw.Int64, nw.UInt64) and values.dtype.kind == "f":
            return Column(name, values, integers=series.fill_null(0).to_numpy())
        if values.dtype.kind in "fiu":
            return Column(name, values)
    if dtype == nw.Categorical or dtype == nw.Enum:
        codes, levels = _read_categories(series)
        kind: Any = "ordered" if nw.is_ordered_categorical(series) else None
        return Column(name, codes, tuple(as_levels(levels)), kind=kind)
    null = series.is_null().to_numpy()
    if dtype == nw.Boolean and not null.any():
        return Column(name, series.to_numpy())
    if dtype.is_temporal():
        raise TypeError(not_numeric(label, "date"))
    values = np.where(null, None, np.asarray(series.to_numpy(), dtype=object))  # type: ignore[call-overload]
    if dtype == nw.String and (stray := _first_non_number(values)) is not None:
        raise TypeError(not_numeric(label, "str", f", such as {values[stray]!r} in row {stray}"))
    return of_numbers(name, values, label)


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
    return np.append(positions(old, new), -1).astype(np.int32)[codes]
