"""`anova`: the F test of two nested least-squares models."""

from collections.abc import Hashable

import numpy as np

from .._backends import NUMPY, backend_of, public
from .._errors import listed, warn
from .._inference.hypotheses import WaldTest
from .._inference.inference import Inference
from .._model.model import LinearModel
from .._tolerances import FACTOR_ERROR
from .infer import infer


@public
def anova(small: LinearModel | Inference, big: LinearModel | Inference) -> WaldTest:
    """Test whether a least-squares model fits better than a smaller one that it contains.

    This is the classical F test, from the two residual sums of squares. With robust errors, use
    `Inference.test` on the big model instead.

    Parameters
    ----------
    small, big : LinearModel or Inference
        Fits of the same rows, weights and targets. `small` must be nested in `big`: each of its
        columns is a linear combination of those of `big`. Either may have fixed effects.

    Returns
    -------
    WaldTest
        With `f` and `p` for each problem and target, and `df_num` and `df_den`.

    Raises
    ------
    ValueError
        If the rows differ, `big` has no more parameters or fits worse, a fit has a penalty or
        another loss, or an `Inference` has robust errors.

    Warns
    -----
    RuntimeWarning
        If `small` has a named column that `big` lacks, so that they may not be nested.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(100, coef=[2, 0, 0])
    >>> test = alr.anova(alr.fit(X[:, :1], y), alr.fit(X, y))
    >>> print(test.df_num, test.df_den, test.p > 0.05)
    2 96.0 True
    """
    from scipy import special

    small, big = _classical(small, "small"), _classical(big, "big")
    less, more = small._whitening, big._whitening
    if less.residual.shape != more.residual.shape:
        raise ValueError(
            "anova needs the same problems and targets in both models, but their intercepts have "
            f"shapes {tuple(small._model.intercept.shape)} and {tuple(big._model.intercept.shape)}."
        )
    with np.errstate(all="ignore"):
        slack = _require_same_rows(small, big)
        extra = (more.parameters - less.parameters).astype(np.int64)
        _require_nested(extra, more.residual > less.residual + slack)
        _warn_of_lost_columns(small._model, big._model)
        ratio = less.residual / np.where(more.exact, np.nan, more.residual)
        f = np.maximum(ratio * ratio - 1, 0) * more.df / np.where(extra > 0, extra, np.nan)
        f = f + 0 * small._line[1] + 0 * big._line[1]  # NaN where either has no solution
        p = special.fdtrc(extra, more.df, f)
        f, p = (big._out(big._model._layout.per_target(values)) for values in (f, p))
    df_num = int(extra.max()) if np.ptp(extra) == 0 else big._out(extra[..., 0, 0])
    return WaldTest(f, p, df_num, big._out(more.df[..., 0, 0]))


def _classical(given: LinearModel | Inference, name: str) -> Inference:
    model = given._model if isinstance(given, Inference) else given
    if not isinstance(model, LinearModel):
        raise TypeError(
            f"{name} must be a LinearModel or an Inference; got {type(given).__name__}."
        )
    if model._instruments is not None:
        raise ValueError(
            f"anova compares least-squares fits, but {name} has instruments. Test the added "
            "columns with infer(big).test(names)."
        )
    if not model._loss._quadratic:
        raise ValueError(
            f"anova compares least-squares fits, but {name} minimised the {model._loss._name} "
            "loss. Refit it with the squared loss."
        )
    if not isinstance(given, Inference):
        try:
            return infer(model)
        except ValueError as error:
            raise ValueError(f"anova cannot use {name}. {error}") from None
    if given.cov != "classical":
        raise ValueError(
            f"anova assumes classical errors, but {name} has {given.cov} errors. To use those, "
            "call big.test(names) with the added names. For the classical test, pass the models."
        )
    return given


def _require_same_rows(small: Inference, big: Inference) -> np.ndarray:
    """Returns how far rounding may move a spread of y. What is NaN is not compared."""
    less, more = small._whitening, big._whitening
    single = less.compressed.single or more.compressed.single
    (mean, spread), (other_mean, other_spread) = _moments_of_y(small), _moments_of_y(big)
    rounding = 2.0 ** (-21 if single else -50) * np.nan_to_num(abs(mean))
    slack = FACTOR_ERROR[single] * spread + rounding
    weight = less.compressed.weight
    if any(each.absorbed and each.absorbed.singletons for each in (less, more)):
        other_spread = np.nan * other_spread  # it leaves them out
    for what, first, second, allowed in [
        ("number of rows", less.n, more.n, 0),
        ("sum of the weights", weight, more.compressed.weight, FACTOR_ERROR[single] * weight),
        ("mean of y", mean, other_mean, slack),
        ("spread of y", spread, other_spread, slack),
    ]:
        if (differs := abs(first - second) > allowed).any():
            raise ValueError(
                f"anova needs two fits of the same rows, but the {what} is "
                f"{first[differs][0]:.10g} in small and {second[differs][0]:.10g} in big. Use the "
                "same y and weights, and drop the rows that either lacks before both fits."
            )
    return slack


def _moments_of_y(result: Inference) -> tuple[np.ndarray, np.ndarray]:
    """Its mean and spread. A model with effects and no intercept does not keep the mean."""
    model, compressed = result._model, result._whitening.compressed
    if result._whitening.absorbed is None:
        spread = np.hypot(NUMPY.column_norms(compressed.targets), compressed.leftover)
        return compressed.y_mean[0] + compressed.y_mean[1], spread
    spread = result._whitening.y_spread
    if model._anchor is None or not model._fit_intercept:
        return np.nan * spread, spread
    high, low = (backend_of(part).to_host(part).astype(np.float64) for part in model._anchor.y)
    return high + low, spread


def _require_nested(extra: np.ndarray, fits_worse: np.ndarray) -> None:
    if (extra < 0).any() or not extra.any():
        raise ValueError(
            "big must have more independent parameters than small, but it has "
            f"{'fewer' if extra.any() else 'as many'}. Pass the smaller model first, and then "
            "one that adds columns to it."
        )
    if fits_worse.any():
        raise ValueError(
            "The models are not nested: big fits worse than small. Give big every column of "
            "small, or compare them by their aic."
        )


def _warn_of_lost_columns(small: LinearModel, big: LinearModel) -> None:
    """A model keeps no rows, so only the names can show this."""

    def columns(model: LinearModel) -> list[Hashable]:
        absorbed = [c.name for c in model._categories if isinstance(c.name, str)]
        return [feature.name for feature in model._layout.features or ()] + absorbed

    lost = [name for name in columns(small) if name not in columns(big)]
    if lost and big._layout.features:
        warn(
            f"small has {listed(lost)} and big does not. The test holds only if the columns of "
            "big can be combined to give those. If they cannot, add them to big.",
            RuntimeWarning,
        )
