"""Least squares for thousands of narrow windows at once: the last axis runs over the windows.

Each step of one Cholesky factorisation then serves them all, in long loops. Only half of each Gram
matrix is summed, a column at a time. The tests of the result are those of `normal.py`.
"""

import math

import numpy as np

from .._backends import Array, backend_of, epsilon, tiniest, tree_map, updated
from .._compress.attempt import Goal, allowed_error_bound
from .._compress.compressed import Compressed
from .._compress.moments import summation_noise
from .._compress.totals import best_intercept, totals_of, weight_sums
from .._matrix.elementary import count_true, root
from .._matrix.factoring import Cholesky
from .._matrix.precision import two_sum
from .._matrix.rows import Arrays, Rows
from .._solvers.solution import Solution, solution_of
from .._tolerances import NOISE_ROUNDINGS
from .sums import Edges, Shared


class _Sums:
    """Weighted sums over each window, of products of the columns z = (1, x, y)."""

    def __init__(self, edges: Edges, shared: Shared) -> None:
        backend = self.backend = edges.backend
        xp, block = backend.xp, edges.rows.load((shared.shifts[0], shared.shifts[1]))
        xx, xy, self.yy, x, y, weight, *self.tallies = shared.sums
        self.core = xp.concat(
            [xp.concat([weight, x, y], axis=-1), xp.concat([x.mT, xx, xy], axis=-1)], axis=-2
        )
        self.holds, self.weights = backend.cast(edges.holds, backend.widest_float).mT, block.weights
        self.count = self.core.shape[0] * self.holds.shape[-1]
        self.z = backend.empty((self.core.shape[-1], *block.y.shape[:-1]), block.y)
        self.z[0, ...] = 1.0
        self.z[1 : 1 + x.shape[-1], ...] = xp.moveaxis(block.X, -1, 0)
        self.z[1 + x.shape[-1] :, ...] = xp.moveaxis(block.y, -1, 0)
        self.weighted = self.z if block.weights is None else self.z * block.weights[..., 0]

    def column(self, j: int) -> Array:
        """Of column j with itself and those after it."""
        return self._total(self.weighted[j, ...] * self.z[j:, ...], self.core[:, j, j:])

    def y_squares(self) -> Array:
        k = self.yy.shape[-1]
        return self._total(self.weighted[-k:, ...] * self.z[-k:, ...], self.yy[:, 0, :])

    def counts_and_logs(self) -> Arrays:
        """How many rows have a positive weight, and the sum of the logarithms of those."""
        backend, xp = self.backend, self.backend.xp
        weights = self.z[0, ..., None] if self.weights is None else self.weights
        terms = [
            backend.cast(v[..., 0, 0], backend.widest_float)
            for v in weight_sums(weights[..., None])
        ]
        core = xp.concat(
            [backend.cast(v[:, 0, :], backend.widest_float) for v in self.tallies], axis=-1
        )
        found = self._total(xp.stack(terms[1:]), core)
        return backend.cast(_as_row(found[:1, :]), backend.index), _as_row(found[1:, :])

    def _total(self, terms: Array, core: Array) -> Array:
        """(m, windows), from the terms (m, strips, edges) and the core's sums (strips, m)."""
        xp, (m, _, edges) = self.backend.xp, terms.shape
        terms[..., -1] = core.mT
        if self.holds.shape[0] == 1:
            return xp.reshape(xp.reshape(terms, (-1, edges)) @ self.holds[0, ...], (m, -1))
        sums = xp.permute_dims(terms, (1, 0, 2)) @ self.holds
        return xp.reshape(xp.permute_dims(sums, (1, 0, 2)), (m, -1))


def _as_row(values: Array) -> Array:
    """From (m, windows) to (windows, 1, m), without moving anything."""
    return values.mT[:, None, :]


def _dots(a: Array, b: Array) -> Array:
    """Along the first axis: of a (i, windows) with b (i, m, windows)."""
    backend = backend_of(a)
    return backend.column_dots(a, backend.xp.permute_dims(b, (1, 0, 2)))[:, 0, :]


def _factor(sums: _Sums, p: int, k: int) -> tuple[Array, Array]:
    """The rows for 1 and x of the upper Cholesky factor, and the sums of the squares of z.

    The first step centres the other columns. One that is all zeros gets a row of the identity.
    """
    backend, xp = sums.backend, sums.backend.xp
    upper = backend.full((1 + p, 1 + p + k, sums.count), 0.0, backend.widest_float)
    squares = backend.empty((1 + p + k, sums.count), upper)
    for j in range(1 + p):
        row = sums.column(j)
        squares[j, :] = row[0, :]
        if j:
            row -= _dots(upper[:j, j, :], upper[:j, j:, :])
            row[0, :] += backend.cast(squares[j, :] == 0, backend.widest_float)
        row *= 1 / xp.sqrt(row[0, :])
        upper[j, j:, :] = row
    squares[1 + p :, :] = sums.y_squares()
    return upper, squares


def _substitute(upper: Array, sides: Array, triangular: bool = False) -> Array:
    """upper⁻¹ sides, which may be upper `triangular` too."""
    backend, p = backend_of(upper), upper.shape[0]
    found = backend.full((p, sides.shape[1], upper.shape[-1]), 0.0, upper.dtype)
    for j in reversed(range(p)):
        used = slice(j * triangular, None)
        known = _dots(upper[j, j + 1 :, :], found[j + 1 :, used, :]) if j + 1 < p else 0.0
        found[j, used, :] = (sides[j, used, :] - known) / upper[j, j, :]
    return found


