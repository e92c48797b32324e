"""The lasso and the elastic net, against planted answers and the optimality conditions."""

import numpy as np
import pytest
from oracle import conditioned, exact, normwise, problem

import anylinreg as alr
from anylinreg import GradientDescent


def lasso_violation(X, y, model, l1, l2=0.0, w=None):
    """How far the subgradient is from zero, relative to l1."""
    model = model.to(np)
    pull = 2 * np.average(X.T * (y - X @ model.coef - model.intercept), 1, w) - 2 * l2 * model.coef
    return (
        np.where(
            model.coef == 0, np.maximum(abs(pull) - l1, 0), abs(pull - l1 * np.sign(model.coef))
        ).max()
        / l1
    )


@pytest.mark.parametrize("l2", [0, 0.05])
def test_lasso(xp, l2):
    X, y = map(xp.stored, problem())
    model = alr.fit(xp(X), xp(y), l1=0.5, l2=l2)
    assert 0 < (xp.host(model.coef) == 0).sum() < 4
    assert lasso_violation(X, y, model, 0.5, l2) < (1e-3 if xp.single else 1e-7)


@pytest.mark.parametrize("shape", [(300, 30), (30, 200)], ids=["correlated", "wide"])
def test_lasso_on_hard_data(shape):
    X, y, _ = alr.data.simulate(*shape, correlation=0.98)
    w = np.linspace(0, 1, len(y))
    assert lasso_violation(X, y, alr.fit(X, y, l1=0.02, weights=w), 0.02, w=w) < 1e-7


@pytest.mark.parametrize("seed", range(4, 8))
def test_totals_that_are_rounded_to_float32(xp, seed):
    """Each leaves a pivot that is only rounding, yet a Cholesky factor in float64 succeeds."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 72)) + rng.normal(size=(400, 1)) + 1
    X[:, 2::9] = X[:, 0::9] + X[:, 1::9]
    X, y = xp.stored(X), xp.stored(X[:, :12].sum(axis=1) + rng.normal(size=400))
    model = alr.fit(xp(X), xp(y), l1=0.1)
    assert lasso_violation(X, y, model, 0.1) < (1e-3 if xp.single else 1e-7)


def activations(xp):
    """Correlated and off-centre, with a null direction, a dead feature and a copy."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 12)) @ rng.normal(size=(12, 300)) + 2 * rng.normal(size=(500, 300))
    X = X - X.mean(axis=1, keepdims=True) + rng.normal(size=300) * 30
    X[:, 7], X[:, 9] = 0, X[:, 3]
    y = X[:, :12] @ rng.normal(size=(12, 2)) + rng.normal(size=(500, 2))
    return xp.stored(X), xp.stored(y)


def screened_like_whole(X, y, options, monkeypatch, caplog, tol):
    whole = alr.fit(X, y, **options).to(np)
    monkeypatch.setattr("anylinreg._solvers.lasso.screening.LEAST_WORK", 0)
    with caplog.at_level("DEBUG", "anylinreg"):
        model = alr.fit(X, y, **options).to(np)
    assert "solver: screened lasso" in caplog.messages
    assert model.converged.all()
    assert np.array_equal(model.coef == 0, whole.coef == 0)
    for name in ("coef", "intercept"):
        found, right = getattr(model, name), getattr(whole, name)
        assert found.dtype == right.dtype
        assert abs(found - right).max() <= tol * abs(right).max()
    return model


@pytest.mark.xp("numpy", "torch-cpu-float32", "strict-x32")
@pytest.mark.parametrize(
    "options",
    [
        {"l1": 2},
        {"l1": 1e3},
        {"l1": 0.01},
        {"l1": [1, 3], "l2": 0.5},
        {"l1": 20, "fit_intercept": False},
        {"l1": 0.5, "scale_penalty": True, "penalty_weights": np.arange(300) % 100 / 50},
        {"l1": 2, "weights": np.arange(500) % 3},
    ],
    ids=lambda options: "-".join(options),
)
def test_screening_changes_no_coefficient(xp, options, monkeypatch, caplog):
    X, y = map(xp, activations(xp))
    options = {name: xp(value) if name == "weights" else value for name, value in options.items()}
    screened_like_whole(X, y, options, monkeypatch, caplog, max(xp.tol, 1e-9))


