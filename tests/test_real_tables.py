"""Every solver and entry point reaches the optimum on public tables and their expansions."""

import functools
import warnings
from unittest import mock

import numpy as np
import pytest
from corpus import (
    FORMS,
    TABLES,
    design,
    least_ridge_objective,
    numbers,
    polynomial,
    principal_components,
    standardized,
)
from oracle import problem, table
from scipy import sparse

import anylinreg as alr
from anylinreg._backends import backend_of
from anylinreg._solvers.direct import inverse, refine

pytestmark = pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")

L2 = 1e-6
HARD = ["ceosal2", "driving", "intqrt", "meap01", "meapsingle", "openness", "traffic2", "volat"]
"""Their expansions have a faint real direction beside their null ones."""
MOST_ROWS = 2000


class Case:
    """A design as a library holds it, and the least objectives that a plain SVD finds."""

    def __init__(self, xp, X, y):
        self.xp, self.X, self.y = xp, xp.stored(X[:MOST_ROWS]), xp.stored(y[:MOST_ROWS])
        self.data = xp(self.X), xp(self.y)
        self.cutoff, self.tol = (1e-4, 1e-3) if xp.single else (1e-11, 1e-6)

    @functools.cached_property
    def components(self):
        return principal_components(self.X, self.cutoff)

    @functools.cached_property
    def least_residuals(self):
        y = self.y - self.y.mean()
        return y - self.components @ (self.components.T @ y)

    def assert_optimal(self, model, l2=0, loss=None):
        coef, intercept = (self.xp.host(v).astype(float) for v in (model.coef, model.intercept))
        value = np.square if loss is None else loss.value
        found = value(self.y - self.X @ coef - intercept).mean() + l2 * coef @ coef
        if loss is not None:  # the robust solvers are tested on well-conditioned columns elsewhere
            fit = alr.fit(self.components, self.y, loss=loss)
            least = value(fit.residuals(self.components, self.y)).mean()
        elif l2:
            least = least_ridge_objective(self.X, self.y, l2, self.cutoff)
        else:
            least = value(self.least_residuals).mean()
        # Where the fit is exact, rounding the coefficients leaves residuals of their own.
        rounding = value((self.y - self.y.mean()) * self.tol).mean()
        assert found <= least * (1 + self.tol) + rounding
        assert self.xp.host(model.converged)


def least_squares(case):
    case.assert_optimal(alr.fit(*case.data))


def compressed(case):
    case.assert_optimal(alr.fit(alr.compress(*case.data)))


def compressed_score(case):
    model = alr.fit(data := alr.compress(*case.data))
    scores = [float(case.xp.host(model.score(*given))) for given in ([data], case.data)]
    assert scores[0] == pytest.approx(scores[1], abs=10 * case.tol)


def ridge(case):
    case.assert_optimal(alr.fit(*case.data, l2=L2), L2)


def huber(case):
    loss = alr.Huber(max(case.least_residuals.std(), case.y.std() / 1000))
    case.assert_optimal(alr.fit(*case.data, loss=loss), loss=loss)


def quantile(case):
    case.assert_optimal(alr.fit(*case.data, loss=alr.Quantile(0.3)), loss=alr.Quantile(0.3))


def merged(case):
    X, y = case.data
    case.assert_optimal(alr.fit(sum(alr.compress(X[i::3, :], y[i::3]) for i in range(3))))


def path(case):
    models = alr.fit_path(*case.data, l2=[0, L2, 1])
    for i, l2 in enumerate([0, L2, 1]):
        case.assert_optimal(models[i], l2)


def cross_validation(case):
    case.assert_optimal(alr.fit_cv(*case.data, l2=[L2], folds=3).model, L2)


def groups(case):
    case.assert_optimal(alr.fit_groups(*case.data, np.zeros(len(case.y), int))[1][0])


def inference(case):
    (n, p), model = case.X.shape, alr.fit(*case.data)
    if n > p + 1:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of exact fits
            sigma = case.xp.host(alr.infer(model, *case.data, cov="HC1").sigma)
        squares = sigma**2 * (n - 1 - int(model.rank)) / n
        assert squares <= np.mean(case.least_residuals**2) * (1 + case.tol) + case.y.var() * 1e-6


def lasso(case):
    """No column's gradient beats the penalty, and those in the fit meet it."""
    X, y, l1 = standardized(case.X - case.X[0]), case.y - case.y.mean(), case.y.std() / 100
    model = alr.fit(*case.data, l1=l1, scale_penalty=True)
    coef = case.xp.host(model.coef) * case.X.std(axis=0)
    pull = 2 * (y - X @ coef) @ X / len(y) / l1
    assert np.where(coef == 0, abs(pull) - 1, abs(pull - np.sign(coef))).max() <= 10 * case.tol


CLOSED_FORMS = [least_squares, compressed, ridge]
SOLVERS = [*CLOSED_FORMS, huber, quantile, lasso]
ENTRY_POINTS = [merged, path, cross_validation, groups, inference]


def check(xp, name, ways, forms=FORMS):
    for form in forms:
        case = Case(xp, *design(name, form))
        for way in ways:
            try:
                way(case)
            except AssertionError as error:
                error.add_note(f"{way.__name__} on {form} {name}")
                raise


@pytest.mark.xp("numpy-cpu-float64")
@pytest.mark.parametrize("name", TABLES)
def test_the_closed_form_on_every_table(xp, name):
    check(xp, name, [*CLOSED_FORMS, compressed_score])


