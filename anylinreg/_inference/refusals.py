"""The models and the options that `infer` refuses, each with its reason."""

import numbers
from typing import Any

import numpy as np

from .._backends import backend_of, read, surely
from .._errors import listed
from .._model.model import LinearModel
from .._objective.losses import Custom
from .._tolerances import DIRECT_COLUMNS

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "DK", "cluster")
_SERIAL = "HAC", "DK"


def require_errors(model: LinearModel, has_rows: bool) -> None:
    """Refuse a model for which no errors would hold."""
    if not isinstance(model, LinearModel):
        raise TypeError(
            f"infer takes a formula, or the LinearModel of a fit; got {type(model).__name__}."
        )
    backend = backend_of(model.coef)
    if isinstance(model._loss, Custom):
        reason = (
            f"it minimised the {model._loss._name} loss, and these errors hold for the "
            "squared, Huber and quantile ones. Bootstrap it"
        )
    elif model.bounds is not None:
        reason = (
            "a coefficient near its bound is not normally distributed, so intervals would not "
            "cover. Refit without bounds, or bootstrap it"
        )
    elif any(v if isinstance(v, float) else np.any(read(v)) for v in (model.l1, model.l2)):
        reason = (
            "a penalty biases its coefficients, so their intervals would not cover. Refit "
            "without l1 and l2"
        )
    elif model.history is not None and surely(backend.xp.logical_not(model.converged)):
        reason = "its descent did not converge. Refit with the default solver"
    elif not model._loss._quadratic and _stopped_short(model):
        reason = "its solver did not converge. See model.converged, and pass the fits that did"
    elif model._loss._quadratic and model._statistics is None and not _was_iterated(model):
        reason = (
            "it keeps no factor of X. That is so for models built by hand, paths, data with more "
            "columns than rows, and very many groups or windows. Fit the rows in question with "
            "fit, and absorb= a large category"
        )
    elif model._loss._quadratic and model._statistics is None and not has_rows:
        reason = (
            f"a fit of over {DIRECT_COLUMNS:,} sparse columns keeps no factor of X. Pass the rows, "
            "as in infer(model, X, y) or infer(model, frame); or absorb= a large category, which "
            "is far quicker"
        )
    else:
        return
    raise ValueError(f"This model has no standard errors: {reason}.")


def _was_iterated(model: LinearModel) -> bool:
    """Whether it is one fit of tall data, with too many sparse columns to factor."""
    p, n = model._line[0].shape[-2], read(model.n_rows) if model.n_rows is not None else None
    return not model._batch and model.rank is None and n is not None and DIRECT_COLUMNS < p < n


def _stopped_short(model: LinearModel) -> bool:
    """A problem with no rows has not converged either, but it only has NaN for errors."""
    assert model.converged is not None
    assert model.n_rows is not None
    return surely(~model.converged & (model.n_rows > 0))


def require_options(cov: str, clusters: Any, lags: int | None, level: float) -> None:
    if cov not in KINDS:
        raise ValueError(f"cov must be one of {listed(KINDS)}; got {cov!r}.")
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    if (clusters is None) == (cov == "cluster"):
        raise ValueError(
            'clusters and cov="cluster" go together. Pass clusters, and leave cov out.'
        )
    if lags is not None and not (
        cov in _SERIAL and isinstance(lags, numbers.Integral) and lags >= 0
    ):
        raise ValueError(
            'lags goes with cov="HAC" or "DK", and must be an integer that is not negative; got '
            f"{lags!r}."
        )


def require_times(model: LinearModel, cov: str, times: Any, units: Any) -> None:
    if cov not in _SERIAL and not (times is None and units is None):
        raise ValueError('times and units go with cov="HAC" or "DK". Pass one of those as cov.')
    if cov in _SERIAL and times is None and (cov == "DK" or units is not None or model._categories):
        which = "" if cov == "DK" else " on a panel"
        units = "" if cov == "DK" else ", and its unit as units"
        raise ValueError(
            f"cov={cov!r}{which} cannot take the rows for one series. Pass the period of each row "
            f"as times{units}."
        )


def require_suitable(model: LinearModel, cov: str, counts: bool, grouped: bool) -> None:
    """Refuse options that do not go with this model, or with each other."""
    loss, statistics = model._loss, model._statistics
    if not loss._quadratic and cov not in ("classical", "cluster"):
        raise ValueError(
            f"cov={cov!r} is for least squares. The default errors of a {loss._name} fit already "
            'allow unequal variances: leave cov out, or use cov="cluster" for correlated rows.'
        )
    if model._instruments is not None and cov in ("HC2", "HC3"):
        raise ValueError(f'{cov} needs leverages, which instruments lack. Use "HC1" or "cluster".')
    if model._categories and cov in ("HC2", "HC3"):
        raise ValueError(
            f'{cov} needs the leverage of the absorbed effects. Use "HC1" or "cluster".'
        )
    if grouped and (cov in (*_SERIAL, "cluster") or not loss._quadratic or model._categories):
        raise ValueError(
            "groups goes with a model from fit_groups, and with classical errors or HC0 to HC3. "
            "For others, pass model[i] with its own rows."
        )
    if counts and cov in _SERIAL:
        raise ValueError(
            f'cov="{cov}" needs the time of every row, which counts=True does not give for the '
            "repeats. Repeat the rows in their order, and fit those."
        )
    if counts and statistics and statistics.absorbed and statistics.absorbed.singletons:
        raise ValueError(
            "counts=True cannot tell whether an absorbed level with a single row is a singleton "
            "once it is repeated. Repeat the rows, or keep the category as a column of X."
        )


def require_rows(model: LinearModel, X: Any, y: Any, cov: str, goes_with_rows: bool) -> None:
    """Refuse a call that lacks rows which it needs."""
    if X is not None and (y is not None or model.formula):
        return
    if not model._loss._quadratic:
        raise ValueError(
            f"The errors of a {model._loss._name} fit need the rows: call infer(model, X, y), "
            "with the weights if it had any."
        )
    if cov != "classical":
        raise ValueError(f"cov={cov!r} needs the rows: call infer(model, X, y).")
    if X is not None or y is not None or goes_with_rows:
        raise ValueError("Pass both X and y, or neither. weights and groups go with them.")
