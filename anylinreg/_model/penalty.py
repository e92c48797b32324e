"""The options that every kind of fit shares, checked."""

from dataclasses import field
from typing import Any

import numpy as np

from .._backends import STATIC, Array, Backend, backend_of, record
from .._inputs.arrays import as_array, require_together


@record
class Options:
    """Penalties are None where they are zero, and else (1, 1) or (1, k) in the widest float."""

    l1: Array | None = None
    l2: Array | None = None
    intercept: bool = field(default=True, metadata=STATIC)
    scale_penalty: bool = field(default=False, metadata=STATIC)

    def penalises_all(self, backend: Backend) -> bool:
        """Whether every target has some penalty."""
        penalties = [penalty for penalty in (self.l1, self.l2) if penalty is not None]
        return bool(penalties) and not backend.surely(sum(penalties) == 0)


def require_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def read_penalty(value: Any, name: str, y: Array) -> Array | None:
    """One number, or one for each target, as a row on the device of y. None if it is zero."""
    backend, targets = backend_of(y), y.shape[-1]
    if isinstance(value, int | float) and value == 0:
        return None
    if value is None or isinstance(value, str):
        raise TypeError(
            f"{name} must be a number, or one for each target; got {value!r}. Use 0 for none."
        )
    array = as_array(value, name)
    source = backend_of(array)
    if array.ndim > 1 or (array.ndim == 1 and array.shape[0] != targets):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but must be one number, or one for each "
            f"target ({targets}). To try a grid of penalties, use fit_path."
        )
    known = source.read(array)
    if known is not None and not ((known >= 0) & np.isfinite(known)).all():
        raise ValueError(
            f"{name} must be finite and not negative; got {known}. Use 0 for no penalty."
        )
    if isinstance(array, np.ndarray):  # settings from the host suit any backend
        row = array.astype(np.float64).reshape(1, -1)
        return backend.from_host(row, backend.wide) if row.any() else None
    require_together(y=y, **{name: array})
    return backend.xp.reshape(backend.cast(array, backend.wide), (1, -1))
