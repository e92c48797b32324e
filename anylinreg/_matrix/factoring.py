"""Factor small matrices: a Gram matrix by Cholesky, and a least-squares problem to a triangle."""

from functools import lru_cache, partial

import numpy as np

from .._backends import Array, Record, backend_of, epsilon, updated
from .._tolerances import ByDtype

SHARPEN_COLUMNS, SHARPEN_ABOVE = 12, 256
"""The cheap bound on an inverse is up to √p too high. From here, a closer one repays a product."""
PROBES = 32
"""Random vectors that estimate a Frobenius norm. So many miss half of it once in 100,000 times."""
CHOLESKY_COLUMNS = 32
"""Below this, a CPU's QR of a small problem is as fast as its Cholesky factor. Up to four times as
many, it is the quicker to compile."""
CHOLESKY_AMPLIFICATION = ByDtype(1024, 16)
"""Up to this, by the dtype of the matrix, that factor is as good as the QR."""

Triangle = tuple[Array, Array, Array]
"""X, y, and the norms of what has already dropped out of y."""


class Cholesky(Record):
    """`gram = upperᵀ upper`. A column that is absent has zeros in both matrices."""

    upper: Array
    inverse: Array
    """Of `upper`."""
    diagonal: Array
    """Of `gram`, as a row."""
    variances: Array
    """The diagonal of gram⁻¹, as a row."""
    lift: Array | None = None
    """The share by which that of `gram` was raised, for the factor to exist."""

    def solve(self, cross: Array) -> Array:
        """gram⁻¹ cross."""
        return self.inverse @ (self.inverse.mT @ cross)

    def amplification(self) -> Array:
        """A bound on 1 / the least eigenvalue of the equilibrated Gram matrix.

        Its eigenvalues sum to p, which makes the bound tight for nearly independent columns.
        """
        xp = self.backend.xp
        factors = self.variances * self.diagonal
        bound = xp.sum(xp.maximum(factors, 1.0), axis=-1, keepdims=True) + (2.0 - factors.shape[-1])
        return sharpened(self.inverse, bound, self.diagonal)


def cholesky(gram: Array, diagonal: Array | None = None) -> Cholesky:
    """Factor and invert a Gram matrix. A failure gives NaN, perhaps for a whole batch.

    A `diagonal` takes the place of the matrix's own, which may be overwritten: a larger one adds a
    ridge. A column of zeros is left out.
    """
    backend = backend_of(gram)
    diagonal = backend.diagonal(gram) * 1 if diagonal is None else diagonal
    zeros = diagonal == 0.0
    absent = backend.cast(zeros, diagonal.dtype)
    upper = backend.cholesky(backend.with_diagonal(gram, diagonal + absent))
    both = upper, backend.invert_upper(upper)
    upper, inverse = backend.unless_none(zeros, partial(_less_diagonal, absent), both)
    rows = inverse.mT
    return Cholesky(upper, inverse, diagonal, backend.column_dots(rows, rows))


def _less_diagonal(row: Array, matrices: tuple[Array, ...]) -> tuple[Array, ...]:
    backend = backend_of(row)
    return tuple(backend.with_diagonal(m, backend.diagonal(m) - row) for m in matrices)


def lifted_cholesky(gram: Array, diagonal: Array) -> Cholesky:
    """`cholesky` that does not fail. A matrix that is singular to rounding is lifted until it is
    not. A column with 0 on the `diagonal` is left out, as are all those of a matrix with NaN."""
    backend = backend_of(gram)
    xp = backend.xp
    present = (diagonal > 0) & xp.isfinite(xp.sum(diagonal, axis=-1, keepdims=True))
    gram, diagonal = xp.where(present & present.mT, gram, 0.0), xp.where(present, diagonal, 0.0)

    def failed(at: tuple[Cholesky, Array]) -> Array:
        return xp.isnan(at[0].upper[..., -1:, -1:])

    def lift_more(at: tuple[Cholesky, Array]) -> tuple[Cholesky, Array]:
        lift = xp.where(failed(at), xp.maximum(1000 * at[1], least), at[1])
        return cholesky(gram, diagonal * (1 + lift)), lift

    least, found = 4 * gram.shape[-1] * epsilon(gram.dtype), cholesky(gram, diagonal)
    found, lift = backend.loop(failed, lift_more, (found, xp.zeros_like(diagonal[..., :1])), 8)
    return updated(found, diagonal=diagonal, lift=lift)


def sharpened(basis: Array, bound: Array, diagonal: Array | None = None) -> Array:
    """A large bound on the norm of `basis basisᵀ`, lowered towards its Frobenius norm.

    That norm is by how much it amplifies independent rounding errors. The squares of the rows of
    the basis are first multiplied by a `diagonal`.
    """
    backend = backend_of(basis)
    if basis.shape[-1] < (SHARPEN_COLUMNS if backend.on_host else CHOLESKY_COLUMNS):
        return bound
    return backend.unless_none(bound > SHARPEN_ABOVE, partial(_sharpen, basis.mT, diagonal), bound)


def _sharpen(columns: Array, diagonal: Array | None, bound: Array) -> Array:
    backend = backend_of(columns)
    columns = columns if diagonal is None else columns * backend.xp.sqrt(diagonal)
    size, probed = columns.shape[-1], columns
    if size > 4 * PROBES:  # two thin products in place of a square one
        probed = columns @ backend.from_host(_probes(size), columns.dtype)
    square = backend.square_sum(backend.inner(columns, probed))
    norm = backend.rounding_bias * backend.xp.sqrt(square)
    return backend.xp.where(norm < bound, norm, bound)


@lru_cache(8)
def _probes(size: int) -> np.ndarray:
    """A matrix times these has, on average, the same sum of squares as before."""
    return np.random.default_rng(0).normal(size=(size, PROBES)) / PROBES**0.5


def invert_patched(upper: Array) -> Array:
    """The inverse, with 1 in place of each zero on the diagonal."""
    backend = backend_of(upper)
    zeros = backend.diagonal(upper) == 0.0
    return backend.invert_upper(backend.unless_none(zeros, _patch, upper), stable=True)


def _patch(upper: Array) -> Array:
    backend = backend_of(upper)
    return backend.with_diagonal(upper * 1, backend.safe_divisor(backend.diagonal(upper)))


def triangular(X: Array, y: Array, leftover: Array) -> Triangle:
    """The same problem in at most p rows. What drops out of y joins the leftover."""
    backend, (m, p) = backend_of(X), X.shape[-2:]
    if m < p:
        return X, y, leftover
    if backend.on_host and p < CHOLESKY_COLUMNS * (1 + 3 * backend.compiles):
        return by_reflections(X, y, leftover)
    found, inaccurate = _by_cholesky(X, y, leftover)
    return backend.apply_where(inaccurate, by_reflections, found, X, y, leftover)


def by_reflections(X: Array, y: Array, leftover: Array) -> Triangle:
    """`triangular`, by Householder QR."""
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
    targets = gram.inverse.mT @ backend.inner(X, y)
    misfit = backend.column_norms(y - X @ (gram.inverse @ targets))
    found = gram.upper * norms, targets, backend.xp.hypot(leftover, misfit)
    return found, ~(gram.amplification() <= CHOLESKY_AMPLIFICATION[X.dtype == backend.xp.float32])
