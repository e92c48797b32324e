"""Rank-deficient and wide data: minimum norm in the caller's units, and a warning."""

import numpy as np
import pytest
from oracle import exact, normwise, problem, table

import anylinreg as alr

LIMIT = 1e-200  # ridge tends to the minimum-norm solution


def integers(n=60, p=4):
    rng = np.random.default_rng(0)
    return rng.integers(-50, 50, (n, p)).astype(float), rng.integers(-50, 50, n).astype(float)


def test_a_column_of_zeros(xp):
    t = np.arange(60.0)
    with pytest.warns(alr.RankWarning, match="rank 1 of 2: column 0 is constant") as caught:
        model = alr.fit(xp(np.column_stack([0 * t, t])), xp(3 + 2 * t))
    assert caught[0].filename == __file__
    assert xp.host(model.coef)[0] == 0
    xp.close(model.coef, [0, 2])
    assert xp.host(model.rank) == 1


@pytest.mark.parametrize("n", [20, 150, 3000])
def test_dead_columns_get_exactly_zero_under_several_ridges(xp, n):
    X, y = problem(n, 30, k=2)
    X[:, 5:12] = 0
    X, y, l2 = xp(X), xp(y), [0.1, 1]
    for model in (
        alr.fit(X, y, l2=l2),
        alr.fit_path(X, y, l2=l2),
        alr.fit_path(alr.compress(X, y), l2=l2),
        alr.fit_cv(X, y, per_target=True).model,
    ):
        assert not xp.host(model.coef)[..., 5:12, :].any()


@pytest.mark.parametrize("n", [1, 3])
def test_a_constant_that_has_no_exact_mean(xp, n):
    y = [1.0, 2.0, 6.0][:n]
    with pytest.warns(alr.RankWarning):
        model = alr.fit(xp([0.1] * n), xp(y))
    assert xp.host(model.coef) == 0
    xp.close(model.intercept, np.mean(y))


@pytest.mark.parametrize("repeats", [1, 5000])
def test_every_dummy_with_an_intercept(xp, repeats):
    X, y = np.eye(4)[np.random.default_rng(0).integers(0, 4, 60)], integers()[1]
    with pytest.warns(alr.RankWarning, match="rank 3 of 4: columns 0, 1, 2, 3 are"):
        model = alr.fit(xp(np.repeat(X, repeats, axis=0)), xp(np.repeat(y, repeats)))
    xp.close(model.coef, exact(X, y, l2=LIMIT)[0])


@pytest.mark.parametrize("n", [60, 300_000])
def test_celsius_beside_kelvin(xp, n):
    celsius = np.random.default_rng(0).normal(15, 8, n)
    with pytest.warns(alr.RankWarning, match="rank 1 of 2"):
        model = alr.fit(xp(np.column_stack([celsius, celsius + 273.15])), xp(2 * celsius))
    xp.close(model.coef, [1, 1])


@pytest.mark.parametrize("spread", [1, 2**13, 2**27])
@pytest.mark.parametrize("pattern", ["pairs", "triple", "bystander"])
def test_minimum_norm_in_very_different_units(xp, pattern, spread):
    (a, b, c, _), y = integers()[0].T, integers()[1]
    columns = {
        "pairs": [a / spread, a * 3 / spread, b * spread, b],
        "triple": [a / spread, a, a * spread, b],
        "bystander": [c / spread, a * spread, b * spread, (a + b) * spread],
    }
    X = np.column_stack(columns[pattern])
    with pytest.warns(alr.RankWarning):
        model = alr.fit(xp(X), xp(y))
    np.testing.assert_allclose(xp.host(model.coef), exact(X, y, l2=LIMIT)[0], rtol=10 * xp.tol)


def test_minimum_norm_of_nested_dummies(xp):
    """Null vectors that share columns, and whose pivots differ in spread."""
    (X, y), row = integers(), np.arange(60)
    X = np.column_stack([np.eye(6)[row % 6], np.eye(2)[row % 2] * 8, X[:, 0]])
    with pytest.warns(alr.RankWarning):
        model = alr.fit(xp(X), xp(y))
    xp.close(model.coef, exact(X, y, l2=LIMIT)[0])


def test_only_the_dependent_columns_are_named(xp):
    X, y = problem()
    X[:, 3] = X[:, 0] + X[:, 1]
    with pytest.warns(alr.RankWarning, match="rank 3 of 4: columns 0, 1, 3 are"):
        alr.fit(xp(X), xp(y))


def test_decaying_directions_are_real(xp):
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(3000, 128))
        * np.geomspace(1, 1e-4, 128)
        @ np.linalg.qr(rng.normal(size=(128, 128)))[0]
    )
    assert xp.host(alr.fit(xp(X), xp(rng.normal(size=3000))).rank) == 128


@pytest.mark.parametrize("l2", [1e-20, 1.0])
def test_a_penalty_settles_dependent_columns(xp, l2):
    X, y = integers()
    X[:, 3] = 1024 * X[:, 0]
    xp.close(alr.fit(xp(X), xp(y), l2=l2).coef, exact(X, y, l2=l2)[0])


def test_a_column_of_ones_without_an_intercept(xp):
    X, y = map(xp.stored, problem())
    X[:, 0] = 1
    model = alr.fit(xp(X), xp(y), fit_intercept=False)
    assert xp.host(model.rank) == 4
    xp.close(model.coef, exact(X, y, intercept=False)[0])


