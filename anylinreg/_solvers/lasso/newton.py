"""The Newton step on a set of columns: by their Gram matrix, or if that is too weak, their SVD.

Each lane has columns (size, m) of its own. Its Hessian is H = columns columnsᵀ + diag(l2). A lift
at the level of rounding keeps H regular. Where the columns are dependent, a step is then long and
lies in their null space, so that it ends where a coefficient reaches zero.
"""

from collections.abc import Callable
from functools import partial

from ..._backends import Array, backend_of, epsilon
from ..._matrix.elementary import svd
from ..._tolerances import NOISE_ROUNDINGS

Solver = Callable[[Array, Array], Array]
"""From which columns are active and some right sides, to H⁻¹ sides on those columns."""


def norms(rows: Array) -> Array:
    xp = backend_of(rows).xp
    return xp.sqrt(xp.linalg.vecdot(rows, rows))[..., None]


def newton_step(solve: Solver, active: Array, pull: Array) -> tuple[Array, Array]:
    """H⁻¹ pull, and about the norm of H⁻¹, which a second side with no pattern to it finds."""
    backend = backend_of(pull)
    xp = backend.xp
    probe = xp.cos(backend.cast(backend.arange(pull.shape[-1]), pull.dtype) ** 2)
    sides = xp.concat([pull[..., None], xp.where(active, probe, 0.0)[..., None]], axis=-1)
    found = solve(active[..., None], sides)
    return found[..., 0], 4 * norms(found[..., 1])


def quick_lift(columns: Array, size: int) -> float:
    """The lift of `quick_solver`. It damps the step along any direction that is as weak."""
    rounding = epsilon(columns.dtype) * (8 + 2 * size)
    return rounding if _is_direct(columns, size) else 16 * rounding


def quick_solver(columns: Array, l2: Array | None) -> Solver:
    size = columns.shape[-2]
    diagonal = _diagonal(columns, l2, quick_lift(columns, size))
    if not _is_direct(columns, size):
        return partial(_by_woodbury, columns, diagonal)
    identity = backend_of(columns).eye(size, columns.dtype)
    return partial(_directly, columns @ columns.mT + identity * diagonal, identity)


def careful_solver(columns: Array, l2: Array | None, rounding: Array) -> Solver:
    """A pull within its `rounding` moves nothing along directions that the data do not hold."""
    diagonal = _diagonal(columns, l2, (NOISE_ROUNDINGS * epsilon(columns.dtype)) ** 2)
    return partial(_by_svd, columns, diagonal**0.5, rounding)


def _directly(hessian: Array, identity: Array, active: Array, sides: Array) -> Array:
    backend = backend_of(sides)
    return backend.linear_solve(backend.xp.where(active & active.mT, hessian, identity), sides)


def _by_woodbury(columns: Array, diagonal: Array, active: Array, sides: Array) -> Array:
    backend = backend_of(sides)
    soft = columns * backend.xp.where(active, 1 / diagonal, 0.0)
    inner = soft.mT @ columns + backend.eye(columns.shape[-1], columns.dtype)
    return sides / diagonal - soft @ backend.linear_solve(inner, soft.mT @ sides)


def _by_svd(columns: Array, unit: Array, rounding: Array, active: Array, sides: Array) -> Array:
    """In this `unit`, the diagonal that is added to the Gram matrix is 1."""
    backend = backend_of(sides)
    xp = backend.xp
    basis, values, _ = svd(xp.where(active, columns / unit, 0.0))
    squares, along = values**2, basis.mT @ (sides / unit)
    held, loose = xp.where(squares > 1, along, 0.0), xp.where(squares > 1, 0.0, along)
    rest = sides / unit - basis @ held
    blur = 4 * rounding[..., None] + 32 * epsilon(columns.dtype) * backend.column_norms(sides)
    real = backend.column_norms(rest * unit)[..., :1] > blur[..., :1]
    rest = xp.where(real, rest - basis @ (loose * squares / (1 + squares)), 0.0)
    return xp.where(active, (basis @ (held / (1 + squares)) + rest) / unit, 0.0)


def _is_direct(columns: Array, size: int) -> bool:
    """Whether to solve on the side of the columns, and not on that of the rows."""
    return size <= 2 * columns.shape[-1] + 1


def _diagonal(columns: Array, l2: Array | None, lift: float) -> Array:
    backend = backend_of(columns)
    lifts = backend.full((columns.shape[-2], 1), lift, columns.dtype)
    return lifts if l2 is None else backend.xp.maximum(lifts, l2[..., None])
