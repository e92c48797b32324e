"""`infer`: standard errors, tests and intervals for a fit."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .._backends import ArrayLike, backend_of, is_array, public, read
from .._compress.sources import are_blocks
from .._effects.absorb import with_effects
from .._effects.within import demeaned
from .._fitting.request import Options
from .._inference.blocks import Blocks
from .._inference.estimate import Asked, FittedRows, inference_of
from .._inference.inference import Inference
from .._inference.refusals import (
    require_errors,
    require_options,
    require_rows,
    require_suitable,
    require_times,
)
from .._inputs.categories import numeric
from .._inputs.columns import read_table
from .._inputs.frames import column_names_of, pandas_index, require_aligned, wrapped
from .._inputs.labels import with_nulls
from .._inputs.layout import Layout
from .._inputs.options import Missing, RowLabels
from .._inputs.problem import Problem, named_columns, names_in, read_problem
from .._instruments.read import read_again
from .._model.effects import given_again
from .._model.model import LinearModel
from .._objective.losses import Loss, Squared
from .fit import fit_request, read_fit


@public
def infer(
    model: LinearModel | str,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    cov: str | None = None,
    clusters: ArrayLike | None = None,
    lags: int | None = None,
    level: float = 0.95,
    *,
    absorb: RowLabels | None = None,
    groups: ArrayLike | None = None,
    counts: bool = False,
    times: ArrayLike | None = None,
    units: RowLabels | None = None,
    instruments: ArrayLike | None = None,
    missing: Missing | None = None,
    loss: Loss | None = None,
) -> Inference:
    """Standard errors, p-values and intervals for a least-squares, Huber or quantile fit.

    Parameters
    ----------
    model : LinearModel or str
        A fit; or a formula, to fit the frame X and infer in one call.
    X, y, weights : optional
        The data that the model was fitted on. You need them for robust errors, for `leverage` and
        `cooks`, and for Huber and quantile fits. For a model of a formula, pass the frame alone.
        `weights`, `clusters`, `groups`, `times` and `units` may name columns of a frame. Dask data
        get HC0 to HC3 or clustered errors, in one pass.
    cov : str, optional
        By default "classical", or "cluster" if there are `clusters`.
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
    instruments : array or frame, optional
        Those that were passed to `fit` apart from X. A model with instruments has no HC2 or HC3.
    missing, loss : optional
        With a formula, as for `fit`. `missing="drop"` also drops the rows that have no cluster,
        time or unit.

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
    cov = ("classical" if clusters is None else "cluster") if cov is None else cov
    require_options(cov, clusters, lags, level)
    asked, given = Asked(cov, clusters, lags, float(level), groups, counts, times, units), None
    if isinstance(model, str):
        are_blocks(model, X)  # which it refuses
        if not (y is None and groups is None and column_names_of(X)):
            raise TypeError(
                'A formula takes a frame, and no y or groups, as in infer("y ~ x", frame).'
            )
        options = Options(weights, missing=missing or "raise", loss=loss or Squared())
        model, asked, given = _fit_formula(model, X, options, asked, absorb, instruments)
    elif missing is not None or loss is not None:
        raise TypeError("missing and loss go with a formula. For a model, pass them to fit.")
    model = model._with_statistics() if isinstance(model, LinearModel) else model
    require_errors(model, has_rows=X is not None)
    on_dask = given is None and are_blocks(X, y)
    if X is not None and given is None and not on_dask:
        X, weights, asked = _look_up(X, y, model._layout, weights, asked)
    require_suitable(model, cov, counts, groups is not None)
    require_times(model, cov, times, units)
    require_rows(model, X, y, cov, weights is not None or groups is not None)
    if read(model.coef) is None:
        raise TypeError(
            "infer works on the host, so not under jit, vmap or grad. Return the model, and "
            "infer outside."
        )
    detached = backend_of(model.coef).detached(model)
    with np.errstate(all="ignore"):
        blocks = _read_blocks(detached, X, y, weights, asked) if on_dask else None
        if X is not None and given is None and not on_dask:
            given = _read_rows(detached, X, y, weights, absorb, instruments, groups is not None)
        result = inference_of(detached, asked, given, blocks)
    result.model = model
    return result


def _look_up(
    X: Any, y: Any, fitted: Layout | None, weights: Any, asked: Asked
) -> tuple[Any, Any, Asked]:
    """The options that name columns of the frame. Those leave X."""
    named = {name: getattr(asked, name) for name in ("clusters", "groups", "times", "units")}
    X, (weights, *found) = named_columns(X, y, fitted, weights=weights, **named)
    return X, weights, asked._replace(**dict(zip(named, found, strict=True)))


