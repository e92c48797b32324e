"""The Newton step on a set of columns: by their Gram matrix, or if that is too weak, their SVD.

Each lane has columns (size, m) of its own. Its Hessian is H = columns columnsᵀ + diag(l2). A lift
at the level of rounding keeps H regular. Where the columns are dependent, a step is then long and
lies in their null space, so that it ends where a coefficient reaches zero.
"""

from collections.abc import Callable

from ..._backends import Array, Backend, backend_of

Solver = Callable[[Array, Array], tuple[Array, Array]]
"""From which columns are active and a pull, to H⁻¹ pull on those and about the norm of H⁻¹."""


def norms(backend: Backend, rows: Array) -> Array:
    return backend.xp.sqrt(backend.xp.linalg.vecdot(rows, rows))[..., None]


def quick_lift(columns: Array, size: int) -> float:
    """The lift of `quick_solver`. It damps the step along any direction that is as weak."""
    rounding = backend_of(columns).eps(columns.dtype) * (8 + 2 * size)
    return rounding if _is_direct(columns, size) else 16 * rounding


def quick_solver(columns: Array, l2: Array | None) -> Solver:
    backend, (size, m) = backend_of(columns), columns.shape[-2:]
    xp, diagonal = backend.xp, _diagonal(columns, l2, quick_lift(columns, size))
    if _is_direct(columns, size):
        identity = backend.eye(size, columns.dtype)
        hessian = columns @ columns.mT + identity * diagonal

        def directly(active: Array, sides: Array) -> Array:
            return backend.linear_solve(xp.where(active & active.mT, hessian, identity), sides)

        return _probing(directly)

    def by_woodbury(active: Array, sides: Array) -> Array:
        soft = columns * xp.where(active, 1 / diagonal, 0.0)
        inner = soft.mT @ columns + backend.eye(m, columns.dtype)
        return sides / diagonal - soft @ backend.linear_solve(inner, soft.mT @ sides)

    return _probing(by_woodbury)


def careful_solver(columns: Array, l2: Array | None, rounding: Array) -> Solver:
    """A pull within its `rounding` moves nothing along directions that the data do not hold."""
    backend = backend_of(columns)
    xp, eps = backend.xp, backend.eps(columns.dtype)
    root = xp.sqrt(_diagonal(columns, l2, (64 * eps) ** 2))  # in these units, the diagonal is 1

    def solve(active: Array, sides: Array) -> Array:
        scaled = xp.where(active & xp.isfinite(columns), columns / root, 0.0)
        basis, values, _ = backend.svd(scaled)
        squares, along = values[..., None] ** 2, basis.mT @ (sides / root)
        held, loose = xp.where(squares > 1, along, 0.0), xp.where(squares > 1, 0.0, along)
        rest = sides / root - basis @ held
        blur = 4 * rounding[..., None] + 32 * eps * backend.column_norms(sides)
        real = backend.column_norms(rest * root)[..., :1] > blur[..., :1]
        rest = xp.where(real, rest - basis @ (loose * squares / (1 + squares)), 0.0)
        return xp.where(active, (basis @ (held / (1 + squares)) + rest) / root, 0.0)

    return _probing(solve)


def _is_direct(columns: Array, size: int) -> bool:
    """Whether to solve on the side of the columns, and not on that of the rows."""
    return size <= 2 * columns.shape[-1] + 1


def _diagonal(columns: Array, l2: Array | None, lift: float) -> Array:
    backend = backend_of(columns)
    lifts = backend.full((columns.shape[-2], 1), lift, columns.dtype)
    return lifts if l2 is None else backend.xp.maximum(lifts, l2[..., None])


def _probing(solve: Callable[[Array, Array], Array]) -> Solver:
    """A second right side, with no pattern to it, finds the weak directions."""

    def solver(active: Array, pull: Array) -> tuple[Array, Array]:
        backend = backend_of(pull)
        xp = backend.xp
        probe = xp.cos(backend.cast(backend.arange(pull.shape[-1]), pull.dtype) ** 2)
        sides = xp.concat([pull[..., None], xp.where(active, probe, 0.0)[..., None]], axis=-1)
        found = solve(active[..., None], sides)
        return found[..., 0], 4 * norms(backend, found[..., 1])

    return solver
