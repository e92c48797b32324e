"""The two stages, as small problems from one factor of `[X, Z]` and y.

With Q an orthonormal basis of the controls and the excluded instruments, the first stage's fit of X
is `Q QᵀX`. So the second stage regresses `Qᵀy` on `QᵀX`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, tree_map, updated
from .._compress.compressed import Compressed
from .._matrix.factoring import triangular
from .._model.instruments import Roles
from .._objective.penalty import Objective
from .._solvers.direct.factorize import factorize
from .._solvers.direct.system import System
from .._solvers.small import small_problem


class Stages(NamedTuple):
    data: Compressed
    """Of `[X, Z]` and y. If they are not centred, its factor is about the origin, with means 0."""
    first: Compressed
    """The endogenous columns on the controls and the excluded instruments."""
    first_system: System
    Q: Array
    basis: Array
    """(columns, instruments): Q is `[X, Z] @ basis`."""
    fitted: Array
    """(columns, features): the fitted X is `[X, Z] @ fitted`."""
    second: Compressed

    def residuals(self, coef: Array) -> Array:
        """`y - X @ coef` in the rows of the factor, with X itself and not its fit."""
        return self.data.targets - self.data.factor[:, : coef.shape[0]] @ coef

    def residual(self, coef: Array) -> Array:
        """Its root mean square over all the rows."""
        backend = self.data.backend
        return backend.xp.hypot(backend.column_norms(self.residuals(coef)), self.data.leftover)


def stages_of(compressed: Compressed, roles: Roles, centred: bool) -> Stages:
    backend, data = compressed.backend, compressed if centred else _about_origin(compressed)
    xp, instruments = backend.xp, roles.controls + roles.excluded
    first = regression(data, instruments, roles.endogenous)
    system = factored(first)
    identity = backend.eye(roles.columns, data.factor.dtype)
    basis = columns_at(identity, instruments) @ system.inverse.explicit_basis()
    Q = data.factor @ basis

    X = data.factor[:, : roles.features]
    hidden = backend.column_norms(data.targets - Q @ (Q.mT @ data.targets))
    factor, targets, leftover = triangular(
        Q.mT @ X, Q.mT @ data.targets, xp.hypot(data.leftover, hidden)
    )
    # A fitted column has the rounding of the whole column, and that of the first stage.
    second = regression(data, range(roles.features))
    shrunk = backend.column_norms(X) / backend.safe_divisor(backend.column_norms(factor))
    rounding = xp.maximum(second.rounding, data.eps + system.inverse.error / 16) * shrunk
    is_fitted = backend.from_host(np.isin(np.arange(roles.features), roles.endogenous))
    rounding = xp.where(is_fitted, rounding, second.rounding)
    second = updated(second, factor=factor, targets=targets, leftover=leftover, rounding=rounding)

    predicted = columns_at(identity, instruments) @ system.inverse.coef()
    predicted = predicted @ columns_at(identity[: roles.features, :], roles.endogenous).mT
    fitted = xp.where(is_fitted, predicted, identity[:, : roles.features])
    return Stages(data, first, system, Q, basis, fitted, second)


def regression(
    data: Compressed, columns: Sequence[int], targets: Sequence[int] | None = None
) -> Compressed:
    """Of y, or else of the columns `targets`, on some columns."""
    if targets is not None:
        y, y_mean = tree_map(lambda v: columns_at(v, targets), (data.factor, data.x_mean))
        data = updated(data, targets=y, y_mean=y_mean, leftover=0 * y_mean[0])
    by_column = data.factor, data.x_mean, data.rounding
    X, x_mean, rounding = tree_map(lambda v: columns_at(v, columns), by_column)
    X, y, leftover = triangular(X, data.targets, data.leftover)
    return updated(data, factor=X, targets=y, leftover=leftover, x_mean=x_mean, rounding=rounding)


def factored(stage: Compressed) -> System:
    """A stage is centred; or else its means are 0, so centring changes nothing."""
    return factorize(stage, Objective())


def columns_at(values: Array, places: Sequence[int]) -> Array:
    backend = backend_of(values)
    return backend.xp.take(values, backend.from_host(np.array(places, np.intp)), axis=-1)


def _about_origin(compressed: Compressed) -> Compressed:
    problem = small_problem(compressed, Objective(intercept=False))
    X, y, leftover = problem.X, problem.y, problem.leftover
    x_mean, y_mean = tree_map(lambda mean: 0 * mean, (compressed.x_mean, compressed.y_mean))
    return updated(compressed, factor=X, targets=y, leftover=leftover, x_mean=x_mean, y_mean=y_mean)
