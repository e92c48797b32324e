"""Accuracy does not depend on the entry point, or on how far the data lie from zero."""

import numpy as np
import pytest
from oracle import conditioned, exact, normwise, problem

import anylinreg as alr

pd, estimators = map(pytest.importorskip, ["pandas", "anylinreg.sklearn"])

WAYS = {
    "path": lambda X, y, l2: alr.fit_path(X, y, l2=[1, l2, 1e-14]).coef[1, ...],
    "lasso path": lambda X, y, l2: alr.fit_path(X, y, l1=[0.1, 0], l2=l2).coef[1, ...],
    "cv": lambda X, y, l2: alr.fit_cv(X, y, l2=[l2]).model.coef,
    "groups": lambda X, y, l2: alr.fit_groups(X, y, np.zeros(200), l2=l2)[1].coef[0, ...],
    "RidgeCV": lambda X, y, l2: estimators.RidgeCV([200 * l2]).fit(X, y).coef_,
}


@pytest.mark.xp("numpy", "torch", "strict", "cuda")
@pytest.mark.parametrize("l2", [0, 1e-18])
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_promise_holds_wherever_the_rows_are_at_hand(xp, way, l2):
    X, y = map(xp.stored, conditioned(1e3 if xp.single else 1e6))
    assert normwise(xp.host(way(xp(X), xp(y), l2)), exact(X, y, l2=l2)[0], X) <= xp.tol


@pytest.mark.xp("numpy", "strict-x32", "jax-cpux32")
def test_every_entry_of_a_long_path(xp):
    X, y = map(xp.stored, conditioned(1e3 if xp.single else 1e6, n=60, p=4))
    X, grid = xp.stored(X / X.std(0)), np.geomspace(1e-8 if xp.single else 1e-15, 1e3, 20)
    w, Y = xp.stored(np.linspace(0, 1, 60)), xp.stored(np.column_stack([y, y[::-1]]))
    coef = xp.host(alr.fit_path(xp(X), xp(Y), weights=xp(w), l2=grid).coef)
    for i, j in np.ndindex(20, 2):
        assert normwise(coef[i, :, j], exact(X, Y[:, j], w, l2=grid[i])[0], X) <= xp.tol