@pytest.mark.xp("numpy")
@pytest.mark.parametrize("kind", ["frame", "timestamps", "tiny", "huge", "mixed"])
def test_screening_in_any_units(xp, kind, monkeypatch, caplog):
    (X, y), l1, far = activations(xp), 2.0, 2.0 ** (80 if xp.single else 400)
    if kind == "frame":
        X = pytest.importorskip("pandas").DataFrame(X).astype({20: int})
    elif kind == "timestamps":
        X = X.astype(int) + (np.arange(300) % 7 == 0) * 17 * 10**17
    elif kind == "mixed":
        X = xp(X * 10.0 ** (np.arange(300) % 5 - 3))
    else:
        unit = far if kind == "huge" else 1 / far
        X, y, l1 = xp(X * unit), y * unit, l1 * unit**2
    model = screened_like_whole(X, xp(y), {"l1": l1}, monkeypatch, caplog, max(xp.tol, 1e-9))
    assert model.coef.any()


@pytest.mark.xp("numpy-cpu-float64")
def test_screening_finds_a_nan_in_a_column_that_is_left_out(xp, monkeypatch):
    monkeypatch.setattr("anylinreg._solvers.lasso.screening.LEAST_WORK", 0)
    X, y = activations(xp)
    X[5, 7] = np.nan
    with pytest.raises(ValueError, match="NaN in column 7"):
        alr.fit(X, y, l1=2)


def test_a_lasso_path(xp):
    X, y = map(xp.stored, problem())
    grid = [0.5, 1e3, 0.01]
    path = alr.fit_path(xp(X), xp(y), l1=grid)
    assert not xp.host(path[1].coef).any()
    assert max(lasso_violation(X, y, path[i], grid[i]) for i in (0, 2)) < (
        1e-2 if xp.single else 1e-6
    )


