"""The estimators are drop-ins for scikit-learn's."""

import pickle

import numpy as np
import pytest
from oracle import problem
from scipy import sparse

import anylinreg as alr
from anylinreg._fitting.duality import duality_gap
from anylinreg._fitting.request import Options, read_request

theirs = pytest.importorskip("sklearn.linear_model")
ours = pytest.importorskip("anylinreg.sklearn")
checks = pytest.importorskip("sklearn.utils.estimator_checks")

X, Y = problem(k=3)
W = np.linspace(0.5, 3, 60)
REGRESSORS = [name for name in ours.__all__ if "Classifier" not in name]


@pytest.mark.filterwarnings(
    "ignore::anylinreg.RankWarning", "ignore::sklearn.exceptions.SkipTestWarning"
)
@pytest.mark.parametrize("name", ours.__all__)
def test_check_estimator(name):
    results = checks.check_estimator(getattr(ours, name)(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], Y], ids=["vector", "column", "matrix"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "options", "attributes"),
    [
        ("LinearRegression", {}, ["rank_", "singular_"]),
        ("LinearRegression", {"positive": True}, []),
        ("Ridge", {"alpha": 3.0}, []),
        ("RidgeCV", {"alphas": [0.01, 1, 100]}, ["alpha_", "best_score_"]),
        (
            "RidgeCV",
            {"alphas": [0.01, 1, 100], "alpha_per_target": True},
            ["alpha_", "best_score_"],
        ),
        ("RidgeCV", {"cv": 3}, ["alpha_", "best_score_"]),
        ("RidgeCV", {"store_cv_results": True}, ["alpha_", "best_score_", "cv_results_"]),
        ("Lasso", {"alpha": 0.2, "tol": 1e-13}, []),
        ("Lasso", {"alpha": 0.2, "tol": 1e-13, "positive": True}, []),
        ("ElasticNet", {"alpha": 0.2, "l1_ratio": 0.3, "tol": 1e-13}, []),
    ],
)
def test_same_results_and_shapes(name, options, attributes, intercept, y):
    mine, peer = (
        getattr(module, name)(fit_intercept=intercept, **options).fit(X, y, W)
        for module in (ours, theirs)
    )
    for attribute in ["coef_", "intercept_", "n_features_in_", *attributes]:
        assert np.shape(getattr(mine, attribute)) == np.shape(getattr(peer, attribute))
        np.testing.assert_allclose(getattr(mine, attribute), getattr(peer, attribute), rtol=1e-7)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(mine)).predict(X), peer.predict(X), rtol=1e-6, strict=True
    )
    assert mine.get_params() == peer.get_params()


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_partial_fit_is_exact_on_any_backend(xp, name):
    X, y = map(xp.stored, problem())
    estimator = (
        getattr(ours, name)().fit(xp(X[:30]), xp(y[:30])).partial_fit(xp(X[30:]), xp(y[30:]))
    )
    peer = getattr(theirs, name)().fit(X, y)
    xp.close(estimator.coef_, peer.coef_)
    xp.close(estimator.predict(xp(X)), peer.predict(X))
    assert estimator.score(xp(X), xp(y)) == pytest.approx(peer.score(X, y), rel=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "solver", ["auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"]
)
def test_every_solver_is_exact(solver, form):
    ridge = ours.Ridge(solver=solver, max_iter=1).fit(form(X), Y, W)
    np.testing.assert_allclose(ridge.coef_, theirs.Ridge(solver="svd").fit(X, Y, W).coef_)
    assert ridge.solver_ == solver.replace("auto", "cholesky")


@pytest.mark.parametrize("name", sorted(set(REGRESSORS) - {"GradientDescentRegressor"}))
@pytest.mark.parametrize("form", [sparse.csc_matrix, sparse.coo_array, sparse.lil_array])
def test_sparse_is_as_dense(name, form):
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.4, X, 0)
    options = {"alpha": 0.01} if "alpha" in getattr(ours, name)().get_params() else {}
    dense, other = (getattr(ours, name)(**options).fit(x, Y[:, 0], W) for x in (holes, form(holes)))
    np.testing.assert_allclose(other.predict(form(holes)), dense.predict(holes), rtol=1e-7)