def _amplification(upper: Array, diagonal: Array, enough: Array) -> Array:
    """As `Cholesky.amplification`, but the factor is inverted only where that might be of use.

    The eigenvalues of a correlation matrix have a mean of 1, so the product of all but the least
    is below e. Its determinant then gives a bound, which is often small `enough`.
    """
    backend, p = backend_of(upper), upper.shape[0]
    xp, pivots = backend.xp, backend.xp.stack([upper[j, j, :] for j in range(p)])
    bound = math.e * xp.prod(backend.safe_divisor(diagonal) / (pivots * pivots), axis=0)
    loose = backend.to_host(bound > enough)
    if not loose.any():
        return bound
    some = backend.from_host(np.flatnonzero(loose))
    upper, diagonal = xp.take(upper, some, axis=-1), xp.take(diagonal, some, axis=-1)
    inverse = _substitute(upper, backend.eye(p, upper.dtype)[..., None], triangular=True)
    variances = backend.column_dots(inverse, inverse)[:, 0, :]
    upper, inverse = xp.moveaxis(upper, -1, 0), xp.moveaxis(inverse, -1, 0)
    close = Cholesky(upper, inverse, _as_row(diagonal), _as_row(variances)).amplification()
    bound[backend.from_host(loose)] = close[:, 0, 0]
    return bound


def solve_batched(
    rows: Rows, edges: Edges, shared: Shared, faint: Array, goal: Goal, statistics: bool
) -> tuple[Solution, Array]:
    """The windows of some strips, and which of them are inaccurate."""
    backend, (_, p, k), length = rows.backend, rows.sizes, edges.holds.shape[1]
    xp, wide, sums = backend.xp, backend.widest_float, _Sums(edges, shared)
    factor, squares = _factor(sums, p, k)
    upper, targets = factor[1:, 1 : 1 + p, :], factor[1:, 1 + p :, :]
    weight, unit, noise = squares[:1, :], factor[0, 0, :], summation_noise(wide, length)
    means, squares = factor[0, 1:, :] / unit, squares[1:, :] / weight
    variances = xp.abs(squares - means * means)
    x_variance, y_size = variances[:p, :], xp.sqrt(variances[p:, :] + noise * squares[p:, :])
    coef = _substitute(upper, targets)
    leftover = root(variances[p:, :] - xp.sum(targets * targets, axis=0) / weight)

    shifts = xp.repeat(xp.concat(shared.shifts, axis=-1)[:, 0, :].mT, length, axis=1)
    high, low = map(_as_row, two_sum(shifts, means))
    tallies = (_as_row(weight), *sums.counts_and_logs()) if statistics else ()
    totals = totals_of(rows, (high[..., :p], low[..., :p]), (high[..., p:], low[..., p:]), tallies)

    # The factor must meet the goal, and no direction may be as small as the rounding of X.
    inflation = xp.max(squares / (variances + noise * squares + tiniest(wide)), axis=0)
    per_unit = noise * xp.maximum(inflation, 1.0)
    rounding, absent = totals.rounding[0, ...].mT, _as_row(squares[:p, :] == 0)
    offsets = xp.abs(shifts + means)[:p, :] / xp.sqrt(x_variance)
    rounding_error = rounding * (1 + offsets) + NOISE_ROUNDINGS * xp.maximum(
        rounding, epsilon(wide)
    )
    rounding_error = xp.max(xp.where(squares[:p, :] == 0, 0.0, rounding_error), axis=0)
    enough = xp.minimum(goal.factor / per_unit, 1 / (rounding_error * rounding_error))
    amplification = _amplification(upper, x_variance * weight, enough)
    inaccurate = ~(amplification <= enough)

    error_bound = xp.sqrt(noise * (squares[p:, :] + _dots(x_variance, coef * coef)))
    inaccurate |= ~xp.all(
        error_bound <= allowed_error_bound(totals, leftover, y_size, goal.leftover), axis=0
    )
    if backend.any(faint):
        small = tiniest(wide) / epsilon(wide) ** 2
        inaccurate |= xp.any(xp.maximum(squares, xp.abs(shifts) * small**0.6) < small, axis=0)

    line = xp.moveaxis(coef, -1, 0), best_intercept(totals, xp.moveaxis(coef, -1, 0), True)
    solution = solution_of(totals, line, _as_row(y_size), intercept=True)
    solution = updated(solution, rank=count_true(~absent, axis=-1), involved=absent)
    if statistics:
        compressed = Compressed(
            **vars(totals),
            factor=xp.where(absent, 0.0, xp.moveaxis(upper / unit, -1, 0)),
            targets=xp.moveaxis(targets / unit, -1, 0),
            leftover=_as_row(leftover),
            error=(per_unit * amplification)[:, None, None],
        )
        solution = updated(solution, statistics=compressed, residual=compressed.leftover)
    in_order = tree_map(lambda v: xp.reshape(xp.reshape(v, (-1,)), v.shape), solution)
    return in_order, inaccurate[:, None, None]
