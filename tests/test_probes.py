"""Many problems at once: shared axes, a penalty for each, and a search for each on any splits."""

import logging
import tracemalloc
import warnings

import numpy as np
import pytest
from oracle import exact, problem

import anylinreg as alr

selection = pytest.importorskip("sklearn.model_selection")
few = pytest.mark.xp("numpy", "torch-cpu-float64", "gpulike", "strict-x32", "jax-cpux32", "cuda")
GRID = [0.01, 0.3, 10]


@few
@pytest.mark.parametrize("shape", [(20, 3), (5, 8)], ids=["tall", "wide"])
def test_axes_of_size_one_broadcast(xp, shape):
    X, y = map(xp.stored, problem(*shape, k=2, batch=(2, 3)))
    weights = xp.stored(np.random.default_rng(0).uniform(1, 2, (2, 1, shape[0])))
    l2 = np.arange(1, 7).reshape(2, 3, 1) / 8
    model = alr.fit(xp(X[:, :1]), xp(y[:1]), weights=xp(weights), l2=l2)
    xp.close(model.l2, l2[..., 0])
    assert xp.host(model.n_rows).tolist() == [[shape[0]] * 3] * 2
    for i, j in [(0, 0), (1, 2), (0, 1)]:
        coef, intercept = exact(X[i, 0], y[0, j, :, 1], weights[i, 0], l2=l2[i, j, 0])
        xp.close(model.coef[i, j, :, 1], coef)
        xp.close(model.predict(xp(X[:, :1]))[i, j, :, 1], X[i, 0] @ coef + intercept)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l2": [[0], [1e-9], [5]]},
        {"l2": [[1, 2], [3, 0], [5, 6]], "scale_penalty": True},
        {"l1": [[0], [0.1], [2]], "l2": [0.1, 0.2]},
        {"l1": [[0.01], [0.1], [2]], "loss": alr.Quantile()},
        {"l2": [[0], [0.1], [2]], "loss": alr.Huber()},
        {"l2": [[0], [0.1], [2]], "solver": alr.GradientDescent()},
        {"missing": "drop"},
    ],
    ids=str,
)
@pytest.mark.parametrize("shared", ["X", "y", "neither"])
def test_each_problem_is_as_if_alone(options, shared):
    X, y = problem(30, 4, k=2, batch=(3,))
    y[0, 5] = np.nan if "missing" in options else y[0, 5]
    X, y = X[:1] if shared == "X" else X, y[:1] if shared == "y" else y
    model = alr.fit(X, y, **options)
    for i in range(3):
        own = {
            name: np.broadcast_to(options[name], (3, 2))[i] for name in {"l1", "l2"} & {*options}
        }
        alone = alr.fit(X[i % len(X)], y[i % len(y)], **options | own)
        np.testing.assert_allclose(model[i].coef, alone.coef, rtol=1e-7, atol=1e-9)
        np.testing.assert_allclose(model[i].intercept, alone.intercept, rtol=1e-7)
    if not options:
        np.testing.assert_allclose(
            alr.infer(model, X, y, cov="HC1").t[2], alr.infer(alone, X[-1], y[-1], cov="HC1").t
        )
        np.testing.assert_allclose(
            alr.fit_path(X, y, l2=GRID)[1, 2].coef, alr.fit(X[-1], y[-1], l2=0.3).coef
        )
        np.testing.assert_allclose(alr.fit(alr.compress(X, y)).coef, model.coef)