def test_positive_ridge_goes_on_with_partial_fit():
    ridge = ours.Ridge(5, positive=True).fit(X[:30], -Y[:30, 0]).partial_fit(X[30:], -Y[30:, 0])
    peer = theirs.Ridge(5, positive=True, tol=1e-12).fit(X, -Y[:, 0])
    assert (ridge.coef_ == 0).any()
    np.testing.assert_allclose(ridge.coef_, peer.coef_, atol=1e-6)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
@pytest.mark.parametrize("columns", [300, 1500])
def test_a_sparse_fit_goes_on_whichever_solver_it_had(name, columns):
    X = sparse.random_array((6000, columns), density=0.01, rng=0, format="csr")
    y, first = np.sin(np.arange(6000.0)), X[:5000]
    estimator = getattr(ours, name)().fit(first, y[:5000])
    first.data[:] = 0
    estimator = pickle.loads(pickle.dumps(estimator)).partial_fit(X[5000:], y[5000:])
    np.testing.assert_allclose(estimator.coef_, getattr(ours, name)().fit(X, y).coef_, atol=1e-10)
    assert name == "Ridge" or estimator.rank_ == columns


def test_a_fit_by_iteration_says_what_it_lacks():
    wide = sparse.random_array((50, 5000), density=0.01, random_state=0)
    with pytest.warns(alr.RankWarning):
        line = ours.LinearRegression().fit(wide, np.arange(50.0))
    assert not hasattr(line, "rank_")
    assert not hasattr(line, "singular_")
    with pytest.raises(ValueError, match="Fit anew"):
        line.partial_fit(wide, np.arange(50.0))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("positive", [True, False])
@pytest.mark.parametrize("l1_ratio", [1, 0.4, 0])
def test_the_dual_gap_bounds_the_excess_of_a_rough_fit(l1_ratio, positive, intercept):
    y, shares = Y[:, 0], W / W.sum()
    options = {"l1_ratio": l1_ratio, "positive": positive, "fit_intercept": intercept}
    best = ours.ElasticNet(0.2, **options).fit(X, y, W)
    l1, l2, bounds = 0.4 * l1_ratio, 0.2 * (1 - l1_ratio), (0, None) if positive else None
    rough = alr.fit(X, y, weights=W, fit_intercept=intercept, l1=2 * l1, l2=3 * l2, bounds=bounds)
    request = read_request(X, y, Options(W, intercept, l1, l2, bounds=bounds))
    gap = duality_gap(request, rough).item()

    def objective(model):
        coef = model.coef
        return shares @ model.residuals(X, y) ** 2 + l1 * abs(coef).sum() + l2 * coef @ coef

    assert 0 <= best.dual_gap_ < 1e-11
    assert 1e-4 < objective(rough) - objective(best.model_) <= gap < objective(rough)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("positive", [True, False])
