"""The estimators that choose a penalty choose scikit-learn's."""

import numpy as np
import pytest
from oracle import problem
from scipy import sparse

import anylinreg as alr

sklearn = pytest.importorskip("sklearn")
theirs = pytest.importorskip("sklearn.linear_model")
selection = pytest.importorskip("sklearn.model_selection")
metrics = pytest.importorskip("sklearn.metrics")
ours = alr.sklearn

X, Y = problem(k=3)
Y = Y + np.random.default_rng(1).normal(size=Y.shape) * [3, 0.1, 30]
W, GROUPS, ALPHAS = np.linspace(0.5, 3, 60), np.arange(60) % 7, [0.01, 3, 30, 1000]
EXACT = {"tol": 1e-13, "max_iter": 100_000}
PATH = ["alphas_", "mse_path_", "alpha_", "coef_", "intercept_"]


def same(mine, peer, attributes, rtol=1e-6):
    for name in attributes:
        found, right = getattr(mine, name), getattr(peer, name)
        assert np.shape(found) == np.shape(right)
        np.testing.assert_allclose(found, right, rtol=rtol, atol=rtol * np.abs(right).max() / 100)


def too_wide(n=40):
    """Sparse, with too many columns to factor. One of them is filled, and off centre."""
    rng = np.random.default_rng(0)
    words = sparse.random_array((n, 4200), density=0.01, random_state=rng)
    x = sparse.hstack([words, 3 + rng.normal(size=(n, 1))], format="csr")
    return x, x @ rng.normal(size=4201) + rng.normal(size=n)


@pytest.mark.parametrize("weights", [None, W], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {}),
        ("LassoCV", {"alphas": 9, "eps": 0.1, "cv": 7, "fit_intercept": False}),
        ("LassoCV", {"alphas": 9, "positive": True}),
        ("LassoCV", {"alphas": [0.1, 3, 0.001], "cv": selection.TimeSeriesSplit(3)}),
        ("LassoCV", {"alphas": 9, "cv": selection.ShuffleSplit(4, random_state=0)}),
        ("ElasticNetCV", {"alphas": 30}),
        ("ElasticNetCV", {"alphas": 9, "l1_ratio": [0.1, 0.7, 1], "positive": True}),
        ("ElasticNetCV", {"alphas": [0.01, 1], "l1_ratio": [0, 0.5]}),
    ],
)
def test_paths_and_choices(name, options, weights):
    mine, peer = (
        getattr(m, name)(**options, **EXACT).fit(X, Y[:, 0], weights) for m in (ours, theirs)
    )
    same(mine, peer, PATH + ["l1_ratio_"] * (name == "ElasticNetCV"))
    assert 0 <= mine.dual_gap_ < 1e-10
    assert mine.get_params().keys() <= peer.get_params().keys()


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_an_elastic_net_path_on_wide_data(form):
    x, y = too_wide()
    x = x if form == "sparse" else x[:, -200:].toarray()
    options = {"alphas": 4, "eps": 0.05, "cv": 2, **EXACT, "tol": 1e-9}
    same(*(m.ElasticNetCV(**options).fit(x, y, W[:40]) for m in (ours, theirs)), PATH, rtol=1e-4)


def test_an_elastic_net_path_on_correlated_columns_down_to_no_penalty():
    x, y = problem(200, 30)
    x = x + 3 * x[:, 3:4]
    alphas = np.r_[np.geomspace(10, 1e-3, 20), 0]
    mine = ours.ElasticNetCV(alphas=alphas, cv=[(np.arange(150), np.arange(150, 200))]).fit(x, y)
    fits = (ours.ElasticNet(alpha).fit(x[:150], y[:150]) for alpha in alphas)
    right = [np.mean((each.predict(x[150:]) - y[150:]) ** 2) for each in fits]
    np.testing.assert_allclose(mine.mse_path_, right, rtol=1e-7)


def test_a_constant_target_has_the_least_alpha():
    same(
        *(m.LassoCV(alphas=3).fit(X, np.full(60, 5.0)) for m in (ours, theirs)),
        ["alphas_", "coef_"],
    )