def test_lasso_everywhere():
    X, y = problem()
    single = alr.fit(X[:30], y[:30], l1=0.3, l2=0.01, scale_penalty=True)
    options = {"l1": 0.3, "l2": 0.01, "scale_penalty": True}
    standard = alr.fit(X[:30] / X[:30].std(0), y[:30], l1=0.3, l2=0.01).coef / X[:30].std(0)
    for coef in (
        standard,
        alr.fit_path(X[:30], y[:30], **options | {"l2": [1, 0.01]}).coef[1],
        alr.fit_groups(X, y, np.arange(60) // 30, **options)[1].coef[0],
        alr.fit_rolling(X, y, 30, **options).coef[29],
        alr.fit(X[:30], y[:30], solver=GradientDescent(batch_size=8), **options).coef,
    ):
        np.testing.assert_allclose(coef, single.coef, rtol=1e-7)


def test_lasso_cross_validation():
    X, y = problem(40, 12)
    result = alr.fit_cv(X, y, l1="auto", folds=2)
    assert result.grid[0] < result.best < result.grid[-1]
    halves = [(slice(20), slice(20, 40)), (slice(20, 40), slice(20))]
    errors = [
        alr.mse(y[held], alr.fit(X[train], y[train], l1=result.best).predict(X[held]))
        for train, held in halves
    ]
    assert result.errors.min() == pytest.approx(np.mean(errors), rel=1e-7)


@pytest.mark.xp("numpy", "torch", "strict", "cuda", "jax-cpux32")
def test_ill_conditioned_columns_get_the_exact_minimiser(xp):
    X, y = map(xp.stored, conditioned(1e2 if xp.single else 1e4, noise=0.01))
    X, l1 = xp.stored(X / X.std(0)), 1e-4 if xp.single else 1e-8
    model = alr.fit(xp(X), xp(y), l1=l1)
    coef = xp.host(model.coef).astype(float)
    # With the signs fixed, the penalty is a tilt of y.
    active = X[:, coef != 0] - X[:, coef != 0].mean(0)
    tilt = np.linalg.pinv(active).T @ np.sign(coef[coef != 0]) * (len(y) * l1 / 2)
    right = exact(X[:, coef != 0], y - tilt)[0]
    assert xp.host(model.converged)
    assert normwise(coef[coef != 0], right, active) < (1e-4 if xp.single else 1e-9)


@pytest.mark.parametrize("l2", [0, 1e-12, 0.5])
@pytest.mark.parametrize("n", [5, 20, 200])
def test_repeated_columns_and_ties(n, l2):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.integers(0, 2, (n, 30))[:, rng.integers(0, 30, 90)] * rng.choice([1.0, -1], 90)
        y = rng.integers(0, 5, n) + X[:, 0]
        l1 = 10 ** rng.uniform(-4, -1)
        assert lasso_violation(X, y, alr.fit(X, y, l1=l1, l2=l2), l1, l2) < 1e-7


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.xp("numpy", "torch", "strict", "cuda", "jax-cpux32")
def test_a_wide_batch_of_several_targets(xp, l2):
    X, y = map(xp.stored, problem(12, 70, k=2, batch=(2,)))
    model = alr.fit(xp(X), xp(y), l1=[0.1, 0.02], l2=l2).to(np)
    for i, (j, l1) in [(0, (1, 0.02)), (1, (0, 0.1))]:
        single = alr.LinearModel(model.coef[i, :, j], model.intercept[i, j])
        assert lasso_violation(X[i], y[i, :, j], single, l1, l2) < (5e-2 if xp.single else 1e-7)


@pytest.mark.parametrize("correlation", [0, 0.9999], ids=["descent is enough", "it is not"])
def test_many_targets(correlation):
    X, y, _ = alr.data.simulate(80, 6, intercept=np.zeros(40), correlation=correlation)
    together = alr.fit(X, y, l1=0.001).coef
    np.testing.assert_allclose(together[:, 7], alr.fit(X, y[:, 7], l1=0.001).coef, rtol=1e-7)


def test_a_target_without_a_penalty_hears_of_dependent_columns():
    X, y = problem(k=2)
    X[:, 1] = 2 * X[:, 0]
    assert alr.fit(X, y, l1=0.1).rank is None
    with pytest.warns(alr.RankWarning, match="columns 0, 1"):
        model = alr.fit(X, y, l1=[0.1, 0])
    np.testing.assert_allclose(model.predict(X)[:, 1], alr.fit(X[:, 1:], y).predict(X[:, 1:])[:, 1])


@pytest.mark.xp("jax-cpu-float64", "torch-cpu-float64")
def test_under_vmap(xp):
    X, y = problem(10, 30, batch=(3,))
    y[2, 0] = np.nan
    library = __import__(xp.name)
    coef = xp.host(library.vmap(lambda X, y: alr.fit(X, y, l1=0.1).coef)(xp(X), xp(y)))
    np.testing.assert_allclose(coef[:2], alr.fit(X[:2], y[:2], l1=0.1).coef, atol=1e-9)
    assert np.isnan(coef[2]).all()


@pytest.mark.parametrize("hardness", [0.7, 1])
@pytest.mark.xp("numpy", "torch", "strict", "cuda", "jax-cpux32")
def test_a_strong_common_factor_hides_no_column(xp, hardness):
    """The Gram matrix cannot resolve the differences between the columns, which are all of y."""
    rng = np.random.default_rng(0)
    own = rng.normal(size=(200, 3))
    X = xp.stored(own + rng.normal(size=(200, 1)) * (1e3 if xp.single else 1e8) ** hardness)
    y = xp.stored(own[:, 0] - own[:, 1] + 0.1 * rng.normal(size=200))
    for model in (alr.fit(xp(X), xp(y), l1=0.01), alr.fit_path(xp(X), xp(y), l1=[1, 0.01])[1]):
        assert xp.host(model.converged)
        xp.close(model.coef, [0.9901, -0.99825, 0.00814], 1e-4)


def path_violation(X, y, coef, l1, l2=0.0, factors=1.0, bounds=(-np.inf, np.inf)):
    """The steepest way down from any fit of a path, (g, p), relative to the slopes at zero."""
    X, y, price = X - X.mean(0), y - y.mean(), np.reshape(l1, (-1, 1)) * factors
    pull = 2 * (y - coef @ X.T) @ X / len(y) - 2 * np.reshape(l2, (-1, 1)) * factors * coef
    up = np.where(coef < bounds[1], pull - np.where(coef >= 0, price, -price), 0)
    down = np.where(coef > bounds[0], -pull - np.where(coef <= 0, price, -price), 0)
    return max(up.max(), down.max()) / abs(X.T @ y / len(y)).max()


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-0.2, 0.5)], ids=["free", "bounded"])
@pytest.mark.parametrize("l2", [0, 0.1])
@pytest.mark.parametrize(
    ("n", "p", "correlation"),
    [(900, 130, 0), (900, 130, 0.9), (60, 400, 0.3)],
    ids=["independent", "correlated", "screened"],
)
@pytest.mark.xp("numpy", "cuda")
def test_every_fit_of_a_long_path_is_optimal(xp, n, p, correlation, l2, bounds):
    X, y, _ = alr.data.simulate(n, p, intercept=np.zeros(2), correlation=correlation)
    X, y, grid = xp.stored(X + 3), xp.stored(y), np.geomspace(1e-3, 10, 47)
    path = alr.fit_path(xp(X), xp(y), l1=grid, l2=l2, bounds=bounds).to(np)
    coef, bounds = path.coef.astype(float), xp.stored(np.array(bounds))
    assert path.converged.all()
    for j in range(2):
        violation = path_violation(X, y[:, j], coef[..., j], grid, l2, bounds=bounds)
        assert violation < (1e-5 if xp.single else 1e-11)


