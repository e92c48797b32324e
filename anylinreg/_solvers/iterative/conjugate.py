"""Preconditioned conjugate gradients, for several right sides at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._backends import NUMPY, Array, backend_of, epsilon

_NEAR_ROUNDING, _GROWTH = 1e4, 100.0
"""A residual that has been within so many roundings of zero, and then grows by this factor, has
begun to diverge."""

_STRIDE = 8
"""A GPU takes so many steps between two looks from the host, each of which makes it wait."""

type Operation = Callable[[Array], Array]
_Steps = list[tuple[np.ndarray, np.ndarray]]
"""The length of each, and the share of the last direction in the next."""


class Krylov(NamedTuple):
    """A solution, and for each of its columns, on the host, how good it is."""

    x: Array
    left: np.ndarray
    """The size of the residual, in the norm of the preconditioner."""
    least: np.ndarray
    """The least eigenvalue of the preconditioned matrix that the steps have met."""
    most: np.ndarray
    done: np.ndarray


def conjugate_gradients(
    apply: Operation,
    sides: Array,
    precondition: Operation,
    enough: Callable[[Array, np.ndarray], np.ndarray],
    limit: int,
    hopeless: float = 0.0,
    noise: float = 0.0,
) -> Krylov:
    """Solve `apply(x) = sides`, until the residual is below `enough(x, least)`, or `least` proves
    to be below `hopeless`.

    The matrix is symmetric, with no negative eigenvalue. Where it is singular, x is the solution
    of least norm in the metric of the preconditioner's inverse. Rounding then leaves a part of the
    residual in the null space, and steps that chase it diverge, so the best solution is kept. If
    the matrix is XᵀX for columns with a relative `noise`, eigenvalues below its square are null
    too.
    """
    backend = backend_of(sides)
    at, steps = _Point(0 * sides, sides * 1, precondition(sides) * 1), _Steps()
    square = backend.to_host(at.square).astype(np.float64)
    least, running, best = np.ones_like(square), square > 0, _Best(at.x, square, noise)
    while len(steps) < limit:
        goal = enough(at.x, least) ** 2
        if (running & (square <= goal)).any():  # the eigenvalues take time, so only now update them
            least = np.where(running, _ritz_values(steps, least)[0], least)
            goal = enough(at.x, least) ** 2
            running &= square > goal
        due = hopeless and len(steps) % 4 == 0
        if not running.any() or (due and _ritz_values(steps, least)[0].min() < hopeless):
            break
        goal = backend.from_host(np.where(running, goal, np.inf), sides.dtype)
        taken = [
            at.step(apply, precondition, goal) for _ in range(1 if backend.on_host else _STRIDE)
        ]
        seen = backend.to_host(backend.xp.stack(taken)).astype(np.float64)
        steps += [(length, turn) for length, turn, _ in seen]
        square = seen[-1, 2]
        running &= (seen[0, 0] > 0) & ~best.has_diverged(at.x, seen, steps)
    x, square = best.unless_better(at.x, square)
    least, most = _ritz_values(steps, least)
    return Krylov(x, np.sqrt(square), least, most, square <= enough(x, least) ** 2)


class _Point:
    """The state of the iteration, which never leaves its device."""

    def __init__(self, x: Array, residual: Array, direction: Array) -> None:
        self.x, self.residual, self.direction = x, residual, direction
        self.backend = backend_of(x)
        self.square = self.backend.column_dots(residual, direction)

    def step(self, apply: Operation, precondition: Operation, goal: Array) -> Array:
        """Returns the step's length, its turn, and the square of the residual after it. A column
        whose square is within the `goal` stays as it is."""
        backend, xp, last = self.backend, self.backend.xp, self.square
        curved = apply(self.direction)
        curvature = backend.column_dots(self.direction, curved)
        moves = (last > goal) & (curvature > 0)
        length = xp.where(moves, last / backend.safe_divisor(curvature), 0.0)
        self.x += length * self.direction
        self.residual -= length * curved
        pull = precondition(self.residual)
        self.square = backend.column_dots(self.residual, pull)
        turn = xp.where(moves, self.square / backend.safe_divisor(last), 1.0)
        self.direction *= turn
        self.direction += backend.unless_none(~moves, lambda v: xp.where(moves, v, 0.0), pull)
        return xp.stack([length, turn, self.square])


class _Best:
    """The solution with the least residual, once that is near rounding."""

    def __init__(self, x: Array, square: np.ndarray, noise: float) -> None:
        self.x, self.square, self.noise = x, square + np.inf, noise
        self.first = self.last = square
        self.steepest = self.distance = 0 * square

    def has_diverged(self, x: Array, seen: np.ndarray, steps: _Steps) -> np.ndarray:
        """After some steps to x, of which `seen` has what `_Point.step` returned."""
        backend = backend_of(x)
        for length, _, square in seen:
            # Rounding is relative to the sides, and to the norm of the matrix times that of x.
            self.steepest = np.maximum(self.steepest, (length > 0) / NUMPY.safe_divisor(length))
            self.distance, self.last = self.distance + length * np.sqrt(self.last), square
        size = np.sqrt(self.first) + self.steepest * self.distance
        near = (_NEAR_ROUNDING * epsilon(x.dtype) * size) ** 2
        better = (square < self.square) & (square <= np.maximum(near, self.noise**2 * self.first))
        if better.any():
            self.x = backend.xp.where(backend.from_host(better), x, self.x)
            self.square = np.where(better, square, self.square)
        grown, null = square > _GROWTH**2 * self.square, self.square <= near
        if grown.any() and len(steps) % 16 == 0:
            null |= _ritz_values(steps, square)[0] < self.noise**2
        return grown & null

    def unless_better(self, x: Array, square: np.ndarray) -> tuple[Array, np.ndarray]:
        backend, grown = backend_of(x), square > _GROWTH**2 * self.square
        kept = backend.xp.where(backend.from_host(grown), self.x, x)
        return kept, np.where(grown, self.square, square)


def _ritz_values(steps: _Steps, like: np.ndarray) -> np.ndarray:
    """The least and the largest, from the Lanczos matrix that the steps imply. 1 before any."""
    from scipy.linalg import eigvalsh_tridiagonal

    found = np.ones((2, *like.shape))
    by_side: np.ndarray = np.reshape(steps, (-1, 2, like.size)).T
    for j, (lengths, turns) in enumerate(by_side):
        lengths, turns = lengths[lengths > 0], turns[lengths > 0][:-1]
        if len(lengths) and np.isfinite(turns).all():
            diagonal, beside = (
                1 / lengths + np.r_[0, turns / lengths[:-1]],
                np.sqrt(turns) / lengths[:-1],
            )
            for side, i in enumerate((0, len(lengths) - 1)):
                found[side, 0, j] = eigvalsh_tridiagonal(diagonal, beside, "i", (i, i))[0]
    return abs(found)
