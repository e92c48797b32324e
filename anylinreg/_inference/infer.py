"""`infer`: standard errors, tests and intervals for a least-squares fit."""

from __future__ import annotations

import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._backends import ArrayLike, backend_of, is_array, public, read, surely, tree_map
from .._errors import listed, warn
from .._fitting.within import Within, demeaned
from .._inputs.arrays import is_plain
from .._inputs.frames import pandas_index
from .._inputs.labels import Labels, factorize
from .._matrix.rows import Rows
from .._model.effects import given_again
from .._model.model import LinearModel
from .._tolerances import DIRECT_COLUMNS
from .errors import Errors
from .inference import Inference
from .influence import Whitened, whiten_rows
from .sandwich import clustered, heteroskedastic, newey_west, rounding_floor, variances_along
from .whitening import Whitening

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster")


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
    absorb: Any = None,
) -> Inference:
    """Standard errors, p-values and intervals for an unpenalised least-squares fit.

    Parameters
    ----------
    model : LinearModel
    X, y, weights : optional
        The rows of the fit. Classical errors need none. They add `leverage` and `cooks`, and
        robust errors need them.
    cov : str, default "classical"
        "HC0" to "HC3" allow unequal variances, "HAC" (Newey-West) rows in time order, and
        "cluster" correlation within clusters.
    clusters : array of shape (n,), or a pair of those, optional
        For "cluster": a label for each row, or two sets of labels.
    lags : int, optional
        For "HAC". By default `floor(4 * (n / 100) ** (2 / 9))`.
    level : float, default 0.95
        The coverage of intervals.
    absorb : optional
        For a model with effects, the labels of the rows, as for `fit`. A frame that has those
        columns needs none. HC2 and HC3 do not go with effects.

    Returns
    -------
    Inference

    Raises
    ------
    ValueError
        If the fit had a penalty or another loss, or these are not its rows.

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
    _require_least_squares(model)
    if cov not in KINDS:
        raise ValueError(f"cov must be one of {listed(KINDS)}; got {cov!r}.")
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    if (clusters is None) == (cov == "cluster"):
        raise ValueError('clusters and cov="cluster" go together: pass both or neither.')
    if lags is not None and not (cov == "HAC" and isinstance(lags, numbers.Integral) and lags >= 0):
        raise ValueError(
            f'lags goes with cov="HAC", and must be an integer that is not negative; got {lags!r}.'
        )
    if (X is None or y is None) and cov != "classical":
        raise ValueError(f"cov={cov!r} needs the rows: call infer(model, X, y).")
    if (X is None) != (y is None) or (X is None and weights is not None):
        raise ValueError("Pass both X and y, or neither.")
    if model._categories and cov in ("HC2", "HC3"):
        raise ValueError(
            f'{cov} needs the leverage of the absorbed effects. Use "HC1" or "cluster".'
        )

    backend = backend_of(model.coef)
    if read(model.coef) is None:
        raise TypeError(
            "infer works on the host, so not under jit, vmap or grad. Return the model, and "
            "infer outside."
        )
    model = tree_map(backend.detach, model)
    assert model._evidence is not None

    with np.errstate(all="ignore"):
        descended = None if model.history is None else backend.to_host(model._line[0])
        whitening = Whitening(model._evidence, model._fit_intercept, descended)
        errors, rows = Errors(cov, None, whitening.identified, whitening.df), None
        if X is not None:
            if is_array(X) and X.ndim < 3 and backend_of(X).shards(X) > 1:
                raise ValueError(
                    "infer needs the rows on one device. Gather them, or call infer(model)."
                )
            given, effects, index = None, None, pandas_index(X, y)
            if model._categories or absorb is not None:
                X, given = given_again(model, X, absorb)
            problem = model._read_rows(X, y, weights)
            if problem.rows.batch != model._batch:
                raise ValueError(
                    f"The model has leading axes {model._batch} and X has {problem.rows.batch}. "
                    "Pass model[i] with its own rows."
                )
            problem = problem._replace(rows=tree_map(backend.detach, problem.rows))
            if given is not None:
                effects = backend.call(demeaned, problem, given)
                problem = problem._replace(rows=effects.rows)
            rows = backend.call(whiten_rows, problem, whitening, model._line[0], cov != "classical")
            labels = _read_clusters(clusters, problem.rows, index)
            if cov != "classical":
                errors = backend.call(
                    _robust, errors, rows, whitening, labels, lags, index, effects
                )
                errors = errors._replace(floor=rounding_floor(errors.filling, whitening))
        result = Inference(model, whitening, errors, float(level), rows)
        solved = np.isfinite(backend.to_host(model._line[1]))
        _warn_if_exact(whitening.exact & solved)
        _warn_of_lost_errors(errors, whitening, solved, result.names)
        return result


def _warn_if_exact(exact: np.ndarray) -> None:
    if exact.any():
        subject = "The fit is" if exact.size == 1 else f"{exact.sum()} of {exact.size} fits are"
        warn(
            f"{subject} exact: the residuals are only rounding, so there is no noise to test "
            "against, and t, p and F are NaN. See whether y was computed from the columns of X.",
            RuntimeWarning,
        )


def _warn_of_lost_errors(
    errors: Errors, whitening: Whitening, solved: np.ndarray, names: tuple[Hashable, ...]
) -> None:
    """Say why a sandwich has no variance for parameters that the data do identify."""
    if errors.filling is None:
        return
    wanted = (errors.known & solved & ~whitening.exact).mT
    variances = np.where(wanted, variances_along(whitening.root, errors.filling), np.nan)
    if (variances < -errors.floor).any():
        warn(
            "Two-way clustering gave a negative variance in some direction, so errors and "
            "tests that depend on it are NaN. It needs many clusters each way; try one way.",
            RuntimeWarning,
        )
    lost = (abs(variances) <= errors.floor).reshape(-1, len(names)).any(axis=0)
    if not lost.any():
        return
    subject, cause = f"{errors.kind} cannot", "every row that they rest on is fitted exactly"
    remedy = "Merge such rows' category with another, or use classical errors."
    if errors.kind == "cluster":
        subject, cause = "These clusters cannot", "the residuals behind them cancel in each cluster"
        remedy = "Each compared group needs several clusters: use finer ones, or HC3."
    warn(
        f"{subject} estimate the errors of {listed([names[i] for i in np.flatnonzero(lost)])}, so "
        f"those are NaN: {cause}. {remedy}",
        RuntimeWarning,
    )


def _robust(
    errors: Errors,
    rows: Whitened,
    whitening: Whitening,
    labels: list[Labels],
    lags: int | None,
    index: Any,
    effects: Within | None,
) -> Errors:
    if errors.kind == "cluster":
        filling, count = clustered(rows, whitening, labels, effects)
        return errors._replace(filling=filling, df=np.where(count > 1, count - 1, np.nan))
    if errors.kind == "HAC":
        usual = 4 * (whitening.n[..., None] / 100) ** (2 / 9)
        each = usual.astype(int) if lags is None else np.full(usual.shape, lags)
        counts = np.unique(each).tolist()
        filling = np.select([each == n for n in counts], [newey_west(rows, n) for n in counts])
        return errors._replace(filling=filling)
    filling, unknown = heteroskedastic(rows, whitening, errors.kind, index)
    return errors._replace(filling=filling, known=errors.known & ~unknown)


def _require_least_squares(model: LinearModel) -> None:
    if not isinstance(model, LinearModel):
        raise TypeError(
            f"infer takes the LinearModel that fit returns; got {type(model).__name__}."
        )
    backend = backend_of(model.coef)
    if not model._loss._quadratic:
        reason = (
            f"it minimised the {model._loss._name} loss, and these errors hold for the "
            "squared one. Bootstrap it"
        )
    elif model.bounds is not None:
        reason = (
            "a coefficient near its bound is not normally distributed, so intervals would not "
            "cover. Refit without bounds, or bootstrap it"
        )
    elif any(np.any(v if isinstance(v, float) else read(v)) for v in (model.l1, model.l2)):
        reason = (
            "a penalty biases its coefficients, so their intervals would not cover. Refit "
            "without l1 and l2"
        )
    elif model.history is not None and surely(backend.xp.logical_not(model.converged)):
        reason = "its descent did not converge. Refit with the closed form"
    elif model._evidence is None:
        reason = (
            "it keeps no factor of X. That is so for models built by hand, paths, data with more "
            f"columns than rows, sparse data of over {DIRECT_COLUMNS:,} columns, and very many "
            "groups or windows. Fit the rows in question with fit, and absorb= a large category"
        )
    else:
        return
    raise ValueError(f"This model has no standard errors: {reason}.")


def _read_clusters(clusters: Any, rows: Rows, index: Any) -> list[Labels]:
    if clusters is None:
        return []
    first = clusters[0] if is_plain(clusters) and len(clusters) else None
    if hasattr(first, "__len__") and not np.isscalar(first):
        sets = list(clusters)
    elif hasattr(clusters, "column_names"):
        sets = [clusters[name] for name in clusters.column_names]
    elif hasattr(clusters, "columns"):
        sets = [clusters[name] for name in clusters.columns]
    elif getattr(clusters, "ndim", 1) == 2:
        sets = [clusters[:, j] for j in range(clusters.shape[1])]
    else:
        sets = [clusters]
    if len(sets) > 2:
        raise ValueError(
            f"clusters must be one or two sets of labels; got {len(sets)}. Pass two as (firm, "
            "year)."
        )
    return [factorize(labels, "clusters", rows, index) for labels in sets]
