"""Minimise a penalised quadratic that is known only by products with it.

Without l1 or bounds, that is one run of conjugate gradients. With them, accelerated proximal steps
on the likely columns find which coefficients are held, and conjugate gradients then solve for the
rest.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._backends import Array, backend_of, epsilon, tree_map
from ..._matrix.elementary import either
from ..._objective.scaled_penalty import ScaledPenalty
from ..._tolerances import KRYLOV_ROUNDS, KRYLOV_STEPS, NOISE_ROUNDINGS
from .centred import Centred
from .conjugate import Krylov, conjugate_gradients

UNSEEN_CURVATURE = 1e-3
"""Conjugate gradients meet the flattest direction last. It is taken to have this share of the
least curvature that they have seen."""

_FIRST_COLUMNS = 256
_ROUND_STEPS, _ROUND_GAIN = 1000, 0.01
"""A round of proximal steps ends after so many, or with this share of its gradient left."""
_STEADY_STEPS = 25
"""Or once so many have left the same coefficients free."""
_THOROUGH_EVERY = 8
"""In most rounds, conjugate gradients stop once they pass a zero or a bound. In one of so many they
go on, to find the flat directions of collinear columns."""
_LARGEST_SCALE = 10.0
"""y has a size of about 1."""
_LENGTHS = 1.0, 0.25, 0.05, 0.01, 0.001


class Quadratic(NamedTuple):
    """`xᵀ H x / 2 - target · x + l1 · |x|` within the bounds, in units that give H a diagonal of
    1."""

    rows: Centred
    shrink: Array
    """From those units to the columns'."""
    target: Array
    penalty: ScaledPenalty
    bar: Any

    def times(self, x: Array) -> Array:
        found = self.shrink * self.rows.curve(self.shrink * x, self.bar)
        return found if self.penalty.l2 is None else found + self.penalty.ridge(x)

    def columns(self, some: np.ndarray) -> "Quadratic":
        index = backend_of(self.shrink).from_host(some)
        each = tree_map(lambda values: values[index], (self.shrink, self.target, self.penalty))
        return Quadratic(self.rows.columns(some), *each, self.bar)


class Minimum(NamedTuple):
    x: Array
    converged: np.ndarray
    condition: float
    """Of H, as far as it was seen."""


def minimise_quadratic(problem: Quadratic, x: Array, tolerance: float) -> Minimum:
    backend, penalty = backend_of(x), problem.penalty
    if not penalty.kinked:
        rest = problem.target - problem.times(x) if backend.any(x != 0) else problem.target
        found = _on_face(problem, x, rest, None, tolerance)
        return Minimum(x + found.x, _is_close(found, x + found.x, tolerance), _condition(found))

    x, condition, settled = penalty.clipped(x), 1.0, np.zeros((1, x.shape[-1]), bool)
    for number in range(KRYLOV_ROUNDS):
        gradient = problem.times(x) - problem.target
        slope, allowed = penalty.gradient_mapping(x, gradient, 1.0), tolerance * _scale(x)
        # With those that are held in their place, the rest have been solved for.
        held = _sizes(backend.xp.where(_is_free(penalty, x), 0.0, slope))
        enough = np.maximum(allowed / condition / 10, _rounding(problem, x))
        converged = (settled & (held <= enough)) | (_sizes(slope) <= allowed / 1e5)
        if converged.all() or not np.isfinite(held).all():
            break
        some, complete = _likely_columns(x, slope, penalty)
        part, index = problem.columns(some), backend.from_host(some)
        moved, gradient = _proximal_steps(part, x[index], gradient[index])
        settled = np.zeros_like(settled)
        if complete:
            hasty = (number + 1) % _THOROUGH_EVERY > 0
            moved, settled, condition = _finished(part, moved, gradient, tolerance, hasty)
        x[index] = moved
    return Minimum(x, converged, condition)


def _on_face(
    problem: Quadratic,
    x: Array,
    rest: Array,
    free: Array | None,
    tolerance: float,
    hasty: bool = False,
) -> Krylov:
    """The step from x that answers the `rest` of the gradient, with only the `free` entries
    moving."""
    backend, l1, l2 = backend_of(x), problem.penalty.l1, problem.penalty.l2
    firm = (
        0.0
        if l2 is None
        else backend.to_host(backend.xp.min(backend.xp.where(problem.shrink > 0, l2, 1.0), axis=0))
    )
    floor = 4 * epsilon(x.dtype) * _sizes(problem.target)

    def enough(step: Array, least: np.ndarray) -> np.ndarray:
        size = _sizes(x + step) if free is None else _scale(x + step)
        allowed = tolerance * size * np.maximum(firm, UNSEEN_CURVATURE * least)
        astray = hasty and _has_left(problem.penalty, x, x + step)
        if l1 is not None:  # with more free columns than rows, the steps grow without end
            astray |= backend.to_host(backend.xp.sum(l1 * abs(x + step), axis=0)) > _LARGEST_SCALE
        return np.where(astray, np.inf, np.maximum(allowed, floor))

    apply = problem.times if free is None else lambda step: free * problem.times(step)
    # A ridge holds the directions that are null but for the rounding of the data.
    noise = NOISE_ROUNDINGS * epsilon(problem.rows.totals.dtype) if l2 is None else 0.0
    return conjugate_gradients(apply, rest, lambda same: same, enough, KRYLOV_STEPS, noise=noise)


def _is_close(found: Krylov, x: Array, tolerance: float) -> np.ndarray:
    return found.left <= tolerance * _sizes(x) * found.least


def _scale(x: Array) -> np.ndarray:
    """With l1 or bounds, what errors are measured against. The huge coefficients of collinear
    columns cancel in the fit, and must not excuse errors in the others."""
    return np.minimum(_sizes(x), _LARGEST_SCALE)


