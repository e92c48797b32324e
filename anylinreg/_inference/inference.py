"""`Inference`: standard errors, tests and intervals, from the geometry of a fit."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, Array, ArrayLike, backend_of, tree_map
from .._errors import listed
from .._inputs.arrays import as_array
from .._inputs.layout import parts_of, per_problem, scalar_if_0d
from .._model.display import numbers, p_value
from .._model.model import LinearModel
from .equations import read_combination
from .errors import Errors
from .hypotheses import ChiSquaredTest, WaldTest, read_hypothesis
from .influence import Whitened, cooks_distance
from .lazy import lazy
from .names import Meanings, is_name, meanings_of, positions
from .sandwich import variances_along
from .summary import as_columns, as_html, as_text
from .whitening import Whitening, whiten


class Parameter(NamedTuple):
    """One parameter of an `Inference`, for each problem and target."""

    estimate: Array
    stderr: Array
    t: Array
    p: Array
    conf_int: Array

    def __repr__(self) -> str:
        return (
            f"Parameter(estimate={numbers(self.estimate)}, stderr={numbers(self.stderr)}, "
            f"t={numbers(self.t)}, p={numbers(self.p, p_value)}, conf_int={numbers(self.conf_int)})"
        )


class Inference:
    """Standard errors, tests and intervals of a fit: the result of `infer`. Print it for a table.

    `result[name]` is one parameter, with its `estimate`, `stderr`, `t`, `p` and `conf_int`.
    `result["a + 2 * b"]` gives the same for a linear combination.

    Attributes
    ----------
    model : LinearModel
        The fit.
    n_rows : array of shape (...)
        The rows that count. Those that an effect of their own fits exactly do not.
    names : tuple
        The q parameters, with the intercept first if it was fitted.
    params, stderr, t, p : arrays of shape (..., q) or (..., q, k)
        All but `params` are NaN where the data do not identify a parameter.
    conf_int : array
        The shape of `params`, and then the lower and the upper end.
    covariance : array of shape (..., q, q) or (..., k, q, q)
    df_resid : array of shape (...)
        The residual degrees of freedom, which t and F tests use. With clusters, the tests use the
        number of clusters minus one.
    sigma, r2, adj_r2, f, f_p, aic, bic : arrays of shape (...) or (..., k)
    within_r2 : array like those, or None
        With fixed effects, the R² of the fit after they are removed from X and y.
    vif : array of shape (..., p)
        The variance inflation factors.
    leverage, cooks : arrays of shape (..., n), or None
        For each row, if `infer` was given the rows and there are no effects or instruments.
    first_stage : dict of WaldTest, or None
        With instruments: for each endogenous column, the test that the excluded instruments have
        no part in its first stage, with this result's kind of errors.
    wu_hausman : WaldTest or None
        With instruments: the classical test that those columns are in fact exogenous.
    sargan : ChiSquaredTest or None
        With more instruments than endogenous columns: the classical test that they all agree.

    Examples
    --------
    >>> result = alr.infer(alr.fit([0, 1, 2, 3], [1, 3, 4, 8]))
    >>> print(result.names, result.params, result.stderr.round(3))
    ('intercept', 'x') [0.7 2.2] [0.794 0.424]
    >>> print(result["x"].conf_int.round(2))
    [0.37 4.03]
    """

    def __init__(
        self,
        model: LinearModel,
        whitening: Whitening,
        errors: Errors,
        level: float,
        rows: Whitened | None,
    ) -> None:
        self.cov, self._meat, self._known, self._df, self._floor = errors[:5]
        self._errors, self.model = errors, model
        self.first_stage: dict[Hashable, WaldTest] | None = None
        self.wu_hausman: WaldTest | None = None
        self.sargan: ChiSquaredTest | None = None
        self.level, self._model, self._whitening = level, model, whitening
        self._rows = rows if whitening.absorbed is None else None
        coef, intercept = self._line = tuple(map(_on_host, model._line))
        self._params = np.concatenate([intercept, coef], axis=-2) if whitening.intercept else coef

    @lazy
    def names(self) -> tuple[Hashable, ...]:
        """The names of the q parameters, with the intercept first if it was fitted."""
        features = self._model._layout.column_labels(self._line[0].shape[-2])
        return ("intercept",) * self._whitening.intercept + features

    @lazy
    def params(self) -> Array:
        """The estimate of each parameter."""
        return self._per_parameter(self._params)

    @lazy
    def stderr(self) -> Array:
        """The standard error of each parameter."""
        return self._per_parameter(self._stderr)

    @lazy
    def t(self) -> Array:
        """The t statistic: each parameter divided by its standard error."""
        return self._per_parameter(self._t)

    @lazy
    def p(self) -> Array:
        """The two-sided p-value of each parameter."""
        from scipy import special

        return self._per_parameter(2 * special.stdtr(self._df, -abs(self._t)))

    @lazy
    def conf_int(self) -> Array:
        """The confidence interval of each parameter: its lower and its upper end."""
        return self._band(self._params, self._stderr, self._whitening.root)

    @lazy
    def df_resid(self) -> Array:
        """The residual degrees of freedom: the rows, minus the independent parameters."""
        count = self._whitening.df_resid.astype(np.int64)
        return per_problem(backend_of(self._model.coef).from_host(count))

    @lazy
    def n_rows(self) -> Array:
        """The rows that count, which the table prints."""
        count = self._whitening.counted.astype(np.int64)
        return per_problem(backend_of(self._model.coef).from_host(count))

    @lazy
    def sigma(self) -> Array:
        """The standard deviation of the noise."""
        return self._per_target(self._whitening.sigma)

    @lazy
    def r2(self) -> Array:
        """The share of the variance of y that the fit explains."""
        return self._per_target(self._whitening.fit_statistics.r2)

    @lazy
    def adj_r2(self) -> Array:
        """R², adjusted for the number of parameters."""
        return self._per_target(self._whitening.fit_statistics.adj_r2)

    @lazy
    def within_r2(self) -> Array | None:
        """R² after the fixed effects are removed from X and y. None without such effects."""
        whitening = self._whitening
        return self._per_target(whitening.fit_statistics.within_r2) if whitening.absorbed else None

    @lazy
    def aic(self) -> Array:
        """Akaike's information criterion."""
        return self._per_target(self._whitening.fit_statistics.aic)

    @lazy
    def bic(self) -> Array:
        """The Bayesian information criterion."""
        return self._per_target(self._whitening.fit_statistics.bic)

    @lazy
    def f(self) -> Array:
        """The F statistic of all slopes together."""
        return self._per_target(self._overall_test[0])

    @lazy
    def f_p(self) -> Array:
        """The p-value of `f`."""
        return self._per_target(self._overall_test[1])

    @lazy
    def vif(self) -> Array:
        """The variance inflation factor of each feature."""
        return self._out(self._whitening.vif())

    @lazy
    def leverage(self) -> Array | None:
        """The leverage of each row, which is the diagonal of the hat matrix: (..., n)."""
        rows, dtype = self._rows, self._model.coef.dtype
        return rows and rows.backend.cast(rows.leverage[..., 0], dtype)

    @lazy
    def cooks(self) -> Array | None:
        """Cook's distance of each row: (..., n), or (..., n, k)."""
        rows, dtype, per_row = self._rows, self._model.coef.dtype, self._model._layout.per_row
        return rows and rows.backend.cast(per_row(cooks_distance(rows, self._whitening)), dtype)

    @lazy
    def covariance(self) -> Array:
        """The covariance matrix of the parameters: (..., q, q), or (..., k, q, q)."""
        unit = np.where(self._has_error, self._unit, np.nan)
        root = self._whitening.root[..., None, :, :] * unit.mT[..., None]
        covariance = root @ root.mT if self._meat is None else root @ self._meat @ root.mT
        has_targets = self._model._layout.target_axis
        return self._out(covariance if has_targets else covariance[..., 0, :, :])

    @lazy
    def _unit(self) -> np.ndarray:
        """Of the errors in whitened coordinates. NaN where the fit has no solution or no noise."""
        whitening = self._whitening
        classical = self._meat is None
        unit = whitening.sigma / np.sqrt(whitening.n) if classical else whitening.residual
        return np.where(whitening.exact, 0.0, unit) + 0.0 * (whitening.df + self._line[1])

    @lazy
    def _stderr(self) -> np.ndarray:
        return np.where(self._known, self._spread(self._whitening.root, self._variances), np.nan)

    @lazy
    def _variances(self) -> np.ndarray | None:
        return self._variances_along(self._whitening.root)

    @lazy
    def _has_error(self) -> np.ndarray:
        return ~np.isnan(self._stderr)

    @lazy
    def _t(self) -> np.ndarray:
        return np.where(self._whitening.exact, np.nan, self._params / self._stderr)

    @lazy
    def _critical(self) -> np.ndarray:
        from scipy import special

        return special.stdtrit(self._df, (1 + self.level) / 2)

    @lazy
    def _meanings(self) -> Meanings:
        return meanings_of(self.names, self._model._layout, self._whitening.intercept)

    @lazy
    def _keyed(self) -> dict[str, Hashable]:
        return {self._key(name): name for name in self.names}

    def _key(self, name: Hashable) -> str:
        """What the names of one parameter have in common: in a formula, x:z is z:x."""
        return ":".join(sorted(parts_of(name))) if self._model.formula else str(name)

    @lazy
    def _dropped(self) -> dict[int, str]:
        """The parameters of the columns that a formula dropped, each with a word for why."""
        model, first = self._model, int(self._whitening.intercept)
        references = model._layout.reference_columns() if model._aliased else ()
        return {first + j: "reference" if j in references else "collinear" for j in model._aliased}

    def __getitem__(self, name: Hashable) -> Parameter:
        if isinstance(name, str) and name not in self._meanings:
            return self._combination(*read_combination(name, self._meanings, len(self.names)))
        if not is_name(name, self._meanings):
            raise KeyError(f"No parameter is called {name!r}. Pick from {listed(self.names, 30)}.")
        found = positions(name, self._meanings)
        if len(found) != 1:
            dummies = listed([self.names[i] for i in found])
            raise KeyError(
                f"{name!r} has {len(found)} dummies or columns. Pick one of [{dummies}]."
            )
        at = (..., found[0], *[slice(None)] * self._model._layout.target_axis)
        columns = self.params, self.stderr, self.t, self.p
        estimate, stderr, t, p = (scalar_if_0d(column[at]) for column in columns)
        return Parameter(estimate, stderr, t, p, self.conf_int[(*at, slice(None))])

    def _combination(self, factors: np.ndarray, constant: float) -> Parameter:
        from scipy import special

        picks, whitening = np.flatnonzero(factors), self._whitening
        row = factors[None, picks]
        with np.errstate(all="ignore"):
            estimate, z = (
                row @ self._params[..., picks, :] + constant,
                row @ whitening.root[..., picks, :],
            )
            known = self._known[..., picks, :].all(axis=-2, keepdims=True)
            stderr = np.where(known, self._spread(z, self._variances_along(z)), np.nan)
            t = np.where(whitening.exact, np.nan, estimate / stderr)
            figures = estimate, stderr, t, 2 * special.stdtr(self._df, -abs(t))
            band = self._band(estimate, stderr, z)
        estimate, stderr, t, p = map(self._per_target, figures)
        ends = band[..., 0, :, :] if self._model._layout.target_axis else band[..., 0, :]
        return Parameter(estimate, stderr, t, p, ends)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.names)

    def test(
        self, names: Hashable | Iterable[Hashable] | ArrayLike, values: ArrayLike | None = None
    ) -> WaldTest:
        """Test a linear hypothesis about the parameters, by a Wald test with this covariance.

        Parameters
        ----------
        names : name, str, list of those, or array of shape (m, q)
            A name tests that its parameter is zero. That of a category or a term tests all its own.
            Other text is read as equations, such as "wt = hp, qsec = 1", which needs formulaic.
            With `values`, this is the matrix R of `R @ params = values`.
        values : float or array of shape (m,), optional

        Returns
        -------
        WaldTest
            With `f` and `p` for each problem and target, and `df_num` and `df_den`. An equation
            that the others imply does not count. `f` and `p` are NaN if the data do not identify
            a parameter of the hypothesis.

        Raises
        ------
        ValueError, TypeError
            If a name is unknown or ambiguous, or the equations are not linear or contradict
            each other.

        Examples
        --------
        >>> X, y, _ = alr.data.simulate(100, coef=[2, 0, 0])
        >>> result = alr.infer(alr.fit(X, y))
        >>> print(result.test(["x1", "x2"]).p > 0.05, result.test("x0 = x1").p > 0.05)
        True False
        >>> print(result.test([[0, 1, 0, 0]], [2]).p > 0.05)
        True
        """
        R, q = read_hypothesis(names, values, self._meanings, len(self.names), set(self._dropped))
        picks, count = np.flatnonzero(R.any(axis=0)), len(R)
        R = R[:, picks]
        with np.errstate(all="ignore"):
            known = self._known[..., picks, :].all(axis=-2, keepdims=True)
            usable = known & (self._whitening.n > 0)
            stand_in = np.eye(count, len(self.names))
            root = np.where(usable, R @ self._whitening.root[..., picks, :], stand_in)
            turn, upper = np.linalg.qr(root.mT)
            whitened = NUMPY.invert_upper(upper).mT @ (R @ self._params[..., picks, :] - q)
            f, p = self._wald(np.where(usable, whitened, np.nan), turn, count)
            f, p = (self._out(self._model._layout.per_target(each)) for each in (f, p))
            return WaldTest(f, p, count, self._out(self._df[..., 0, 0]))

    def interval(
        self,
        X: ArrayLike,
        kind: str = "mean",
        weights: ArrayLike | None = None,
    ) -> Array:
        """Confidence or prediction intervals at some rows.

        Parameters
        ----------
        X : array, list or frame
            As for `LinearModel.predict`.
        kind : {"mean", "prediction"}, default "mean"
            "mean" is a confidence interval for the line, and "prediction" an interval for a new
            observation.
        weights : float or array of shape (m,), optional
            The weights of the new observations, on the scale of those in the fit. By default, the
            mean weight of the fit.

        Returns
        -------
        array
            The shape of `model.predict(X)`, and then the lower and the upper end. They are NaN
            where the data do not determine the prediction.

        Raises
        ------
        ValueError, TypeError
            If X does not match the model, or the weights are not positive.

        Examples
        --------
        >>> alr.infer(alr.fit([0, 1, 2, 3], [1, 3, 4, 8])).interval(1.5).round(2)
        array([1.96, 6.04])
        """
        if kind not in ("mean", "prediction"):
            raise ValueError(f'kind must be "mean" or "prediction"; got {kind!r}.')
        model, whitening = self._model, self._whitening
        if kind == "prediction" and not model._loss._quadratic:
            raise ValueError(
                "A prediction interval needs the sigma of least squares. Fit a low and a high "
                'Quantile instead, or pass kind="mean" to bound this line.'
            )
        if whitening.absorbed:
            raise ValueError(
                "An interval needs the errors of the absorbed effects, which are not estimated. "
                "Keep the category as a categorical column of X instead."
            )
        X, has_rows = model._read(X, on_host=True)
        model._broadcast(tuple(X.shape[:-2]))
        X = tree_map(lambda values: backend_of(values).to_host(values), model._as_fitted(X.dense()))
        with np.errstate(all="ignore"):
            centred = X.load(whitening.mean, NUMPY.widest_float) - whitening.mean_low
            z = whiten(centred, whitening.basis, whitening.intercept)
            spread = self._spread(z, self._variances_along(z))
            if kind == "prediction":
                relative = 1.0
                if weights is not None:
                    mean_weight = whitening.compressed.weight / whitening.n
                    relative = _new_weights(weights, X.shape[-2]) / mean_weight
                spread = np.hypot(spread, whitening.sigma / np.sqrt(relative))
            spread = np.where(whitening.determined(centred), spread, np.nan)
            level = sum(whitening.compressed.y_mean) * whitening.intercept
            band = self._band(centred @ self._line[0] + level, spread, z)
        if has_rows:
            return band
        return band[..., 0, :, :] if model._layout.target_axis else band[..., 0, :]

    def to_dict(self) -> dict[str, np.ndarray | list[str]]:
        """The table as columns, for `pandas.DataFrame` or `polars.DataFrame`.

        Returns
        -------
        dict of arrays or lists
            With a row for each problem, target and parameter. The first columns hold the labels
            of groups, or the times of windows.

        Examples
        --------
        >>> list(alr.infer(alr.fit([0, 1, 2, 3], [1, 3, 4, 8])).to_dict())
        ['name', 'params', 'stderr', 't', 'p', 'ci_low', 'ci_high']
        """
        return as_columns(self)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def _out(self, values: np.ndarray) -> Array:
        """In the library, device and dtype of the model."""
        return scalar_if_0d(backend_of(self._model.coef).from_host(values, self._model.coef.dtype))

    def _per_parameter(self, values: np.ndarray) -> Array:
        """A copy, since later figures are worked out from these values."""
        return self._out(self._model._layout.per_row(values.copy()))

    def _per_target(self, values: np.ndarray) -> Array:
        """NaN where the fit has no solution, and so no statistics."""
        return self._out(self._model._layout.per_target(values + 0 * self._line[1]))

    def _band(self, centre: np.ndarray, spread: np.ndarray, z: np.ndarray) -> Array:
        """That of an exact fit is as wide as rounding can move the fit along each whitened row."""
        whitening, per_row = self._whitening, self._model._layout.per_row
        reach = self._critical * spread
        if whitening.exact.any():
            reach = reach + whitening.exact * whitening.rounding * NUMPY.column_norms(z.mT).mT
        return self._out(np.stack([per_row(centre - reach), per_row(centre + reach)], axis=-1))

    def _variances_along(self, z: np.ndarray) -> np.ndarray | None:
        return None if self._meat is None else variances_along(z, self._meat)

    def _spread(self, z: np.ndarray, variance: np.ndarray | None) -> np.ndarray:
        """The standard error, (..., m, k), of the fit along each whitened row."""
        length = NUMPY.column_norms(z.mT).mT
        if variance is None:
            return length * self._unit
        real = (variance > self._floor).mT | (length == 0)
        spread = np.where(real, length * np.sqrt(variance.mT) * self._unit, np.nan)
        return np.where(self._whitening.exact, self._unit, spread)

    @lazy
    def _overall_test(self) -> tuple[np.ndarray, np.ndarray]:
        whitening = self._whitening
        whitened, slopes = whitening.beyond_constant()
        sure = (self._known == whitening.identified).all(axis=-2, keepdims=True)
        return self._wald(np.where(sure, whitened, np.nan), slopes, whitening.slopes)

    def _wald(
        self, whitened: np.ndarray, directions: np.ndarray, count: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """F and p, for estimates along `count` orthonormal whitened directions; others are zero."""
        from scipy import special

        scaled = whitened / np.where(self._whitening.exact, np.nan, self._unit)
        if self._meat is not None:
            directions = directions[..., None, :, :]
            variance = directions.mT @ self._meat @ directions
            values, vectors = NUMPY.eigh(np.nan_to_num(variance))
            kept = np.arange(values.shape[-1]) >= values.shape[-1] - count
            # Too few clusters leave some combination without a variance.
            least = 1e4 * self._whitening.compressed.eps * values[..., -1:]
            spread = np.sqrt(np.where(values > np.maximum(least, self._floor), values, np.nan))
            along = (scaled.mT[..., None, :] @ vectors)[..., 0, :]
            scaled = np.where(kept, along / spread, 0).mT
        f = (scaled * scaled).sum(axis=-2, keepdims=True) / np.where(count > 0, count, np.nan)
        return f, special.fdtrc(count, self._df, f)


def _on_host(array: Array) -> np.ndarray:
    return backend_of(array).to_host(array).astype(np.float64)


def _new_weights(weights: Any, m: int) -> np.ndarray:
    values = _on_host(as_array(weights, "weights"))
    if values.shape[-1:] not in ((), (m,)) or not (values > 0).all():
        raise ValueError(f"weights must be positive, with one for each of the {m} rows of X.")
    return values[..., None]
