"""Inference for two-stage least squares, and the tests of its instruments.

The bread and the scores of a sandwich come from the fitted X, and the residuals from X itself.
"""

import copy
from collections.abc import Hashable
from typing import cast

import numpy as np

from .._backends import NUMPY, backend_of, tree_map, updated
from .._inputs.layout import Layout, scalar_if_0d
from .._inputs.problem import Problem
from .._instruments.stages import columns_at, factored, regression, stages_of
from .._matrix.elementary import joined, with_zero_rows
from .._matrix.rows import Rows
from .._model.model import InferenceStatistics, LinearModel, new_model
from .._objective.penalty import Objective
from .._solvers.direct.residuals import with_zero_targets
from .._solvers.small import small_problem
from .errors import Errors
from .hypotheses import ChiSquaredTest, WaldTest
from .inference import Inference
from .influence import Whitened
from .lazy import lazy
from .same_rows import fitted_rows
from .whitening import FitStatistics, Whitening, bordered


class InstrumentedWhitening(Whitening):
    """That of the second stage. It maximises no likelihood, and its R² may be negative."""

    @lazy
    def fit_statistics(self) -> FitStatistics:
        within = (self.residual / self._spread_and_level()[0]) ** 2
        unexplained = within if self.absorbed is None else (self.residual / self.y_spread) ** 2
        free = self.counted - (self.intercept or self.absorbed is not None)
        adjusted, nan = 1 - free / self.df * unexplained, np.nan * within
        return FitStatistics(1 - unexplained, adjusted, nan, nan, 1 - within)


class Instrumented:
    """The stages of a model, on the host. `whitening` is that of the first."""

    def __init__(self, model: LinearModel, counts: bool) -> None:
        assert model._statistics is not None
        assert model._instruments is not None
        self.model, self.roles = model, model._instruments.roles
        self.compressed, absorbed = model._instruments.compressed.to(np), model._statistics.absorbed
        self.stages = stages_of(self.compressed, self.roles, model._fit_intercept or bool(absorbed))
        residual = self.stages.first_system.residual
        statistics = InferenceStatistics(self.stages.first, residual, absorbed, residual)
        self.whitening = Whitening(statistics, model._fit_intercept, None, counts)
        self.select = columns_at(
            np.eye(self.roles.columns), self.roles.controls + self.roles.excluded
        )

    def second_rows(self, problem: Problem, whitening: Whitening) -> Whitened:
        coef = with_zero_rows(self.model._line[0], self.roles.columns)
        return fitted_rows(
            problem.rows, self._of_all_columns(whitening, self.stages.fitted), coef, problem
        )

    def first_rows(self, problem: Problem) -> Whitened:
        """Its residuals are those of a y of 0, with the endogenous columns moved to the right."""
        rows, backend = problem.rows, problem.rows.backend
        whitening = self._of_all_columns(self.whitening, self.select)
        coef = self.select @ self.whitening.inverse.coef() - columns_at(
            np.eye(self.roles.columns), self.roles.endogenous
        )
        zero = np.zeros((1, 1))
        whitening.compressed = updated(self.compressed, y_mean=(zero, zero))
        rows = cast(Rows, with_zero_targets(rows))
        return fitted_rows(rows, whitening, backend.from_host(coef, backend.widest_float), problem)

    def _of_all_columns(self, whitening: Whitening, mix: np.ndarray) -> Whitening:
        """To whiten the rows of `[X, Z]`, given that of the columns `[X, Z] @ mix`."""
        whole = copy.copy(whitening)
        whole.compressed, whole.basis = self.compressed, mix @ whitening.basis
        whole.problem = small_problem(self.compressed, Objective(intercept=whitening.intercept))
        whole.mean, whole.mean_low = (mean * whitening.intercept for mean in self.compressed.x_mean)
        return whole

    def first_stage(self, errors: Errors, result: Inference) -> dict[Hashable, WaldTest]:
        """For each endogenous column, the Wald test that its fit needs only the controls."""
        whitening, model, controls = self.whitening, self.model, self.roles.controls
        basis, X, count = whitening.basis, whitening.problem.X, whitening.rank
        beyond = np.eye(basis.shape[-1]) * basis.any(axis=0)
        if controls:
            own = factored(regression(self.stages.data, controls)).inverse
            spanned = (X @ basis).T @ own.project(X[:, : len(controls)])
            beyond, count = beyond - spanned @ spanned.T, count - own.rank
        line = whitening.inverse.coef(), 0 * whitening.residual
        stage = Inference(new_model(line[0], line[1][0], Layout()), whitening, errors, 0.95, None)
        directions = bordered(beyond, 0.0).T if whitening.intercept else beyond
        f, p = stage._wald(beyond @ whitening.inverse.ridge.rotated, directions, count)
        f, p = np.where(whitening.exact, np.inf, f), np.where(whitening.exact, 0.0, p)
        collinear = columns_at(result._whitening.inverse.involved, self.roles.endogenous)
        f, p = np.where(collinear, np.nan, (f, p))

        def out(value: np.ndarray) -> np.ndarray:
            return scalar_if_0d(backend_of(model.coef).from_host(np.array(value), model.coef.dtype))

        names = model._layout.column_labels(self.roles.features)
        return {
            names[j]: WaldTest(out(f[0, i]), out(p[0, i]), count.item(), out(errors.df[0, 0]))
            for i, j in enumerate(self.roles.endogenous)
        }

    def wu_hausman(self, result: Inference) -> WaldTest:
        """The F test of adding the first stage's fits to least squares on X."""
        from scipy import special

        data, roles, second = self.stages.data, self.roles, self.stages.second
        fits = self.stages.Q @ (self.stages.Q.T @ columns_at(data.factor, roles.endogenous))
        facts = tree_map(
            lambda row: columns_at(row, roles.endogenous), (second.x_mean, second.rounding)
        )
        factor, x_mean, rounding = joined(
            [(data.factor, data.x_mean, data.rounding), (fits, *facts)], -1
        )
        both = updated(data, factor=factor, x_mean=x_mean, rounding=rounding)
        plain = list(range(roles.features))
        sets = plain, plain + list(range(roles.columns, factor.shape[1]))
        small, big = (factored(regression(both, columns)) for columns in sets)
        less, more = (
            columns_at(factor, c) @ s.inverse.coef()
            for c, s in zip(sets, (small, big), strict=True)
        )
        count = big.inverse.rank - small.inverse.rank
        df = np.where(result._whitening.df > count, result._whitening.df - count, np.nan)
        gain = NUMPY.column_norms(more - less)
        f = np.where(
            result._whitening.exact | (count < 1), np.nan, (gain / big.residual) ** 2 * df / count
        )
        p = special.fdtrc(count, df, f)
        return WaldTest(
            result._per_target(f), result._per_target(p), count.item(), result._out(df[0, 0])
        )

    def sargan(self, result: Inference) -> ChiSquaredTest | None:
        """The rows times the R² of the residuals on all the instruments. Each absorbed level costs
        a row, or the test would reject far too often on a short panel."""
        from scipy import special

        whitening = result._whitening
        if (df := (self.whitening.rank - whitening.rank).item()) < 1:
            return None
        residuals = self.stages.residuals(whitening.inverse.coef())
        explained = NUMPY.column_norms(self.stages.Q.T @ residuals) / whitening.residual
        rows = whitening.n - (whitening.absorbed or (0,))[0]
        statistic = np.where(whitening.exact, np.nan, rows * explained**2)
        return ChiSquaredTest(
            result._per_target(statistic), result._per_target(special.chdtrc(df, statistic)), df
        )
