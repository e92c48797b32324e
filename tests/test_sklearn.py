"""The estimators are drop-ins for scikit-learn's."""

import pickle

import numpy as np
import pytest
from oracle import problem

theirs = pytest.importorskip("sklearn.linear_model")
ours = pytest.importorskip("anylinreg.sklearn")
checks = pytest.importorskip("sklearn.utils.estimator_checks")

X, Y = problem(k=3)
W = np.linspace(0.5, 3, 60)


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
        ("Ridge", {"alpha": 3.0}, []),
        ("RidgeCV", {"alphas": [0.01, 1, 100]}, ["alpha_", "best_score_"]),
        (
            "RidgeCV",
            {"alphas": [0.01, 1, 100], "alpha_per_target": True},
            ["alpha_", "best_score_"],
        ),
        ("RidgeCV", {"cv": 3}, ["alpha_", "best_score_"]),
        ("Lasso", {"alpha": 0.2, "tol": 1e-13}, []),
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


def test_in_a_pipeline_and_a_search():
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    mine, peer = (
        GridSearchCV(make_pipeline(StandardScaler(), m.Ridge()), {"ridge__alpha": [0.1, 10]}).fit(
            X, Y
        )
        for m in (ours, theirs)
    )
    assert mine.best_score_ == pytest.approx(peer.best_score_)


def test_what_cannot_be_honoured_is_an_error():
    for estimator in (
        ours.Lasso(positive=True),
        ours.Ridge(solver="sag"),
        ours.RidgeCV(store_cv_results=True),
        ours.Ridge(-1),
    ):
        with pytest.raises(ValueError, match=r"not supported|not negative"):
            estimator.fit(X, Y)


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