def test_a_fold_of_no_weight_has_no_say():
    weights = np.where(np.arange(60) < 12, 0, W)
    mine = ours.LassoCV(alphas=9).fit(X, Y[:, 0], weights)
    same(mine, ours.LassoCV(alphas=9, cv=4).fit(X[12:], Y[12:, 0], W[12:]), ["alpha_", "coef_"])
    assert np.isnan(mine.mse_path_[:, 0]).all()


def test_searches_on_any_backend(xp):
    x, y = xp.stored(X), xp.stored(Y[:, 0])
    mine = ours.ElasticNetCV(alphas=3, cv=2).fit(xp(x), xp(y))
    peer = theirs.ElasticNetCV(alphas=3, cv=2, **EXACT).fit(x, y)
    same(mine, peer, ["alpha_", "mse_path_"], rtol=1e-3)
    np.testing.assert_allclose(xp.host(mine.coef_), peer.coef_, atol=1e-3)
    mine = ours.RidgeCV(store_cv_results=True).fit(xp(x), xp(y))
    peer = theirs.RidgeCV(store_cv_results=True).fit(x, y)
    np.testing.assert_allclose(xp.host(mine.cv_results_), peer.cv_results_, atol=1e-2)


def refitted(x, y, weights, alpha, intercept):
    """Each row's prediction from a ridge on the others."""
    x = x.toarray() if sparse.issparse(x) else x
    ridge, rows = theirs.Ridge(alpha, fit_intercept=intercept, solver="svd"), np.arange(len(y))
    return [
        ridge.fit(x[rows != i], y[rows != i], weights[rows != i]).predict(x[[i]])[0] for i in rows
    ]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["tall", "outlier", "square", "wide", "too wide", "mixed units"])
def test_the_prediction_of_each_row_that_is_left_out(kind, intercept):
    x, y = problem(20, {"square": 19, "wide": 50}.get(kind, 4), k=2)
    if kind == "outlier":
        x[3] *= 1e6
    if kind in ("too wide", "mixed units"):
        x, y = too_wide(20)
        x = x.multiply(np.r_[np.ones(4200), 1e5 if kind == "mixed units" else 1]).tocsr()
    weights = np.where(np.arange(20) == 7, 0, W[:20])
    options = {"scoring": "neg_mean_squared_error", "fit_intercept": intercept}
    mine = ours.RidgeCV([0.01, 5], store_cv_results=True, **options).fit(x, y, weights)
    right = np.stack([refitted(x, y, weights, alpha, intercept) for alpha in mine.alphas], axis=-1)
    np.testing.assert_allclose(mine.cv_results_, right, rtol=1e-6, atol=1e-7)
    plain = ours.RidgeCV([0.01, 5], fit_intercept=intercept).fit(x, y, weights)
    assert plain.best_score_ == pytest.approx(mine.best_score_ * weights.mean())


@pytest.mark.parametrize("per_target", [True, False])
@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error"])
def test_scoring_without_cv(scoring, per_target):
    options = {"scoring": scoring, "alpha_per_target": per_target, "store_cv_results": True}
    mine, peer = (m.RidgeCV(ALPHAS, **options).fit(X, Y, W) for m in (ours, theirs))
    same(mine, peer, ["alpha_", "best_score_", "cv_results_", "coef_"])


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error", "neg_max_error"])
def test_alpha_per_target_with_cv_is_a_search_for_each(scoring):
    mine = ours.RidgeCV(ALPHAS, cv=4, scoring=scoring, alpha_per_target=True).fit(X, Y)
    peers = [theirs.RidgeCV(ALPHAS, cv=4, scoring=scoring).fit(X, y) for y in Y.T]
    assert len(set(mine.alpha_)) > 1
    for name in ("alpha_", "best_score_", "coef_", "intercept_"):
        np.testing.assert_allclose(getattr(mine, name), [getattr(peer, name) for peer in peers])


@pytest.mark.parametrize("alphas", [ALPHAS[1:], np.geomspace(0.01, 1000, 9)])
def test_folds_of_a_sparse_ridge(alphas):
    mine = ours.RidgeCV(alphas, cv=3).fit(sparse.coo_array(X), Y)
    same(mine, theirs.RidgeCV(alphas, cv=3).fit(X, Y), ["alpha_", "best_score_", "coef_"])