def _rounding(problem: Quadratic, x: Array) -> np.ndarray:
    """Of the gradient."""
    return 4 * epsilon(x.dtype) * (_sizes(problem.target) + _sizes(x))


def _condition(found: Krylov) -> float:
    return float((found.most / found.least).max())


def _finished(
    problem: Quadratic, x: Array, gradient: Array, tolerance: float, hasty: bool
) -> tuple[Array, np.ndarray, float]:
    """Solve for the coefficients that are not held. If one should be, that is only a step."""
    backend, penalty = backend_of(x), problem.penalty
    free = backend.cast(_is_free(penalty, x), x.dtype)
    rest = -gradient if penalty.l1 is None else -gradient - penalty.l1 * backend.xp.sign(x)
    found = _on_face(problem, x, free * rest, free, tolerance, hasty)
    stayed, moved = ~_has_left(penalty, x, x + found.x), x + found.x
    if not stayed.all():
        moved = backend.xp.where(
            backend.from_host(stayed), moved, _line_search(problem, x, gradient, found.x)
        )
    return moved, stayed & _is_close(found, moved, tolerance), _condition(found)


def _line_search(problem: Quadratic, x: Array, gradient: Array, step: Array) -> Array:
    """The best of some points along a step that passes zeros or bounds.

    Stopping each coefficient at zero is usually best. But of two nearly collinear columns, one
    cannot stop while the other goes on, so the points that pass zero are tried too. The last try is
    the first zero on the way, which is always a gain.
    """
    backend, penalty = backend_of(x), problem.penalty
    xp, best, least = backend.xp, x, 0 * x[:1]
    to_zero = xp.where(x * step < 0, abs(x) / backend.safe_divisor(abs(step)), 1.0)
    for length in (*_LENGTHS, xp.min(to_zero, axis=0, keepdims=True) * (1 + 1e-6)):
        passing = penalty.clipped(x + length * step)
        stopping = (
            [] if penalty.l1 is None else [xp.where(x * passing * penalty.l1 < 0, 0.0, passing)]
        )
        for trial in (passing, *stopping):
            change = backend.column_dots(trial - x, gradient + problem.times(trial - x) / 2)
            if penalty.l1 is not None:
                change += xp.sum(penalty.l1 * (abs(trial) - abs(x)), axis=0, keepdims=True)
            best, least = either(change < least, (trial, change), (best, least))
        if not backend.any(least == 0):
            break
    return best


def _is_free(penalty: ScaledPenalty, x: Array) -> Array:
    free = x == x if penalty.l1 is None else (x != 0) | (penalty.l1 == 0)
    return (
        free if penalty.bounds is None else free & (x > penalty.bounds[0]) & (x < penalty.bounds[1])
    )


def _has_left(penalty: ScaledPenalty, start: Array, x: Array) -> np.ndarray:
    """Whether some coefficient has passed zero or a bound."""
    backend, past = backend_of(x), penalty.clipped(x) != x
    past = past if penalty.l1 is None else past | (start * x * penalty.l1 < 0)
    return backend.to_host(backend.xp.any(past, axis=0, keepdims=True))


def _likely_columns(x: Array, slope: Array, penalty: ScaledPenalty) -> tuple[np.ndarray, bool]:
    """Those that are free, and as many again of those that pull hardest; and whether few pull."""
    backend = backend_of(x)
    free = backend.to_host(_is_free(penalty, x)).any(axis=1)
    pulls = np.where(free, 0, abs(backend.to_host(slope)).max(axis=1))
    room, count = max(_FIRST_COLUMNS, int(free.sum())), np.count_nonzero(pulls)
    bar = 0 if count <= room else np.partition(pulls, -room)[-room]
    return np.flatnonzero(free | ((pulls >= bar) & (pulls > 0))), bool(count <= room // 10)


def _proximal_steps(problem: Quadratic, start: Array, slope: Array) -> tuple[Array, Array]:
    """Nesterov's method with restarts. Returns a point within the bounds, and its gradient.

    The step is set by the steepest curvature met so far, which a step that is too long soon finds.
    """
    backend, penalty = backend_of(start), problem.penalty
    xp, one = backend.xp, backend.xp.ones_like(start[:1])
    x, gradient, ahead, ahead_gradient, age, steepest = start, slope, start, slope, 0 * one, 2 * one
    goal = _ROUND_GAIN * _sizes(penalty.gradient_mapping(start, slope, 1.0))
    free = _is_free(penalty, start)
    for number in range(1, _ROUND_STEPS):
        new = penalty.prox(ahead - ahead_gradient / steepest, 1 / steepest)
        new_gradient, step = slope + problem.times(new - start), new - ahead
        length = backend.column_dots(step, step)
        met = backend.column_dots(step, new_gradient - ahead_gradient) / backend.safe_divisor(
            length
        )
        if (_sizes(step * steepest) <= goal).all():
            return new, new_gradient
        if number % _STEADY_STEPS == 0:
            free, before = _is_free(penalty, x), free
            if not backend.any(free != before):
                break
        steep = met > steepest
        age = xp.where(steep | (backend.column_dots(step, new - x) < 0), 0.0, age + 1)
        steepest = xp.where(steep, 1.5 * met, steepest)
        new, new_gradient = either(steep, (x, gradient), (new, new_gradient))
        momentum = age / (age + 3)
        ahead, ahead_gradient = (
            new + momentum * (new - x),
            new_gradient + momentum * (new_gradient - gradient),
        )
        x, gradient = new, new_gradient
    return x, gradient


def _sizes(values: Array) -> np.ndarray:
    backend = backend_of(values)
    return np.sqrt(backend.to_host(backend.column_dots(values, values)))
