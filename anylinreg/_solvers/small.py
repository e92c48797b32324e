"""The small problem that a `Compressed` stands for, and how precise its columns are."""

from .._backends import Array, Backend, backend_of, record
from .._compress.compressed import Compressed
from .._matrix.triangular import triangular
from .._model.penalty import Options


@record
class SmallProblem:
    """Minimise `|y - X @ coef|² + leftover²`, where X has at most p rows."""

    X: Array
    y: Array
    leftover: Array
    spread: Array
    """(..., 1, p): the norm of each column of X."""
    noise: Array
    """(..., 1, p): how much of each column may be rounding. Never 0."""
    constant: Array
    """(..., 1, p): the columns that hold nothing but rounding."""
    error: Array

    @property
    def backend(self) -> Backend:
        return backend_of(self.X)

    def y_size(self) -> Array:
        """(..., 1, k): the root mean square of y."""
        return self.backend.xp.hypot(self.backend.column_norms(self.y), self.leftover)

    def metric(self, options: Options) -> Array:
        """(..., 1, p): the units in which coefficients are penalised, or else kept small."""
        if options.scale_penalty and (options.l1 is not None or options.l2 is not None):
            return self.backend.xp.where(self.constant, 1.0, self.spread)
        return self.backend.xp.ones_like(self.spread)


def small_problem(compressed: Compressed, intercept: bool) -> SmallProblem:
    """With an intercept, the centred factor. Without, the means join it as one more row."""
    backend = compressed.backend
    xp = backend.xp
    X, y, leftover = compressed.factor, compressed.targets, compressed.leftover
    mean = compressed.x_mean[0]
    if not intercept:
        X, y = xp.concat([mean, X], axis=-2), xp.concat([compressed.y_mean[0], y], axis=-2)
        X, y, leftover = triangular(backend, X, y, leftover)
    spread = backend.column_norms(X)
    # Storing a column rounded it relative to its size, which its mean may dominate. The
    # second term allows for the arithmetic since, and for columns that were computed.
    stored = compressed.rounding * (xp.hypot(spread, mean) if intercept else spread)
    noise = stored + 64 * xp.maximum(compressed.rounding, compressed.eps) * spread
    return SmallProblem(
        X, y, leftover, spread, backend.safe_divisor(noise), ~(spread > stored), compressed.error
    )