@pytest.mark.xp("numpy", "torch-cpu", "cuda")
@pytest.mark.parametrize("name", HARD)
def test_every_solver_on_the_hardest(xp, name):
    check(xp, name, SOLVERS, ["quadratic"])


@pytest.mark.xp("numpy")
@pytest.mark.parametrize("name", HARD)
def test_every_entry_point_on_the_hardest(xp, name):
    check(xp, name, ENTRY_POINTS, ["scaled quadratic"])


@pytest.mark.jax_by_default("x32")
@pytest.mark.parametrize("name", ["ceosal2", "openness"])
def test_the_closed_form_on_every_backend(xp, name):
    check(xp, name, [least_squares], FORMS[1:])


@pytest.mark.every_case
@pytest.mark.parametrize("name", ["ceosal2", "meapsingle", "openness"])
def test_everything_on_every_backend(xp, name):
    check(xp, name, SOLVERS + ENTRY_POINTS, ["quadratic"])


@pytest.mark.every_case
@pytest.mark.xp("numpy", "torch-cpu")
@pytest.mark.parametrize("name", TABLES)
def test_every_solver_on_every_table(xp, name):
    check(xp, name, SOLVERS + ENTRY_POINTS * (xp.name == "numpy"))


@pytest.mark.xp("numpy")
@pytest.mark.parametrize("name", ["card", "catholic", "voucher"])
def test_null_directions_explain_none_of_y(xp, name):
    check(xp, name, [compressed_score, inference], ["scaled quadratic"])


@pytest.mark.xp("numpy-cpu-float64")
@pytest.mark.parametrize(("name", "columns"), [("intqrt", 0), ("fish", -6), ("meap01", -6)])
def test_cubics_whose_least_norm_would_spoil_the_fit(xp, name, columns):
    X, y = numbers(name)
    case = Case(xp, polynomial(X[:, columns:][:, :6], 3), y)
    for way in CLOSED_FORMS:
        way(case)


@pytest.mark.xp("numpy-cpu-float64")
@pytest.mark.parametrize("name", HARD[:3])
def test_a_sparse_matrix_and_a_window(xp, name):
    case = Case(xp, *design(name, "quadratic"))
    case.assert_optimal(alr.fit(sparse.csr_array(case.X), case.y))
    n = len(case.y)
    case.assert_optimal(alr.fit_rolling(case.X, case.y, n, min_rows=n)[n - 1])


@pytest.mark.xp("numpy-cpu-float64")
@pytest.mark.parametrize("seed", [2, 5, 8, 9])
def test_huber_stops_where_its_minimum_is_not_unique(xp, seed):
    order = np.random.default_rng(seed).permutation(MOST_ROWS)
    huber(Case(xp, *(values[order] for values in design("wagepan", "quadratic"))))


def test_a_quadratic_pipeline_on_king_county():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    data = table("kc_house_data")
    X, y = data.drop(columns=["id", "date", "price"]), np.log(data["price"])
    expand = StandardScaler(), PolynomialFeatures(2, include_bias=False)
    pipeline = make_pipeline(*expand, alr.sklearn.LinearRegression()).fit(X, y)
    assert pipeline.score(X, y) == pytest.approx(0.8307085, abs=1e-7)
    assert pipeline[-1].rank_ == 169
    least_norm = np.linalg.lstsq(
        (Z := pipeline[:-1].transform(X)) - Z.mean(axis=0), y - y.mean(), rcond=1e-10
    )[0]
    np.testing.assert_allclose(pipeline[-1].coef_, least_norm, atol=1e-9)


@pytest.mark.xp("numpy-cpu-float64")
def test_a_step_of_refinement_that_raises_the_objective_is_undone(xp):
    case, apply = Case(xp, *design("volat", "quadratic")), inverse.Inverse.apply
    overshoot = mock.patch.object(inverse.Inverse, "apply", lambda *given: 1e9 * apply(*given))
    with overshoot, mock.patch.object(refine, "_step", wraps=refine._step) as step:
        least_squares(case)
    assert step.call_count == 2


@pytest.mark.xp("numpy-cpu-float64", "torch-cpu-float64")
@pytest.mark.parametrize(
    ("shape", "options"),
    [((3000, 5), {}), ((6, 9), {}), ((60, 5), {"solver": alr.GradientDescent()})],
    ids=["tall", "wide", "descent"],
)
def test_a_decomposition_that_fails_to_converge_is_tried_another_way(xp, shape, options):
    X, y = problem(*shape)
    X[:, 1], X[1] = X[:, 0], X[0]
    X[1, 1] = X[1, 0]
    right, backend = alr.fit(X, y, **options).coef, backend_of(xp(X))
    fail = mock.Mock(side_effect=backend.linalg_error("did not converge"))
    names = "eigh", "eigvalsh", "svd", "svdvals"
    with mock.patch.multiple(backend.xp.linalg, **dict.fromkeys(names, fail)):
        xp.close(alr.fit(xp(X), xp(y), **options).coef, right, 1e-8)
        assert fail.called
        scipy_fails = dict.fromkeys(["eigh", "svd"], mock.Mock(side_effect=np.linalg.LinAlgError))
        with (
            mock.patch.multiple("scipy.linalg", **scipy_fails),
            pytest.raises(ArithmeticError, match="failed to converge"),
        ):
            alr.fit(xp(X), xp(y), **options)
