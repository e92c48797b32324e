"""The effects of absorbed categories, which a model adds to its predictions."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, backend_of
from .._errors import listed
from .._inputs.absorb import Given, split_absorbed
from .._inputs.categories import unseen_levels
from .._inputs.frames import column_names_of, recode
from .._inputs.labels import positions, with_nulls
from .._matrix.elementary import joined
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
            if not (c.in_frame or isinstance(c.name, str)) or c.name not in column_names_of(X)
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
    counts: np.ndarray | None = None,
) -> Array:
    """Their sum, (..., n, k). It is NaN for a row with no label. An unknown label is an error,
    unless `counts` is false for its row."""
    total = 0.0
    for category, values, (_, labels, _) in zip(categories, effects, given, strict=True):
        backend = backend_of(values)
        found, null = with_nulls(labels, f"absorb {category.name!r}", X.shape[-2], X.index)
        codes = positions(found.values, category.labels)
        if (codes < 0).any():  # a number and its text are the same level
            again = recode(np.arange(len(codes)), found.values.tolist(), category.labels.tolist())
            codes = np.where(codes < 0, again, codes)
        codes = codes[found.codes]
        unseen = (codes < 0) & ~null & (True if counts is None else counts)
        if unseen.any():
            raise unseen_levels(
                category.name, found.values[np.unique(found.codes[unseen])].tolist()
            )
        with_nan = joined([values, values[..., :1, :] * math.nan], -2)
        codes = np.where(null | (codes < 0), len(category.labels), codes)
        total = total + backend.take_rows(with_nan, backend.from_host(codes))
    return total
