"""The closed form against certified, exact and planted answers."""

import numpy as np
import pytest
from oracle import NIST, conditioned, digits, exact, nist, normwise, parameters, problem, table

import anylinreg as alr

REQUIRED = dict(zip(NIST, [13.5, 13, 14, 14.5, 7.2, 14, 14.5, 12.7, 14.5, 14, 12], strict=True))


@pytest.mark.xp("float64")
@pytest.mark.parametrize("name", NIST)
def test_nist_digits(xp, name):
    X, y, intercept, certified = nist(name)
    model = alr.fit(xp(X), xp(y), fit_intercept=intercept)
    assert digits(parameters(model, intercept), certified["coefficients"]) >= REQUIRED[name]


@pytest.mark.parametrize("noise", [0, 1, 30])
@pytest.mark.parametrize("hardness", [0.2, 0.5, 0.7, 1])
def test_error_stays_small_as_the_condition_number_grows(xp, hardness, noise):
    X, y = map(xp.stored, conditioned((1e3 if xp.single else 1e6) ** hardness, noise=noise))
    assert normwise(xp.host(alr.fit(xp(X), xp(y)).coef), exact(X, y)[0], X) <= xp.tol


@pytest.mark.parametrize("order", ["repeated", "sorted"])
@pytest.mark.parametrize("hardness", [0.15, 0.4, 1])
def test_many_blocks(xp, hardness, order):
    """Repeating rows keeps the answer, and makes rounding errors pile up and not cancel."""
    X, y = map(xp.stored, conditioned((1e3 if xp.single else 1e6) ** hardness))
    rows = np.tile(np.arange(200), 701) if order == "repeated" else np.repeat(np.argsort(y), 701)
    assert normwise(xp.host(alr.fit(xp(X[rows]), xp(y[rows])).coef), exact(X, y)[0], X) <= xp.tol


@pytest.mark.parametrize("noise", [0, 2**-8, 1])
def test_planted_answer_with_many_columns(xp, noise):
    rng = np.random.default_rng(1)
    half = (
        np.round((rng.normal(size=(10_000, 40)) + rng.normal(size=(10_000, 1)) / 4 + 3) * 2**10)
        / 2**10
    )
    coef, residual = rng.integers(-3, 4, 40), rng.integers(-2, 3, 10_000) * noise
    X, y = np.vstack([half, half]), np.r_[half @ coef + 7 + residual, half @ coef + 7 - residual]
    model = alr.fit(xp(X), xp(y))
    assert normwise(xp.host(model.coef), coef, X) <= xp.tol
    xp.close(model.intercept, 7, 100 * xp.tol)


@pytest.mark.parametrize("options", [{}, {"l2": 1e-9}, {"fit_intercept": False}])
def test_weights_on_ill_conditioned_columns(xp, options):
    X, y = map(xp.stored, conditioned(3e2 if xp.single else 3e5))
    w = xp.stored(np.random.default_rng(0).uniform(0.2, 5, 200))
    right = exact(X, y, w, intercept=options.get("fit_intercept", True), l2=options.get("l2", 0))[0]
    assert (
        normwise(xp.host(alr.fit(xp(X), xp(y), weights=xp(w), **options).coef), right, X) <= xp.tol
    )


def test_dollars_beside_a_rate(xp):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(1e5, 9e5, 50), rng.uniform(0.01, 0.09, 50)])
    model = alr.fit(xp(X), xp(4 + X @ [2e-5, 300]))
    np.testing.assert_allclose(xp.host(model.coef), [2e-5, 300], rtol=xp.tol)


@pytest.mark.xp("float64", "x32")
@pytest.mark.parametrize("n", [60, 70_000])
def test_timestamps(xp, n):
    step = np.arange(n)
    x = xp(1_800_000_000 + 60 * step, np.int64 if xp.has_float64 else np.int32)
    xp.close(alr.fit(x, xp(20 + step / 10)).coef, 1 / 600)
    if xp.has_float64:
        xp.close(alr.fit(xp(1.8e9 + 60 * step), xp(20 + step / 10)).coef, 1 / 600)


