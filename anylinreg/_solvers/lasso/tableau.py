"""One factorisation for many active sets: the Hessian, swept on a base set of columns.

With B for the base and N for the rest, the tableau is

    T = [ -H_BB⁻¹         H_BB⁻¹ H_BN             ]
        [  H_NB H_BB⁻¹    H_NN - H_NB H_BB⁻¹ H_BN ]

and `H x = g` reads `T (g_B, x_N) = (-x_B, g_N)`. The system of any other set then needs a solve
only as large as its difference from the base. Neighbours on a path differ in few columns.
"""

from ..._backends import Array, DType, Record, backend_of, epsilon
from ..._matrix.elementary import pick_rows
from ..._tolerances import MASKED_COLUMNS
from .batch import LassoBatch, along, each_times, flagged_first, spread


class Tableau(Record):
    matrix: Array
    base: Array | None
    """(..., k, 1, p). None if it is empty, and the matrix is the Hessian."""
    jitter: Array | float
    """What was added to the diagonal. It damps the step along any direction that is as weak."""

    def changes(self, active: Array) -> Array:
        """The columns that the solve is on. An empty set needs none."""
        if self.base is None:
            return active
        return (active != self.base) & self.backend.xp.any(active, axis=-1, keepdims=True)

    def solve(self, size: int, active: Array, sides: Array) -> Array:
        """H⁻¹ sides on the active columns, of which at most `size` are changes."""
        xp, changes = self.backend.xp, self.changes(active)
        if self.base is None:
            return _solve_on(self.matrix, changes, sides, size)
        base = self.base[..., None, :]
        unchanged = each_times(xp.where(base, sides, 0.0), self.matrix)
        change = _solve_on(self.matrix, changes, sides - unchanged, size)
        found = xp.where(base, -unchanged - each_times(change, self.matrix), change)
        return xp.where(active[..., None, :], found, 0.0)


def gram_jitter(dtype: DType, size: int) -> float:
    """About the rounding of the Gram matrix of so many columns."""
    return epsilon(dtype) * (8 + 2 * size)


def sweep(batch: LassoBatch, signs: Array, size: int) -> Tableau:
    """The base is the active set of the last fit, which has at most `size` columns."""
    backend, columns = batch.backend, batch.columns
    xp, p = backend.xp, columns.shape[-2]
    gram, jitter = columns @ columns.mT, gram_jitter(columns.dtype, p)
    added = jitter if batch.l2 is None else xp.maximum(batch.l2, jitter)
    hessian = backend.with_diagonal(gram, backend.diagonal(gram) + added)
    if not size:
        return Tableau(hessian, None, jitter)
    base = signs[..., -1:, :] != 0
    index = flagged_first(base)[..., :size]
    real = along(base, index)
    block = _principal(hessian, index, real)[..., 0, :, :]
    inverse = backend.invert_upper(backend.cholesky(block))
    # Sweeping on a weak base would lose too many digits, so that target does without one.
    amplification, eps = backend.square_sum(inverse), epsilon(columns.dtype)
    firm = amplification < eps**-0.5
    base, inverse = base & firm, xp.where(real & firm, inverse, 0.0)
    ones = backend.cast(index.mT == backend.arange(p), columns.dtype)
    half = inverse.mT @ xp.where(base, -ones, pick_rows(hessian, index)[..., 0, :, :])
    matrix = xp.where(base | base.mT, 0.0, hessian) - half.mT @ half
    # The inverse rounds the lower right block, which must stay positive.
    rounding_error = xp.where(firm, 8 * eps * xp.sqrt(amplification), 0.0)
    diagonal = backend.diagonal(matrix) + xp.where(base, 0.0, rounding_error)
    return Tableau(backend.with_diagonal(matrix, diagonal), base, jitter + rounding_error)


def _solve_on(matrix: Array, chosen: Array, sides: Array, size: int) -> Array:
    """For each fit, solve the system of its chosen rows and columns, which are at most `size`."""
    backend, flags = backend_of(sides), chosen[..., None, :]
    xp = backend.xp
    if chosen.shape[-1] <= max(size, MASKED_COLUMNS):
        block = _masked(matrix[..., None, :, :], chosen)
        return backend.linear_solve(block, xp.where(flags, sides, 0.0).mT).mT
    index = flagged_first(chosen)[..., :size]
    block = _principal(matrix, index, along(chosen, index))
    return spread(backend.linear_solve(block, along(sides, index[..., None, :]).mT).mT, flags, 0.0)


def _principal(matrix: Array, index: Array, real: Array) -> Array:
    """For each fit, the submatrix at an index, with the identity where that is not `real`."""
    xp, (*lead, p, _) = backend_of(matrix).xp, matrix.shape
    entries = xp.reshape(matrix, (*lead, 1, 1, p * p))
    return _masked(along(entries, p * index[..., None] + index[..., None, :]), real)


def _masked(matrix: Array, real: Array) -> Array:
    backend = backend_of(matrix)
    identity = backend.eye(real.shape[-1], matrix.dtype)
    return backend.xp.where(real[..., None] & real[..., None, :], matrix, identity)
