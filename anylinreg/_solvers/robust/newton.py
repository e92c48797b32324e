"""One target of a robust fit, and Newton steps on it under changing weights."""

from dataclasses import field
from typing import Any

from ..._backends import STATIC, Array, Record, backend_of, epsilon, kernel, updated
from ..._compress.attempt import Goal
from ..._compress.factor import compress_rows
from ..._compress.totals import Line
from ..._matrix.matrix import Dense, Matrix
from ..._matrix.operator import pull, times
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective, Penalty
from ..._objective.scale import typical_size, weighted_median
from ..._tolerances import REFINABLE_ERROR
from ..direct.inverse import Inverse, invert


class Target(Record):
    """Centred rows in the widest float."""

    y: Array
    X: Array
    """Or an `Operator`."""
    shares: Array
    """The weights, summing to 1."""
    penalty: Penalty
    spread: Array
    """(..., 1, p): of each column."""
    rounding: Array
    """(..., 1, p): the relative precision of each centred column."""
    intercept: bool = field(metadata=STATIC)
    weighted: bool = field(metadata=STATIC)
    tolerance: float = field(metadata=STATIC)
    levels: Array | None = None
    """For the pinball loss, the quantile of each row, where they differ."""
    sparse: Matrix | None = None
    """If X is an `Operator`, the matrix that it was loaded from."""
    origin: Array | None = None
    """And what it is measured from, if anything."""

    @property
    def weights(self) -> Array | None:
        return self.shares if self.weighted else None

    def predict(self, line: Line) -> Array:
        return times(self.X, line[0]) + line[1]

    def residual(self, line: Line) -> Array:
        return self.y - self.predict(line)

    def mean(self, values: Array) -> Array:
        return self.backend.inner(self.shares, values)

    def median(self, values: Array) -> Array:
        return weighted_median(values, self.weights)

    def hessian(self, weights: Array) -> Any:
        """What takes Newton steps, if the rows have these weights."""
        return factor_hessian(self, weights)

    def floor(self) -> Array:
        """The size of the rounding in a typical residual. Never 0."""
        eps, mean = epsilon(self.y.dtype), self.mean(abs(self.y))
        return 4 * eps * (typical_size(self.y, self.weights) + eps * mean)


class Hessian(Record):
    """The factored matrix `Σ weights x xᵀ + ridge`, with the intercept's row and column."""

    inverse: Inverse
    mean: Array
    weight: Array

    def step(self, target: Target, forces: Array, coef: Array) -> Line:
        """The step that balances `Σ forces x` with the ridge."""
        backend = target.backend
        slope = pull(target.X, forces)
        level = backend.xp.sum(forces, axis=-2, keepdims=True)
        if target.penalty.l2 is not None:
            slope = slope - target.penalty.ridge(coef)
        if not target.intercept:
            return self.inverse.apply(slope / self.weight), 0 * level
        step = self.inverse.apply((slope - self.mean.mT * level) / self.weight)
        return step, level / self.weight - self.mean @ step


def factor_hessian(target: Target, weights: Array) -> Hessian:
    backend, penalty = target.backend, target.penalty
    X = Dense(target.X) if target.sparse is None else target.sparse
    rows = Rows(
        X, Dense(0 * target.y), weights, _unit(weights), has_zero_weights=target.sparse is not None
    )
    with rows.sharing():
        compressed = compress_rows(rows, Goal(REFINABLE_ERROR))
    if target.sparse is None:
        compressed = updated(compressed, rounding=target.rounding)
    weight = backend.safe_divisor(compressed.weight)
    if penalty.l2 is not None:  # a `Compressed` holds means, and not sums
        penalty = updated(penalty, l2=penalty.l2 / weight)
    objective = Objective(penalty=penalty, intercept=target.intercept)
    high, low = compressed.x_mean
    mean = high if target.origin is None else (high - target.origin) + low
    return Hessian(invert(compressed, objective, REFINABLE_ERROR)[1], mean, weight)


@kernel
def _unit(weights: Array) -> Array:
    backend = backend_of(weights)
    return backend.power_of_two(backend.xp.max(weights, axis=-2, keepdims=True))


def advance(line: Line, step: Line, length: Array) -> Line:
    return line[0] + length * step[0], line[1] + length * step[1]
