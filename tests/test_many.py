"""Paths, cross-validation, groups and rolling windows, against fits made one at a time."""

import numpy as np
import pytest
from oracle import exact, problem

import anylinreg as alr

GRID = [1e-3, 0.0, 1e6, 0.5, 1e-12]


def awkward(n=24, p=4):
    """Mixed units, with two nearly collinear columns."""
    X, y = problem(n, p, 2)
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    return X * np.resize([1e5, 1e5, 1e-4, 1], p), y


def brute_force(X, y, w, labels, l2, **options):
    total = 0
    for label in np.unique(labels):
        train = labels != label
        coef, intercept = exact(X[train], y[train], w[train], l2=l2 or 1e-200, **options)
        total += w[~train] @ (y[~train] - X[~train] @ coef - intercept) ** 2
    return total / w.sum()


def test_a_ridge_path(xp):
    X, y = map(xp.stored, problem(k=2))
    path = alr.fit_path(xp(X), xp(y), l2=GRID)
    assert path.score(xp(X), xp(y)).shape == (5, 2)
    for i, l2 in enumerate(GRID):
        xp.close(path[i].coef[:, 1], exact(X, y[:, 1], l2=l2)[0])
        xp.close(path[i].l2, l2, 1e-7)


def test_paths_of_batches_and_of_one_value():
    X, y = problem(batch=(3,))
    for grid in ([0.5], [0], GRID):
        path = alr.fit_path(alr.compress(X, y), l2=grid)
        assert path.n_rows.shape == path.intercept.shape == (len(grid), 3)
        assert path.rank is None if min(grid) else path.rank.shape == (len(grid), 3)
        np.testing.assert_allclose(path[0].coef, alr.fit(X, y, l2=grid[0]).coef, rtol=1e-10)


@pytest.mark.parametrize("folds", [5, "loo"])
@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_cross_validation(xp, folds):
    X, y = map(xp.stored, problem(20, 4, 2))
    result = alr.fit_cv(xp(X), xp(y), l2=[1e-4, 0.03, 100], folds=folds, per_target=True)
    labels = np.arange(20) // (1 if folds == "loo" else 4)
    right = [
        [brute_force(X, target, np.ones(20), labels, l2) for target in y.T]
        for l2 in [1e-4, 0.03, 100]
    ]
    xp.close(result.errors, right)
    xp.close(result.best, np.array([1e-4, 0.03, 100])[np.argmin(right, axis=0)], 1e-7)
    xp.close(result.model.coef, xp.host(alr.fit(xp(X), xp(y), l2=result.best).coef))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(16, 4), (6, 8)], ids=["tall", "wide"])
@pytest.mark.parametrize("folds", ["labels", "loo"])
def test_errors_equal_brute_force_on_awkward_data(folds, shape, intercept):
    (X, y), n = awkward(*shape), shape[0]
    w, labels = (
        np.linspace(0, 2, n),
        np.arange(n) if folds == "loo" else np.array(list("abc"))[np.arange(n) % 3],
    )
    result = alr.fit_cv(
        X,
        y[:, 0],
        weights=w,
        l2=GRID,
        folds=folds if folds == "loo" else labels,
        fit_intercept=intercept,
    )
    np.testing.assert_allclose(
        result.errors,
        [brute_force(X, y[:, 0], w, labels, l2, intercept=intercept) for l2 in GRID],
        rtol=1e-8,
    )


def test_leave_one_out_rescales_each_training_set():
    X, y = problem(10, 2)
    error = alr.fit_cv(X, y, l2=[0.5], folds="loo", scale_penalty=True).errors
    models = [
        alr.fit(np.delete(X, i, 0), np.delete(y, i), l2=0.5, scale_penalty=True) for i in range(10)
    ]
    assert error == pytest.approx(
        np.mean([(m.predict(X)[i] - y[i]) ** 2 for i, m in enumerate(models)])
    )


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_automatic_grid_follows_the_data(scale):
    X, y = problem(30, 12)
    plain, scaled = alr.fit_cv(X, y, shuffle=True), alr.fit_cv(X * scale, y, shuffle=True)
    assert plain.grid[0] < plain.best < plain.grid[-1]
    assert scaled.best == pytest.approx(plain.best * scale**2)


