"""Folds, errors, residuals and metrics of Dask data, on a cluster of worker processes too."""

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr

da, dd, pd = map(pytest.importorskip, ["dask.array", "dask.dataframe", "pandas"])

X, Y = problem(200, k=2)
WEIGHTS, FIRM, YEAR = np.arange(200) % 4 / 2, np.arange(200) % 23, np.arange(200) // 30
KINDS = [{"cov": f"HC{i}"} for i in range(4)] + [{"clusters": FIRM}, {"clusters": (FIRM, YEAR)}]


def lazy(values, size=20):
    return da.from_array(values, chunks=size)


def frame():
    data = pd.DataFrame(X, columns=list("abcd")).assign(y=Y[:, 0], w=WEIGHTS, year=YEAR)
    return data.assign(firm=[f"f{i}" for i in FIRM], g=pd.Categorical(FIRM % 3))


@pytest.mark.parametrize("options", [{"per_target": True}, {"l1": "auto", "folds": 2}], ids=str)
def test_each_fold_is_a_run_of_blocks(options):
    found = alr.fit_cv(lazy(X), lazy(Y), weights=WEIGHTS, **options)
    right = alr.fit_cv(X, Y, weights=WEIGHTS, **options)
    np.testing.assert_allclose(found.errors, right.errors, rtol=1e-8)
    np.testing.assert_allclose(found.model.coef, right.model.coef, rtol=1e-8)


@pytest.mark.parametrize("options", KINDS, ids=range(6))
@pytest.mark.parametrize("intercept", [True, False])
def test_errors_take_one_pass(options, intercept):
    reads = []
    blocks = lazy(X).map_blocks(lambda block: reads.append(1) or block, meta=np.empty((0, 0)))
    model = alr.fit(blocks, lazy(Y), weights=lazy(WEIGHTS), fit_intercept=intercept)
    found = alr.infer(model, blocks, lazy(Y), lazy(WEIGHTS), **options)
    right = alr.infer(model, X, Y, WEIGHTS, **options)
    np.testing.assert_allclose(found.covariance, right.covariance, rtol=1e-8)
    assert str(found) == str(right)
    assert len(reads) == 20


def test_frames_on_a_cluster():
    distributed, data = pytest.importorskip("distributed"), frame()
    data.loc[20:39, "a"] = np.nan  # a whole partition
    parts, features = dd.from_pandas(data, npartitions=10), [*"abcd", "g"]
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        model = alr.fit(parts[features], parts.y, weights=parts.w, missing="drop")
        for clusters in ("firm", "year"), parts.firm:
            found = alr.infer(model, parts, parts.y, "w", clusters=clusters)
            named = clusters if isinstance(clusters, tuple) else "firm"
            assert str(found) == str(alr.infer(model, data, data.y, "w", clusters=named))
        residuals = model.residuals(parts, parts.y)
        assert isinstance(residuals, dd.Series)
        np.testing.assert_allclose(residuals.compute(), model.residuals(data, data.y))
        tuned = alr.fit_cv(parts[features], parts.y, missing="drop")
        right = alr.fit_cv(data[features], data.y, missing="drop")
        np.testing.assert_allclose(tuned.errors, right.errors, rtol=1e-8)
        assert alr.mae(parts.y, parts.b) == pytest.approx(alr.mae(data.y, data.b))


def test_a_row_of_leverage_one_is_named():
    features = np.c_[X, np.arange(200) == 57]
    with pytest.warns(RuntimeWarning, match="row 57"):
        found = alr.infer(alr.fit(features, Y), lazy(features), lazy(Y), cov="HC3")
    assert np.isnan(found.stderr[:, 0]).tolist() == [False] * 5 + [True]


@pytest.mark.parametrize("y", [Y, Y[:, 0] + 1e9], ids=["matrix", "far"])
def test_residuals_and_metrics(y):
    model = alr.fit(X, y)
    residuals = model.residuals(lazy(X, ((90, 0, 110), 3)), lazy(y, 50))
    assert isinstance(residuals, da.Array)
    np.testing.assert_allclose(residuals.compute(), model.residuals(X, y), atol=1e-12)
    for metric in alr.mse, alr.rmse, alr.mae, alr.r2:
        found = metric(lazy(y), model.predict(lazy(X)), WEIGHTS * (YEAR > 0))
        np.testing.assert_allclose(found, metric(y, model.predict(X), WEIGHTS * (YEAR > 0)), 1e-6)
        assert np.shape(found) == y.shape[1:]


def test_refusals():
    model, parts = alr.fit(X, Y), dd.from_pandas(frame(), npartitions=4)
    for call, message in [
        (lambda: alr.fit("y ~ a", parts), "compress_stream"),
        (lambda: alr.infer("y ~ a", parts), "compress_stream"),
        (lambda: alr.fit_cv(lazy(X, 100), Y), "rechunk"),
        (lambda: alr.fit_cv(lazy(X), Y, shuffle=True), "run of blocks"),
        (lambda: alr.infer(model, lazy(X), Y, cov="HAC"), "in memory"),
        (lambda: alr.infer(model, lazy(X), Y[::-1], cov="HC1"), "not the rows"),
        (lambda: alr.mse(lazy(Y), lazy(Y)[None]), "one prediction at a time"),
        (lambda: alr.mse(lazy(Y), Y * np.nan), "y_pred has NaN"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
