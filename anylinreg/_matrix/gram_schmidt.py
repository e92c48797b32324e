"""Orthogonalise the columns of a matrix A from its Gram matrix, however collinear they are.

The eigenvectors of AᵀA are directions v whose images A v are orthogonal. But rounding hides every
eigenvalue far below the largest. So the strong directions are settled, and A is read again along
the weak ones alone. Their images are small, and so is the rounding of their own Gram matrix, which
settles some more. This is block Gram-Schmidt, and it has the accuracy of a QR decomposition. Real
data have few weak directions, so each round after the first is thin.
"""

from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

from .._backends import STATIC, Array, Record, backend_of, kernel, read, updated
from .elementary import finite_part, joined

MAX_ROUNDS = 8
"""Real data take up to four."""
FAINT_ERROR = 1e-2
"""The relative error of an eigenvalue that is allowed, at most, in a direction near rounding."""


class Accuracy(NamedTuple):
    """When a direction is settled."""

    error: float
    """The relative error that its eigenvalue may have, unless rounding A would cause more."""
    rounding: float
    """How much of the image of a unit vector may be rounding."""


class Products(NamedTuple):
    """Of the images `T = (A - mean) @ V` of some directions, once they are centred too."""

    across: Array
    """AᵀT."""
    within: Array
    """TᵀT."""
    mean: Array
    """That which centring took from T."""
    noise: Array
    """The error of an entry of `within`, relative to the squares before centring."""


class Orthogonal(Record):
    """`A @ directions` has orthogonal columns of these `lengths`. Weaker directions come first."""

    directions: Array
    """(..., p, p): columns of about unit length, so that `lengths` are about singular values."""
    inverse: Array
    """Of `directions`."""
    lengths: Array
    """(..., 1, p). Never 0."""
    errors: Array
    """The relative error of the square of each length."""
    weak: Array
    """The directions that are not settled yet."""
    mean: Array
    """(..., 1, p): that of the rows, if A is to be centred."""
    accuracy: Accuracy = field(metadata=STATIC)

    def basis(self, kept: Array) -> Array:
        """B, such that the `kept` columns of A B are orthonormal, and the others are 0."""
        return self.directions * self.backend.xp.where(kept, 1 / self.lengths, 0.0)

    def factor(self) -> Array:
        """F, such that FᵀF = AᵀA."""
        return self.lengths.mT * self.inverse


def orthogonalize(first: Orthogonal, products: Callable[[Array, Array], Products]) -> Orthogonal:
    """Settle every direction. `products(V, mean)` reads A along the directions V."""

    def one_round(found: Orthogonal) -> Orthogonal:
        weak = _weak_directions(found, count=weak_count(found))
        return _settle_more(found, weak, products(weak, found.mean))

    return first.backend.loop(lambda found: found.weak, one_round, first, MAX_ROUNDS)


def principal_axes(gram: Array, noise: Array, mean: Array, accuracy: Accuracy) -> Orthogonal:
    """The start: from AᵀA, whose entries have this relative `noise`."""
    values, vectors = backend_of(gram).eigh(finite_part(gram))
    values = values[..., None, :]
    judged = _judge(values, noise * values[..., -1:], accuracy)
    return Orthogonal(vectors, vectors.mT, *judged, mean, accuracy)


def _judge(values: Array, error: Array, accuracy: Accuracy) -> tuple[Array, Array, Array]:
    """The lengths, their errors and which are weak, from eigenvalues with this absolute `error`."""
    xp, (goal, rounding) = backend_of(values).xp, accuracy
    squares = xp.maximum(values, (rounding / 4) ** 2)
    lengths, errors = xp.sqrt(squares), error / squares
    allowed = xp.maximum(xp.minimum(16 * rounding / lengths, FAINT_ERROR), goal)
    return lengths, errors, (errors > allowed) & (error > rounding**2)


def weak_count(found: Orthogonal) -> int:
    """The most weak directions that any problem has; but under a trace, all of them."""
    known, p = read(found.weak), found.weak.shape[-1]
    return p if known is None else min(found.backend.padded(int(known.sum(axis=-1).max())), p)


@kernel
def _weak_directions(found: Orthogonal, *, count: int) -> Array:
    """Where a problem has fewer than `count`, the other columns are 0."""
    return found.backend.xp.where(found.weak[..., :count], found.directions[..., :count], 0.0)


@kernel
def _settle_more(found: Orthogonal, V: Array, products: Products) -> Orthogonal:
    backend, count = found.backend, V.shape[-1]
    xp, (across, within, mean, noise) = backend.xp, map(finite_part, products)
    weak = found.weak[..., :count]
    U = xp.where(weak.mT, found.inverse[..., :count, :], 0.0)

    # Take from the weak directions what the settled ones explain.
    basis = found.basis(~found.weak)
    overlap = basis.mT @ across
    V, gram = V - basis @ overlap, within - backend.inner(overlap, overlap)
    inverse = found.inverse + (overlap / found.lengths.mT) @ U

    # Turn what is left onto its own principal axes.
    squares = backend.diagonal(within) + mean * mean
    values, turn = _eigh_among(weak, gram)
    error = noise * xp.maximum(values, squares) + found.errors @ (overlap * overlap)
    judged = _judge(values, xp.max(error, axis=-1, keepdims=True), found.accuracy)

    def renewed(new: Array, old: Array) -> Array:
        return joined([xp.where(weak, new, old[..., :count]), old[..., count:]], -1)

    lengths, errors, still_weak = map(renewed, judged, (found.lengths, found.errors, found.weak))
    return updated(
        found,
        directions=renewed(V @ turn, found.directions),
        inverse=renewed(U.mT @ turn, inverse.mT).mT,
        lengths=lengths,
        errors=errors,
        weak=still_weak,
        mean=found.mean + mean @ U,
    )


def _eigh_among(present: Array, gram: Array) -> tuple[Array, Array]:
    """Of the leading rows and columns that are `present`. The others keep their places."""
    backend = backend_of(gram)
    xp, diagonal = backend.xp, backend.diagonal(gram)
    size = xp.sum(xp.abs(gram), axis=-2, keepdims=True)
    size = xp.max(size, axis=-1, keepdims=True)  # no eigenvalue is larger
    unit = backend.safe_divisor(size)
    scaled = backend.with_diagonal(gram / unit, xp.where(present, diagonal / unit, 2.0))
    values, vectors = backend.eigh(scaled)
    return xp.where(present, values[..., None, :] * size, 0.0), vectors