def test_a_screened_path(xp):
    X, y = map(xp.stored, alr.data.simulate(30, 300)[:2])
    grid = np.geomspace(0.5, 10, 12)
    coef = xp.host(alr.fit_path(xp(X), xp(y), l1=grid).coef).astype(float)
    assert path_violation(X, y, coef, grid) < (1e-4 if xp.single else 1e-11)


@pytest.mark.parametrize("shape", [(200, 8), (8, 200)], ids=["tall", "wide"])
def test_the_heaviest_penalty_that_matters_keeps_no_column(shape):
    X, y, _ = alr.data.simulate(*shape)
    heaviest = 2 * abs((X - X.mean(0)).T @ (y - y.mean())).max() / len(y)
    path = alr.fit_path(X, y, l1=heaviest * np.array([1 + 1e-13, 1 - 1e-9]))
    assert np.count_nonzero(path.coef, axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("shape", [(100, 30), (12, 120), (12, 900)])
def test_a_ridge_beside_dependent_columns_that_are_not_penalised(shape):
    for seed in (0, 2, 5, 22, 23):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=shape), rng.normal(size=shape[0])
        X[:, 3:6] = X[:, :3] * [1, -1, 2]
        factors, l2 = 1.0 * (np.arange(shape[1]) > 5), [1e-6, 1e-2, 10]
        path = alr.fit_path(X, y, l1=1e-4, l2=l2, penalty_weights=factors)
        assert path_violation(X, y, path.coef, 1e-4, l2, factors) < 1e-9


def test_an_exact_fit_by_free_columns_leaves_no_other_at_a_bound():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(10, 80)), 3 * rng.normal(size=10)
        factors, grid, bounds = 1.0 * (np.arange(80) > 24), [1, 1e-3, 1e-6], (-0.4, 0.4)
        coef = alr.fit_path(X, y, l1=grid, penalty_weights=factors, bounds=bounds).coef
        assert path_violation(X, y, coef, grid, 0, factors, bounds) < 1e-9


def test_tied_dummies_converge():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = np.eye(150)[rng.integers(0, 150, 120)]
        y, l2 = rng.integers(-2, 3, (120, 3)) + 5.0, np.geomspace(1e-8, 0.07, 6)
        path = alr.fit_path(X, y, l1=0.02, l2=l2)
        assert path.converged.all()
        assert path_violation(X, y[:, 0], path.coef[..., 0], 0.02, l2) < 1e-11


@pytest.mark.parametrize("shape", [(50, 6), (5, 6)])
def test_the_first_of_some_copies_takes_their_whole_coefficient(xp, shape):
    """Unless a copy is broader, and so cheaper."""
    X, y, _ = alr.data.simulate(*shape)
    X, y = xp.stored(np.round(X * 64) / 64), xp.stored(y)
    right = alr.fit(X * [1, 1, 1, 1, 1, 2], y, l1=0.05).coef
    copies = np.c_[X, X[:, :2], 1 - X[:, 0], 2 * X[:, 5]]
    xp.close(alr.fit(xp(copies), xp(y), l1=0.05).coef, np.r_[right[:5], 0, 0, 0, 0, right[5]])
