"""An automatic grid reaches the penalties that matter, and no others."""

import numpy as np
import pytest
from scipy import sparse

import anylinreg as alr


def one_loud_column(size, n=300, p=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, size * X[:, 0] + X[:, 1] + 0.5 * X[:, 2] + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize("size", [1e4, 1e8])
@pytest.mark.parametrize(
    "options",
    [
        {"l1": "auto", "penalty_weights": {0: 0}},
        {"l1": "auto", "penalty_weights": {0: 1e-6}},
        {"l1": "auto"},
        {"l1": "auto", "bounds": (0, None)},
        {"l2": "auto"},
        {"l2": "auto", "folds": "loo"},
    ],
    ids=str,
)
def test_a_loud_column_does_not_hide_the_others(size, options):
    result = alr.fit_cv(*one_loud_column(size), **options)
    np.testing.assert_allclose(result.model.coef[1:3], [1, 0.5], atol=0.03)
    assert result.errors.min() < 0.012
    assert (np.diff(result.grid) > 0).all()


def test_nor_in_wide_data_or_other_units():
    X, y = one_loud_column(1e4, n=80, p=200)
    for data in (X, sparse.csr_array(X), X * np.r_[1e6, np.ones(199)]):
        result = alr.fit_cv(data, y, l1="auto", penalty_weights={0: 0})
        np.testing.assert_allclose(result.model.coef[1:3], [1, 0.5], atol=0.06)


@pytest.mark.xp("numpy", "torch")
@pytest.mark.parametrize("name", ["l1", "l2"])
@pytest.mark.parametrize("shape", [(120, 30), (40, 60)], ids=["tall", "wide"])
def test_a_dead_column_leaves_the_grid_as_it_is(xp, name, shape):
    X, y = one_loud_column(1, *shape)
    y = y + np.sin(np.arange(len(y)) ** 2)
    dead = np.column_stack([X, 1e-32 * np.cos(np.arange(len(y)))])
    ours, right = (alr.fit_cv(xp(each), xp(y), **{name: "auto"}) for each in (dead, X))
    np.testing.assert_allclose(xp.host(ours.grid), xp.host(right.grid), rtol=1e-3)
    assert float(ours.best) == pytest.approx(float(right.best), rel=1e-3)


@pytest.mark.parametrize("name", ["l1", "l2"])
def test_so_do_dead_columns_that_are_the_majority(name):
    X, y = one_loud_column(1, p=3)
    dead = np.column_stack([X, 1e-32 * np.random.default_rng(1).normal(size=(300, 5))])
    ours, right = (alr.fit_cv(each, y, **{name: "auto"}) for each in (dead, X))
    np.testing.assert_allclose(ours.grid, right.grid)
    beside_a_huge_one = alr.fit_cv(X * [1e18, 1, 1], y, **{name: "auto"})
    np.testing.assert_allclose(beside_a_huge_one.model.coef[1:], [1, 0.5], atol=0.03)


def test_mixed_units_stretch_the_grid_but_do_not_thin_it():
    X, y = one_loud_column(1)
    grid = alr.fit_cv(X * [1e7, 1e-6, 1, 1, 1, 1], y).grid
    assert grid[0] < 1e-16
    assert (grid[1:] / grid[:-1]).max() < 2.3


def test_each_edge_gets_its_own_advice():
    x = np.arange(20.0)
    with pytest.warns(UserWarning, match="1 of the 2 problems") as caught:
        alr.fit_cv(x[None, :, None], np.stack([x, (-1) ** x]), l2=[1, 10, 100])
    assert ["Add smaller" in str(each.message) for each in caught] == [True, False]


@pytest.mark.parametrize("name", ["l1", "l2"])
def test_a_fold_with_no_weight_in_one_problem(name):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2, 20, 3)), rng.normal(size=(2, 20))
    weights, options = np.arange(20) >= [[0], [5]], {name: [0, 1e3], "per_target": True}
    errors = alr.fit_cv(X, y, weights=weights, folds=4, **options).errors
    np.testing.assert_allclose(
        errors[:, 1], alr.fit_cv(X[1, 5:], y[1, 5:], folds=3, **options).errors
    )


def test_most_targets_at_the_light_edge_warn():
    X, y = one_loud_column(1)
    noise = np.random.default_rng(1).normal(size=(300, 3))
    with pytest.warns(UserWarning, match="4 of the 7 targets, 1, is at the edge"):
        alr.fit_cv(X, np.column_stack([y, y, y, y, noise]), l2=[1, 10, 100], per_target=True)
    best = alr.fit_cv(X, np.column_stack([y, noise]), l2=[1, 10, 100], per_target=True).best
    assert best[0] == 1
