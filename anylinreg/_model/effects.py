"""The effects of absorbed categories, which a model adds to its predictions."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, backend_of
from .._errors import RankWarning, counted, listed, warn
from .._inputs.absorb import Given, split_absorbed
from .._inputs.categories import unseen_levels
from .._inputs.frames import column_names_of, columns_in
from .._inputs.labels import with_nulls
from .._inputs.levels import as_levels, positions
from .._inputs.nonfinite import row_name
from .._matrix.matrix import Matrix
from .._matrix.rows import Arrays


class Effects(NamedTuple):
    """The effect of each level of an absorbed category."""

    labels: np.ndarray
    values: Array


@dataclass(frozen=True, eq=False)
class Category:
    name: Hashable
    labels: np.ndarray
    """Sorted: those that some row of the fit had."""
    in_frame: bool
    """Whether it was a column of X."""
    dropped: np.ndarray
    """The labels that only dropped or zero-weight rows had."""
    null: np.ndarray | None
    """For each label. The data identify a sum of effects only if that of these is within ±1."""


class Absorbed(NamedTuple):
    """What inference needs to know of the effects."""

    parameters: int
    """With the constant, and with one for each singleton."""
    singletons: int


def given_again(model: Any, X: Any, absorb: Any) -> tuple[Any, list[Given]]:
    """X without the absorbed columns, and the labels of its rows for each category of a model."""
    categories = model._categories
    names = [category.name for category in categories]
    if not categories:
        raise ValueError("This model absorbed no effects, so it takes no absorb.")
    if absorb is None:
        if missing := [
            c.name
            for c in categories
            if not (c.in_frame or isinstance(c.name, str))
            or not columns_in(c.name, column_names_of(X))
        ]:
            raise ValueError(
                f"This model has effects for {listed(missing)}. Pass those labels of the rows as "
                "absorb=, as to fit."
            )
        absorb = names
    X, given = split_absorbed(X, absorb, drop=model._layout.features is None)
    if len(given) != len(names):
        raise ValueError(
            f"This model has effects for {listed(names)}, but absorb has {len(given)}. Pass them "
            "all."
        )
    by_name = {each.name: each for each in given}
    return X, [by_name[name] for name in names] if set(by_name) == set(names) else given


def effects_on_rows(
    categories: tuple[Category, ...],
    effects: Arrays,
    given: list[Given],
    X: Matrix,
    counts: np.ndarray | bool = True,
    predicting: bool = True,
) -> Array:
    """Their sum, (..., n, k). It is NaN for a row with no label, or whose levels the data do not
    connect; and when `predicting`, for a level that only dropped rows had.

    An unknown label is an error, unless `counts` is false for its row.
    """
    backend = backend_of(effects[0])
    codes = [
        _codes(category, each.labels, X, counts, predicting)
        for category, each in zip(categories, given, strict=True)
    ]
    lacking = np.any([each < 0 for each in codes], axis=0)
    null = sum(c.null[own] for c, own in zip(categories, codes, strict=True) if c.null is not None)
    unidentified = (abs(null) > 1) & ~lacking
    if (asked := unidentified & counts).any():
        warn(
            f"The data do not identify the effects of {counted(asked.sum(), 'row')}, first at "
            f"{row_name(int(asked.argmax()), X.index)}, so those are NaN: no rows of the fit "
            f"connect their levels of {listed([c.name for c in categories])}. Absorb fewer "
            "categories, or add rows that connect them.",
            RankWarning,
        )
    total = backend.from_host(
        np.where(lacking | unidentified, math.nan, 0.0)[:, None], backend.widest_float
    )
    for values, own in zip(effects, codes, strict=True):
        total = total + backend.take_rows(values, backend.from_host(np.maximum(own, 0)))
    return total


def _codes(
    category: Category, labels: Any, X: Matrix, counts: np.ndarray | bool, predicting: bool
) -> np.ndarray:
    """The position of each row's level, or -1."""
    found, null = with_nulls(labels, f"absorb {category.name!r}", X.shape[-2], X.index)
    places = positions(found.values, category.labels)
    unknown = places < 0
    if predicting and unknown.any():
        unknown &= positions(found.values, category.dropped) < 0
    if (unseen := unknown[found.codes] & ~null & counts).any():
        raise unseen_levels(category.name, as_levels(found.values[np.unique(found.codes[unseen])]))
    return np.where(null, -1, places[found.codes])