def test_a_shared_X_is_neither_copied_nor_factored_again(monkeypatch):
    X, y = problem(2000, 50, k=200)
    factored, cholesky = [], np.linalg.cholesky
    monkeypatch.setattr(
        np.linalg, "cholesky", lambda gram: factored.append(gram.shape) or cholesky(gram)
    )
    tracemalloc.start()
    model = alr.fit(X[None], y.T, l2=0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert factored == [(50, 50)]
    assert peak < 20 * X.nbytes
    np.testing.assert_allclose(model.coef.T, alr.fit(X, y, l2=0.1).coef)
    y[7, 3] = np.nan
    with pytest.raises(ValueError, match="first at row 7 of problem 3"):
        alr.fit(X[None], y.T)


def test_a_penalty_for_each_problem_of_a_long_batch_group_or_window():
    X, y = problem(200, 10, batch=(600,))
    X[5, :, 0] = X[5, :, 1]
    l2 = np.geomspace(1e-14, 10, 600)
    model = alr.fit(X, y, l2=l2)
    for i in (5, 599):
        np.testing.assert_allclose(model.coef[i], alr.fit(X[i], y[i], l2=l2[i]).coef)
    X, y, labels = X[0], y[0], np.arange(200) ** 2 // 14_000
    groups = alr.fit_groups(X, y, labels, l2=[1, 2, 3])[1]
    np.testing.assert_allclose(groups.coef[2], alr.fit(X[labels == 2], y[labels == 2], l2=3).coef)
    windows = alr.fit_rolling(X, y, 50, l2=l2[400:])
    np.testing.assert_allclose(windows.coef[170], alr.fit(X[121:171], y[121:171], l2=l2[570]).coef)
    with pytest.raises(ValueError, match=r"must broadcast to \(3,\)"):
        alr.fit_groups(X, y, labels, l2=[1, 2])


def refitted(X, y, weights, splits, **options):
    """The errors of a fit for each split."""
    total = weight = 0
    for train, test in splits:
        path = alr.fit_path(X[train], y[train], weights=weights[train], **options)
        total += np.einsum("n,gn...->g...", weights[test], (path.predict(X[test]) - y[test]) ** 2)
        weight += weights[test].sum()
    return total / weight


SPLITTERS = {
    "time": selection.TimeSeriesSplit(3, gap=2),
    "shuffled": selection.KFold(4, shuffle=True, random_state=0),
    "random": selection.ShuffleSplit(6, test_size=0.4, random_state=0),
    "bootstrap": [
        (np.random.default_rng(i).integers(0, 24, 24), np.arange(i, 24, 3)) for i in range(2)
    ],
}


@pytest.mark.xp("numpy", "torch-cpu-float64", "gpulike", "strict-x32", "cuda")
@pytest.mark.parametrize("p", [3, 40], ids=["tall", "wide"])
@pytest.mark.parametrize("name", SPLITTERS)
@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_any_splits_equal_refits(xp, p, name):
    check_splits(xp, p, name)


@pytest.mark.xp("jax-cpux32")
@pytest.mark.parametrize("p", [3, 40], ids=["tall", "wide"])
@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_splits_in_time_on_jax(xp, p):
    check_splits(xp, p, "time")


def check_splits(xp, p, name):
    X, y = map(xp.stored, problem(24, p, k=2))
    weights, folds = xp.stored(np.linspace(1, 3, 24)), SPLITTERS[name]
    result = alr.fit_cv(xp(X), xp(y), weights=xp(weights), l2=GRID, folds=folds, per_target=True)
    right = refitted(X, y, weights, folds if name == "bootstrap" else folds.split(X), l2=GRID)
    xp.close(result.errors, right, max(xp.tol, 1e-9))
    best = np.take(GRID, right.argmin(axis=0))
    xp.close(result.best, best)
    xp.close(result.model.coef, alr.fit(X, y, weights=weights, l2=best).coef)


def activations(n, p):
    """As a LayerNorm leaves them: rows that sum to 0, a huge feature, and a dead one."""
    X, y = problem(n, p)
    X[:, 0] *= 30
    X = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
    return np.c_[X * np.geomspace(0.1, 10, p) + 0.5, np.zeros(n)], y


@pytest.mark.xp("numpy", "torch-cpu", "gpulike", "cuda")
@pytest.mark.parametrize("n", [80, 400])
def test_a_null_direction_needs_no_factor_of_each_training_set(xp, n, caplog):
    caplog.set_level(logging.DEBUG, "anylinreg")
    X, y = map(xp.stored, activations(n, 12))
    result = alr.fit_cv(xp(np.stack([X, X[:, ::-1]])), xp(y[None]))
    assert "errors from principal components" in caplog.messages
    right = refitted(X, y, np.ones(n), selection.KFold(5).split(X), l2=xp.host(result.grid))
    xp.close(result.errors, np.c_[right, right], 1e-4 if xp.single else 1e-8)


def test_what_only_held_out_rows_vary_gets_no_coefficient():
    """Two columns are equal but in one row, so its training set cannot tell them apart."""
    X, y = problem(50, 3)
    X = np.c_[X * [1e4, 1, 1], X[:, 1] + (np.arange(50) == 7)]
    grid = np.geomspace(1e-14, 1e6, 11)
    right = refitted(X, y, np.ones(50), selection.KFold(5).split(X), l2=grid)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        np.testing.assert_allclose(alr.fit_cv(X, y, l2=grid).errors, right, rtol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(("n", "p", "folds"), [(90, 9, 4), (30, 90, 4), (30, 90, "loo")])
@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_many_float32_targets_by_the_quick_routes(n, p, folds, weighted, intercept, caplog):
    caplog.set_level(logging.DEBUG, "anylinreg")
    X, y = (v.astype("f4") for v in problem(n, p, k=40))
    weights, options = np.linspace(1, 3, n), {"l2": GRID, "fit_intercept": intercept}
    result = alr.fit_cv(
        X, y, weights=weights if weighted else None, folds=folds, per_target=True, **options
    )
    assert f"errors from {'the kernel' if n < p else 'principal components'}" in caplog.messages
    X, y, weights = X.astype(float), y.astype(float), weights**weighted
    splits = selection.KFold(n if folds == "loo" else folds).split(X)
    np.testing.assert_allclose(result.errors, refitted(X, y, weights, splits, **options), rtol=2e-5)
    right = alr.fit(X, y, weights=weights, l2=result.best, fit_intercept=intercept).coef
    np.testing.assert_allclose(result.model.coef, right, atol=1e-5)


@pytest.mark.parametrize(
    "options", [{"l2": GRID}, {"l1": GRID}, {"l2": GRID, "folds": "loo"}], ids=str
)
@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("shared", ["X", "y"])
@pytest.mark.parametrize("p", [4, 30], ids=["tall", "wide"])
@pytest.mark.filterwarnings("ignore:The best")
def test_each_problem_gets_its_own_choice(p, shared, per_target, options):
    X, y = problem(20, p, k=2, batch=(3,))
    X, y = (X[:1], y) if shared == "X" else (X, y[:1])
    result = alr.fit_cv(X, y, per_target=per_target, **options)
    assert result.best.shape == ((3, 2) if per_target else (3,))
    for i in range(3):
        alone = alr.fit_cv(X[i % len(X)], y[i % len(y)], per_target=per_target, **options)
        np.testing.assert_allclose(result.errors[:, i], alone.errors)
        np.testing.assert_allclose(result.model[i].coef, alone.model.coef, atol=1e-9)
        np.testing.assert_equal(
            (result.model[i].l1, result.model[i].l2), (alone.model.l1, alone.model.l2)
        )


def test_splits_may_come_once_or_as_masks():
    X, y = problem(20)
    late = np.arange(20) >= 15
    right = alr.fit_cv(X, y, folds=[(np.arange(15), list(range(15, 20)))]).errors
    np.testing.assert_equal(alr.fit_cv(X, y, folds=iter([(~late, late)])).errors, right)
    bad = {
        "gave no splits": iter([]),
        "Split 0 of folds has no test rows": [([0, 1], [])],
        "training rows of split 0 of folds must be positions from 0 to 19": [([0, 20], [1])],
    }
    for message, folds in bad.items():
        with pytest.raises(ValueError, match=message):
            alr.fit_cv(X, y, folds=folds)
    with pytest.raises(ValueError, match="A training set"):
        alr.fit_cv(X, y, weights=late, folds=[(~late, late)])


@pytest.mark.parametrize("folds", [5, "loo"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_wide_search_holds_under_three_copies(dtype, folds):
    X, y = (v.astype(dtype) for v in problem(300, 20_000, k=3))
    tracemalloc.start()
    alr.fit_cv(X, y, folds=folds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes
