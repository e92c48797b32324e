"""pandas, Polars and Arrow frames behind one interface, which is narwhals."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from .._backends import is_array, is_dask
from .arrays import is_plain


def wrapped(data: Any) -> Any:
    """A narwhals frame or series, also of the bare arrays of pandas and Arrow; else `data`."""
    import narwhals as nw

    if isinstance(data, nw.DataFrame | nw.Series):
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


def named_column(name: Hashable, columns: Sequence[Hashable]) -> Hashable:
    """The column that an option means by `firm`, by `C(firm)` or by "2019" for 2019; or None."""
    if name in columns or not isinstance(name, str):
        return name if name in columns else None
    marked = re.fullmatch(r"C\((?:`(.*)`|([^`(),]*))\)", name)
    text = marked[1] or marked[2] if marked else name
    return text if text in columns else next((c for c in columns if str(c) == text), None)


def columns_in(effect: Hashable, columns: Sequence[Hashable]) -> list[Hashable]:
    """The column that an effect names, or those that `state^year` combines; or none."""
    found = [named_column(part, columns) for part in parts_of_effect(effect, columns)]
    return [] if None in found else found


def parts_of_effect(effect: Hashable, columns: Sequence[Hashable]) -> list[Hashable]:
    whole = not isinstance(effect, str) or named_column(effect, columns) is not None
    return [effect] if whole else list(str(effect).split("^"))


def labels_in(frame: Any, name: Hashable) -> Any:
    """The column that an option names. `C(firm)` declares that its text is clean."""
    import narwhals as nw

    column = named_column(name, column_names_of(frame))
    series = wrapped(frame).get_column(column)
    if str(column) != str(name) and series.dtype in (nw.String, nw.Object):
        series = series.cast(nw.Categorical)
    return series.to_native()


def without_columns(data: Any, names: Sequence[Hashable]) -> Any:
    return wrapped(data).drop(names).to_native()


def pandas_index(*data: Any) -> Any:
    """The index of the first of these that has one."""
    return next((d.index for d in data if hasattr(d, "iloc")), None)


def require_aligned(**indexes: Any) -> None:
    """Refuse pandas inputs whose rows are labelled differently, since rows pair by position."""
    labelled = [(name, index) for name, index in indexes.items() if index is not None]
    for name, index in labelled[1:]:
        first, reference = labelled[0]
        if len(index) == len(reference) and not index.equals(reference):
            raise ValueError(
                f"{first} and {name} have different pandas indexes, so their rows may not belong "
                f"together. Align them with {name}.loc[{first}.index], or pass {name}.to_numpy() "
                "to pair rows by position."
            )
