"""Factor small matrices: a Gram matrix by Cholesky, and a least-squares problem to a triangle."""

from functools import partial

from .._backends import Array, Record, backend_of, epsilon
from .._tolerances import CHOLESKY_AMPLIFICATION, CHOLESKY_COLUMNS, SHARPEN_ABOVE, SHARPEN_COLUMNS

Triangle = tuple[Array, Array, Array]
"""X, y, and the norms of what has already dropped out of y."""


class Cholesky(Record):
    """`gram = (upper * scale)ᵀ (upper * scale)`, where `upper` has columns of norm 1.

    An absent column has a scale of 0, and is a column of the identity in `upper`.
    """

    upper: Array
    inverse: Array
    """Of `upper`."""
    scale: Array
    shrink: Array
    """1 / scale, or 0."""

    def whiten(self, cross: Array) -> Array:
        """From Xᵀy to the targets of the triangular problem."""
        return self.inverse.mT @ (cross * self.shrink.mT)

    def solve(self, cross: Array) -> Array:
        """gram⁻¹ cross."""
        return (self.inverse @ self.whiten(cross)) * self.shrink.mT

    def amplification(self) -> Array:
        """A bound on 1 / the least eigenvalue of the equilibrated Gram matrix.

        Its eigenvalues sum to p, which makes the bound tight for nearly independent columns.
        """
        bound = self.backend.square_sum(self.inverse) + (2 - self.inverse.shape[-1])
        return sharpened(self.inverse, bound)


def cholesky(gram: Array, diagonal: Array | None = None, *, lift: bool = False) -> Cholesky:
    """Equilibrate, factor and invert a Gram matrix. A failure gives NaN, perhaps for a whole batch.

    A `diagonal` takes the place of the matrix's own: a larger one adds a ridge, and 0 leaves a
    column out. With `lift`, a matrix that is singular to rounding is lifted until it is not.
    """
    backend = backend_of(gram)
    xp, p = backend.xp, gram.shape[-1]
    diagonal = backend.diagonal(gram) if diagonal is None else diagonal
    finite = xp.isfinite(xp.sum(diagonal, axis=-1, keepdims=True))
    scale = xp.sqrt(xp.where(finite, diagonal, 0.0))
    shrink = xp.where(scale > 0, 1 / scale, 0.0)
    correlation = gram * shrink
    correlation *= shrink.mT
    identity = backend.eye(p, gram.dtype)
    correlation = xp.where((identity == 0) & finite, correlation, identity)
    upper = backend.cholesky(correlation) if p > 1 else correlation
    if lift and p > 1:
        upper = backend.apply_where(xp.isnan(upper[..., -1:, -1:]), _lifted, upper, correlation)
    return Cholesky(upper, backend.invert_upper(upper), scale, shrink)


def _lifted(correlation: Array) -> Array:
    backend, p = backend_of(correlation), correlation.shape[-1]
    xp = backend.xp
    least = xp.min(xp.linalg.eigvalsh(correlation), axis=-1)[..., None, None]
    floor = 4 * p * epsilon(correlation.dtype)
    lift = xp.where(least < floor, floor + 2 * xp.abs(least), 0.0)
    return backend.cholesky(correlation + lift * backend.eye(p, correlation.dtype))


def sharpened(basis: Array, bound: Array) -> Array:
    """A large bound on the norm of `basis basisᵀ`, lowered towards its Frobenius norm.

    That norm is by how much it amplifies independent rounding errors.
    """
    if basis.shape[-1] < SHARPEN_COLUMNS:
        return bound
    return backend_of(basis).when(bound > SHARPEN_ABOVE, partial(_sharpen, basis.mT), bound)


def _sharpen(columns: Array, bound: Array) -> Array:
    backend = backend_of(columns)
    square = backend.square_sum(backend.inner(columns, columns))
    norm = backend.rounding_bias * backend.xp.sqrt(square)
    return backend.xp.where(norm < bound, norm, bound)


def invert_patched(upper: Array) -> Array:
    """The inverse, with 1 in place of each zero on the diagonal."""
    backend = backend_of(upper)
    zeros = backend.diagonal(upper) == 0
    return backend.invert_upper(backend.when(zeros, partial(_patch, zeros), upper))


def _patch(zeros: Array, upper: Array) -> Array:
    backend = backend_of(upper)
    return upper + backend.eye(upper.shape[-1], upper.dtype) * backend.cast(zeros, upper.dtype)


def triangular(X: Array, y: Array, leftover: Array) -> Triangle:
    """The same problem in at most p rows. What drops out of y joins the leftover."""
    backend, (m, p) = backend_of(X), X.shape[-2:]
    if m < p:
        return X, y, leftover
    if p < CHOLESKY_COLUMNS and backend.on_host:
        return _by_reflections(X, y, leftover)
    found, rough = _by_cholesky(X, y, leftover)
    return backend.apply_where(rough, _by_reflections, found, X, y, leftover)


def _by_reflections(X: Array, y: Array, leftover: Array) -> Triangle:
    backend, (m, p) = backend_of(X), X.shape[-2:]
    xp = backend.xp
    if y.shape[-1] > p:  # many targets are cheaper to rotate by a product
        Q, R = xp.linalg.qr(X)
        targets = Q.mT @ y
        return R, targets, xp.hypot(leftover, backend.column_norms(y - Q @ targets))
    R = backend.qr_r(xp.concat([X, y], axis=-1))
    if m > p:
        leftover = xp.hypot(leftover, backend.column_norms(R[..., p:, p:]))
    return R[..., :p, :p], R[..., :p, p:], leftover


def _by_cholesky(X: Array, y: Array, leftover: Array) -> tuple[Triangle, Array]:
    """Several times faster than QR, and as good where the columns are nearly independent."""
    backend = backend_of(X)
    norms = backend.column_norms(X)
    X = X / backend.safe_divisor(norms)  # so that the squares stay in range
    gram = cholesky(backend.inner(X, X))
    targets = gram.whiten(backend.inner(X, y))
    misfit = backend.column_norms(y - X @ ((gram.inverse @ targets) * gram.shrink.mT))
    found = gram.upper * (gram.scale * norms), targets, backend.xp.hypot(leftover, misfit)
    return found, ~(gram.amplification() <= CHOLESKY_AMPLIFICATION[X.dtype == backend.xp.float32])