def test_a_target_without_l1_is_refined():
    X, y = conditioned(1e6)
    model = alr.fit(X, np.column_stack([y, y]), l1=[0.1, 0])
    assert normwise(model.coef[:, 1], exact(X, y)[0], X) <= 1e-11


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.xp("float64")
@pytest.mark.parametrize("l2", [0, 0.01])
@pytest.mark.parametrize("unit", [1, 100])
def test_a_narrow_column_between_two_broad_ones(xp, unit, l2):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        start, wait = unit * 1.7e9 + rng.integers(0, unit * 3e7, 200), rng.poisson(2, 200)
        X = np.column_stack([start, wait, start + wait, wait > 2, wait <= 2])
        y = wait / 2 + (start / unit - 1.7e9) / 1e7 + rng.normal(size=200)
        right = exact(X, y, l2=l2 or 1e-200)[0]
        assert normwise(xp.host(alr.fit(xp(X), xp(y), l2=l2).coef), right, X) <= 1e-11
        if xp.name == "numpy":
            assert max(normwise(way(X, y, l2), right, X) for way in WAYS.values()) <= 1e-11


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.xp("float64")
def test_rounding_alone_does_not_cost_the_least_norm(xp):
    """Its terms are 1e10 times their sum, far beyond the condition that the guarantee covers."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        start, wait = 1.7e12 + rng.integers(0, 3e10, 200), rng.poisson(2, 200)
        X, y = np.column_stack([start, wait, start + wait]), wait / 2 + rng.normal(size=200)
        xp.close(alr.fit(xp(X), xp(y)).coef, exact(X, y, l2=1e-200)[0], 1e-9)


def test_leave_one_out_of_a_square_deficient_problem():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X, y = rng.integers(0, 4, (13, 12)).astype(float), rng.normal(size=13)
        X[:, 1] = X[:, 0]
        errors = [alr.fit_cv(X, y, l2=[0.01], folds=folds).errors for folds in ("loo", 13)]
        np.testing.assert_allclose(*errors, rtol=1e-8)


@pytest.mark.parametrize("narrow", [1e-6, 1])
def test_leave_one_out_of_a_lone_row_in_mixed_units(narrow):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(25, 3))
    X = np.column_stack([1e7 * z[:, 0], narrow * z[:, 1], np.arange(25) == 3, np.zeros(25)])
    result = alr.fit_cv(X, z.sum(axis=1), folds="loo")
    refits = alr.fit_cv(X, z.sum(axis=1), l2=result.grid, folds=25, per_target=True)
    np.testing.assert_allclose(result.errors, refits.errors, rtol=1e-8)


def far_from_zero(xp, kind):
    """X as stored, the same measured from its first row, and y."""
    rng, step = np.random.default_rng(0), np.arange(300)
    if kind == "timestamps":
        start = np.int64(1_700_000_000 * 10**9) if xp.has_float64 else np.int32(1_700_000_000)
        X = (start + step.astype(start.dtype))[:, None]
    else:
        X = ([47.6, -122.3] + rng.normal(size=(300, 2)) * (1e-3 if xp.single else 1e-9)).astype(
            xp.dtype
        )
    near = (X - X[0]).astype(float)
    y = xp.stored(near @ (9 / near.std(axis=0)) + rng.normal(size=300))
    return xp(X, X.dtype), near, y


@pytest.mark.parametrize("kind", ["timestamps", "coordinates"])
def test_predictions_far_from_zero(xp, kind, tmp_path):
    X, near, y = far_from_zero(xp, kind)
    model, right = alr.fit(X, xp(y)), alr.fit(near, y)
    alr.save(model, tmp_path / "model.npz")
    tol = 1e-5 if xp.single else 1e-13  # the error of the coefficients counts too
    for same in (model, alr.load(tmp_path / "model.npz").to(xp.module, xp.device)):
        xp.close(same.predict(X), right.predict(near), tol)
        xp.close(same.score(X, xp(y)), right.score(near, y), tol)
        xp.close(same.score(alr.compress(X, xp(y))), right.score(near, y), tol)
        xp.close(alr.infer(same).interval(X), alr.infer(right).interval(near), tol)


@pytest.mark.xp("strict-x32", "numpy-cpu-float32")
@pytest.mark.parametrize("kind", ["timestamps", "coordinates"])
@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: alr.fit(X, y, l1=1e-4, l2=1e-7),
        lambda X, y: alr.fit(X, y, loss=alr.Huber()),
        lambda X, y: alr.fit(X, y, loss=alr.Quantile(0.3)),
        lambda X, y: alr.fit(X, y, solver=alr.GradientDescent()),
        lambda X, y: alr.fit_path(X, y, l2=[1, 1e-7])[1],
        lambda X, y: alr.fit_cv(X, y, l1=[1e-6, 1e-4, 1], per_target=True).model,
        lambda X, y: alr.fit_groups(X, y, np.arange(300) % 2)[1][1],
        lambda X, y: alr.fit_rolling(X, y, 100)[-1],
        lambda X, y: estimators.Ridge(1e-5).fit(X, y[:, None]),
    ],
)
@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_every_kind_of_fit_predicts_far_from_zero(xp, fit, kind):
    X, near, y = far_from_zero(xp, kind)
    xp.close(fit(X, xp(y)).predict(X), fit(near, y).predict(near), 1e-4)


def test_a_float64_model_keeps_its_digits_in_float32():
    jax = pytest.importorskip("jax")
    x = 1_700_000_000 + np.arange(300)
    model = alr.fit(x, 0.1 * np.arange(300))
    with jax.enable_x64(False):
        moved = model.to(jax.numpy)
        for predict in (alr.LinearModel.predict, jax.jit(alr.LinearModel.predict)):
            np.testing.assert_allclose(
                predict(moved, jax.numpy.asarray(x)), model.predict(x), atol=1e-5
            )


def test_nanoseconds_in_a_frame_predict_every_digit():
    frame = pd.DataFrame({"t": 1_800_000_000 * 10**9 + np.arange(60), "u": problem()[1]})
    y = np.arange(60) + frame["u"]
    np.testing.assert_allclose(alr.fit(frame, y).predict(frame), y, atol=1e-12)


def test_an_edited_estimator_predicts_from_its_attributes():
    X, y = problem()
    ridge = estimators.Ridge().fit(X + 1e4, y)
    ridge.intercept_ = ridge.intercept_ + 1
    np.testing.assert_allclose(ridge.predict(X), X @ ridge.coef_ + ridge.intercept_)


def test_the_gradient_of_predictions_far_from_zero():
    torch = pytest.importorskip("torch")
    X, y = problem()
    gradients = []
    for offset in (0, 1e4):
        data = [torch.asarray(v, requires_grad=True) for v in (X + offset, y)]
        alr.fit(*data).predict(data[0])[:5].sum().backward()
        gradients.append(torch.column_stack([v.grad for v in data]))
    np.testing.assert_allclose(*gradients, atol=1e-9)


@pytest.mark.parametrize("name", [n for n in estimators.__all__ if "Classifier" not in n])
def test_an_estimator_keeps_the_digits_of_y(name):
    X = np.random.default_rng(0).normal(size=(500, 2)).astype("f4")
    light = {
        "RidgeCV": {"alphas": [1e-9, 1]},
        "LassoCV": {"alphas": [1e-9, 1]},
        "ElasticNetCV": {"alphas": [1e-9, 1]},
        "LinearRegression": {},
        "GradientDescentRegressor": {},
    }
    estimator = getattr(estimators, name)(**light.get(name, {"alpha": 1e-9}))
    np.testing.assert_allclose(estimator.fit(X, 1.7e9 + X @ [20.0, 5]).coef_, [20, 5], rtol=1e-6)


@pytest.mark.xp("numpy-cpu-float32", "jax-cpux32")
@pytest.mark.parametrize("loss", [alr.Squared(), alr.Huber(10.0)])
def test_descent_with_l1_does_not_stop_between_twins(xp, loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    X, y = np.column_stack([x, x + 1e-5 * rng.normal(size=200)]), 2 * x + rng.normal(size=200) / 10
    with pytest.warns(alr.ConvergenceWarning, match="nearly collinear"):
        model = alr.fit(xp(X), xp(y), l1=0.1, loss=loss, solver=alr.GradientDescent(max_epochs=200))
    assert not model.converged


def test_many_targets_with_l1_choose_between_twins():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1))
    X = np.hstack([x, x + 1e-5 * rng.normal(size=(200, 1))]).astype("f4")
    Y = (2 * x + rng.normal(size=(200, 40)) / 10).astype("f4")
    right = alr.fit(X, Y[:, :8], l1=0.1).coef
    np.testing.assert_allclose(alr.fit(X, Y, l1=0.1).coef[:, :8], right, atol=1e-4)


@pytest.mark.xp("numpy", "torch-cpu-float64", "strict-x32")
@pytest.mark.parametrize("hardness", [0.4, 1])
@pytest.mark.parametrize("options", [{}, {"l2": 1e-12}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("window", [12, 70, None])
def test_windows_keep_the_promise(xp, hardness, window, options):
    X, y = map(xp.stored, conditioned((1e3 if xp.single else 1e6) ** hardness, p=4))
    w = xp.stored(np.linspace(1, 3, 200))
    coef = xp.host(alr.fit_rolling(xp(X), xp(y), window, weights=xp(w), **options).coef)
    for end in (99, 150, 199):
        rows = slice(end + 1 - (window or end + 1), end + 1)
        intercept, l2 = options.get("fit_intercept", True), options.get("l2", 0)
        right = exact(X[rows], y[rows], w[rows], intercept=intercept, l2=l2)[0]
        assert normwise(coef[end], right, X[rows]) <= xp.tol


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.parametrize("dtype", [float, int])
def test_windows_of_a_start_a_wait_and_their_sum(dtype):
    rng = np.random.default_rng(0)
    start = (1.7e9 if dtype is float else 17 * 10**17) + rng.integers(0, 3 * 10**7, 100)
    wait = rng.poisson(2, 100)
    X, y = np.column_stack([start, wait, start + wait]), wait + rng.normal(size=100)
    right = exact(X[50:], y[50:], l2=1e-200)[0]
    assert normwise(alr.fit_rolling(X, y, 50).coef[-1], right, X[50:] - X[0]) < 1e-11


@pytest.mark.parametrize("l2", [0.02, 1, 100])
def test_a_heavy_penalty_on_nearly_collinear_columns(l2):
    """The unpenalised coefficients are huge here, and must not leave their rounding behind."""
    (X, y), w = conditioned(1e6, n=60, p=4), np.linspace(0, 1, 60)
    X = X / X.std(0)
    assert normwise(alr.fit(X, y, weights=w, l2=l2).coef, exact(X, y, w, l2=l2)[0], X) <= 1e-11
