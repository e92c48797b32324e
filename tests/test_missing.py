"""Nulls, infinities and labels, in the forms that libraries give them."""

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr

pd, pl, pa, da = map(pytest.importorskip, ["pandas", "polars", "pyarrow", "dask.array"])

X, y = problem()
PROMO = ["Y", None] * 3


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"x": range(1, 7), "promo": pd.Categorical(PROMO)}),
        pd.DataFrame(
            {"promo": pd.Categorical(PROMO, ["N", "Y"]), "x": np.arange(1, 7, dtype="f4")}
        ),
        pl.DataFrame({"x": range(1, 7), "promo": pl.Series(PROMO, dtype=pl.Categorical)}),
        pa.table({"x": range(1, 7), "promo": pa.array(PROMO).dictionary_encode()}),
    ],
)
def test_the_nulls_of_a_category_with_one_level(frame):
    target = 2.0 * np.arange(1, 7) + [10, 0] * 3
    for call in (alr.fit, alr.compress, lambda *chunk: alr.compress_stream([chunk])):
        with pytest.raises(ValueError, match=r"NaN in column 'promo' \(3 rows, first at row 1\)"):
            call(frame, target)
    for model in (
        alr.fit(frame, target, missing="drop"),
        alr.fit(frame, target, weights=[1, 0] * 3),
        alr.fit(alr.compress_stream([(frame, target)], missing="drop")),
        alr.fit_groups(frame, target, [0] * 6, missing="drop")[1][0],
    ):
        assert model.n_rows == 3
        np.testing.assert_allclose(model.predict(frame), [12, np.nan, 16, np.nan, 20, np.nan])


@pytest.mark.parametrize("n", [5, 8192])
@pytest.mark.parametrize("name", ["X", "y"])
def test_infinity_is_not_dropped(xp, name, n):
    bad = np.arange(float(n))
    bad[0] = -np.inf
    pair = (bad, np.cos(np.arange(n)))[:: 1 if name == "X" else -1]
    with pytest.raises(ValueError, match=rf"{name} has infinity \(1 row, first at row 0\)"):
        alr.fit(*map(xp, pair), missing="drop")


@pytest.mark.parametrize(
    "call",
    [
        alr.compress,
        alr.fit_cv,
        lambda x, y, **o: alr.fit(np.stack([y, x])[..., None], np.stack([y, y]), **o),
        lambda x, y, **o: alr.compress_stream([(y, y), (x, y)], **o),
        lambda x, y, **o: alr.fit(da.from_array(np.r_[y, x], 8192), np.r_[y, y], **o),
        lambda x, y, **o: alr.fit_groups(x, y, np.arange(8192) % 2, **o),
        lambda x, y, **o: alr.fit_rolling(x, y, 10, **o),
        lambda x, y, **o: alr.fit(x[:3, None] + np.eye(3, 9), y[:3], l2=1, **o),
        lambda x, y, **o: alr.fit(x, y, loss=alr.Huber(), **o),
        lambda x, y, **o: alr.fit(y, y, **o).score(y, x),
    ],
)
def test_infinity_is_an_error_in_every_entry_point(call):
    with pytest.raises(ValueError, match="has infinity"):
        call(np.r_[-np.inf, 1:8192], np.cos(np.arange(8192)), missing="drop")


BIG = [None, *(2**60 + 1 + i % 2 for i in range(1, 60))]
TEXT = [None, *("ab"[i % 2] for i in range(1, 60))]


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(BIG, dtype="Int64"),
        pd.array(BIG, "Int64"),
        pd.Index(BIG, dtype="Int64"),
        pd.Series(BIG, dtype="int64[pyarrow]"),
        pd.Series(BIG, dtype="Int64").astype("category"),
        pl.Series(BIG),
        pl.Series([np.nan, *(np.arange(1, 60) % 2)], dtype=pl.Float64),
        pa.array(BIG),
        pa.chunked_array([BIG]),
        BIG,
        [np.nan, *BIG[1:]],
        [pd.NA, *BIG[1:]],
        np.ma.masked_equal([7, *BIG[1:]], 7),
        pd.Series(TEXT, dtype="string").values,
        pd.Series(TEXT, dtype="string").to_numpy(),
        pd.Categorical(TEXT),
        np.array(TEXT, np.dtypes.StringDType(na_object=None)),
        [pd.NaT, *(pd.Timestamp(2020, 1, 1 + i % 2) for i in range(1, 60))],
    ],
    ids=lambda labels: f"{type(labels).__name__}-{getattr(labels, 'dtype', '')}",
)
def test_a_null_label_on_a_dropped_row(labels):
    holed, plain = np.vstack([X[:1] * np.nan, X[1:]]), np.arange(60) % 2
    model = alr.fit(holed, y, missing="drop")
    for outcome in (
        lambda g: alr.fit_groups(holed, y, g, missing="drop")[1].coef,
        lambda g: alr.fit_cv(holed, y, l2=[1], folds=g, missing="drop").errors,
        lambda g: alr.infer(model, holed, y, cov="cluster", clusters=g).stderr,
    ):
        np.testing.assert_allclose(outcome(labels), outcome(plain))
    with pytest.raises(ValueError, match=r"missing labels \(1 row, first at row 0\)"):
        alr.fit_groups(X, y, labels)


def test_large_labels_come_back_whole():
    labels, _ = alr.fit_groups(X, y, pd.Series(BIG, dtype="Int64"), weights=np.arange(60))
    assert labels.tolist() == [2**60 + 1, 2**60 + 2]
    labels, _ = alr.fit_groups(X, y, [2**63 + 1, 2**63 + 2, -1] * 20)
    assert labels.tolist() == [-1, 2**63 + 1, 2**63 + 2]


def test_the_bare_values_of_a_nullable_frame():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0}).convert_dtypes()
    frame.loc[0, "b"] = pd.NA
    for bare, labelled in ((frame.values, frame), (frame["b"].values, frame["b"])):
        np.testing.assert_allclose(*(alr.fit(v, y, missing="drop").coef for v in (bare, labelled)))


def test_a_bad_row_is_named_by_its_index_too():
    frame = pd.DataFrame({"x": [1, np.nan, 3]}, index=[7, 0, 1])
    with pytest.raises(ValueError, match=r"first at row 1 \(index 0\)"):
        alr.fit(frame, [1, 2, 3])


def test_no_window_has_enough_rows():
    with pytest.warns(UserWarning, match="needs 61 rows, and the data have only 60"):
        assert np.isnan(alr.fit_rolling(X, y, 61).coef).all()
    with pytest.warns(UserWarning, match="needs 10 rows, and missing .* at most 8.*min_rows"):
        alr.fit_rolling(X, np.where(np.arange(60) % 5, y, np.nan), 10, missing="drop")


@pytest.mark.xp("x32")
@pytest.mark.parametrize("values", [1_700_000_000_000 + np.arange(60), 1.7e9 + y])
def test_a_list_that_32_bits_cannot_hold(xp, values):
    with pytest.raises(ValueError, match=r"y has values that 32 bits.*Subtract"):
        alr.fit(xp(X), values.tolist())