def _fit_formula(
    formula: str, frame: Any, options: Options, asked: Asked, absorb: Any, instruments: Any
) -> tuple[LinearModel, Asked, FittedRows]:
    """The model, and the rows as the fit has read them."""
    reserved = names_in(frame, options.weights, asked.clusters, asked.times, asked.units)
    _, weights, asked = _look_up(formula, frame, None, options.weights, asked)
    if options.missing == "drop":
        weights = _where_labelled(frame, weights, asked)
    request, effects = read_fit(
        formula,
        frame,
        options._replace(weights=weights),
        absorb,
        instruments=instruments,
        reserved=reserved,
    )
    model = fit_request(request)
    model = model if effects is None else with_effects(model, effects)
    problem = Problem(request.require_rows("infer"), request.layout)
    return model, asked, FittedRows(problem, effects and effects.within, pandas_index(frame))


def _where_labelled(frame: Any, weights: Any, asked: Asked) -> Any:
    """The weights, with 0 for each row that lacks a label which the errors need."""
    n, index = len(wrapped(frame)), pandas_index(frame)
    labels = {"clusters": asked.clusters, "times": asked.times, "units": asked.units}
    nulls = [with_nulls(v, name, n, index)[1] for name, v in labels.items() if v is not None]
    if not np.any(nulls):
        return weights
    require_aligned(X=index, weights=pandas_index(weights))
    weights = (
        1.0
        if weights is None
        else numeric(weights, read_table(weights, "weights"), "weights", None)
    )
    return np.where(np.any(nulls, axis=0), 0, weights)


def _read_blocks(model: LinearModel, X: Any, y: Any, weights: Any, asked: Asked) -> Blocks | None:
    """None for classical errors, which need no pass."""
    plain = model._loss._quadratic and not (model._categories or model._instruments or model._batch)
    if not plain or model._statistics is None or asked.cov in ("HAC", "DK"):
        raise ValueError(
            "Dask data get classical, HC0 to HC3 and clustered errors, for one least-squares fit "
            "without effects or instruments. For others, pass the rows in memory."
        )
    if asked.cov == "classical":
        return None
    sets = asked.clusters
    if getattr(sets, "ndim", 1) == 2:
        sets = [getattr(sets, "iloc", sets)[:, j] for j in range(sets.shape[1])]
    elif not (isinstance(sets, list | tuple) and len(sets) <= 2):
        sets = [] if sets is None else [sets]
    named = dict(zip(("clusters", "the other clusters"), sets, strict=False))
    if sets[2:]:
        raise ValueError(f"clusters must be one or two sets of labels; got {len(sets)}.")
    return Blocks({"X": X, "y": y, "weights": weights, **named}, partial(_read_block, model))


def _read_block(model: LinearModel, X: Any, y: Any, weights: Any, *sets: Any) -> Any:
    fitted, index = model._layout, pandas_index(X, y)
    X, (weights, clusters) = named_columns(X, y, fitted, weights=weights, clusters=sets or None)
    problem = read_problem(X, y, weights, model._missing, fitted=fitted, allow_empty=True)
    model._require_columns(*problem.rows.sizes[1:])
    return problem, clusters, index


def _read_rows(
    model: LinearModel, X: Any, y: Any, weights: Any, absorb: Any, instruments: Any, grouped: bool
) -> FittedRows:
    backend, given, index = backend_of(model.coef), None, pandas_index(X, y)
    if is_array(X) and X.ndim < 3 and backend_of(X).shards(X) > 1:
        raise ValueError("infer needs the rows on one device. Gather them, or call infer(model).")
    if model._categories or absorb is not None:
        X, given = given_again(model, X, absorb)
    if model._instruments is None and instruments is not None:
        raise ValueError("This model has no instruments. Pass them to fit too, with endogenous.")
    problem = (
        read_again(model, X, y, weights, instruments)
        if model._instruments
        else model._read_rows(X, y, weights)
    )
    if problem.rows.batch != (() if grouped else model._batch):
        raise ValueError(
            f"The model has leading axes {model._batch} and X has {problem.rows.batch}. Pass "
            "model[i] with its own rows, or for fit_groups all the rows and groups=."
        )
    problem = problem._replace(rows=backend.detached(problem.rows))
    if given is None:
        return FittedRows(problem, None, index)
    effects = backend.call(demeaned, problem, given)
    return FittedRows(problem._replace(rows=effects.rows), effects, index)