def test_a_scorer_sees_the_estimator_and_may_take_no_weights():
    def scorer(ridge, x, y):
        return ridge.score(x, y) - abs(ridge.coef_).sum() / ridge.alpha

    mine = ours.RidgeCV(ALPHAS, cv=3, scoring=scorer).fit(X, Y[:, 0], W)
    scores = selection.cross_val_score(
        theirs.Ridge(mine.alpha_), X, Y[:, 0], cv=3, scoring=scorer, params={"sample_weight": W}
    )
    assert mine.best_score_ == pytest.approx(scores.mean())


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV"])
def test_routing_of_groups_and_weights(name):
    options = {"alphas": ALPHAS, "cv": selection.GroupKFold(3)} | ({} if "Ridge" in name else EXACT)
    mine, peer = (getattr(m, name)(**options) for m in (ours, theirs))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        mine.fit(X, Y[:, 0], groups=GROUPS)
    with sklearn.config_context(enable_metadata_routing=True):
        for estimator in (mine, peer):
            estimator.fit(X, Y[:, 0], sample_weight=W, groups=GROUPS)
        with pytest.raises(TypeError, match="grops"):
            mine.fit(X, Y[:, 0], grops=GROUPS)
    same(mine, peer, ["alpha_", "coef_", "best_score_" if "Ridge" in name else "mse_path_"])


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("wanted", [True, False])
def test_routing_to_a_scorer_through_an_outer_search(wanted, cv):
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = metrics.get_scorer("r2").set_score_request(sample_weight=wanted)
        ridges = (m.RidgeCV(ALPHAS, cv=cv, scoring=scorer) for m in (ours, theirs))
        mine, peer = (
            selection.cross_validate(
                ridge.set_fit_request(sample_weight=True),
                X,
                Y[:, 0],
                cv=2,
                scoring=scorer,
                params={"sample_weight": W},
                return_estimator=True,
            )["estimator"][0]
            for ridge in ridges
        )
    same(mine, peer, ["alpha_", "best_score_", "coef_"])


@pytest.mark.parametrize("name", sorted(set(ours.__all__) & set(theirs.__all__)))
def test_weights_are_routed_without_being_requested(name):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    options = EXACT if name.startswith(("Lasso", "Elastic")) else {}
    y = Y[:, 0] > np.median(Y[:, 0]) if "Classifier" in name else Y[:, 0]

    def scores(module):
        pipeline = make_pipeline(StandardScaler(), getattr(module, name)(**options))
        found = selection.cross_validate(pipeline, X, y, cv=3, params={"sample_weight": W})
        return found["test_score"]

    with sklearn.config_context(enable_metadata_routing=True):
        np.testing.assert_allclose(scores(ours), scores(theirs), rtol=1e-6)


@pytest.mark.parametrize("interface", ["sparray", "spmatrix"])
def test_sparse_coefficients_follow_the_interface(interface):
    with sklearn.config_context(sparse_interface=interface):
        mine, peer = (m.Lasso(**EXACT).fit(*problem()).sparse_coef_ for m in (ours, theirs))
    assert type(mine) is type(peer)
    np.testing.assert_allclose(mine.toarray(), peer.toarray(), rtol=1e-6)


@pytest.mark.xp("torch-cpu-float64", "torch-cuda-float64")
@pytest.mark.filterwarnings("ignore:Sparse (CS.|invariant)")
@pytest.mark.parametrize("layout", ["to_sparse_csr", "to_sparse_csc", "to_sparse_coo"])
@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV"])
def test_folds_of_a_sparse_tensor(xp, name, layout):
    X, y, _ = alr.data.simulate(60, 4)
    search = getattr(alr.sklearn, name)
    found = search(cv=3).fit(getattr(xp(X * (X > 0)), layout)(), xp(y))
    xp.close(found.coef_, search(cv=3).fit(X * (X > 0), y).coef_, 1e-9)


def test_y_and_the_weights_follow_x(xp):
    X, y, _ = alr.data.simulate(60, 4)
    X, y, weights = xp.stored(X), y.astype(xp.dtype), 1 + np.arange(60) % 3
    right = alr.sklearn.Ridge().fit(X, y, weights).score(X, y, weights)
    for given in ((xp(X), y, weights), (xp(X), y.tolist(), xp(weights)), (X, y, xp(weights))):
        assert alr.sklearn.Ridge().fit(*given).score(*given) == pytest.approx(right, abs=xp.tol)
