"""Read the options that have a value for each feature: `penalty_weights` and `bounds`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._backends import Array, ArrayLike, backend_of, read
from .._errors import counted, listed
from .arrays import as_array
from .frames import pandas_index
from .layout import Layout
from .options import beside

type ByFeature = ArrayLike | Mapping[Any, float | None]
type Bounds = tuple[ByFeature | None, ByFeature | None]


def read_penalty_weights(given: Any, layout: Layout, p: int, y: Array) -> Array:
    """As a row on the device of y."""
    weights = _for_each_feature(given, "penalty_weights", layout, p, 1.0)
    known = read(weights)
    if known is not None and (bad := ~((known >= 0) & np.isfinite(known))).any():
        raise ValueError(
            f"penalty_weights must be finite and not negative, but is {known[bad][0]} for "
            f"{_named(bad, layout)}. Use 0 to leave a feature unpenalised."
        )
    return beside(y, weights, "penalty_weights", (1, p))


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
