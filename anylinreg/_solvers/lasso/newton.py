"""The Newton step on a set of columns, and the solvers for sets that a tableau does not suit.

The Hessian is H = columns columnsᵀ + diag(l2). A lift at the level of rounding keeps it regular.
Where the columns are dependent, a step is then long and lies in their null space, so that it ends
where a coefficient reaches zero.
"""

from collections.abc import Callable

from ..._backends import Array, backend_of, epsilon
from ..._matrix.elementary import clamp, pick_rows, svd
from ..._tolerances import NOISE_ROUNDINGS, RIDGE_ROWS
from .lanes import Lanes, along, flagged_first, norms, spread

Solver = Callable[[Array, Array], Array]
"""From which columns are active and some right sides as rows, to H⁻¹ sides on those columns."""


def newton_step(solve: Solver, active: Array, pull: Array) -> tuple[Array, Array]:
    """H⁻¹ pull, and about the norm of H⁻¹, which a second side with no pattern to it finds."""
    backend = backend_of(pull)
    xp = backend.xp
    probe = xp.cos(backend.cast(backend.arange(pull.shape[-1]), pull.dtype) ** 2)
    sides = xp.concat([pull[..., None, :], xp.where(active, probe, 0.0)[..., None, :]], axis=-2)
    found = solve(active, sides)
    return found[..., 0, :], 4 * norms(found[..., 1, :])


def on_active(
    solve: Callable[..., Array], lanes: Lanes, size: int, active: Array, sides: Array
) -> Array:
    """`solve(columns, l2, active, sides)`, with at most `size` active columns gathered for each
    lane. The last three have a row for each of those."""
    xp, index = lanes.backend.xp, flagged_first(active)[..., :size]
    l2 = None if lanes.l2 is None else along(lanes.l2, index)[..., None]
    real, sides = along(active, index)[..., None], along(sides, index[..., None, :]).mT
    found = solve(xp.where(real, pick_rows(lanes.columns, index), 0.0), l2, real, sides)
    return spread(found.mT, active[..., None, :], 0.0)


def by_gram(lift: float, columns: Array, l2: Array | None, active: Array, sides: Array) -> Array:
    backend = backend_of(columns)
    added = lift if l2 is None else backend.xp.maximum(l2, lift)
    identity = backend.eye(columns.shape[-2], columns.dtype)
    return backend.linear_solve(columns @ columns.mT + identity * added, sides)


def by_woodbury(lift: float, columns: Array, l2: Array, active: Array, sides: Array) -> Array:
    """On the side of the rows, for an elastic net that has far more columns."""
    backend = backend_of(columns)
    diagonal = backend.xp.maximum(l2, lift)
    soft = columns / diagonal
    inner = soft.mT @ columns + backend.eye(columns.shape[-1], columns.dtype)
    return sides / diagonal - soft @ backend.linear_solve(inner, soft.mT @ sides)


def by_svd(rounding: Array, columns: Array, l2: Array | None, active: Array, sides: Array) -> Array:
    """A pull within its `rounding` moves nothing along directions that the data do not hold."""
    backend, eps = backend_of(columns), epsilon(columns.dtype)
    xp, (columns, unit) = backend.xp, _with_ridge(columns, l2, active)
    basis, values, _ = svd(columns / unit)
    squares, parts = values**2, basis.mT @ (sides / unit)
    held, loose = xp.where(squares > 1, parts, 0.0), xp.where(squares > 1, 0.0, parts)
    rest = sides / unit - basis @ held
    blur = 4 * rounding[..., None] + 32 * eps * backend.column_norms(sides)
    real = backend.column_norms(rest * unit)[..., :1] > blur[..., :1]
    rest = xp.where(real, rest - basis @ (loose * squares / (1 + squares)), 0.0)
    return (basis @ (held / (1 + squares)) + rest) / unit


def _with_ridge(columns: Array, l2: Array | None, active: Array) -> tuple[Array, Array | float]:
    """Columns and a unit for each, such that H is their Gram matrix plus the squared units.

    An SVD resolves units only if they are alike, and l2 may be 0 for some columns. So the ridge
    becomes more rows of the data, or where those would be too many, it is nowhere far lighter.
    """
    backend, (size, m), eps = backend_of(columns), columns.shape[-2:], epsilon(columns.dtype)
    xp, lift = backend.xp, NOISE_ROUNDINGS * eps
    if l2 is None:
        return columns, lift
    if size <= max(2 * m + 1, RIDGE_ROWS):
        ridge = backend.eye(size, columns.dtype) * xp.where(active, xp.sqrt(l2), 0.0)
        return xp.concat([columns, ridge], axis=-1), lift * xp.sqrt(1 + l2)
    heaviest = xp.max(xp.where(active, clamp(l2, 1.0), 0.0), axis=-2, keepdims=True)
    return columns, xp.sqrt(xp.maximum(l2, lift * (lift + heaviest)))
