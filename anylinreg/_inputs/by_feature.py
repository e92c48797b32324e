"""Read the options that have a value for each feature: `penalty_weights`, `bounds` and `bands`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._backends import Array, ArrayLike, backend_of, is_array, read
from .._errors import counted, listed
from .arrays import as_array
from .frames import pandas_index
from .layout import Layout
from .options import beside

type ByFeature = ArrayLike | Mapping[Any, float | None]
type Bounds = tuple[ByFeature | None, ByFeature | None]


def read_penalty_weights(given: Any, layout: Layout, p: int, y: Array) -> Array:
    """As a row on the device of y, or as a row for each target."""
    k, first = y.shape[-1], given[0] if isinstance(given, list | tuple) and given else None
    if getattr(given, "ndim", 0) == 2 or isinstance(first, list | tuple | np.ndarray):
        weights = _for_each_target(given, layout, p, k)
    else:
        weights = _for_each_feature(given, "penalty_weights", layout, p, 1.0)[None, :]
    known = read(weights)
    if known is not None and (bad := ~((known >= 0) & np.isfinite(known))).any():
        raise ValueError(
            f"penalty_weights must be finite and not negative, but is {known[bad][0]} for "
            f"{_named(bad.any(axis=0), layout)}. Use 0 to leave a feature unpenalised."
        )
    return beside(y, weights, "penalty_weights", tuple(weights.shape))


def _for_each_target(given: Any, layout: Layout, p: int, k: int) -> Array:
    if pandas_index(given) is not None:  # its rows may be named, in any order
        targets = layout.target_names or ()
        given = given[list(targets)] if set(targets) == set(given.columns) else given
        each = (_for_each_feature(v, "penalty_weights", layout, p, 1.0) for _, v in given.items())
        given = np.column_stack(list(each))
    weights = as_array(given, "penalty_weights")
    if tuple(weights.shape) != (p, k):
        raise ValueError(
            f"penalty_weights has shape {tuple(weights.shape)}, but must be ({p},), or ({p}, {k}) "
            "for each feature and target."
        )
    return weights.mT


def read_bands(given: Any, layout: Layout, p: int) -> np.ndarray:
    """The number of each column's band."""
    places, index = layout.places(p), pandas_index(given)
    if index is not None and list(index) != list(range(len(index))):
        given = {label: list(names) for label, names in given.groupby(given).groups.items()}
    if not isinstance(given, Mapping):
        labels = backend_of(given).to_host(given) if is_array(given) else np.asarray(given)
        own = [columns for _, columns in layout.groups()] or [[j] for j in range(p)]
        if (
            labels.shape == (len(own),) and layout.formula is None
        ):  # a category has one for all its dummies
            labels = np.repeat(labels, list(map(len, own)))
        if labels.shape != (p,) or any(label is None or label != label for label in labels):
            raise ValueError(
                f"bands must have a label for each of {counted(p, 'column')}, with none missing; "
                f"got shape {labels.shape}. Or pass a dict with the names of each band's columns."
            )
        return np.unique(labels, return_inverse=True)[1]
    member = np.zeros((len(given), p), bool)
    for flags, (band, names) in zip(member, given.items(), strict=True):
        names = list(names) if np.iterable(names) and not isinstance(names, str) else [names]
        if not names or any(name not in places for name in names):
            raise ValueError(
                f"Band {band!r} must list some columns of X, {listed(list(places), 30)}; got "
                f"{[name for name in names if name not in places]}."
            )
        flags[[j for name in names for j in places[name]]] = True
    if (wrong := member.sum(axis=0) != 1).any():
        raise ValueError(
            f"bands must list each column once, but repeats or omits {_named(wrong, layout)}."
        )
    return member.argmax(axis=0)


def read_bounds(given: Any, layout: Layout, p: int, y: Array) -> tuple[Array, Array] | None:
    """As two columns on the device of y. None if they hold nothing back."""
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise TypeError(
            f"bounds must be a pair (lower, upper), such as (0, None); got {given!r}. Each is "
            "None, a number, one for each feature, or a dict by column name."
        )
    sides = zip(given, ("The lower bound", "The upper bound"), (-math.inf, math.inf), strict=True)
    both = [_for_each_feature(side, name, layout, p, default) for side, name, default in sides]
    lower, upper = map(read, both)
    if lower is not None and upper is not None:
        if (bad := ~((lower <= upper) & (lower < math.inf) & (upper > -math.inf))).any():
            raise ValueError(
                f"bounds leave no value for {_named(bad, layout)}: ({lower[bad][0]}, "
                f"{upper[bad][0]}). Put the lower bound first, and use None for no bound."
            )
        if np.isinf(lower).all() and np.isinf(upper).all():
            return None
    return beside(y, both[0], "bounds", (p, 1)), beside(y, both[1], "bounds", (p, 1))


def _for_each_feature(given: Any, name: str, layout: Layout, p: int, default: float) -> Array:
    """(p,), from None, a number, an array, or a dict or series by column name."""
    index = pandas_index(given)
    if isinstance(given, Mapping) or (index is not None and list(index) != list(range(p))):
        values, places = np.full(p, default), layout.places(p)
        if unknown := [key for key, _ in given.items() if key not in places]:
            raise ValueError(
                f"{name} names {listed(unknown)}, but X has no such column. Its columns are "
                f"{listed(list(places), 30)}."
            )
        # A dummy's own name counts for more than that of its category.
        for key, value in sorted(given.items(), key=lambda item: -len(places[item[0]])):
            values[places[key]] = default if value is None else as_array(value, name)
        return values
    if isinstance(given, list | tuple):
        given = [default if value is None else value for value in given]
    array = as_array(default if given is None else given, name)
    if tuple(array.shape) not in ((), (p,)):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but must have one value for each of "
            f"{counted(p, 'feature')}, dummies included. Or pass a dict by column name."
        )
    return backend_of(array).xp.broadcast_to(array, (p,))


def _named(flags: np.ndarray, layout: Layout) -> str:
    names = layout.feature_names or range(len(flags))
    found = [names[j] for j in np.flatnonzero(flags)]
    return f"column{'s' * (len(found) > 1)} {listed(found)}"
