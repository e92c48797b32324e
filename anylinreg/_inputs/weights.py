"""Check weights, and find the unit in which a pass can sum them safely."""

import math

import numpy as np

from .._backends import Array, backend_of, kernel, read
from .._errors import counted


def weights_column(weights: Array, shape: tuple[int, ...]) -> Array:
    """Weights of shape (..., n), or (n,) for every problem, as (..., n, 1)."""
    if tuple(weights.shape) not in (shape, shape[-1:]):
        raise ValueError(
            f"weights has shape {tuple(weights.shape)}, but there must be one for each row: "
            f"shape {shape}."
        )
    return _for_each_problem(weights, shape=shape)


@kernel
def _for_each_problem(weights: Array, *, shape: tuple[int, ...]) -> Array:
    xp = backend_of(weights).xp
    weights = weights if tuple(weights.shape) == shape else xp.broadcast_to(weights, shape)
    return weights[..., None]


@kernel
def without_missing(weights: Array) -> Array:
    """With 0 for NaN, which leaves those rows out."""
    backend = backend_of(weights)
    if backend.kind(weights.dtype)[0] != "float":
        return weights
    return backend.xp.where(backend.xp.isnan(weights), 0.0, weights)


def check_weights(weights: Array, allow_empty: bool) -> tuple[Array, bool]:
    """A power of two near each problem's largest weight, and whether any weight may be zero."""
    backend = backend_of(weights)
    unit, extremes = _range(weights)
    known = read(extremes)
    if known is None:
        return unit, True
    least, most = known.ravel().tolist()
    if not (least >= 0 and math.isfinite(most)):
        values = backend.to_host(backend.detach(weights))[..., 0].astype(np.float64)
        bad = np.argwhere(~((values >= 0) & np.isfinite(values)))
        value = values[tuple(bad[0])]
        fault = "a negative value" if value < 0 else "NaN" if np.isnan(value) else "infinity"
        raise ValueError(
            f"weights has {fault} at row {bad[0, -1]} ({counted(len(bad), 'bad weight')} in all). "
            "Weights must be finite and at least 0; use 0 to leave a row out"
            + (', or pass missing="drop".' if fault == "NaN" else ".")
        )
    if most == 0 and not allow_empty:
        raise ValueError("weights are all zero, so no rows are left. Give some a positive weight.")
    return unit, least == 0


@kernel
def _range(weights: Array) -> tuple[Array, Array]:
    backend = backend_of(weights)
    xp, weights = backend.xp, backend.detach(weights)
    if backend.kind(weights.dtype) == ("int", 1):
        weights = backend.cast(weights, xp.int8)
    least = backend.cast(xp.min(weights, keepdims=True), backend.widest_float)
    most = backend.cast(xp.max(weights, axis=-2, keepdims=True), backend.widest_float)
    return backend.power_of_two(most), xp.concat([least, xp.max(most, keepdims=True)], axis=0)
