"""Shapes, weights, penalties and missing values mean what the manual says."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import exact, normwise, problem

import anylinreg as alr

seeds = st.integers(0, 2**31)


def test_simple_regression_gives_scalars(xp):
    x = np.linspace(0, 10, 60)
    model = alr.fit(xp(x), xp(3 * x + 7 + np.random.RandomState(42).normal(0, 2, 60)))
    xp.close(model.coef, 2.991571126689081)
    xp.close(model.intercept, 6.732835000413612)
    assert xp.host(model.coef).dtype == xp.dtype
    assert (xp.host(model.n_rows), xp.host(model.rank), xp.host(model.converged)) == (60, 1, True)


@pytest.mark.xp("numpy", "strict-device1-float64")
@pytest.mark.parametrize(
    ("x_shape", "y_shape", "coef", "intercept"),
    [
        ((9,), (9, 2), (2,), (2,)),
        ((9, 1), (9,), (1,), ()),
        ((9, 3), (9, 1), (3, 1), (1,)),
        ((9, 9, 3), (9, 9), (9, 3), (9,)),
        ((2, 1, 9, 3), (2, 1, 9, 4), (2, 1, 3, 4), (2, 1, 4)),
    ],
)
def test_an_absent_axis_stays_absent(xp, x_shape, y_shape, coef, intercept):
    rng = np.random.default_rng(0)
    X, y = xp(rng.normal(size=x_shape)), xp(rng.normal(size=y_shape))
    model = alr.fit(X, y)
    assert (model.coef.shape, model.intercept.shape, model.rank.shape) == (
        coef,
        intercept,
        x_shape[:-2],
    )
    assert (model.predict(X).shape, model.score(X, y).shape) == (y_shape, intercept)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("l2", "scale_penalty"), [(0, False), (0.3, False), (0.3, True), ([0, 1e-9, 1e4], False)]
)
def test_the_objective(xp, l2, scale_penalty, intercept):
    X, y = map(xp.stored, problem(k=3))
    w = xp.stored(np.random.default_rng(1).uniform(0.1, 3, 60))
    model = alr.fit(
        xp(X), xp(y), weights=xp(w), l2=l2, scale_penalty=scale_penalty, fit_intercept=intercept
    )
    spread = np.average((X - intercept * np.average(X, 0, w)) ** 2, 0, w) ** 0.5
    for j, penalty in enumerate(np.broadcast_to(l2, 3)):
        coef, level = exact(
            X, y[:, j], w, intercept=intercept, l2=penalty, metric=spread if scale_penalty else None
        )
        xp.close(model.coef[:, j], coef)
        xp.close(model.intercept[j], level)


def test_a_batch_larger_than_a_chunk(xp):
    X, y = map(xp.stored, problem(batch=(7,)))
    picks = np.arange(15_001) % 7
    model = alr.fit(xp(X[picks]), xp(y[picks]))
    xp.close(model.coef, np.array([exact(X[i], y[i])[0] for i in range(7)])[picks])


def test_missing_rows_are_dropped_in_each_problem(xp):
    X, y = map(xp.stored, problem(k=2, batch=(2,)))
    X[0, 3, 1] = X[0, 9, 0] = y[1, 5, 1] = np.nan
    model = alr.fit(xp(X), xp(y), missing="drop")
    assert xp.host(model.n_rows).tolist() == [58, 59]
    for i, gone in enumerate([[3, 9], [5]]):
        X_kept, y_kept = np.delete(X[i], gone, 0), np.delete(y[i, :, 0], gone)
        coef = exact(X_kept, y_kept)[0]
        xp.close(model.coef[i, :, 0], coef)
        xp.close(
            model.score(xp(X), xp(y))[i, 0], 1 - np.var(y_kept - X_kept @ coef) / np.var(y_kept)
        )
    assert np.argwhere(np.isnan(xp.host(model.predict(xp(X)))[..., 0])).tolist() == [[0, 3], [0, 9]]


def fitted(xp, X, y, weights=None):
    return xp.host(alr.fit(xp(X), xp(y), weights=None if weights is None else xp(weights)).coef)


def coarse(seed):
    """Data with few bits, so that shifting them is exact."""
    return (np.round(values * 64) / 64 for values in problem(seed=seed))


@given(
    seed=seeds,
    column=st.integers(0, 3),
    shift=st.integers(-10_000, 10_000),
    power=st.integers(-30, 30),
)
def test_shifting_and_scaling_a_column(xp, seed, column, shift, power):
    X, y = coarse(seed)
    moved, unit = X.copy(), np.where(np.arange(4) == column, 2.0**power, 1)
    moved[:, column] += shift
    assert normwise(fitted(xp, moved * unit, y) * unit, fitted(xp, X, y), X) <= xp.tol


@given(seed=seeds, order=st.permutations(range(60)))
def test_permuting_rows(xp, seed, order):
    X, y = problem(seed=seed)
    assert normwise(fitted(xp, X[order], y[order]), fitted(xp, X, y), X) <= xp.tol


@given(seed=seeds, junk=st.sampled_from([0, 1e30, np.nan, np.inf]))
def test_zero_weight_is_deletion(xp, seed, junk):
    X, y = problem(seed=seed)
    keep = np.random.default_rng(seed).random(60) < 0.7
    right = exact(xp.stored(X[keep]), xp.stored(y[keep]))[0]
    X[~keep], y[~keep] = junk, junk
    assert normwise(fitted(xp, X, y, keep), right, X[keep]) <= xp.tol


@given(seed=seeds, power=st.integers(-90, 90))
def test_integer_weights_are_repeated_rows_at_any_scale(xp, seed, power):
    X, y = map(xp.stored, problem(seed=seed))
    counts = np.random.default_rng(seed).integers(1, 4, 60)
    right = exact(np.repeat(X, counts, axis=0), np.repeat(y, counts))[0]
    assert normwise(fitted(xp, X, y, counts * 2.0**power), right, X) <= xp.tol


def forty_columns(kind):
    """Enough rows and columns for a single penalty to join the Gram matrix."""
    rng = np.random.default_rng(0)
    X, y = problem(36 if kind == "wide" else 90, 40)
    if kind == "dummies":
        X[:, :10], X[:, 10] = np.eye(10)[rng.integers(0, 10, 90)], 0.1
    return X, y, rng.integers(0, 4, len(y)).astype(float)


@pytest.mark.parametrize("kind", ["tall", "dummies", "wide"])
@pytest.mark.parametrize(
    "options",
    [
        {"l2": 0.01},
        {"l2": 1e-13},
        {"l2": 0.5, "scale_penalty": True},
        {"l2": 3, "fit_intercept": False},
    ],
    ids=str,
)
@pytest.mark.xp("numpy", "torch", "strict-x32")
def test_one_penalty_agrees_with_the_route_for_many(xp, kind, options):
    X, y, w = map(xp.stored, forty_columns(kind))
    model = alr.fit(xp(X), xp(y), weights=xp(w), **options)
    right = alr.fit(X[None], y[None], weights=w, **options)[0]
    assert normwise(xp.host(model.coef), right.coef, X) < 10 * xp.tol
    xp.close(model.intercept, right.intercept, 100 * xp.tol)


@pytest.mark.parametrize("kind", ["dummies", "wide"])
def test_one_penalty_is_exact(kind):
    X, y, _ = forty_columns(kind)
    X, y = np.round(4 * X / abs(X).max(0)), np.round(y)
    model = alr.fit(X, y, l2=2.0**-10)
    assert model.rank is None
    assert normwise(model.coef, exact(X, y, l2=2.0**-10)[0], X) < 1e-11


def test_one_penalty_is_refined_after_narrow_products(xp):
    X, y, _ = alr.data.simulate(1500, 256, correlation=0.9)
    X, y = xp.stored(X), xp.stored(y)
    centred = X - X.mean(0)
    right = np.linalg.solve(centred.T @ centred + 1500e-4 * np.eye(256), centred.T @ y)
    assert normwise(xp.host(alr.fit(xp(X), xp(y), l2=1e-4).coef), right, X) < xp.tol


def test_a_penalty_keeps_the_directions_that_rounding_blurs():
    rng = np.random.default_rng(0)
    X = (np.eye(6)[rng.integers(0, 6, 30)] + 1000 + rng.normal(size=(30, 6)) / 1e4).astype("f4")
    y = rng.normal(size=30).astype("f4")
    model = alr.fit(X, y, l2=0.001)
    assert normwise(model.coef, exact(X, y, l2=0.001)[0], X) < 1e-6


def test_one_penalty_on_tiny_values():
    X, y = problem(80, 34)
    right = (X - X.mean(0)).T @ y / 80 / 1e-3
    np.testing.assert_allclose(alr.fit(X * 1e-160, y, l2=1e-3).coef * 1e160, right, rtol=1e-9)