def test_cross_validation_misuse():
    X, y = problem()
    with pytest.warns(UserWarning, match="edge of the grid. Add smaller"):
        alr.fit_cv(X, y, l2=[10, 100])
    for options, message in [
        ({"folds": 61}, "at most one"),
        ({"l1": [1], "l2": [1]}, "Only one"),
        ({"l2": 1}, "needs a grid"),
        ({"folds": [0] * 60}, "two folds"),
    ]:
        with pytest.raises(ValueError, match=message):
            alr.fit_cv(X, y, **options)


def test_groups(xp):
    X, y = map(xp.stored, problem(100, 2))
    groups = np.random.default_rng(0).permutation(
        np.repeat(["pear", "fig", "apple", "kiwi"], [70, 2, 20, 8])
    )
    with pytest.warns(alr.RankWarning, match="In 1 of 4 groups") as caught:
        labels, model = alr.fit_groups(xp(X), xp(y), groups)
    assert (labels.tolist(), len(caught)) == (["apple", "fig", "kiwi", "pear"], 1)
    assert xp.host(model.rank).tolist() == [2, 1, 2, 2]
    assert xp.host(model.n_rows).tolist() == [20, 2, 8, 70]
    xp.close(model.coef, [exact(X[groups == g], y[groups == g], l2=1e-200)[0] for g in labels])


