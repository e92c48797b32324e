"""From a model, and perhaps its rows, to its `Inference`."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, backend_of, updated
from .._compress.sources import require_room
from .._effects.within import Within
from .._fitting.request import Request
from .._inputs.labels import factorize
from .._inputs.problem import Problem
from .._model.model import LinearModel
from .._objective.penalty import Objective
from .._solvers.direct.least_squares import solve_least_squares
from .blocks import Blocks, errors_of_blocks
from .by_group import errors_by_group
from .clusters import read_clusters
from .counts import require_whole_weights
from .errors import Errors
from .inference import Inference
from .influence import Whitened
from .instrumented import Instrumented, InstrumentedWhitening
from .nan_causes import warn_if_exact, warn_of_leverage, warn_of_lost_errors
from .robust import robust_errors
from .same_rows import fitted_rows
from .sandwich import clustered, heteroskedastic, rounding_floor
from .serial import read_panel, serial_errors
from .whitening import Whitening


class Asked(NamedTuple):
    """The options of `infer`, with names of columns looked up."""

    cov: str
    clusters: Any
    lags: int | None
    level: float
    groups: Any
    counts: bool
    times: Any
    units: Any


class FittedRows(NamedTuple):
    problem: Problem
    """Less any effects, and with any instruments after the features."""
    effects: Within | None
    index: Any
    """That of pandas, if any."""


def inference_of(
    model: LinearModel, asked: Asked, given: FittedRows | None, blocks: Blocks | None = None
) -> Inference:
    backend, rows = backend_of(model.coef), None
    if given is not None:
        problem, index = given.problem, given.index
        problem = problem._replace(rows=updated(problem.rows, X=model._as_fitted(problem.rows.X)))
        if model._loss._quadratic and model._statistics is None:
            model = _factored(model, problem)
        if asked.counts:
            require_whole_weights(problem.rows)
        meat = _Meat(asked, given)
    stages = model._instruments and backend.call(Instrumented, model, asked.counts)

    if not model._loss._quadratic:
        whitening, errors = backend.call(robust_errors, model, problem, meat.clusters, asked.counts)
    else:
        whitening, errors = _classical(model, asked)
        if asked.groups is not None:
            labels = factorize(asked.groups, "groups", problem.rows, index)
            errors = backend.call(
                errors_by_group, errors, problem, whitening, model._line[0], labels, index
            )
        elif blocks is not None:
            errors = errors_of_blocks(errors, whitening, blocks)
        elif given is not None and stages:
            errors = backend.call(
                meat, errors, backend.call(stages.second_rows, problem, whitening), whitening
            )
        elif given is not None:
            rows = backend.call(fitted_rows, problem.rows, whitening, model._line[0], problem)
            errors, rows = backend.call(meat, errors, rows, whitening), rows.for_influence()
    result = Inference(model, whitening, _with_floor(errors, whitening), asked.level, rows)

    if stages:
        first = Errors(asked.cov, None, stages.whitening.identified, stages.whitening.df)
        if asked.cov != "classical":
            first = backend.call(
                meat, first, backend.call(stages.first_rows, problem), stages.whitening
            )
        result.first_stage = stages.first_stage(_with_floor(first, stages.whitening), result)
        result.wu_hausman, result.sargan = stages.wu_hausman(result), stages.sargan(result)
    _warn_of_nan(result)
    return result


class _Meat:
    """Gives errors of least squares the meat of their kind."""

    def __init__(self, asked: Asked, given: FittedRows) -> None:
        rows, self.effects, self.index = given.problem.rows, given.effects, given.index
        self.lags, self.clusters = asked.lags, read_clusters(asked.clusters, rows, given.index)
        self.panel = read_panel(asked.times, asked.units, asked.cov, rows, given.index)

    def __call__(self, errors: Errors, rows: Whitened, whitening: Whitening) -> Errors:
        if errors.kind == "classical":
            return errors
        rows = rows.with_scores(rows.residual)
        if errors.kind == "cluster":
            return clustered(errors, rows, whitening, self.clusters, self.effects)
        if errors.kind in ("HAC", "DK"):
            return serial_errors(errors, rows, whitening, self.lags, self.panel, self.effects)
        meat, unknown, pinned = heteroskedastic(rows, whitening, errors.kind)
        warn_of_leverage(errors.kind, np.nonzero(pinned)[-1], self.index)
        return errors._replace(meat=meat, known=errors.known & ~unknown)


def _factored(model: LinearModel, problem: Problem) -> LinearModel:
    """With the factor of sparse rows that the fit solved by iteration."""
    (rows, layout), objective = problem, Objective(intercept=model._fit_intercept)
    require_room(rows)
    solution = rows.backend.call(solve_least_squares, rows, objective)
    request = Request(rows, layout, objective, model._missing, {})
    return updated(model, _statistics=request.model(solution)._statistics)


def _classical(model: LinearModel, asked: Asked) -> tuple[Whitening, Errors]:
    """What the factor of a least-squares fit tells. Other kinds of errors start from it."""
    assert model._statistics is not None
    to_host, kind = (
        backend_of(model.coef).to_host,
        InstrumentedWhitening if model._instruments else Whitening,
    )
    descended = None if model.history is None else to_host(model._line[0]).copy()
    whitening = kind(model._statistics, model._fit_intercept, descended, asked.counts)
    errors = Errors(asked.cov, None, whitening.identified, whitening.df)
    return whitening, errors._replace(
        method="Two-stage least squares"
    ) if model._instruments else errors


def _with_floor(errors: Errors, whitening: Whitening) -> Errors:
    return (
        errors
        if errors.meat is None
        else errors._replace(floor=rounding_floor(errors.meat, whitening))
    )


def _warn_of_nan(result: Inference) -> None:
    errors, exact, solved = result._errors, result._whitening.exact, np.isfinite(result._line[1])
    warn_if_exact(exact & solved)
    if result._variances is not None and NUMPY.any(result._variances <= errors.floor):
        warn_of_lost_errors(errors, result._variances, solved & ~exact, result.names)
