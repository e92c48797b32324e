"""From the columns of a table to a matrix: choose the dummies of categories, and match them."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .._backends import Array, Backend
from .._errors import listed
from .._matrix.frame import Frame, Part, SparseColumn, frame
from .._matrix.precision import difference
from .arrays import as_array
from .columns import Column, Table, recode
from .layout import DroppedLevels, Feature


def numeric(values: Any, table: Table | None, name: str, home: Backend | None) -> Array:
    """An array, frame or series that must hold numbers alone, as an array."""
    if table is None:
        return as_array(values, name, home)
    for column in table.columns:
        if column.levels is not None:
            raise TypeError(
                f"{name} column {column.name!r} is categorical. Convert it to numbers, such as a "
                "0/1 column for each level."
            )
    if not table.columns:
        raise ValueError(f"{name} has no columns. Select at least one.")
    if table.is_series and isinstance(series := table.columns[0].values, np.ndarray):
        return series
    matrix = frame([Part(column.values) for column in table.columns]).dense().values
    return matrix[:, 0] if table.is_series else matrix


def used_rows(
    table: Table, y: Array | None, weights: Array | None, drop: bool
) -> np.ndarray | None:
    """The rows whose levels count. None means all."""
    if all(column.levels is None for column in table.columns):
        return None
    used = None if weights is None else weights[:, 0] != 0
    if drop:
        used = np.ones(table.shape[0], bool) if used is None else used
        if y is not None:
            used &= ~np.isnan(y).any(axis=1)
        for _, values, levels, *_ in table.columns:
            if isinstance(values, SparseColumn):
                used[values.rows[np.isnan(values.values)]] = False
            else:
                used &= ~np.isnan(values) if levels is None else values >= 0
    return used


def choose_features(
    table: Table, used: np.ndarray | None, intercept: bool, all_levels: bool
) -> tuple[Feature, ...]:
    """Code the levels that occur in the `used` rows, or all of them.

    The first level of a category is its reference and gets no dummy. With no intercept, the
    first category keeps all of its dummies and so plays the intercept's part.
    """
    features = []
    for name, codes, levels, *_ in table.columns:
        if levels is not None and not all_levels:
            seen = np.bincount((codes if used is None else codes[used]).astype(np.intp) + 1)[1:]
            levels = tuple(levels[i] for i in np.flatnonzero(seen))
        features.append(Feature(name, levels, intercept or levels is None))
        intercept = intercept or levels is not None
    return tuple(features)


def dropped_levels(columns: Sequence[Column], used: np.ndarray | None) -> DroppedLevels:
    """Those that only the rows which are not `used` have."""
    if used is None or used.all():
        return {}
    found = {}
    for name, codes, levels, *_ in columns:
        if levels is not None:
            only = np.setdiff1d(codes[~used & (codes >= 0)], codes[used])
            found[name] = tuple(levels[i] for i in only)
    return {name: levels for name, levels in found.items() if levels}


def without_dropped_levels(column: Column, dropped: DroppedLevels) -> Column:
    """With null for those levels: the fit saw them, but has no estimate."""
    if column.levels is None or column.name not in dropped:
        return column
    lost = recode(column.values, column.levels, dropped[column.name]) >= 0
    return column._replace(values=np.where(lost, -1, column.values))


def design_matrix(table: Table, features: tuple[Feature, ...], used: np.ndarray | None) -> Frame:
    """The table coded as `features` are. An unknown level in a `used` row is an error."""
    if len(table.columns) != len(features):
        raise ValueError(f"X is one series, but the model has {len(features)}. Pass a frame.")
    if features and not any(feature.names for feature in features):
        raise ValueError("X has no columns but categories of a single level. Add a feature.")
    pairs = zip(table.columns, features, strict=True)
    parts = [_match(column, feature, used) for column, feature in pairs]
    return frame(parts or [Part(np.zeros(table.length, int), range(0))], table.pandas_index)


def _match(column: Column, feature: Feature, used: np.ndarray | None) -> Part:
    name, levels = column.name, column.levels
    if feature.levels is None and levels is None:
        return _rebased(column)
    if feature.levels is None or levels is None:
        kind = "categorical" if levels is None else "numeric"
        raise TypeError(f"X column {name!r} was {kind} in the fit, and is not now. Convert it.")
    codes = with_levels(column, feature.levels, used).values
    return Part(codes, range(int(feature.has_reference), len(feature.levels)))


def with_levels(column: Column, levels: tuple[Hashable, ...], used: np.ndarray | None) -> Column:
    """A category coded by these levels. Another level in a `used` row is an error."""
    own = column.levels or ()
    codes = recode(column.values, own, levels)
    unseen = (codes < 0) & (column.values >= 0) & (True if used is None else used)
    if unseen.any():
        raise unseen_levels(column.name, [own[i] for i in np.unique(column.values[unseen])])
    return column._replace(values=codes, levels=levels)


def _rebased(column: Column) -> Part:
    """Integers that are too large for float64 are held as measured from their median."""
    integers = column.long_integers()
    if integers is None:
        return Part(column.values)
    base = float(np.nanmedian(column.values.astype(np.float64))) or 1.0
    python = integers.dtype == object
    offsets = (integers - int(base)).astype(float) if python else difference(integers, base)
    return Part(np.where(np.isnan(column.values), np.nan, offsets), base=base)


def unseen_levels(name: object, levels: Sequence[object]) -> ValueError:
    return ValueError(
        f"X column {name!r} has levels that the fit did not see: {listed(levels)}. Leave those "
        "rows out, or refit on data that has these levels."
    )
