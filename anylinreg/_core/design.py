"""The design matrix of a frame: its columns side by side, with categories as dummies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .errors import listed
from .frames import Column, recode
from .layout import Feature


class Design:
    """Stands in for an (n, p) NumPy array, and builds only the rows that are asked for."""

    ndim = 2

    def __init__(self, columns: Sequence[Column], features: Sequence[Feature]) -> None:
        self._parts = [
            (column.values, feature) for column, feature in zip(columns, features, strict=True)
        ]
        widths = [len(feature.names) for feature in features]
        self.shape = (len(columns[0].values) if columns else 0, sum(widths))
        stored = [
            column.values.dtype if column.levels is None else np.dtype(bool) for column in columns
        ]
        self.column_dtypes = [
            dtype for dtype, width in zip(stored, widths, strict=True) for _ in range(width)
        ]
        coded = any(feature.levels is not None for feature in features)
        self.dtype = np.result_type(*set(stored), np.float32 if coded else bool)
        if coded and not any(dtype.kind == "f" for dtype in stored):
            self.dtype = np.dtype(np.float64)

    def __getitem__(self, index: tuple[Any, slice, slice]) -> np.ndarray:
        """`design[..., rows, :]`, in Fortran order."""
        rows = index[1]
        if len(self._parts) == 1 and self._parts[0][1].levels is None:
            return self._parts[0][0][rows, None]
        pieces = [
            values[None, rows] if feature.levels is None else self._dummies(values[rows], feature)
            for values, feature in self._parts
        ]
        return np.concatenate(pieces, dtype=self.dtype).T

    def _dummies(self, codes: np.ndarray, feature: Feature) -> np.ndarray:
        assert feature.levels is not None
        dummies = codes == np.arange(int(feature.has_reference), len(feature.levels))[:, None]
        return dummies if codes.min(initial=0) >= 0 else np.where(codes < 0, np.nan, dummies)


def choose_features(
    columns: Sequence[Column], used: np.ndarray | None, intercept: bool
) -> tuple[Feature, ...]:
    """Code the levels that occur in the `used` rows.

    The first level of a category is its reference and gets no dummy. With no intercept, the
    first category keeps all of its dummies and so plays the intercept's part.
    """
    features = []
    for name, codes, levels in columns:
        if levels is not None:
            seen = np.bincount((codes if used is None else codes[used]).astype(np.intp) + 1)[1:]
            features.append(
                Feature(name, tuple(levels[i] for i in np.flatnonzero(seen)), intercept)
            )
            intercept = True
        else:
            features.append(Feature(name))
    return tuple(features)


def match(column: Column, feature: Feature, used: np.ndarray | None) -> Column:
    """The column coded as `feature` is, with levels matched by value."""
    name, values, levels = column
    if feature.levels is None and levels is None:
        return column
    if feature.levels is None or levels is None:
        now, then = ("numeric", "categorical") if levels is None else ("categorical", "numeric")
        raise TypeError(
            f"X column {name!r} is {now}, but it was {then} in the fit. Convert it to {then}."
        )
    codes = recode(values, levels, feature.levels)
    unseen = (codes < 0) & (values >= 0)
    if used is not None:
        unseen &= used
    if unseen.any():
        raise ValueError(
            f"X column {name!r} has levels that the fit did not see: "
            f"{listed([levels[i] for i in np.unique(values[unseen])])}. Leave those rows out, "
            "or refit on data that has these levels."
        )
    return Column(name, codes, feature.levels)


def has_null(column: Column) -> np.ndarray:
    return np.isnan(column.values) if column.levels is None else column.values < 0