def test_the_dual_gap_is_that_of_scikit_learn_at_the_same_point(positive):
    x, y = X + X[:, :1], Y[:, 0]
    peer = theirs.ElasticNet(0.2, max_iter=1, positive=positive).fit(x, y, W)
    request = read_request(x, y, Options(W, l1=0.2, l2=0.1, bounds=(0, None) if positive else None))
    gap = duality_gap(request, alr.LinearModel(peer.coef_, peer.intercept_)).item()
    assert gap / 2 == pytest.approx(peer.dual_gap_)
    assert gap > 1e-3


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("quantile", "alpha"), [(0.5, 0), (0.2, 0.05), (0.5, 1)])
def test_quantile_regressor(quantile, alpha, intercept):
    options = {"quantile": quantile, "alpha": alpha, "fit_intercept": intercept}
    mine, peer = (m.QuantileRegressor(**options).fit(X, Y[:, 0], W) for m in (ours, theirs))
    np.testing.assert_allclose(mine.predict(X), peer.predict(X), atol=1e-7, strict=True)
    assert mine.get_params() == peer.get_params()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ours.Ridge(-1), "not negative"),
        (ours.Ridge(solver="newton"), "solver must be one of"),
        (ours.Lasso(positive="yes"), "True or False"),
        (ours.ElasticNet(l1_ratio=2), "from 0 to 1"),
        (ours.RidgeCV(cv=3, store_cv_results=True), "Use cv=None"),
        (ours.RidgeCV(cv=iter([])), "no splits"),
        (ours.LassoCV(alphas=0), "a count from 1"),
        (ours.LassoCV(eps=0), "eps must be"),
        (ours.ElasticNetCV(l1_ratio=0), "Pass a list as alphas"),
        (ours.ElasticNetCV(l1_ratio=[]), "is empty"),
        (ours.QuantileRegressor(quantile=1), "between 0 and 1"),
    ],
)
def test_a_bad_parameter_is_named(estimator, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator.fit(X, Y[:, 0])


def test_a_name_that_we_lack_points_to_the_nearest():
    with pytest.raises(ImportError, match=r"loss=Huber\(\)"):
        from anylinreg.sklearn import HuberRegressor  # noqa: F401
    for name in set(theirs.__all__) - set(ours.__all__):
        with pytest.raises(AttributeError, match=r"The nearest is|import this from"):
            getattr(ours, name)
    with pytest.raises(AttributeError, match="nearest is LassoCV"):
        _ = ours.LassoCv


@pytest.mark.parametrize("p", [3, 31, 32, 40, 300])
@pytest.mark.parametrize("dependent", [False, True])
def test_partial_fit_continues_a_ridge_fit_at_any_alpha(p, dependent):
    X, y = problem(200, p)
    X[:, 0] = X[:, 1] if dependent else X[:, 0]
    ridge = ours.Ridge(7.0).fit(X[:100], y[:100])
    for alpha, start, stop in [(9.0, 100, 150), (0.5, 150, 200)]:
        ridge.set_params(alpha=alpha).partial_fit(X[start:stop], y[start:stop])
        right = theirs.Ridge(alpha, solver="svd").fit(X[:stop], y[:stop])
        np.testing.assert_allclose(ridge.coef_, right.coef_, atol=1e-9 * abs(right.coef_).max())
        assert ridge.model_.l2 == pytest.approx(alpha / stop)


def test_partial_fit_does_not_leave_the_result_to_rounding():
    X, y = problem(3000, 5)
    X[:, 0] = X[:, 1] + 1e-9 * X[:, 0]
    ridge = ours.Ridge(7.0).fit(X, y)
    before = ridge.coef_
    with pytest.raises(ValueError, match="too collinear"):
        ridge.set_params(alpha=1e-12).partial_fit(X, y)
    assert ridge.coef_ is before


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.parametrize("unit", [1, 1e12, 1e-12])
def test_sparse_dummies_get_the_least_norm_and_a_rank(unit):
    from scipy import sparse

    rng = np.random.default_rng(0)
    codes = [(size * rng.random(3000) ** 1.3).astype(int) for size in (150, 20, 3)]
    blocks = [np.eye(code.max() + 1)[code] for code in codes]
    X = np.hstack([*blocks, unit * (rng.normal(size=(3000, 1)) + 5)])
    y = X[:, :-1] @ rng.normal(size=X.shape[1] - 1) + X[:, -1] / unit + rng.normal(size=3000)
    weights = rng.uniform(0.5, 2, 3000)
    line, right = (ours.LinearRegression().fit(v, y, weights) for v in (sparse.csr_array(X), X))
    assert line.rank_ == right.rank_
    np.testing.assert_allclose(line.coef_ * X.std(0), right.coef_ * X.std(0), atol=1e-8)
    assert line.intercept_ == pytest.approx(right.intercept_, abs=1e-8)
