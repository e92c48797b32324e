"""The small problem that a `Compressed` stands for, and how precise its columns are."""

from .._backends import Array, Record
from .._compress.compressed import Compressed
from .._compress.totals import column_noise
from .._matrix.elementary import joined
from .._matrix.factoring import triangular
from .._objective.penalty import Objective, Penalty


class SmallProblem(Record):
    """Minimise `|y - X @ coef|² + leftover² + penalty`, where X has at most p rows."""

    X: Array
    y: Array
    leftover: Array
    penalty: Penalty
    spread: Array
    """(..., 1, p): the norm of each column of X."""
    noise: Array
    """(..., 1, p): how much of each column may be rounding. Never 0."""
    constant: Array
    """(..., 1, p): the columns that hold nothing but rounding."""
    error: Array

    @property
    def metric(self) -> Array:
        return self.penalty.metric

    def y_size(self) -> Array:
        """(..., 1, k): the root mean square of y."""
        return self.backend.xp.hypot(self.backend.column_norms(self.y), self.leftover)

    def residual(self, coef: Array) -> Array:
        """(..., 1, k): the root mean square of the residuals."""
        misfit = self.backend.column_norms(self.y - self.X @ coef)
        return self.backend.xp.hypot(misfit, self.leftover)


def small_problem(compressed: Compressed, objective: Objective) -> SmallProblem:
    """With an intercept, the centred factor. Without, the means join it as one more row."""
    backend = compressed.backend
    X, y, leftover = compressed.factor, compressed.targets, compressed.leftover
    if not objective.intercept:
        X, y = joined([(compressed.x_mean[0], compressed.y_mean[0]), (X, y)], -2)
        X, y, leftover = triangular(X, y, leftover)
    spread = backend.column_norms(X)
    noise, constant = column_noise(compressed, spread, objective.intercept)
    penalty = objective.penalty.resolved(spread, constant)
    return SmallProblem(X, y, leftover, penalty, spread, noise, constant, compressed.error)