def test_king_county():
    data = table("kc_house_data").drop(columns=["id", "date"])
    X, y = data.drop(columns="price"), data["price"]
    for dtype in (None, "float32"):
        with pytest.warns(
            alr.RankWarning, match="columns 'sqft_living', 'sqft_above', 'sqft_basement' are"
        ):
            model = alr.fit(X.astype(dtype) if dtype else X, y.astype(dtype))
        assert model.rank == X.shape[1] - 1
        assert model.score(X, y) == pytest.approx(0.6997, abs=1e-4)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["plain", "repeated row", "mixed units", "zero weight"])
def test_wide_data(xp, kind, intercept):
    (X, y), weights = (
        integers(6, 9),
        np.array([0.0 if kind == "zero weight" else 2.0, 1, 3, 1, 2, 1]),
    )
    if kind == "repeated row":
        X[5] = X[4]
    if kind == "mixed units":
        X *= 2.0 ** np.array([0, 24, -9, 0, 0, 12, 0, -3, 0])
    with pytest.warns(alr.RankWarning, match="rows cannot determine"):
        model = alr.fit(xp(X), xp(y), weights=xp(weights), fit_intercept=intercept)
    assert xp.host(model.rank) == 6 - intercept - (kind in ("repeated row", "zero weight"))
    right = exact(X, y, weights, intercept=intercept, l2=LIMIT)[0]
    xp.close(model.coef, right)
    assert normwise(xp.host(model.coef), right, X) <= xp.tol


@pytest.mark.parametrize("scale_penalty", [False, True])
def test_wide_ridge_for_each_target(xp, scale_penalty):
    X, y = map(xp.stored, problem(6, 9, 2))
    model = alr.fit(xp(X), xp(y), l2=[0.01, 3], scale_penalty=scale_penalty)
    metric = X.std(axis=0) if scale_penalty else None
    xp.close(
        model.coef,
        np.column_stack(
            [exact(X, y[:, j], l2=l2, metric=metric)[0] for j, l2 in enumerate([0.01, 3])]
        ),
    )


def test_a_degenerate_problem_spoils_no_other(xp):
    X, y = map(xp.stored, problem(batch=(4,)))
    weights = np.ones((4, 60))
    X[1, :, 2], X[2], weights[3] = 2 * X[1, :, 0], 0, 0
    with pytest.warns(alr.RankWarning, match=r"In 3 of 4 problems \(the first is problem 1\)"):
        model = alr.fit(xp(X), xp(y), weights=xp(weights))
    assert xp.host(model.rank).tolist() == [4, 3, 0, 0]
    assert xp.host(model.converged).tolist() == [True, True, True, False]
    xp.close(model.coef, [*(exact(X[i], y[i], l2=LIMIT)[0] for i in range(3)), [np.nan] * 4])


@pytest.mark.parametrize("l2", [LIMIT, 1e-9])
@pytest.mark.parametrize("power", [5, 10, 20])
def test_wide_data_whose_broad_columns_are_dependent(xp, power, l2, recwarn):
    X, y = integers(6, 9)
    X[:, 2] = X[:, 0] + X[:, 1]
    X *= 2.0 ** (power * np.array([1, 1, 1, 0, 0, -1, -1, -1, -1]))
    X[:, 4] = 3 * X[:, 3]
    model = alr.fit(xp(X), xp(y), l2=0 if l2 == LIMIT else l2)
    assert normwise(xp.host(model.coef), exact(X, y, l2=l2)[0], X) <= xp.tol


def test_a_batch_is_mended_problem_by_problem(xp):
    X, y = problem(batch=(9,))
    X[1, :, 2], X[4, :, 1], X[7, :, 3] = 0, 2 * X[4, :, 0], X[7, :, 0] + X[7, :, 3] / 100
    X, y = xp.stored(X), xp.stored(y)
    with pytest.warns(alr.RankWarning, match=r"2 of 9 problems.*column 2 is constant"):
        model = alr.fit(xp(X), xp(y))
    assert xp.host(model.rank).tolist() == [4, 3, 4, 4, 3, 4, 4, 4, 4]
    for i, coef in enumerate(xp.host(model.coef)):
        assert normwise(coef, exact(X[i], y[i], l2=1e-200)[0], X[i]) < xp.tol


@pytest.mark.xp("numpy-cpu-float64", "torch-cpu-float64")
@pytest.mark.parametrize("start", [2**40, 2**48, 2**60])
@pytest.mark.parametrize("spread", [100, 10**6, 10**8])
def test_timestamps_a_fixed_time_apart_are_collinear(xp, start, spread):
    rng = np.random.default_rng(spread)
    x = rng.integers(0, spread, 10_000)
    y = x + rng.normal(size=len(x))
    X = np.c_[x + start, x + start + 86_401]
    with pytest.warns(alr.RankWarning, match="rank 1 of 2"):
        model = alr.fit(xp(X, np.int64), xp(y))
    xp.close(model.coef, np.full(2, alr.fit(x, y).coef / 2))


def test_the_same_beside_many_dummies():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    x, shop = rng.integers(0, 10**6, 10_000), pd.Categorical(rng.integers(0, 90, 10_000))
    frame, y = pd.DataFrame({"a": x + 2**60, "b": x + 2**60 + 77, "shop": shop}), np.sin(x) + x
    with pytest.warns(alr.RankWarning, match="rank 90 of 91"):
        model = alr.fit(frame, y)
    np.testing.assert_allclose(model.coef[:2], alr.fit(frame[["a", "shop"]], y).coef[0] / 2, 1e-11)
