"""The coordinates that a descent works in, and the objective as it looks there."""

import math
from dataclasses import field
from functools import partial

from ..._backends import STATIC, Array, Backend, DType, Record, backend_of, tree_map, updated
from ..._compress.totals import Line, Totals
from ..._matrix.elementary import joined
from ..._matrix.rows import Rows
from ..._objective.penalty import Penalty
from ..._objective.scaled_penalty import ScaledPenalty
from ..small import SmallProblem
from .scaled_objective import ScaledObjective


class Coordinates(Record):
    """Columns become (X - x_shift) * x_shrink, and targets (y - y_shift) / y_unit."""

    x_shift: Array
    x_shrink: Array
    """0 for a constant column, which has nothing to descend on."""
    y_shift: Array
    y_unit: Array
    intercept: bool = field(metadata=STATIC)

    def point(self, coef: Array, intercept: Array) -> Array:
        """The point that stands for a line in the caller's units."""
        backend, shrink = self.backend, self.x_shrink.mT
        level = intercept + self.x_shift @ coef - self.y_shift
        scaled = backend.xp.where(shrink == 0, 0.0, coef / backend.safe_divisor(shrink)) + 0 * level
        return (joined([scaled, level], -2) if self.intercept else scaled) / self.y_unit

    def line(self, point: Array) -> Line:
        """The coefficients and intercept, in the caller's units, that a point stands for."""
        point = self.backend.cast(point, self.y_unit.dtype) * self.y_unit
        if not self.intercept:
            return point * self.x_shrink.mT, self.backend.xp.zeros_like(point[..., :1, :])
        coef = point[..., :-1, :] * self.x_shrink.mT
        return coef, point[..., -1:, :] + (self.y_shift - self.x_shift @ coef)

    def with_intercept(self, values: Array, last: float) -> Array:
        """From a row for each coefficient to one for each entry of a point."""
        row = self.backend.xp.full_like(values[..., :1, :], last)
        return joined([values, row], -2) if self.intercept else values

    def penalty(self, penalty: Penalty, dtype: DType) -> ScaledPenalty:
        """For each entry of a point, so that the objective is the caller's."""
        converted = penalty.in_units(self.x_shrink, self.y_unit)
        whole = tree_map(partial(self.with_intercept, last=0.0), updated(converted, bounds=None))
        if converted.bounds is not None:
            bounds = map(self.with_intercept, converted.bounds, (-math.inf, math.inf))
            whole = updated(whole, bounds=tuple(bounds))
        return tree_map(partial(self.backend.cast, dtype=dtype), whole)


def raw_coordinates(
    backend: Backend, batch: tuple[int, ...], p: int, k: int, intercept: bool
) -> Coordinates:
    x_zero, y_zero = (backend.full((*batch, 1, size), 0.0, backend.widest_float) for size in (p, k))
    return Coordinates(x_zero, x_zero + 1, y_zero, y_zero + 1, intercept)


def standard_coordinates(
    totals: Totals, problem: SmallProblem, y_unit: Array, intercept: bool
) -> Coordinates:
    backend = totals.backend
    shrink = backend.xp.where(problem.constant, 0.0, 1 / backend.safe_divisor(problem.spread))
    x_mean, y_mean = totals.x_mean[0] * float(intercept), totals.y_mean[0] * float(intercept)
    return Coordinates(x_mean, shrink, y_mean, y_unit, intercept)


def on_compressed(
    totals: Totals, problem: SmallProblem, coordinates: Coordinates, penalty: Penalty
) -> ScaledObjective:
    """The squared loss on the small problem. Its value and gradient are those on the rows."""
    X, y = problem.X * coordinates.x_shrink, problem.y
    if coordinates.intercept:  # one more row, for the means, is the only one that it moves
        (x_high, x_low), (y_high, y_low) = totals.x_mean, totals.y_mean
        X = _bordered(X, ((x_high - coordinates.x_shift) + x_low) * coordinates.x_shrink)
        y = joined([y, (y_high - coordinates.y_shift) + y_low], -2)
    offset = (problem.leftover / coordinates.y_unit) ** 2
    return ScaledObjective(
        y / coordinates.y_unit, X, None, coordinates.penalty(penalty, X.dtype), offset
    )


def on_rows(
    rows: Rows, coordinates: Coordinates, penalty: Penalty, standardize: bool
) -> ScaledObjective:
    """Any loss on the rows. They are copied only to standardise, cast or clear them."""
    backend = rows.backend
    dtype = backend.product_dtype(rows.dtype)
    origins = (coordinates.x_shift, coordinates.y_shift) if standardize else (None, None)
    X, y, weights = rows.for_products().load(origins, dtype)
    if standardize:
        X = X * backend.cast(coordinates.x_shrink, dtype)
        y = y / backend.cast(coordinates.y_unit, dtype)
    if weights is not None:
        mean = backend.safe_divisor(backend.xp.mean(weights, axis=-2, keepdims=True))
        weights = backend.cast(weights / mean, dtype)
    scaled = coordinates.penalty(penalty, dtype)
    return ScaledObjective(
        y, X, weights, scaled, count=rows.sizes[0], implicit_ones=coordinates.intercept
    )


def settling(basis: Array, problem: SmallProblem, standard: Coordinates) -> tuple[Array, Array]:
    """The factors of B Bᵀ XᵀX in standard coordinates. The intercept passes through."""
    left = basis * problem.spread.mT
    right = (problem.X @ basis).mT @ (problem.X * standard.x_shrink)
    if not standard.intercept:
        return left, right
    return _bordered(left, 0 * left[..., :1, :]), _bordered(right, 0 * right[..., :1, :])


def _bordered(matrix: Array, row: Array) -> Array:
    """With that row below, and then a column that is 1 there and 0 above."""
    xp = backend_of(matrix).xp
    column = joined([xp.zeros_like(matrix[..., :1]), xp.ones_like(row[..., :1])], -2)
    return joined([joined([matrix, row], -2), column], -1)
