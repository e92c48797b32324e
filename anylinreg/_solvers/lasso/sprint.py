"""Proximal gradient steps, which finish well-conditioned problems before any Newton step could.

All lanes share one product with the Gram matrix, and each takes the step length of Barzilai and
Borwein. A Cholesky factor first proves that the curvature is at least `SPRINT_CURVATURE`, so a
small gradient means a small error. If a lane falls behind, the active set takes over.
"""

from functools import partial

from ..._backends import Array, Record, backend_of, epsilon, kernel, maybe, updated
from ..._matrix.elementary import clamp, within
from ..._tolerances import SPRINT_CURVATURE, SPRINT_OVERLAP, SPRINT_PACE
from .lanes import Lanes, norms, times

_STEPS = 3
"""Between looks at the progress."""


class _Stride(Record):
    coef: Array
    slope: Array
    """Minus the gradient of the smooth part."""
    rate: Array
    allowed: Array
    """The largest gradient that keeps to the pace."""
    done: Array


def firm_gram(lanes: Lanes) -> Array | None:
    """The Gram matrix, if gradient steps on it can be seen to reach the tolerance."""
    p, m = lanes.columns.shape[-2:]
    if p > m or lanes.tolerance * SPRINT_CURVATURE < epsilon(lanes.columns.dtype):
        return None
    gram, weak = _gram(lanes.columns)
    return None if maybe(weak) else gram


@kernel
def _gram(columns: Array) -> tuple[Array, Array]:
    backend, gram = backend_of(columns), columns @ columns.mT
    lowered = backend.xp.full_like(gram[..., :1, :], 1 - SPRINT_CURVATURE)
    factor = backend.cholesky(backend.with_diagonal(gram * 1, lowered))
    tangled = backend.column_dots(gram, gram) > SPRINT_OVERLAP
    return gram, tangled | backend.xp.isnan(backend.diagonal(factor))


@kernel
def sprint(gram: Array, lanes: Lanes, start: Array) -> tuple[Array, Array]:
    """The coefficients, (..., k, lanes, p), and whether each lane converged."""
    backend, rounding = lanes.backend, 2 * epsilon(gram.dtype) * norms(lanes.y)
    lanes = updated(lanes, l1=lanes.l1 + rounding)  # no column may join by rounding alone
    coef = start if lanes.bounds is None else within(start, *lanes.bounds)
    slope = times(lanes.y, lanes.columns.mT) - _curve(gram, lanes, coef)
    one = backend.xp.ones_like(lanes.l1[..., :1] + slope[..., :1])
    rate = one if lanes.l2 is None else one / (1 + backend.xp.max(lanes.l2, axis=-1, keepdims=True))
    first = _Stride(coef * one, slope * one, rate, SPRINT_PACE[0] * one, one == 0)
    stride = partial(_stride, gram, lanes, rounding)
    last = backend.loop(lambda last: ~last.done & (last.allowed > 0), stride, first, 100)
    return last.coef, last.done


def _stride(gram: Array, lanes: Lanes, rounding: Array, last: _Stride) -> _Stride:
    xp, coef, slope, rate = lanes.backend.xp, last.coef, last.slope, last.rate
    for _ in range(_STEPS):
        ahead = _proximal(lanes, coef + rate * slope, rate * lanes.l1)
        step = ahead - coef
        coef, push = ahead, _curve(gram, lanes, step)
        slope, rate = slope - push, _rate(step, push, rate)
    left = norms(_proximal(lanes, coef + slope, lanes.l1) - coef)
    done = left <= SPRINT_CURVATURE * lanes.tolerance / 2 * norms(coef) + 2 * rounding
    allowed = last.allowed * SPRINT_PACE[1] ** _STEPS
    return _Stride(coef, slope, rate, xp.where(left < allowed, allowed, 0.0), done)


def _rate(step: Array, push: Array, last: Array) -> Array:
    """The inverse of the curvature that a step met, among the coefficients that it moved."""
    backend = backend_of(step)
    dot, push = backend.xp.linalg.vecdot, push * backend.cast(step != 0, step.dtype)
    rate = (dot(step, push) / dot(push, push))[..., None]
    return backend.xp.where(rate > 0, rate, last)


def _proximal(lanes: Lanes, values: Array, threshold: Array) -> Array:
    """A soft threshold, and then a clip."""
    values = values - clamp(values, threshold)
    return values if lanes.bounds is None else within(values, *lanes.bounds)


def _curve(gram: Array, lanes: Lanes, step: Array) -> Array:
    """The Hessian times a step."""
    return times(step, gram) if lanes.l2 is None else times(step, gram) + lanes.l2 * step
