"""`LinearModel`, `Compressed` and the metrics."""

import dataclasses
import pickle

import numpy as np
import pytest
from oracle import conditioned, exact, normwise, problem

import anylinreg as alr


def test_a_model_by_hand(xp):
    xp.close(alr.LinearModel(xp(3), 7).predict(xp([[0, 1], [2, 3]])), [[7, 10], [13, 16]])
    xp.close(alr.LinearModel(xp(3), 7).predict(2), 13)
    xp.close(alr.LinearModel(xp([1, 2]), xp(1)).predict(xp([[1, 1]])), [4])
    xp.close(alr.LinearModel(xp([1, 2]), xp([0, 1])).predict(xp([5])), [[5, 11]])
    xp.close(alr.LinearModel(xp([[1, 0], [0, 2]]), 1).predict(xp([[1, 1]])), [[2, 3]])
    with pytest.raises(ValueError, match=r"coef has shape \(2, 2\) and intercept \(3,\)"):
        alr.LinearModel(xp(np.eye(2)), xp([1, 2, 3]))


def test_a_model_is_immutable_and_pickles():
    model = alr.fit(*problem())
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.coef = 0
    assert repr(pickle.loads(pickle.dumps(model))) == repr(model)


def test_indexing_and_broadcasting(xp):
    X, y = map(xp.stored, problem(batch=(4,)))
    model = alr.fit(xp(X), xp(y))
    coef, intercept = exact(X[2], y[2])
    assert len(model) == len(list(model)) == 4
    xp.close(model[2].predict(xp(X[0])), X[0] @ coef + intercept)
    xp.close(model[1:3].predict(xp(X[0]))[1, :], X[0] @ coef + intercept)
    xp.close(model.score(xp(X[2]), xp(y[2]))[2], 1 - np.var(y[2] - X[2] @ coef) / np.var(y[2]))
    with pytest.raises(IndexError, match="no leading axis"):
        model[0][0]
    with pytest.raises(ValueError, match="X has 3 columns, but the model has 4"):
        model.predict(xp(X[..., :3]))
    with pytest.raises(ValueError, match="do not broadcast"):
        model.predict(xp(X[:3]))
    with pytest.raises(ValueError, match=r"X\[None, :\]"):
        model.predict(xp(X[0, 0]))


def test_to_and_back(xp):
    X, y = map(xp.stored, problem())
    model = alr.fit(X, y)
    moved = model.to(xp.module, xp.device)
    xp.close(moved.predict(xp(X)), model.predict(X))
    assert moved.to(np).n_rows == 60
    xp.close(alr.fit(alr.compress(X, y).to(xp.module, xp.device)).coef, model.coef)


def test_a_missing_value_predicts_nan_even_with_a_zero_coefficient(xp):
    assert np.isnan(xp.host(alr.LinearModel(xp([0, 0]), 1).predict(xp([[np.nan, 1]])))).all()


def test_repr():
    pd = pytest.importorskip("pandas")
    model = alr.fit(pd.DataFrame({"size\n": [0, 1, 2, 3], "age": [1, 0, 0, 1]}), [1, 3, 5, 7], l2=0)
    assert repr(model).splitlines()[:3] == [
        "LinearModel(numpy, float64, n_rows=4, rank=2)",
        "           y",
        "intercept  1",
    ]
    assert r"size\n" in repr(model)
    assert "batch=(4,)" in repr(alr.fit(*problem(batch=(4,))))
    assert "and 10 more features" in repr(alr.fit(*problem(p=30)))


@pytest.mark.parametrize("intercept", [True, False])
def test_compressed_parts_add_up(xp, intercept):
    X, y = map(xp.stored, problem())
    w = xp.stored(np.linspace(2, 0, 60))
    total = sum(
        alr.compress(xp(X[part]), xp(y[part]), xp(w[part]))
        for part in np.split(np.arange(60), [1, 3])
    )
    assert xp.host(total.n_rows) == 59
    model = alr.fit(total, fit_intercept=intercept)
    xp.close(model.coef, exact(X, y, w, intercept=intercept)[0])
    xp.close(model.score(total), xp.host(model.score(xp(X), xp(y), xp(w))))


def test_compressed_sums_along_its_leading_axis(xp):
    X, y = map(xp.stored, problem(batch=(7,)))
    xp.close(alr.fit(alr.compress(xp(X), xp(y)).sum()).coef, exact(X.reshape(-1, 4), y.ravel())[0])


def test_compress_is_as_accurate_as_qr(xp):
    condition = 1e3 if xp.single else 1e7
    X, y = map(xp.stored, conditioned(condition, noise=0))
    error = normwise(xp.host(alr.fit(alr.compress(xp(X), xp(y))).coef), exact(X, y)[0], X)
    assert error <= 4 * condition * np.finfo(xp.dtype).eps


def test_compressed_misuse():
    X, y = problem()
    with pytest.raises(ValueError, match="different shapes"):
        alr.compress(X, y) + alr.compress(X[:, :3], y)
    with pytest.raises(TypeError, match="already holds"):
        alr.fit(alr.compress(X, y), weights=y)


@pytest.mark.parametrize("metric", ["mse", "rmse", "mae", "r2"])
def test_metrics(xp, metric):
    rng = np.random.default_rng(0)
    true, w = xp.stored(rng.normal(100, 2, (30, 2))), xp.stored(rng.random(30))
    pred = xp.stored(true + rng.normal(size=(30, 2)))
    mse = np.average((true - pred) ** 2, 0, w)
    variance = np.average((true - np.average(true, 0, w)) ** 2, 0, w)
    right = {
        "mse": mse,
        "rmse": mse**0.5,
        "mae": np.average(abs(true - pred), 0, w),
        "r2": 1 - mse / variance,
    }[metric]
    measure = getattr(alr, metric)
    xp.close(measure(xp(true), xp(pred), xp(w)), right)
    xp.close(measure(xp(true.T), xp(pred.T), xp(w), axis=-1), right)


@pytest.mark.xp("float32")
def test_a_long_float32_mean(xp):
    xp.close(
        alr.mae(xp(np.full((2_000_000, 2), 1.1)), xp(np.zeros((2_000_000, 2)))), [1.1, 1.1], 1e-5
    )


def test_r2_of_a_constant_target(xp):
    with pytest.warns(RuntimeWarning, match="constant"):
        assert np.isnan(xp.host(alr.r2(xp([0.1] * 3), xp([0.1, 0.2, 0.3]))))


def test_metrics_refuse_bad_input():
    with pytest.raises(ValueError, match=r"\(3,\) and y_pred has shape \(3, 1\)"):
        alr.mse(np.ones(3), np.ones((3, 1)))
    with pytest.raises(ValueError, match=r"y_pred has NaN \(1 row, first at row 1\)"):
        alr.mse([1, 2], [1, np.nan])
    assert alr.mse([1, 2], [3, np.nan], weights=[1, 0]) == 4


def test_metrics_at_the_edges_of_the_float_range():
    assert alr.rmse([1e200, 1], [1e200, 2]) == pytest.approx(0.5**0.5)
    assert alr.rmse([0, 0], [1e-200, 1e-200]) * 1e200 == pytest.approx(1)
    assert alr.mae([2**60, 2**60 + 4], [2**60 + 1, 2**60 + 5]) == 1
    assert alr.r2([2**60, 2**60 + 4], [2**60 + 1, 2**60 + 5]) == 0.75
