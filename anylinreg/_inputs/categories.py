"""The design matrix of a frame: its columns side by side, with categories as dummies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import NUMPY, Array, Backend
from .._errors import listed
from .._matrix.precision import difference
from .arrays import as_array
from .frames import Column, Table, recode
from .layout import Feature


class Design:
    """Stands in for an (n, p) NumPy array, and builds only the rows that are asked for."""

    ndim = 2

    def __init__(
        self,
        columns: Sequence[Column],
        features: Sequence[Feature],
        rebase: bool = False,
        index: Any = None,
    ) -> None:
        """With `rebase`, integers too large for float64 are held as measured from `base`."""
        self.index = index
        # A category of one level has no dummy in which its nulls could show.
        bare = (c for c, feature in zip(columns, features, strict=True) if not feature.names)
        self.hidden_nulls = {c.name: c.values < 0 for c in bare if c.values.min(initial=0) < 0}
        held = [_rebased(column) if rebase else (column.values, 0.0) for column in columns]
        self._parts, self.dtypes, bases = [], [], []
        for (values, base), feature in zip(held, features, strict=True):
            dtype = bool if feature.levels is not None else np.int64 if base else values.dtype
            self._parts.append((values, feature))
            self.dtypes += [np.dtype(dtype)] * len(feature.names)
            bases += [base] * len(feature.names)
        self.base = tuple(bases) if any(bases) else None
        self.shape = (len(columns[0].values), len(self.dtypes))
        self.dtype = np.result_type(*set(self.dtypes), bool)
        if self.dtype.kind != "f" and (self.base or any(f.levels is not None for f in features)):
            self.dtype = np.dtype(np.float64)  # there may be NaN

    def __getitem__(self, index: tuple[Any, Any, slice]) -> np.ndarray:
        """`design[..., rows, :]`, in Fortran order."""
        rows = index[1]
        pieces = [
            values[None, rows] if feature.levels is None else _dummies(values[rows], feature)
            for values, feature in self._parts
        ]
        if len(pieces) == 1:
            return pieces[0].astype(self.dtype, copy=False).T
        block = np.concatenate(pieces, dtype=self.dtype).T
        for nulls in self.hidden_nulls.values():
            block[nulls[rows]] = np.nan
        return block


def _rebased(column: Column) -> tuple[np.ndarray, float]:
    integers = column.values if column.integers is None else column.integers
    if column.levels is not None or integers.dtype.kind not in "iu" or integers.itemsize < 8:
        return column.values, 0.0
    least, most = float(integers.min(initial=0)), float(integers.max(initial=0))
    if max(most, -least) < 2**53:
        return column.values, 0.0
    base = float(np.nanmedian(column.values.astype(np.float64)))
    measured = difference(NUMPY, integers, base)
    return np.where(np.isnan(column.values), np.nan, measured), base


def _dummies(codes: np.ndarray, feature: Feature) -> np.ndarray:
    dummies = codes == np.arange(int(feature.has_reference), len(feature.levels or ()))[:, None]
    return dummies if codes.min(initial=0) >= 0 else np.where(codes < 0, np.nan, dummies)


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
    matrix = Design(table.columns, [Feature(c.name) for c in table.columns])[..., :, :]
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
        for _, values, levels, _ in table.columns:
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
    for name, codes, levels, _ in table.columns:
        if levels is not None and not all_levels:
            seen = np.bincount((codes if used is None else codes[used]).astype(np.intp) + 1)[1:]
            levels = tuple(levels[i] for i in np.flatnonzero(seen))
        features.append(Feature(name, levels, intercept or levels is None))
        intercept = intercept or levels is not None
    return tuple(features)


def design_matrix(table: Table, features: tuple[Feature, ...], used: np.ndarray | None) -> Design:
    """The table coded as `features` are. Only a `used` row may not have an unknown level."""
    if len(table.columns) != len(features):
        raise ValueError(f"X is one series, but the model has {len(features)}. Pass a frame.")
    if not any(feature.names for feature in features):
        raise ValueError("X has no columns but categories of a single level. Add a feature.")
    pairs = zip(table.columns, features, strict=True)
    columns = [_match(column, feature, used) for column, feature in pairs]
    return Design(columns, features, rebase=True, index=table.labels)


def _match(column: Column, feature: Feature, used: np.ndarray | None) -> Column:
    name, values, levels, _ = column
    if feature.levels is None and levels is None:
        return column
    if feature.levels is None or levels is None:
        kind = "categorical" if levels is None else "numeric"
        raise TypeError(f"X column {name!r} was {kind} in the fit, and is not now. Convert it.")
    codes = recode(values, levels, feature.levels)
    unseen = (codes < 0) & (values >= 0) & (True if used is None else used)
    if unseen.any():
        raise unseen_levels(name, [levels[i] for i in np.unique(values[unseen])])
    return Column(name, codes, feature.levels)


def unseen_levels(name: object, levels: Sequence[object]) -> ValueError:
    return ValueError(
        f"X column {name!r} has levels that the fit did not see: {listed(levels)}. Leave those "
        "rows out, or refit on data that has these levels."
    )