@pytest.mark.xp("float64")
def test_integers_beyond_float64(xp):
    step = np.arange(60)
    nanoseconds = xp(1_800_000_000_000_000_001 + 3 * step, np.int64)
    xp.close(alr.fit(nanoseconds, xp(20 + step / 2)).coef, 1 / 6)
    xp.close(alr.fit(xp(step), nanoseconds).coef, 3)


@pytest.mark.xp("float32")
def test_a_million_float32_rows_far_from_zero(xp):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(2000, 2025, 10**6), rng.integers(1000, 1040, 10**6)])
    model = alr.fit(xp(X), xp(X @ [0.5, 0.25] - 990))
    xp.close(model.coef, [0.5, 0.25], 1e-6)
    xp.close(model.intercept, -990, 1e-6)


@pytest.mark.parametrize(("x_power", "y_power"), [(1, 1), (-1, -1), (1, 0), (0, -1), (-0.8, 0)])
def test_values_whose_squares_leave_the_float_range(xp, x_power, y_power):
    X, y = map(xp.stored, problem())
    x_unit, y_unit = (
        2.0 ** round(power * (80 if xp.single else 664)) for power in (x_power, y_power)
    )
    model = alr.fit(xp(X * x_unit), xp(y * y_unit))
    coef, intercept = exact(X, y)
    xp.close(model.coef, coef * (y_unit / x_unit))
    xp.close(model.intercept, intercept * y_unit)
    xp.close(model.score(xp(X * x_unit), xp(y * y_unit)), 1 - np.var(y - X @ coef) / np.var(y))


def test_a_sample_that_is_far_from_the_rows_that_count(xp):
    X, y = map(xp.stored, problem())
    padded_X, padded_y, weights = (
        np.full((30_000, 4), 1e30),
        np.full(30_000, np.nan),
        np.zeros(30_000),
    )
    padded_X[1:61], padded_y[1:61], weights[1:61] = X + 1000, y, 1
    right = exact(xp.stored(X + 1000), y)[0]
    assert (
        normwise(xp.host(alr.fit(xp(padded_X), xp(padded_y), weights=xp(weights)).coef), right, X)
        <= xp.tol
    )


@pytest.mark.xp("float64")
def test_a_huge_first_row_and_extreme_weights(xp):
    X, y = problem()
    X[0], weights = 1e9, np.geomspace(1e-6, 1e6, 60)
    np.testing.assert_allclose(xp.host(alr.fit(xp(X), xp(y)).coef), exact(X, y)[0], rtol=1e-10)
    np.testing.assert_allclose(
        xp.host(alr.fit(xp(X), xp(y), weights=xp(weights)).coef),
        exact(X, y, weights)[0],
        rtol=1e-10,
    )


def test_boston(xp):
    data = table("boston")
    model = alr.fit(xp(data["rm"]), xp(data["medv"]))
    np.testing.assert_allclose(parameters(model), [-34.67062, 9.10211], rtol=0, atol=2e-5)


@pytest.mark.xp("numpy-cpu-float64", "torch-cpu-float64", "cuda-float64")
@pytest.mark.parametrize("shared", [0.3, 0.5, 0.8, 1.3])
def test_many_columns_of_few_values(xp, shared):
    """Repeated values make rounding lean one way. Each row comes twice, with opposite noise."""
    rng = np.random.default_rng(0)
    half = 0.1 * (rng.random((2000, 130)) < 0.5) + shared * (rng.random((2000, 1)) < 0.3)
    X, coef, noise = np.vstack([half, half]), rng.normal(size=130), rng.normal(size=2000)
    model = alr.fit(xp(X), xp(X @ coef + np.r_[noise, -noise]))
    assert normwise(xp.host(model.coef), coef, X) <= xp.tol
