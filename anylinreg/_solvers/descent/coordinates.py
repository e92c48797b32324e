"""The coordinates that a descent works in, and the objective as it looks there."""

from ..._backends import Array, Backend, DType, backend_of, record, tree_map, updated
from ..._compress.compressed import Compressed
from ..._matrix.rows import Rows
from ..._model.losses import Huber, Loss
from ..._model.penalty import Options
from ..small import SmallProblem
from .objective import Objective


@record
class Coordinates:
    """Columns become (X - x_shift) * x_shrink, and targets (y - y_shift) / y_unit."""

    x_shift: Array
    x_shrink: Array
    """0 for a constant column, which has nothing to descend on."""
    y_shift: Array
    y_unit: Array

    @property
    def backend(self) -> Backend:
        return backend_of(self.x_shift)

    def point(self, coef: Array, intercept: Array, has_intercept: bool) -> Array:
        """The point that stands for a line in the caller's units."""
        xp = self.backend.xp
        level = intercept + self.x_shift @ coef - self.y_shift
        shrink = self.x_shrink.mT
        scaled = xp.where(shrink == 0, 0.0, coef / self.backend.safe_divisor(shrink)) + 0 * level
        return (xp.concat([scaled, level], axis=-2) if has_intercept else scaled) / self.y_unit

    def line(self, point: Array, has_intercept: bool) -> tuple[Array, Array]:
        """The coefficients and intercept, in the caller's units, that a point stands for."""
        point = self.backend.cast(point, self.y_unit.dtype) * self.y_unit
        if not has_intercept:
            return point * self.x_shrink.mT, self.backend.xp.zeros_like(point[..., :1, :])
        coef = point[..., :-1, :] * self.x_shrink.mT
        return coef, point[..., -1:, :] + (self.y_shift - self.x_shift @ coef)

    def loss(self, loss: Loss, dtype: DType) -> Loss:
        """The loss, for targets in these units."""
        if not isinstance(loss, Huber) or loss.delta is None:
            return loss
        return updated(loss, delta=self.backend.cast(loss.delta / self.y_unit, dtype))


def raw_coordinates(backend: Backend, batch: tuple[int, ...], p: int, k: int) -> Coordinates:
    x_zero, y_zero = (backend.full((*batch, 1, size), 0.0, backend.wide) for size in (p, k))
    return Coordinates(x_zero, x_zero + 1, y_zero, y_zero + 1)


def standard_coordinates(
    compressed: Compressed, problem: SmallProblem, options: Options, y_unit: Array
) -> Coordinates:
    backend = compressed.backend
    shrink = backend.xp.where(problem.constant, 0.0, 1 / backend.safe_divisor(problem.spread))
    x_mean, y_mean = compressed.x_mean[0], compressed.y_mean[0]
    if not options.intercept:
        x_mean, y_mean = 0 * x_mean, 0 * y_mean
    return Coordinates(x_mean, shrink, y_mean, y_unit)


def penalties(
    coordinates: Coordinates, options: Options, spread: Array | None, dtype: DType
) -> tuple[Array | None, Array | None]:
    """l1 and l2 for each entry of a point, so that the objective is the caller's."""
    backend = coordinates.backend
    metric = (coordinates.x_shrink * spread if options.scale_penalty else coordinates.x_shrink).mT
    if options.intercept:
        metric = backend.xp.concat([metric, 0 * metric[..., :1, :]], axis=-2)
    l1 = None if options.l1 is None else options.l1 * metric / coordinates.y_unit
    l2 = None if options.l2 is None else options.l2 * metric * metric
    return tree_map(lambda penalty: backend.cast(penalty, dtype), (l1, l2))


def on_compressed(
    compressed: Compressed, problem: SmallProblem, coordinates: Coordinates, options: Options
) -> Objective:
    """The squared loss on the small problem. Its value and gradient are those on the rows."""
    backend = compressed.backend
    xp = backend.xp
    X, y = problem.X * coordinates.x_shrink, problem.y
    if options.intercept:  # one more row, for the means, is the only one that the intercept moves
        (x_high, x_low), (y_high, y_low) = compressed.x_mean, compressed.y_mean
        mean = ((x_high - coordinates.x_shift) + x_low) * coordinates.x_shrink
        ones = xp.concat([xp.zeros_like(X[..., :1]), xp.ones_like(mean[..., :1])], axis=-2)
        X = xp.concat([xp.concat([X, mean], axis=-2), ones], axis=-1)
        y = xp.concat([y, (y_high - coordinates.y_shift) + y_low], axis=-2)
    l1, l2 = penalties(coordinates, options, problem.spread, backend.wide)
    offset = (problem.leftover / coordinates.y_unit) ** 2
    return Objective(X, y / coordinates.y_unit, None, l1, l2, offset)


def on_rows(
    rows: Rows, coordinates: Coordinates, options: Options, spread: Array | None, standardize: bool
) -> Objective:
    """Any loss on the rows. They are copied only to standardise, cast or clear them."""
    backend = rows.backend
    dtype = backend.product_dtype(rows.dtype)
    origins = (coordinates.x_shift, coordinates.y_shift) if standardize else (None, None)
    X, y, weights = rows.whole(origins, dtype)
    if standardize:
        X = X * backend.cast(coordinates.x_shrink, dtype)
        y = y / backend.cast(coordinates.y_unit, dtype)
    if weights is not None:
        mean = backend.safe_divisor(backend.xp.mean(weights, axis=-2, keepdims=True))
        weights = backend.cast(weights / mean, dtype)
    l1, l2 = penalties(coordinates, options, spread, dtype)
    return Objective(X, y, weights, l1, l2, count=rows.sizes[0], implicit_ones=options.intercept)


def settling(
    basis: Array, problem: SmallProblem, standard: Coordinates, intercept: bool
) -> tuple[Array, Array]:
    """The factors of B Bᵀ XᵀX in standard coordinates. The intercept passes through."""
    xp = standard.backend.xp
    left = basis * problem.spread.mT
    right = (problem.X @ basis).mT @ (problem.X * standard.x_shrink)
    if not intercept:
        return left, right

    def bordered(matrix: Array) -> Array:
        row, column = matrix[..., :1, :], matrix[..., :1]
        last = xp.concat([xp.zeros_like(row), xp.ones_like(row[..., :1])], axis=-1)
        return xp.concat([xp.concat([matrix, xp.zeros_like(column)], axis=-1), last], axis=-2)

    return bordered(left), bordered(right)
