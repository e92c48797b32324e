"""Gradient descent: automatic runs reach the closed form, and explicit ones are the textbook's."""

import pickle

import numpy as np
import pytest
from oracle import conditioned, exact, normwise, problem, table

import anylinreg as alr
from anylinreg import GradientDescent
from anylinreg._objective.scaled_penalty import ScaledPenalty
from anylinreg._solvers.descent.scaled_objective import ScaledObjective

x = np.linspace(0, 10, 60)
noisy = 3 * x + 7 + np.random.RandomState(42).normal(0, 2, 60)

VARIANTS = {
    "compressed": GradientDescent(),
    "rows": GradientDescent(batch_size=60),
    "mini-batch": GradientDescent(batch_size=16),
    "heavy ball": GradientDescent(momentum=0.5),
    "given rate": GradientDescent(learning_rate=0.2, standardize=True),
}
PROBLEMS = {
    "plain": {},
    "weighted ridge": {"weights": np.linspace(0, 2, 60), "l2": [0.001, 0.01]},
    "through zero": {"fit_intercept": False},
}


def goal(xp):
    return 1e-4 if xp.single else 1e-8


@pytest.mark.parametrize("options", PROBLEMS.values(), ids=PROBLEMS)
@pytest.mark.parametrize("solver", VARIANTS.values(), ids=VARIANTS)
def test_descent_reaches_the_closed_form(xp, solver, options):
    X, y = map(xp.stored, problem(k=2, batch=(2,)))
    weights = xp.stored(options.get("weights", np.ones(60)))
    given = options | ({"weights": xp(weights)} if "weights" in options else {})
    model = alr.fit(xp(X), xp(y), solver=solver, **given)
    assert xp.host(model.converged).all()
    assert model.history.loss.shape == (model.history.n_epochs + 1, 2, 2)
    xp.close(model.coef, xp.host(alr.fit(xp(X), xp(y), **given).coef), goal(xp))
    l2 = options.get("l2", [0, 0])[1]
    coef, intercept = exact(
        X[1], y[1, :, 1], weights, intercept=options.get("fit_intercept", True), l2=l2
    )
    assert normwise(xp.host(model.coef)[1, :, 1], coef, X[1]) <= goal(xp)
    objective = (
        np.average((y[1, :, 1] - X[1] @ coef - intercept) ** 2, weights=weights) + l2 * coef @ coef
    )
    xp.close(model[1].history.loss[-1, 1], objective, goal(xp))


TABLES = {
    "advertising": "Sales",
    "boston": "medv",
    "california_housing": "median_house_value",
    "kc_house_data": "price",
    "winequality-red": "quality",
    "auto-mpg": "mpg",
    "mtcars": "mpg",
    "anscombe": "y1",
    "petersen": "y",
}


@pytest.mark.xp("numpy", "strict-x32")
@pytest.mark.parametrize("batch_size", [None, pytest.param(128, marks=pytest.mark.every_case)])
@pytest.mark.parametrize("name", TABLES)
def test_raw_tables(xp, name, batch_size, recwarn):
    data = (
        table(name, sep=";" if name.startswith("wine") else ",", na_values="?")
        .select_dtypes("number")
        .dropna()
    )
    X, y = xp(data.drop(columns=TABLES[name])), xp(data[TABLES[name]])
    closed = alr.fit(X, y)
    expected = [str(warning.message) for warning in recwarn]
    model = alr.fit(X, y, solver=GradientDescent(batch_size=batch_size))
    assert {str(warning.message) for warning in recwarn} == set(expected)
    xp.close(model.predict(X), xp.host(closed.predict(X)), 10 * goal(xp))
    if not expected:
        assert normwise(xp.host(model.coef), xp.host(closed.coef), xp.host(X)) <= goal(xp)


@pytest.mark.xp("numpy", "torch-cpu-float32")
@pytest.mark.parametrize("seed", range(3))
def test_a_ridge_stops_on_columns_that_are_dependent_but_for_rounding(xp, seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(400, 126)) + 5 * rng.normal(size=(400, 1))) @ rng.normal(size=(126, 135))
    X, y = xp.stored(X), xp.stored(X[:, :12].sum(axis=1) + rng.normal(size=400))
    options = {"l2": 0.5, "scale_penalty": True}
    model = alr.fit(xp(X), xp(y), solver=GradientDescent(max_epochs=1000), **options)
    assert xp.host(model.converged)
    assert normwise(xp.host(model.coef), alr.fit(X, y, **options).coef, X) <= goal(xp)