def test_groups_of_a_frame():
    pd = pytest.importorskip("pandas")
    X, y = problem()
    X[3, 0], w, groups = np.nan, np.linspace(1, 2, 60), np.arange(60) % 3 * 1000
    for given in (
        groups.tolist(),
        groups / 7,
        pd.Series(groups).astype("category"),
        pd.to_datetime(pd.Series(groups)),
        np.int8(groups // 10 - 100),
    ):
        _, model = alr.fit_groups(pd.DataFrame(X), y, given, weights=w, l2=0.1, missing="drop")
        np.testing.assert_allclose(
            model[0].coef, alr.fit(X[::3], y[::3], weights=w[::3], l2=0.1, missing="drop").coef
        )
    for given in (["a"] * 59 + [np.nan], pd.Series(["a"] * 59 + [None])):
        with pytest.raises(ValueError, match=r"missing labels \(1 row, first at row 59"):
            alr.fit_groups(X, y, given)


def fresh_fits(X, y, window, least, **options):
    coef = np.full(X.shape, np.nan)
    for end in range(len(y)):
        rows = slice(max(0, end + 1 - (window or len(y))), end + 1)
        if np.isfinite(X[rows]).all(axis=1).sum() >= least:
            coef[end] = alr.fit(X[rows], y[rows], missing="drop", **options).coef
    return coef


@pytest.mark.parametrize(("window", "min_rows"), [(13, 6), (None, None)])
def test_rolling_windows_equal_fresh_fits(xp, window, min_rows):
    X, y = map(xp.stored, problem(60, 2))
    X[[13, 14, 30], 0] = np.nan
    model = alr.fit_rolling(xp(X), xp(y), window, min_rows=min_rows, missing="drop")
    xp.close(model.coef, fresh_fits(X, y, window, min_rows or 3), max(xp.tol, 1e-10))


@pytest.mark.parametrize("window", [5, 150, 400, None])
@pytest.mark.parametrize(
    "kind", ["outlier", "nearly collinear", "timestamps", "exact fit", "ridge"]
)
def test_rolling_on_hard_data(kind, window):
    X, y = problem(400, 2)
    options = {"l2": 0.1, "fit_intercept": False} if kind == "ridge" else {}
    if kind == "outlier":
        X[150, 0] = y[20] = 1e9
    elif kind == "nearly collinear":
        X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    elif kind == "timestamps":
        X[:, 0] = 1.8e9 + 60 * np.arange(400)
    elif kind == "exact fit":
        y = X @ [1, 2]
    right = fresh_fits(X, y, window, window or 4, **options)
    np.testing.assert_allclose(
        alr.fit_rolling(X, y, window, min_rows=window or 4, **options).coef, right, rtol=1e-7
    )


def test_rolling_misuse():
    X, y = problem()
    for arguments, message in [
        ({"window": 0}, "positive"),
        ({"window": 5, "min_rows": 6}, "more than window"),
    ]:
        with pytest.raises(ValueError, match=message):
            alr.fit_rolling(X, y, **arguments)
    X[20:40, 1] = 0
    with pytest.warns(alr.RankWarning, match="In 11 of 60 windows"):
        alr.fit_rolling(X, y, 10)
    y[7] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        alr.fit_rolling(X, y, 10)


def test_a_window_of_timestamps_owes_nothing_to_a_distant_row():
    rng = np.random.default_rng(0)
    t = 1_700_000_000 * 10**9 + np.cumsum(rng.integers(1, 50, 40))
    y = 0.5 * (t - t[0]) + rng.normal(size=40)
    t[-1] = 2**63 - 1
    coef = alr.fit_rolling(t, y, 10).coef
    for end in (9, 25, 38):
        assert coef[end] == pytest.approx(exact(t[end - 9 : end + 1], y[end - 9 : end + 1])[0][0])


def test_leave_one_out_does_not_count_deleted_rows():
    X, y = problem(30, 22)
    w = np.random.default_rng(0).random(30) ** 4 * (np.arange(30) < 23)
    errors = [
        alr.fit_cv(X[:n], y[:n], weights=w[:n], l2=[1e-5], folds="loo").errors for n in (30, 23)
    ]
    np.testing.assert_allclose(*errors, rtol=1e-12)


@pytest.mark.parametrize("p", [5, 14])
@pytest.mark.parametrize("kind", ["outlier", "weights", "category"])
@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_leave_one_out_of_rows_with_nearly_all_the_leverage(kind, p):
    X, y = problem(14, p)
    w, grid = np.ones(14), [1e-9, 1e-3]
    if kind == "outlier":
        X[3, 0] = 1e9
    elif kind == "weights":
        w[:6] = 1e12
    else:
        X[:, 2] = np.arange(14) == 0
    lines = [[exact(X, y, w * (np.arange(14) != i), l2=l2) for i in range(14)] for l2 in grid]
    misses = np.array([[y[i] - X[i] @ c - b for i, (c, b) in enumerate(row)] for row in lines])
    errors = alr.fit_cv(X, y, weights=w, l2=grid, folds="loo", per_target=True).errors
    np.testing.assert_allclose(errors, misses**2 @ w / w.sum(), rtol=1e-8)


@pytest.mark.filterwarnings("ignore:The best .* targets")
@pytest.mark.parametrize(("outlier", "route"), [(0, "leverages"), (1e4, "leverages and refits")])
def test_a_level_of_one_row_is_refitted_only_if_its_error_counts(caplog, outlier, route):
    (X, y), n, grid = problem(4000, 4), 4000, np.array([1e-7, 1e-4])
    X[:, 2], y[0] = np.arange(n) == 0, y[0] + outlier
    Z = np.c_[X - X.mean(axis=0), np.ones(n)]
    grams, sides = Z.T @ Z - Z[:, :, None] * Z[:, None, :], Z.T @ y - Z * y[:, None]
    grams[0], sides[0] = Z[1:].T @ Z[1:], Z[1:].T @ y[1:]
    ridges = grid[:, None, None, None] * (n - 1) * np.diag([1, 1, 1, 1, 0])
    misses = y - np.vecdot(np.linalg.solve(grams + ridges, sides[..., None])[..., 0], Z)
    with caplog.at_level("DEBUG", "anylinreg"):
        errors = alr.fit_cv(X, y, l2=grid, folds="loo", per_target=True).errors
    assert f"errors from {route}" in caplog.messages
    np.testing.assert_allclose(errors, np.mean(misses**2, axis=1), rtol=1e-9)


@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_leave_one_out_with_repeated_columns_and_skewed_weights():
    for seed in range(40):
        X, y = problem(23, 18, seed=seed)
        X[:, -1], w = X[:, 0], np.random.default_rng(seed).random(23) ** 8
        options = {"weights": w, "l2": [1e-3, 0.1], "per_target": True}
        errors = [alr.fit_cv(X, y, folds=folds, **options).errors for folds in ("loo", 23)]
        np.testing.assert_allclose(*errors, rtol=1e-8)
