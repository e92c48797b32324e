"""`infer`: standard errors, tests and intervals for a fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backends import NUMPY, ArrayLike, backend_of, is_array, public, read, updated
from .._compress.sources import require_room
from .._effects.within import Within, demeaned
from .._fitting.request import Request
from .._inputs.frames import pandas_index
from .._inputs.labels import factorize
from .._inputs.options import RowLabels
from .._inputs.problem import Problem, named_columns
from .._model.effects import given_again
from .._model.model import LinearModel
from .._objective.penalty import Objective
from .._solvers.direct.least_squares import solve_least_squares
from .by_group import errors_by_group
from .clusters import Clusters, read_clusters
from .counts import require_whole_weights
from .errors import Errors
from .inference import Inference
from .influence import Whitened
from .nan_causes import warn_if_exact, warn_of_leverage, warn_of_lost_errors
from .refusals import require_errors, require_options, require_rows, require_suitable, require_times
from .robust import robust_errors
from .same_rows import fitted_rows
from .sandwich import clustered, heteroskedastic, rounding_floor
from .serial import Panel, read_panel, serial_errors
from .whitening import Whitening


@public
def infer(
    model: LinearModel,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    cov: str = "classical",
    clusters: ArrayLike | None = None,
    lags: int | None = None,
    level: float = 0.95,
    *,
    absorb: RowLabels | None = None,
    groups: ArrayLike | None = None,
    counts: bool = False,
    times: ArrayLike | None = None,
    units: RowLabels | None = None,
) -> Inference:
    """Standard errors, p-values and intervals for a least-squares, Huber or quantile fit.

    Parameters
    ----------
    model : LinearModel
    X, y, weights : optional
        The data that the model was fitted on. You need them for robust errors, for `leverage` and
        `cooks`, and for Huber and quantile fits. For a model of a formula, pass the frame alone.
        `weights`, `clusters`, `groups`, `times` and `units` may name columns of a frame.
    cov : str, default "classical"
        "HC0" to "HC3" are robust to heteroskedasticity, "HAC" (Newey-West) to autocorrelation too,
        "DK" (Driscoll-Kraay) also to correlation between the units of a panel, and "cluster" to
        correlation within clusters. For a Huber or quantile fit, the default is already robust to
        heteroskedasticity, and "cluster" is the only other choice.
    clusters : array of shape (n,), or a pair of those, optional
        For "cluster": a label for each row, or two sets of labels.
    lags : int, optional
        For "HAC" and "DK". By default, with T periods, `floor(4 * (T / 100) ** (2 / 9))` for one
        series and `floor(T ** 0.25)` for a panel.
    level : float, default 0.95
        The confidence level of intervals.
    absorb : optional
        For a model with fixed effects, the labels of the rows, as for `fit`. Leave it out if X is
        a frame that has those columns. Such a model has no HC2 or HC3 errors.
    groups : array, list or series of shape (n,), optional
        For a model from `fit_groups`, the labels that it was given. Each group then gets its errors
        from its own rows: classical ones, or "HC0" to "HC3".
    counts : bool, default False
        If true, the weights of the fit are frequency weights, and must be whole numbers. Every
        result is then what it would be if each row were repeated that many times.
    times : array of shape (n,), optional
        For "HAC" and "DK": the date or number of each row's period. The rows may then be in any
        order, with gaps. "DK" needs it, and so does "HAC" with fixed effects.
    units : array of shape (n,), optional
        For "HAC" on a panel: the label of each row's unit. Only rows of one unit are correlated.

    Returns
    -------
    Inference

    Raises
    ------
    ValueError
        If the fit had a penalty, bounds or a loss of your own, or was made on other data.

    Warns
    -----
    RuntimeWarning
        If the fit is exact, or some errors cannot be estimated. Those are NaN.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(400, coef=[2, 0])
    >>> alr.infer(alr.fit(X, y), X, y, cov="HC3").stderr.round(2)
    array([0.05, 0.05, 0.05])
    """
    model = model._with_statistics() if isinstance(model, LinearModel) else model
    require_errors(model, has_rows=X is not None)
    if X is not None:
        named = {"weights": weights, "clusters": clusters, "groups": groups}
        X, (weights, clusters, groups, times, units) = named_columns(
            X, y, model._layout, **named, times=times, units=units
        )
    require_options(cov, clusters, lags, level)
    require_suitable(model, cov, counts, groups is not None)
    require_times(model, cov, times, units)
    require_rows(model, X, y, cov, weights is not None or groups is not None)
    backend = backend_of(model.coef)
    if read(model.coef) is None:
        raise TypeError(
            "infer works on the host, so not under jit, vmap or grad. Return the model, and "
            "infer outside."
        )
    model, rows = backend.detached(model), None

    with np.errstate(all="ignore"):
        if X is None:
            whitening, errors = _classical(model, cov, counts)
        else:
            index, coef = pandas_index(X, y), model._line[0]
            problem, effects = _read_rows(model, X, y, weights, absorb, groups is not None)
            if model._loss._quadratic and model._statistics is None:
                model = _factored(model, problem)
            if counts:
                require_whole_weights(problem.rows)
            sets = read_clusters(clusters, problem.rows, index)
            if not model._loss._quadratic:
                whitening, errors = backend.call(robust_errors, model, problem, sets, counts)
            elif groups is not None:
                whitening, errors = _classical(model, cov, counts)
                labels = factorize(groups, "groups", problem.rows, index)
                errors = backend.call(
                    errors_by_group, errors, problem, whitening, coef, labels, index
                )
            else:
                whitening, errors = _classical(model, cov, counts)
                rows = backend.call(fitted_rows, problem.rows, whitening, coef, problem)
                panel = read_panel(times, units, cov, problem.rows, index)
                errors = backend.call(
                    _sandwich, errors, rows, whitening, sets, lags, panel, index, effects
                )
                rows = rows.for_influence()
        if errors.meat is not None:
            errors = errors._replace(floor=rounding_floor(errors.meat, whitening))
        result = Inference(model, whitening, errors, float(level), rows)
        solved = np.isfinite(result._line[1])
        warn_if_exact(whitening.exact & solved)
        if result._variances is not None and NUMPY.any(result._variances <= errors.floor):
            wanted = solved & ~whitening.exact
            warn_of_lost_errors(errors, result._variances, wanted, result.names)
        return result


def _read_rows(
    model: LinearModel, X: Any, y: Any, weights: Any, absorb: Any, grouped: bool
) -> tuple[Problem, Within | None]:
    """The rows, less any effects that the model absorbed; and those effects."""
    backend, given = backend_of(model.coef), None
    if is_array(X) and X.ndim < 3 and backend_of(X).shards(X) > 1:
        raise ValueError("infer needs the rows on one device. Gather them, or call infer(model).")
    if model._categories or absorb is not None:
        X, given = given_again(model, X, absorb)
    problem = model._read_rows(X, y, weights)
    if problem.rows.batch != (() if grouped else model._batch):
        raise ValueError(
            f"The model has leading axes {model._batch} and X has {problem.rows.batch}. Pass "
            "model[i] with its own rows, or for fit_groups all the rows and groups=."
        )
    problem = problem._replace(rows=backend.detached(problem.rows))
    if given is None:
        return problem, None
    effects = backend.call(demeaned, problem, given)
    return problem._replace(rows=effects.rows), effects


def _factored(model: LinearModel, problem: Problem) -> LinearModel:
    """With the factor of sparse rows that the fit solved by iteration."""
    (rows, layout), objective = problem, Objective(intercept=model._fit_intercept)
    require_room(rows)
    solution = rows.backend.call(solve_least_squares, rows, objective)
    request = Request(rows, layout, objective, model._missing, {})
    return updated(model, _statistics=request.model(solution)._statistics)


def _classical(model: LinearModel, cov: str, counts: bool) -> tuple[Whitening, Errors]:
    """What the factor of a least-squares fit tells. Other kinds of errors start from it."""
    assert model._statistics is not None
    to_host = backend_of(model.coef).to_host
    descended = None if model.history is None else to_host(model._line[0]).copy()
    whitening = Whitening(model._statistics, model._fit_intercept, descended, counts)
    return whitening, Errors(cov, None, whitening.identified, whitening.df)


def _sandwich(
    errors: Errors,
    rows: Whitened,
    whitening: Whitening,
    clusters: Clusters,
    lags: int | None,
    panel: Panel | None,
    index: Any,
    effects: Within | None,
) -> Errors:
    """The errors of least squares, with the meat of their kind."""
    if errors.kind == "classical":
        return errors
    rows = rows.with_scores(rows.residual)
    if errors.kind == "cluster":
        return clustered(errors, rows, whitening, clusters, effects)
    if errors.kind in ("HAC", "DK"):
        return serial_errors(errors, rows, whitening, lags, panel, effects)
    meat, unknown, pinned = heteroskedastic(rows, whitening, errors.kind)
    warn_of_leverage(errors.kind, np.nonzero(pinned)[-1], index)
    return errors._replace(meat=meat, known=errors.known & ~unknown)