@pytest.mark.parametrize("factor", [1e-6, 1, 1e6])
def test_the_stop_is_free_of_scale(xp, factor):
    X, y = conditioned(30)
    X, y = xp.stored(X), xp.stored(y * factor)
    assert normwise(
        xp.host(alr.fit(xp(X), xp(y), solver=GradientDescent()).coef), exact(X, y)[0], X
    ) <= goal(xp)


@pytest.mark.parametrize("batch_size", [None, 60])
def test_the_run_that_tutorials_call_converged(xp, batch_size):
    solver = GradientDescent(learning_rate=0.01, max_epochs=500, tol=0, batch_size=batch_size)
    model = alr.fit(xp(x), xp(noisy), solver=solver)
    xp.close(model.coef, 3.06616927792323)
    xp.close(model.intercept, 6.235039970269156)
    assert (model.history.n_epochs, bool(model.converged)) == (500, False)


@pytest.mark.parametrize(("batch_size", "momentum"), [(None, 0.9), (25, None), (25, 0.5)])
def test_textbook_iterates(xp, batch_size, momentum):
    point, velocity, path = np.array([1.0, -2.0]), 0, []
    design = np.column_stack([x, np.ones(60)])
    for epoch in range(7):
        path.append(point)
        order = np.random.default_rng([5, epoch]).permutation(60)
        for rows in np.split(order, [25, 50] if batch_size else []):
            gradient = 2 * design[rows].T @ (design[rows] @ point - noisy[rows]) / len(rows) + [
                0.2 * point[0],
                0,
            ]
            velocity = (momentum or 0) * velocity + gradient
            point = point - 0.004 * velocity
    solver = GradientDescent(
        0.004, momentum, batch_size, 6, 0, init=alr.LinearModel(1, -2), seed=5, keep_path=True
    )
    history, path = alr.fit(xp(x), xp(noisy), l2=0.1, solver=solver).history, np.array(path)
    xp.close(history.coef, path[:, 0])
    xp.close(history.intercept, path[:, 1])
    xp.close(history.loss, np.mean((path @ design.T - noisy) ** 2, axis=1) + 0.1 * path[:, 0] ** 2)


def test_a_standardised_path_is_in_the_callers_units():
    history = alr.fit(
        x, noisy, solver=GradientDescent(init=alr.LinearModel(1, -2), keep_path=True)
    ).history
    np.testing.assert_allclose([history.coef[0], history.intercept[0]], [1, -2])
    np.testing.assert_allclose(
        history.loss,
        np.mean((np.outer(history.coef, x) + history.intercept[:, None] - noisy) ** 2, axis=1),
    )


@pytest.mark.parametrize("loss", [alr.Squared(), alr.Huber(0.8), alr.Quantile(0.3)])
def test_gradients_against_finite_differences(loss):
    (X, y), rng = problem(k=1), np.random.default_rng(0)
    weights, point = rng.random((60, 1)), rng.normal(size=(5, 1))
    objective = ScaledObjective(
        y, X, weights, ScaledPenalty(None, rng.random((5, 1)), None), count=60, implicit_ones=True
    )

    def value(point):
        return objective.value(point, objective.residual(point), loss).item()

    slope = loss.derivative(objective.residual(point))
    numeric = [
        (value(point + h[:, None]) - value(point - h[:, None])) / 2e-6 for h in 1e-6 * np.eye(5)
    ]
    np.testing.assert_allclose(objective.gradient(point, slope)[:, 0], numeric, rtol=1e-6)


