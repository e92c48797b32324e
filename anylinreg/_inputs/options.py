"""Check the options that every kind of fit shares."""

import math
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np

from .._backends import Array, ArrayLike, backend_of, read
from .arrays import as_array, require_together

type RowLabels = ArrayLike | Hashable
"""A label for each row, the name of a column that holds them, or several of those."""
Missing = Literal["raise", "drop"]


def require_flag(value: Any, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def read_strength(value: Any, name: str, y: Array, target_axis: bool = True) -> Array | None:
    """A number, or an array that broadcasts against the intercept, in canonical shape on the
    device of y. None if it is zero."""
    if isinstance(value, (int, float)) and value == 0:
        return None
    if value is None or isinstance(value, str):
        raise TypeError(
            f"{name} must be a number, or one for each target; got {value!r}. Use 0 for none."
        )
    array, (*batch, _, k) = as_array(value, name), y.shape
    wanted, shape = (*batch, k) if target_axis else tuple(batch) or (1,), tuple(array.shape)
    shape = (1,) * (len(wanted) - len(shape)) + shape
    if len(shape) > len(wanted) or any(a not in (1, b) for a, b in zip(shape, wanted, strict=True)):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but must be one number, or one for each "
            f"target or problem: it must broadcast to {wanted}. To try a grid of penalties, use "
            "fit_path."
        )
    known = read(array)
    if known is not None and not ((known >= 0) & np.isfinite(known)).all():
        raise ValueError(
            f"{name} must be finite and not negative; got {known}. Use 0 for no penalty."
        )
    if isinstance(array, np.ndarray) and not array.any():
        return None
    lead, last = shape[: len(batch)], shape[-1] if target_axis else 1
    return beside(y, array, name, (*lead, 1, last) if math.prod(lead) > 1 else (1, last))


def beside(y: Array, setting: Array, name: str, shape: tuple[int, ...]) -> Array:
    """In the widest float on the device of y. Settings from the host suit any backend."""
    backend = backend_of(y)
    if isinstance(setting, np.ndarray):
        return backend.from_host(setting.astype(np.float64).reshape(shape), backend.widest_float)
    require_together(y=y, **{name: setting})
    return backend.xp.reshape(backend.cast(setting, backend.widest_float), shape)


def split_penalties(l1: Any, l2: Any) -> tuple[str | None, tuple[Any, Any]]:
    """Which penalty is a grid (or "auto"), and both penalties with 0 in its place."""
    grids = [
        isinstance(value, str) or as_array(value, name).ndim > 0
        for name, value in (("l1", l1), ("l2", l2))
    ]
    if all(grids):
        raise ValueError("Only one of l1 and l2 can be a grid. Give the other one number.")
    return ("l1", (0, l2)) if grids[0] else ("l2", (l1, 0)) if grids[1] else (None, (l1, l2))


def read_grid_or_auto(values: Any, name: str) -> np.ndarray | None:
    if not isinstance(values, str):
        return read_grid(values, name)
    if values != "auto":
        raise ValueError(f'{name} must be a list of numbers, or "auto"; got {values!r}.')
    return None


def read_grid(values: Any, name: str) -> np.ndarray:
    if isinstance(values, str):
        raise ValueError(f"{name} must be a number, or a list of numbers; got {values!r}.")
    array = as_array(values, name)
    if backend_of(array).is_watched(array):
        raise NotImplementedError(
            f"A grid of {name} cannot be traced or differentiated. Detach it."
        )
    grid = backend_of(array).to_host(array).astype(np.float64)
    if grid.ndim != 1 or not (grid.size and np.isfinite(grid).all() and (grid >= 0).all()):
        raise ValueError(f"The values of {name} must be finite and not negative; got {values}.")
    return grid
