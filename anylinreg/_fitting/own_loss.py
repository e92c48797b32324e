"""Read the `loss` of a call, and check one of the caller's own before it is descended on."""

import itertools
import math
import numbers
from functools import partial

import numpy as np

from .._backends import Array, backend_of, epsilon, is_array, read, updated
from .._inputs.options import read_strength
from .._inputs.problem import result_dtype
from .._objective.losses import AnyLoss, Custom, Huber, Loss, Quantile, Squared
from .._tolerances import SAMPLE_ROWS

_PROBES = 32
"""Sizes of residual, each tried with both signs."""
_STEP, _SLACK = 0.01, 1e-3
"""Of the finite differences, relative to the residual; and by what share they may miss."""


def read_loss(loss: object, y: Array) -> AnyLoss:
    """A subclass of a built-in loss may have changed anything, so it is the caller's own."""
    if type(loss) is Huber and not isinstance(loss.delta, float | None):
        return updated(loss, delta=read_strength(loss.delta, "delta", y))
    if type(loss) in (Squared, Huber, Quantile):
        return loss  # type: ignore[return-value]
    if isinstance(loss, type) or not isinstance(loss, Loss):
        raise TypeError(
            "loss must be Squared(), Huber(), Quantile(), or an object with value(r), "
            f"derivative(r) and a curvature, which may be None; got {loss!r}."
        )
    curvature = loss.curvature
    if curvature is not None and not (
        isinstance(curvature, numbers.Real) and 0 < curvature < math.inf
    ):
        raise ValueError(
            f"{type(loss).__name__}.curvature must be a positive bound on the second derivative, "
            f"or None; got {curvature!r}."
        )
    custom = Custom(partial(next, itertools.repeat(loss)), curvature and float(curvature))
    backend_of(y).call(_check_derivative, custom, y)
    return custom


def _check_derivative(loss: Custom, y: Array) -> None:
    """The derivative must lie between the slopes to either side, which also holds at a kink."""
    backend = backend_of(y)
    dtype = result_dtype(backend, y.dtype, y.dtype)
    sizes = _residual_sizes(y)
    r = np.concatenate([sizes, -sizes])[:, None].repeat(y.shape[-1], axis=1)
    step = _STEP * abs(r)
    calls = ("value", r - step), ("value", r), ("value", r + step), ("derivative", r)
    found = [_evaluate(loss, name, backend.from_host(at, dtype)) for name, at in calls]
    if any(values is None for values in found):
        return
    below, value, above, derivative = np.array(found, np.float64)
    left, right = (value - below) / step, (above - value) / step
    slack = _SLACK * (abs(left) + abs(right)) + 16 * epsilon(dtype) * (1 + abs(value)) / step
    agrees = abs(derivative - (left + right) / 2) <= abs(right - left) / 2 + slack
    wrong = ~agrees & np.isfinite(left + right) & ~np.isnan(derivative)
    if wrong.any():
        at = np.unravel_index(np.where(wrong, abs(np.log(abs(r))), np.inf).argmin(), r.shape)
        raise ValueError(
            f"{loss._name}.derivative disagrees with {loss._name}.value: at r = {r[at]:.3g} it "
            f"gives {derivative[at]:.3g}, but the value has a slope of "
            f"{(left[at] + right[at]) / 2:.3g}. Differentiate the value with respect to the "
            "residual r = y - prediction."
        )


def _residual_sizes(y: Array) -> np.ndarray:
    """Around 1, and around the spread of y."""
    sample = read(y[..., :: max(1, y.shape[-2] // SAMPLE_ROWS), :])
    finite = np.zeros(0) if sample is None else sample[np.isfinite(sample)].astype(np.float64)
    spread = (finite.std() if finite.size else 0) or 1.0
    return np.geomspace(min(spread, 1) / 10, max(spread, 1) * 4, _PROBES)


def _evaluate(loss: Custom, name: str, residual: Array) -> np.ndarray | None:
    """None under a transform."""
    found, library = getattr(loss, name)(residual), backend_of(residual).describe(residual)
    if not is_array(found) or tuple(found.shape) != tuple(residual.shape):
        raise ValueError(
            f"{loss._name}.{name} must give an array with an entry for each residual, here of "
            f"shape {tuple(residual.shape)}; got shape {tuple(getattr(found, 'shape', ()))}. "
            "Leave the sum or mean to fit."
        )
    if backend_of(found).describe(found).split()[0] != library.split()[0]:
        raise TypeError(
            f"{loss._name}.{name} got residuals in {library}, and gave an array of another "
            "library. Write it with the functions of the data's library."
        )
    return read(found)
