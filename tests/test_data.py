"""`anylinreg.data`."""

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr
from anylinreg.data import Standardizer, simulate, train_test_split

X, y = problem()


def test_a_split_takes_the_same_rows_everywhere(xp):
    train, test = train_test_split(np.arange(60), seed=3)
    assert (len(test), sorted([*train, *test])) == (12, list(range(60)))
    for part, expected in zip(
        train_test_split(xp(X), xp(y), seed=3), [X[train], X[test], y[train], y[test]], strict=True
    ):
        xp.close(part, expected)


@pytest.mark.parametrize(
    ("library", "maker"), [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")]
)
def test_frames(library, maker):
    make = getattr(pytest.importorskip(library), maker)
    frame = make({"a": X[:, 0], "b": X[:, 1]})
    train, test, _, column = train_test_split(frame, frame["b"], test_size=10, shuffle=False)
    np.testing.assert_array_equal(column, X[50:, 1])
    scaler = Standardizer.fit(train)
    scaled = scaler.transform(test)
    assert type(scaled) is type(frame)
    assert library != "pandas" or scaled.index.equals(test.index)
    np.testing.assert_allclose(scaled["b"], (X[50:, 1] - X[:50, 1].mean()) / X[:50, 1].std())
    np.testing.assert_allclose(
        scaler.inverse_transform(make({"b": scaled["b"], "a": scaled["a"]}))["a"], X[50:, 0]
    )


def test_bad_splits():
    assert train_test_split([1, "a", None], test_size=1, shuffle=False) == [[1, "a"], [None]]
    with pytest.raises(ValueError, match=r"same number of rows; got \[60, 59\]"):
        train_test_split(X, y[1:])
    with pytest.raises(ValueError, match="one side"):
        train_test_split(X, test_size=1.0)


def test_standardizer(xp):
    train = xp.stored(X)
    train[:, 2], train[0, 0] = xp.stored(0.1), np.nan
    scaler = Standardizer.fit(xp(train))
    spread = np.where(np.arange(4) == 2, 1, np.nanstd(train, axis=0))
    xp.close(scaler.transform(xp(X)), (X - np.nanmean(train, axis=0)) / spread)
    xp.close(scaler.inverse_transform(scaler.transform(xp(X))), X)
    xp.close(Standardizer.fit(xp(y)).transform(xp(y)), (y - y.mean()) / y.std())


def test_simulate(xp):
    features, targets, truth = simulate(
        60, 4, intercept=2, noise=0, xp=xp.module, dtype=xp(0).dtype, device=xp.device
    )
    xp.close(features, simulate(60, 4)[0])
    xp.close(alr.fit(features, targets).coef, xp.host(truth.coef))
    assert simulate(coef=3)[0].shape == (100,)


def test_a_sparse_matrix_is_split_as_its_dense_form_is():
    from scipy import sparse

    X = np.eye(10)[:, :4]
    parts = alr.data.train_test_split(sparse.coo_array(X), X)
    for thin, full in zip(parts[:2], parts[2:], strict=True):
        np.testing.assert_array_equal(thin.toarray(), full)