@pytest.mark.parametrize(("rate", "epochs"), [(0.05, None), (0.0292, 50), (0.05, 2), (1e30, 5)])
def test_divergence_is_an_error(xp, rate, epochs):
    with pytest.raises(alr.DivergenceError, match=r"stable below 0\.0291") as caught:
        alr.fit(
            xp(x),
            xp(noisy),
            solver=GradientDescent(rate, max_epochs=epochs, tol=0 if epochs else None),
        )
    loss = xp.host(caught.value.history.loss)
    assert not loss[-1] <= loss[0]
    if xp.name == "numpy":
        assert pickle.loads(pickle.dumps(caught.value)).stable_rate == caught.value.stable_rate


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        ((x, noisy), {"learning_rate": 1e-7}, "too small"),
        ((x, noisy), {"learning_rate": 0.01}, "unscaled"),
        (conditioned(1e5), {}, "nearly collinear"),
        ((x - 5, noisy), {"learning_rate": 0.02, "batch_size": 8}, "hover"),
        ((x, noisy), {"learning_rate": 1, "standardize": True}, "limit of stability"),
        ((x - 5, noisy), {"learning_rate": 0.05, "momentum": 0.999}, "momentum"),
        (problem(), {"max_epochs": 2}, "max_epochs"),
    ],
)
def test_running_out_of_epochs_names_the_cause(data, settings, cause):
    with pytest.warns(alr.ConvergenceWarning, match=cause):
        model = alr.fit(*data, solver=GradientDescent(**{"max_epochs": 200} | settings))
    assert not model.converged


def test_degenerate_data():
    X, y = problem()
    assert alr.fit(X, np.full(60, 0.1), solver=GradientDescent()).intercept == pytest.approx(0.1)
    X[:, 1], X[5, 0] = 0.1, np.nan
    for solver in (GradientDescent(), GradientDescent(batch_size=8)):
        with pytest.warns(alr.RankWarning, match="column 1 is constant"):
            model = alr.fit(X, y, missing="drop", solver=solver)
        np.testing.assert_allclose(
            model.coef, exact(np.delete(X, 5, 0), np.delete(y, 5), l2=1e-200)[0], atol=1e-7
        )
    for solver in (GradientDescent(), GradientDescent(0.001, batch_size=8, tol=0)):
        with pytest.raises(ValueError, match="NaN in column 0"):
            alr.fit(X, y, solver=solver)


@pytest.mark.parametrize("options", [{}, {"scale_penalty": True}, {"fit_intercept": False}])
@pytest.mark.parametrize(("n", "batch_size"), [(60, None), (60, 16), (4, None)])
def test_a_faint_ridge_on_dependent_columns(n, batch_size, options):
    X, y = problem(n, k=2)
    X = np.column_stack([X, X[:, 0] + X[:, 1]]) * 1e4
    model = alr.fit(X, y, l2=[1e-6, 1e-5], solver=GradientDescent(batch_size=batch_size), **options)
    np.testing.assert_allclose(
        model.coef, alr.fit(X, y, l2=[1e-6, 1e-5], **options).coef, rtol=1e-7
    )


def test_wide_ridge():
    X, y = problem(6, 9)
    np.testing.assert_allclose(
        alr.fit(X, y, l2=0.1, solver=GradientDescent()).coef, exact(X, y, l2=0.1)[0], atol=1e-8
    )


def test_progress_shows_a_bar(capsys):
    alr.fit(x, noisy, solver=GradientDescent(0.01, max_epochs=70, tol=0), progress=True)
    assert "70/70" in capsys.readouterr().err


@pytest.mark.parametrize(
    "setting",
    [
        {"learning_rate": 0},
        {"momentum": 1},
        {"batch_size": 2.5},
        {"max_epochs": -1},
        {"tol": np.nan},
    ],
)
def test_bad_settings(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        GradientDescent(**setting)


def test_a_sweep_equals_single_runs(xp):
    sweep = alr.sweep_learning_rates(xp(x), xp(noisy), [0.001, 0.02, 0.03, 5])
    assert xp.host(sweep.diverged).tolist() == [False, False, True, True]
    xp.close(sweep.best_rate, 0.02)
    single = alr.fit(
        xp(x), xp(noisy), solver=GradientDescent(float(sweep.best_rate), max_epochs=100, tol=0)
    )
    xp.close(sweep.loss[:, 1], xp.host(single.history.loss))


@pytest.mark.parametrize("solver", [None, GradientDescent(batch_size=16, max_epochs=20)])
def test_default_rates_straddle_the_limit(solver):
    sweep = alr.sweep_learning_rates(*problem(k=2, batch=(3,)), solver=solver)
    assert sweep.loss.shape[1:] == (len(sweep.rates), 3, 2)
    assert not sweep.diverged[0].any()
    assert solver or sweep.diverged[-1].any()
