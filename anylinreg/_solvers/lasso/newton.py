"""The Newton step on a set of columns, and the solvers for sets that a tableau does not suit.

The Hessian is H = columns columnsᵀ + diag(l2). A jitter at the level of rounding keeps it regular.
Where the columns are dependent, a step is then long and lies in their null space, so that it ends
where a coefficient reaches zero.
"""

from collections.abc import Callable

from ..._backends import Array, backend_of, epsilon
from ..._matrix.elementary import clamp, pick_rows, svd
from ..._tolerances import NOISE_ROUNDINGS
from .batch import LassoBatch, along, flagged_first, norms, patternless, spread

RIDGE_ROWS = 512
"""Up to so many active columns, that SVD can afford a row of the ridge for each."""

Solver = Callable[[Array, Array], Array]
"""From which columns are active and some right sides as rows, to H⁻¹ sides on those columns."""


def newton_step(solve: Solver, active: Array, pull: Array) -> tuple[Array, Array]:
    """H⁻¹ pull, and about the norm of H⁻¹, which a second side with no pattern to it finds."""
    xp, probe = backend_of(pull).xp, patternless(pull)
    sides = xp.concat([pull[..., None, :], xp.where(active, probe, 0.0)[..., None, :]], axis=-2)
    found = solve(active, sides)
    return found[..., 0, :], 4 * norms(found[..., 1, :])


def on_active(
    solve: Callable[..., Array], batch: LassoBatch, size: int, active: Array, sides: Array
) -> Array:
    """`solve(columns, l2, active, sides)`, with at most `size` active columns gathered for each
    fit. The last three have a row for each of those."""
    xp, index = batch.backend.xp, flagged_first(active)[..., :size]
    l2 = None if batch.l2 is None else along(batch.l2, index)[..., None]
    real, sides = along(active, index)[..., None], along(sides, index[..., None, :]).mT
    found = solve(xp.where(real, pick_rows(batch.columns, index), 0.0), l2, real, sides)
    return spread(found.mT, active[..., None, :], 0.0)


def by_gram(jitter: float, columns: Array, l2: Array | None, active: Array, sides: Array) -> Array:
    backend = backend_of(columns)
    added = jitter if l2 is None else backend.xp.maximum(l2, jitter)
    identity = backend.eye(columns.shape[-2], columns.dtype)
    return backend.linear_solve(columns @ columns.mT + identity * added, sides)


def by_woodbury(jitter: float, columns: Array, l2: Array, active: Array, sides: Array) -> Array:
    """On the side of the rows, for an elastic net that has far more columns."""
    backend, m = backend_of(columns), columns.shape[-1]
    diagonal = backend.xp.maximum(_evened(l2, m), jitter)
    soft = columns / diagonal
    inner = soft.mT @ columns + backend.eye(m, columns.dtype)
    return sides / diagonal - soft @ backend.linear_solve(inner, soft.mT @ sides)


def _evened(l2: Array, m: int) -> Array:
    """Solving on the side of m rows, a few columns whose ridge is far lighter than the rest would
    round the step by the square of that ratio. So they are damped, until later steps."""
    xp = backend_of(l2).xp
    usual = xp.sort(clamp(l2, 1.0), axis=-2, stable=False)[..., 2 * m, None, :]
    return xp.maximum(l2, 64 * epsilon(l2.dtype) ** 0.5 * usual)


def by_svd(rounding: Array, columns: Array, l2: Array | None, active: Array, sides: Array) -> Array:
    """A pull within its `rounding` moves nothing along directions that the data do not hold."""
    backend, eps = backend_of(columns), epsilon(columns.dtype)
    xp, (columns, unit) = backend.xp, _with_ridge(columns, l2, active)
    basis, values, _ = svd(columns / unit)
    squares, parts = values**2, basis.mT @ (sides / unit)
    # An SVD gives a null direction up to a few dozen roundings of the largest value.
    firm = values > xp.maximum(NOISE_ROUNDINGS * eps * values[..., :1, :], 1.0)
    held, loose = xp.where(firm, parts, 0.0), xp.where(firm, 0.0, parts)
    rest = sides / unit - basis @ held
    # Rounding tilts the null space towards the weak directions, and some of their pull leaks in.
    leak = backend.column_norms(held / backend.safe_divisor(values)) * values[..., :1, :]
    leak = leak * xp.min(unit + 0 * sides, axis=-2, keepdims=True)
    rounding_error = 4 * rounding[..., None] + eps * (32 * backend.column_norms(sides) + 4 * leak)
    real = backend.column_norms(rest * unit)[..., :1] > rounding_error[..., :1]
    rest = xp.where(real, rest - basis @ (loose * squares / (1 + squares)), 0.0)
    return (basis @ (held / (1 + squares)) + rest) / unit


def _with_ridge(columns: Array, l2: Array | None, active: Array) -> tuple[Array, Array | float]:
    """Columns and a unit for each, such that H is their Gram matrix plus the squared units.

    An SVD resolves units only if they are alike, and l2 may be 0 for some columns. So the ridge
    becomes more rows of the data, or where those would be too many, it is nowhere far lighter.
    """
    backend, (size, m), eps = backend_of(columns), columns.shape[-2:], epsilon(columns.dtype)
    xp, jitter = backend.xp, NOISE_ROUNDINGS * eps
    if l2 is None:
        return columns, jitter
    if size <= max(2 * m + 1, RIDGE_ROWS):
        ridge = backend.eye(size, columns.dtype) * xp.where(active, xp.sqrt(l2), 0.0)
        return xp.concat([columns, ridge], axis=-1), jitter * xp.sqrt(1 + l2)
    heaviest = xp.max(xp.where(active, clamp(l2, 1.0), 0.0), axis=-2, keepdims=True)
    return columns, xp.sqrt(xp.maximum(_evened(l2, m), jitter * (jitter + heaviest)))
