"""Rotate a small least-squares problem to triangular form."""

from .._backends import Array, Backend

Small = tuple[Array, Array, Array]
"""X, y, and the norms of what has already dropped out of y."""


def amplification_of(backend: Backend, inverse: Array) -> Array:
    """A bound on 1 / the least eigenvalue of a correlation matrix, from its factor's inverse.

    The eigenvalues sum to p, which makes the bound tight for nearly independent columns.
    """
    return sharpened(backend, inverse, backend.square_sum(inverse) + (2 - inverse.shape[-1]))


def sharpened(backend: Backend, root: Array, bound: Array) -> Array:
    """A large bound on the norm of `root rootᵀ`, lowered towards its Frobenius norm.

    That norm is by how much it amplifies independent rounding errors.
    """

    def sharpen(bound: Array) -> Array:
        columns = root.mT
        norm = backend.rounding_bias * backend.xp.sqrt(
            backend.square_sum(backend.inner(columns, columns))
        )
        return backend.xp.where(norm < bound, norm, bound)

    return bound if root.shape[-1] < 12 else backend.when(bound > 256, sharpen, bound)


def invert_patched(backend: Backend, upper: Array) -> Array:
    """The inverse, with 1 in place of each zero on the diagonal."""
    zeros = backend.diagonal(upper) == 0

    def patch(upper: Array) -> Array:
        return upper + backend.eye(upper.shape[-1], upper.dtype) * backend.cast(zeros, upper.dtype)

    return backend.invert_upper(backend.when(zeros, patch, upper))


def triangular(backend: Backend, X: Array, y: Array, leftover: Array) -> Small:
    """The same problem in at most p rows. What drops out of y joins the leftover."""
    m, p = X.shape[-2:]
    if m < p:
        return X, y, leftover
    if p < 32 and backend.on_host:
        return _householder(backend, X, y, leftover)
    found, rough = _cholesky(backend, X, y, leftover)
    return backend.when(rough, lambda _: _householder(backend, X, y, leftover), found)


def _householder(backend: Backend, X: Array, y: Array, leftover: Array) -> Small:
    xp = backend.xp
    m, p = X.shape[-2:]
    if y.shape[-1] > p:  # many targets are cheaper to rotate by a product
        Q, R = xp.linalg.qr(X)
        targets = Q.mT @ y
        return R, targets, xp.hypot(leftover, backend.column_norms(y - Q @ targets))
    R = backend.qr_r(xp.concat([X, y], axis=-1))
    if m > p:
        leftover = xp.hypot(leftover, backend.column_norms(R[..., p:, p:]))
    return R[..., :p, :p], R[..., :p, p:], leftover


def _cholesky(backend: Backend, X: Array, y: Array, leftover: Array) -> tuple[Small, Array]:
    """Several times faster than QR, and as good where the columns are nearly independent."""
    scale = backend.safe_divisor(backend.column_norms(X))
    X = X / scale
    upper = backend.cholesky(backend.inner(X, X))
    inverse = backend.invert_upper(upper)
    targets = inverse.mT @ backend.inner(X, y)
    leftover = backend.xp.hypot(leftover, backend.column_norms(y - X @ (inverse @ targets)))
    limit = 16 if X.dtype == backend.xp.float32 else 1024
    return (upper * scale, targets, leftover), ~(amplification_of(backend, inverse) <= limit)
