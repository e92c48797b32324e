"""Move a model to another library, device or dtype."""

from types import ModuleType
from typing import Any

import numpy as np

from .._backends import Array, Backend, DType, backend_for, backend_of, tree_map, updated
from .._inputs.layout import scalar_if_0d

_IN_THE_DTYPE_OF_RESULTS = "coef", "intercept", "l1", "l2", "penalty_weights", "bounds"


def moved_model(model: Any, xp: ModuleType | None, device: object, dtype: object) -> Any:
    if xp is not None and not hasattr(xp, "asarray"):
        raise TypeError(
            f"xp must be an array library's module, such as numpy or torch; got {xp!r}. Name the "
            "others, as in model.to(device=..., dtype=...)."
        )
    source = backend_of(model.coef)
    xp = xp or source.xp
    if device is None and type(backend_for(xp)) is type(source):
        device = source.device
    target = backend_for(xp, device)

    def move(array: Array) -> Array:
        return scalar_if_0d(target.receive(array, source))

    moved = tree_map(move, updated(model, _anchor=None, _statistics=None))
    moved = updated(moved, _anchor=model._anchor and model._anchor.to(target))
    if (statistics := model._statistics) is not None:
        residual, y_spread = tree_map(
            lambda v: target.cast(move(v), target.widest_float),
            (statistics.residual, statistics.y_spread),
        )
        instruments = statistics.instruments and updated(
            statistics.instruments, compressed=statistics.instruments.compressed.to(xp, device)
        )
        small = {"residual": residual, "y_spread": y_spread, "instruments": instruments}
        statistics = updated(statistics, compressed=statistics.compressed.to(xp, device), **small)
        moved = updated(moved, _statistics=statistics)
    if dtype is None:
        return moved
    dtype = _float_of(target, dtype)

    def cast(array: Array) -> Array:
        return scalar_if_0d(target.cast(array, dtype))

    own = {name: tree_map(cast, getattr(moved, name)) for name in _IN_THE_DTYPE_OF_RESULTS}
    return updated(moved, **own)


def _float_of(backend: Backend, dtype: Any) -> DType:
    """That of this name in any library."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).rpartition(".")[2]
    too_wide = name == "float64" and backend.widest_float == backend.xp.float32
    if "float" not in name or too_wide or not hasattr(backend.xp, name):
        raise TypeError(
            f"dtype must be a float that the library has on this device, such as float32; got "
            f"{dtype!r}."
        )
    return getattr(backend.xp, name)
