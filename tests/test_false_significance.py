"""No p-value comes from rounding, or from a constant that nobody asked to test."""

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr

pd, sm = map(pytest.importorskip, ["pandas", "statsmodels.api"])


def test_a_treatment_clustered_by_itself(xp):
    x, y = xp([0, 0, 0, 1, 1, 1]), xp([1, 2.3, 4.1, 1.2, 2.1, 4.3])
    with pytest.warns(RuntimeWarning, match="cannot estimate the errors of 'intercept', 'x'"):
        result = alr.infer(alr.fit(x, y), x, y, cov="cluster", clusters=x)
    lost = result.stderr, result.p, result.f, result.conf_int, result.covariance
    for values in (*lost, result.test("x").p, result.interval(x)):
        assert np.isnan(xp.host(values)).all()


@pytest.mark.parametrize("solver", [None, alr.GradientDescent()], ids=["closed form", "descent"])
def test_dummies_clustered_by_their_own_groups(xp, solver):
    rng = np.random.default_rng(0)
    group = np.arange(600) % 6
    X, y = xp(np.eye(6)[group, 1:]), xp(1000 + 30 * group + rng.normal(size=600))
    w = xp(rng.random(600))
    model = alr.fit(X, y, weights=w, solver=solver)
    with pytest.warns(RuntimeWarning, match="clusters cannot"):
        result = alr.infer(model, X, y, w, cov="cluster", clusters=group)
    assert np.isnan(xp.host(result.p)).all()


def test_two_states_lose_only_the_errors_that_they_cannot_give(xp):
    state, month = np.arange(24) // 12, np.arange(24) % 12
    X = np.column_stack([state * (month >= 6), state, np.eye(12)[month, 1:]])
    y = xp.stored(np.random.default_rng(0).normal(size=24))
    with pytest.warns(RuntimeWarning, match="errors of 'x0', 'x1', so"):
        result = alr.infer(alr.fit(xp(X), xp(y)), xp(X), xp(y), cov="cluster", clusters=state)
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": state})
    right = np.sqrt(np.where(np.isin(np.arange(14), [1, 2]), np.nan, peer.cov_params().diagonal()))
    xp.close(result.stderr, right, 10 * xp.tol)


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HAC"])
def test_a_mean_of_one_row_has_no_robust_error(cov):
    group, y = np.array([0, 1, 1, 1, 2, 2, 2]), np.array([5.1, 1, 2.3, 4.1, 7, 7.7, 9])
    X = np.eye(3)[group]
    with pytest.warns(RuntimeWarning, match=f"{cov} cannot estimate the errors of 'x0', so"):
        result = alr.infer(alr.fit(X, y, fit_intercept=False), X, y, cov=cov)
    assert np.isnan(result.p).tolist() == [True, False, False]


def test_a_quiet_group_keeps_its_small_error():
    rng = np.random.default_rng(0)
    X, y = np.eye(2)[np.arange(40) % 2], rng.normal(size=40) * np.resize([1, 1e-5], 40)
    result = alr.infer(alr.fit(X, y, fit_intercept=False), X, y, cov="HC0")
    np.testing.assert_allclose(result.stderr, y.reshape(20, 2).std(axis=0) / 20**0.5, rtol=1e-5)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_an_exact_fit_has_no_p_values(xp, cov):
    X = np.column_stack([np.arange(5), [3, 1, 4, 1, 5]])
    X, y = xp(X), xp(2 * X[:, 0] + 1)
    with pytest.warns(RuntimeWarning, match="The fit is exact"):
        result = alr.infer(alr.fit(X, y), X, y, cov=cov)
    for values in (result.t, result.p, result.f, result.f_p, result.test("x1").p, result.cooks):
        assert np.isnan(xp.host(values)).all()
    low, high = xp.host(result.conf_int).T
    assert ((low <= [1, 2, 0]) & (high >= [1, 2, 0]) & (high - low < 1e-2)).all()
    assert not xp.host(result.stderr).any()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("way", ["fit", "compress", "descent", "constant"])
def test_every_exact_fit_is_seen_to_be(way, dtype):
    for seed in range(10 if way == "descent" else 60):
        rng = np.random.default_rng(seed)
        n, p = int(10 ** rng.uniform(1.1, 4)), rng.integers(2, 8)
        X = ((rng.normal(size=(n, p)) + 30 * rng.normal(size=p)) * 10 ** rng.normal(size=p)).astype(
            dtype
        )
        coef = (rng.normal(size=p) / X.std(axis=0) * (np.arange(p) > 0)).astype(dtype)
        y = X @ coef * (way != "constant") + 0.3
        data = (alr.compress(X, y),) if way == "compress" else (X, y)
        model = alr.fit(*data, solver=alr.GradientDescent() if way == "descent" else None)
        with pytest.warns(RuntimeWarning, match="exact"):
            assert np.isnan(alr.infer(model).p).all()


def test_only_the_exact_targets_lose_their_p_values():
    X, y = problem()
    with pytest.warns(RuntimeWarning, match="1 of 2 fits are exact"):
        result = alr.infer(alr.fit(X, np.column_stack([X[:, 0] / 3, 1e-9 * y + X[:, 0]])))
    assert np.isnan(result.p[:, 0]).all()
    np.testing.assert_allclose(result.t[2:, 1], alr.infer(alr.fit(X, y)).t[2:], rtol=1e-5)


def test_a_column_of_ones_is_a_constant(xp):
    X, y = xp(np.column_stack([np.ones(5), np.arange(5)])), xp([101, 99, 102, 100, 101])
    result = alr.infer(alr.fit(X, y, fit_intercept=False))
    for value, right in ((result.r2, 1 / 52), (result.f, 1 / 17), (result.adj_r2, -4 / 13)):
        xp.close(value, right)
    xp.close(result.f_p, 0.824, 1e-3)
    assert "uncentred" not in str(result)
    assert "uncentred R²" in str(alr.infer(alr.fit(X[:, 1], y, fit_intercept=False)))


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_every_dummy_of_a_category_is_a_constant(cov):
    X, y = problem()
    frame = pd.DataFrame({"x": X[:, 0], "town": pd.Categorical(np.arange(60) % 3), "z": X[:, 1]})
    plain, full = (
        alr.infer(alr.fit(frame, y + 1e6, fit_intercept=intercept), frame, y + 1e6, cov=cov)
        for intercept in (True, False)
    )
    for name in ("r2", "adj_r2", "f", "aic"):
        assert getattr(full, name) == pytest.approx(getattr(plain, name), rel=1e-8)
    np.testing.assert_allclose(full.vif[[0, -1]], plain.vif[[0, -1]])


def test_a_column_far_from_zero_is_not_a_constant():
    X, y = problem(p=1)
    result = alr.infer(alr.fit(X + 1e9, y, fit_intercept=False))
    assert result.r2 == pytest.approx(1 - y.var() / np.mean(y**2))


def test_a_test_takes_no_values():
    X, y = problem(p=2)
    result = alr.infer(alr.fit(pd.DataFrame(X, columns=["wt", "hp"]), y))
    for hypothesis in ({"wt": -4}, pd.Series({"wt": -4})):
        with pytest.raises(TypeError, match="names and no values"):
            result.test(hypothesis)
    for hypothesis in ([[0, 1, -1]], None, [("wt", -4)]):
        with pytest.raises(ValueError, match="takes names from"):
            result.test(hypothesis)
