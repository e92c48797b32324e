"""Two-stage least squares: regress X on the instruments, and then y on that fit of X."""

import numpy as np

from .._backends import surely, updated
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._compress.sources import require_room
from .._compress.totals import best_intercept, column_noise
from .._errors import NO_ROWS, counted, listed
from .._fitting.aliasing import drops_aliased, warn_of_aliased, without_aliased
from .._fitting.request import Request
from .._model.instruments import Instruments, Roles
from .._model.model import LinearModel
from .._progress import log
from .._solvers.direct.system import System
from .._solvers.solution import Solution, solution_of
from .read import features_alone, instrument_names
from .refinement import refined
from .stages import Stages, columns_at, factored, regression, stages_of

_NO_GRADIENT = "a fit with instruments"


def fit_instrumented(request: Request) -> LinearModel:
    backend, roles = request.backend, request.roles
    assert roles is not None
    log.debug("solver: two-stage least squares")
    compressed = _compressed(request, roles)
    if drops_aliased(request):
        request = without_aliased(
            request, backend.call(regression, compressed, range(roles.features))
        )
        compressed = _compressed(request, roles) if request.aliased else compressed
    solution = backend.call(two_stage_least_squares, request, compressed)
    warn_of_aliased(request)
    model = request._replace(layout=features_alone(request.layout, roles)).model(solution)
    return updated(
        model, _statistics=updated(model._statistics, instruments=Instruments(compressed, roles))
    )


def two_stage_least_squares(request: Request, compressed: Compressed) -> Solution:
    rows, roles, centred = request.require_rows("2SLS"), request.roles, request.objective.intercept
    assert roles is not None
    stages = stages_of(compressed, roles, centred)
    second = factored(stages.second)
    _require_excluded(request, stages.data, roles)
    _require_identified(stages, second, roles)

    coef = refined(second.inverse.coef(), rows, compressed, stages, second, centred)
    line = coef, best_intercept(stages.second, coef, centred)
    solution = solution_of(stages.second, line, second.y_size, intercept=centred)
    facts = {"rank": second.inverse.rank, "involved": second.inverse.involved}
    return updated(solution, statistics=stages.second, residual=stages.residual(coef), **facts)


def _compressed(request: Request, roles: Roles) -> Compressed:
    rows, backend = request.require_rows("2SLS"), request.backend
    require_room(rows)
    compressed = backend.call_opaque(compress_strictly, rows, gradient=_NO_GRADIENT)
    request.require_valid(compressed.usable)
    if (n := int(compressed.n_rows)) <= roles.columns:
        raise ValueError(
            NO_ROWS
            if not n
            else f"{counted(n, 'row')} are too few for {roles.columns} features and instruments. "
            "Use fewer of those, or more rows."
        )
    return updated(compressed, layout=request.layout)


def _require_excluded(request: Request, data: Compressed, roles: Roles) -> None:
    """Refuse an instrument that holds nothing but the controls, the effects and rounding."""
    backend, left = data.backend, data.backend.column_norms(data.factor)
    noise = column_noise(data, left, centred=True)[0]
    left, allowed = (columns_at(row, roles.excluded) for row in (left, noise))
    if roles.controls:
        system = factored(regression(data, roles.controls, roles.excluded))
        allowed = allowed + columns_at(noise, roles.controls) @ abs(system.inverse.coef())
        left = system.residual
    names = instrument_names(request.layout, roles)
    idle = backend.to_host(left <= allowed)[0]
    dummies = np.array([str(name).endswith("]") or "]:" in str(name) for name in names])
    idle = idle & ~(dummies & (dummies & ~idle).any())  # such as empty cells of an interaction
    if explained := [names[j] for j in np.flatnonzero(idle)]:
        others = "the controls or the absorbed effects" if request.absorbed else "the controls"
        subject = "Each of the instruments" if explained[1:] else "The instrument"
        raise ValueError(
            f"{subject} {listed(explained)} is constant, or explained by {others}, so it adds "
            "nothing to them. Leave it out, or remove what explains it."
        )


def _require_identified(stages: Stages, second: System, roles: Roles) -> None:
    if surely(second.inverse.rank < roles.features):
        own = factored(regression(stages.data, range(roles.features)))
        if surely(second.inverse.rank < own.inverse.rank):
            raise ValueError(
                "There are too few instruments: they repeat each other, or some combination of "
                "the endogenous columns has no correlation with them. Add an instrument that "
                "moves it."
            )
