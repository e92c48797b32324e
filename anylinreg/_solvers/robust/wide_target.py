"""Newton steps of a penalised quantile fit on more columns than rows, by n × n matrices.

The Hessian is `AᵀA + diag(diagonal)`. Woodbury's identity would invert it, but cancels in the
columns whose diagonal falls to 0, which are those in the fit. About n are, so they are solved for
directly, and the identity eliminates only the others.
"""

from ..._backends import Array, Record, epsilon, kernel
from ..._compress.totals import Line
from ..._matrix.elementary import joined
from ..._matrix.factoring import invert_patched
from .newton import Target

_FLOOR_ROUNDINGS, _FLOOR_POWER = 256, 0.6
"""The least diagonal of an eliminated column, beside its square: so many roundings if it has an l1.
Without one the minimum may not be unique, and this power of a rounding damps the steps along it."""


class WideTarget(Target):
    """The rows of the penalty follow those of X, but are never formed."""

    sizes: Array = None
    """(..., p + 1, sets): the one entry of each of those rows."""
    has_l1: Array = None
    """(..., p + 1, 1)."""

    def predict(self, line: Line) -> Array:
        sets = (self.sizes[..., j : j + 1] * line[0] for j in range(self.sizes.shape[-1]))
        return joined([self.X @ line[0], *sets], -2)

    def by_column(self, values: Array, power: int = 1) -> Array:
        """The sum, over the penalty's rows for each column, of `values * sizes ** power`."""
        xp, own = self.backend.xp, values[..., self.X.shape[-2] :, :]
        own = xp.reshape(own, (*own.shape[:-2], self.sizes.shape[-1], -1)).mT
        return xp.sum(own * self.sizes**power, axis=-1, keepdims=True)

    def hessian(self, weights: Array) -> "_WideHessian":
        return _wide_hessian(self, weights)


class _WideHessian(Record):
    A: Array
    diagonal: Array
    pick: Array
    """(..., p, n + 1): columns of the identity, for those that are solved for directly."""
    give: Array
    """`1 / diagonal` for the others, and 0 for those."""
    whiten: Array
    """A root of the inverse of `A diag(give) Aᵀ + I`."""
    picked: Array
    """`whitenᵀ A pick`."""
    root: Array
    """Of the inverse of the Schur complement, `pickedᵀ picked` plus their diagonal."""

    def step(self, target: WideTarget, forces: Array, coef: Array) -> Line:
        A, n = self.A, self.A.shape[-2]
        slope = target.X.mT @ forces[..., :n, :] + target.by_column(forces)
        step = self._solve(slope)
        step = step + self._solve(slope - A.mT @ (A @ step) - self.diagonal * step)  # refinement
        return step, 0 * step[..., :1, :]

    def _solve(self, slope: Array) -> Array:
        others = self.whiten.mT @ (self.A @ (self.give * slope))
        own = self.root @ (self.root.mT @ (self.pick.mT @ slope - self.picked.mT @ others))
        dual = self.whiten @ (others + self.picked @ own)
        return self.pick @ own + self.give * (slope - self.A.mT @ dual)


@kernel
def _wide_hessian(target: WideTarget, weights: Array) -> _WideHessian:
    backend, (n, p) = target.backend, target.X.shape[-2:]
    xp, eps = backend.xp, epsilon(weights.dtype)
    A, diagonal = target.X * weights[..., :n, :] ** 0.5, target.by_column(weights, 2)
    squares = backend.safe_divisor(backend.column_dots(A, A).mT)
    loosest = xp.argsort((diagonal / squares).mT, axis=-1, stable=False)[..., : n + 1]
    pick = backend.cast(backend.arange(p)[:, None] == loosest, A.dtype)
    floor = xp.where(target.has_l1, _FLOOR_ROUNDINGS * eps * squares, eps**_FLOOR_POWER * squares)
    give = (1 - xp.sum(pick, axis=-1, keepdims=True)) / xp.maximum(diagonal, floor)
    own = (pick.mT @ xp.maximum(diagonal, eps**1.5 * squares)) ** 0.5

    def inverse_root(rows: Array, diagonal: Array) -> Array:
        """Of `rowsᵀ rows + diag(diagonal²)`."""
        below = backend.eye(rows.shape[-1], rows.dtype) * diagonal
        return invert_patched(backend.qr_r(joined([rows, below], -2)))

    whiten = inverse_root(A.mT * give**0.5, xp.ones_like(A[..., :1]))
    picked = whiten.mT @ (A @ pick)
    return _WideHessian(A, diagonal, pick, give, whiten, picked, inverse_root(picked, own))
