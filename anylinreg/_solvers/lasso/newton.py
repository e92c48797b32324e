"""The Newton step on a set of columns, and the solvers for sets that a tableau does not suit.

The Hessian is H = columns columnsᵀ + diag(l2). A lift at the level of rounding keeps it regular.
Where the columns are dependent, a step is then long and lies in their null space, so that it ends
where a coefficient reaches zero.
"""

from collections.abc import Callable

from ..._backends import Array, backend_of, epsilon
from ..._matrix.elementary import svd
from ..._tolerances import NOISE_ROUNDINGS
from .lanes import Lanes, norms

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


def by_woodbury(lanes: Lanes, lift: float, active: Array, sides: Array) -> Array:
    """On the side of the rows, for an elastic net that has far more columns."""
    backend, columns = lanes.backend, lanes.columns[..., None, :, :]
    diagonal = _diagonal(lanes, lift)
    soft = columns * backend.xp.where(active[..., None], 1 / diagonal, 0.0)
    inner = soft.mT @ columns + backend.eye(columns.shape[-1], columns.dtype)
    return (sides.mT / diagonal - soft @ backend.linear_solve(inner, (sides @ soft).mT)).mT


def by_svd(lanes: Lanes, rounding: Array, active: Array, sides: Array) -> Array:
    """A pull within its `rounding` moves nothing along directions that the data do not hold."""
    backend, eps = lanes.backend, epsilon(sides.dtype)
    xp, active, sides = backend.xp, active[..., None], sides.mT
    unit = _diagonal(lanes, (NOISE_ROUNDINGS * eps) ** 2) ** 0.5  # in which that diagonal is 1
    basis, values, _ = svd(xp.where(active, lanes.columns[..., None, :, :] / unit, 0.0))
    squares, along = values**2, basis.mT @ (sides / unit)
    held, loose = xp.where(squares > 1, along, 0.0), xp.where(squares > 1, 0.0, along)
    rest = sides / unit - basis @ held
    blur = 4 * rounding[..., None] + 32 * eps * backend.column_norms(sides)
    real = backend.column_norms(rest * unit)[..., :1] > blur[..., :1]
    rest = xp.where(real, rest - basis @ (loose * squares / (1 + squares)), 0.0)
    return xp.where(active, (basis @ (held / (1 + squares)) + rest) / unit, 0.0).mT


def _diagonal(lanes: Lanes, lift: float) -> Array | float:
    return lift if lanes.l2 is None else lanes.backend.xp.maximum(lanes.l2[..., None], lift)
