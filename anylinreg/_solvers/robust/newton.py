"""One target of a robust fit, and Newton steps on it under changing weights."""

import math
from dataclasses import field

from ..._backends import STATIC, Array, Backend, backend_of, kernel, record, updated
from ..._compress.compressed import Compressed, Line, best_intercept
from ..._compress.factor import compress_rows
from ..._compress.moments import Goal
from ..._matrix.rows import Rows
from ..._model.losses import typical_size, weighted_median
from ..._model.penalty import Options
from ..exact.inverse import Inverse, invert
from ..small import SmallProblem


@record
class Target:
    """Centred rows in the widest float, scaled so that the penalty is plain `l2 |coef|²`."""

    X: Array
    y: Array
    shares: Array
    """The weights, summing to 1."""
    l2: Array | None
    rounding: Array
    """(..., 1, p): the relative precision of each centred column."""
    intercept: bool = field(metadata=STATIC)
    weighted: bool = field(metadata=STATIC)
    tolerance: float = field(metadata=STATIC)

    @property
    def backend(self) -> Backend:
        return backend_of(self.y)

    @property
    def weights(self) -> Array | None:
        return self.shares if self.weighted else None

    def predict(self, line: Line) -> Array:
        return self.backend.times(self.X, line[0]) + line[1]

    def residual(self, line: Line) -> Array:
        return self.y - self.predict(line)

    def mean(self, values: Array) -> Array:
        return self.backend.inner(self.shares, values)

    def median(self, values: Array) -> Array:
        return weighted_median(values, self.weights)

    def floor(self) -> Array:
        """The size of the rounding in a typical residual. Never 0."""
        backend = self.backend
        eps, mean = backend.eps(self.y.dtype), self.mean(backend.xp.abs(self.y))
        return 4 * eps * (typical_size(self.y, self.weights) + eps * mean)


@kernel
def prepare(
    rows: Rows, compressed: Compressed, problem: SmallProblem, inverse: Inverse, options: Options
) -> tuple[Target, Line, Array, "Hessian | None"]:
    """All targets, their least-squares fit, the scale of the columns, and a first Hessian."""
    backend = rows.backend
    xp = backend.xp
    X, y, weights = block = rows.whole((compressed.x_mean[0] if options.intercept else None, None))
    coef, scale = inverse.coef(options.l2), inverse.metric
    level = best_intercept(compressed, coef, options.intercept)
    if options.intercept:
        level = level + compressed.x_mean[0] @ coef
    if options.scale_penalty:
        X = X / scale
    shares = block.weights_or_ones() / backend.safe_divisor(block.weight())
    rounding = xp.where(
        problem.constant, 1.0, problem.noise / backend.safe_divisor(problem.spread) / 65
    )
    tolerance = 1e-6 if compressed.single else 1e-11
    target = Target(
        X, y, shares, options.l2, rounding, options.intercept, weights is not None, tolerance
    )
    first = None
    if options.l2 is None:
        first = Hessian(inverse, compressed.x_mean[1], xp.ones_like(compressed.weight), None)
    return target, (coef * scale.mT, level), scale, first


@record
class Hessian:
    """The factored matrix `Σ weights x xᵀ + l2`, with the intercept's row and column."""

    inverse: Inverse
    mean: Array
    weight: Array
    l2: Array | None

    def step(self, target: Target, pull: Array, coef: Array) -> Line:
        """The step that balances `Σ pull x - l2 coef`."""
        backend = target.backend
        slope = backend.inner(pull, target.X).mT
        level = backend.xp.sum(pull, axis=-2, keepdims=True)
        if target.l2 is not None:
            slope = slope - target.l2 * coef
        if not target.intercept:
            return self.inverse.apply(slope / self.weight, self.l2), 0 * level
        step = self.inverse.apply((slope - self.mean.mT * level) / self.weight, self.l2)
        return step, level / self.weight - self.mean @ step


def factor_hessian(target: Target, weights: Array) -> Hessian:
    backend = target.backend
    rows = Rows(target.X, 0 * target.y, weights, _unit(weights), dtype=backend.wide, rounding=0.0)
    with rows.sharing():  # a step need only be roughly right
        compressed = updated(compress_rows(rows, Goal(1e-4, math.inf)), rounding=target.rounding)
    weight = backend.safe_divisor(compressed.weight)
    l2 = None if target.l2 is None else target.l2 / weight
    _, inverse = invert(compressed, Options(None, l2, target.intercept), 1e-4)
    return Hessian(inverse, compressed.x_mean[0], weight, l2)


@kernel
def _unit(weights: Array) -> Array:
    backend = backend_of(weights)
    return backend.power_of_two(backend.xp.max(weights, axis=-2, keepdims=True))


def advance(line: Line, step: Line, length: Array) -> Line:
    return line[0] + length * step[0], line[1] + length * step[1]
