"""pandas, Polars and Arrow data: names, dtypes, nulls and categories."""

import datetime
import decimal

import numpy as np
import pytest
from oracle import exact, problem, table

import anylinreg as alr

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])

X, y = problem()
COLUMNS = dict(zip("abcd", X.T, strict=True))


@pytest.fixture(
    params=[pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch],
    ids=["pandas", "polars", "arrow", "batch"],
)
def frame(request):
    return request.param


def test_names_are_kept_and_matched(frame):
    model = alr.fit(frame(COLUMNS), frame({"price": y})["price"])
    assert model.feature_names == ("a", "b", "c", "d")
    np.testing.assert_allclose(model.coef, exact(X, y)[0], rtol=1e-12)
    shuffled = frame({"note": ["text"] * 60} | dict(reversed(COLUMNS.items())))
    np.testing.assert_allclose(model.predict(shuffled), model.predict(X), rtol=1e-12)
    assert model.score(shuffled, y) == pytest.approx(model.score(X, y))
    with pytest.raises(ValueError, match="lacks the columns 'b', 'c', 'd'"):
        model.predict(frame({"a": y}))


def test_targets_are_matched_by_name(frame):
    targets = {"u": y, "v": X[:, 0] ** 2}
    model = alr.fit(X, frame(targets))
    assert model.target_names == ("u", "v")
    np.testing.assert_allclose(
        model.score(X, frame(dict(reversed(targets.items())))), model.score(X, frame(targets))
    )


def test_a_series_is_one_dimensional(frame):
    data = frame(COLUMNS)
    model = alr.fit(data["a"], data["b"], weights=frame({"w": np.ones(60)})["w"])
    assert isinstance(model.coef, np.float64)
    np.testing.assert_allclose(model.predict(data["a"]), model.predict(X[:, 0]))


def test_mixed_dtypes_with_nulls(frame):
    rng = np.random.default_rng(0)
    count, flag, cents = (
        rng.integers(0, 9, 60).tolist(),
        (rng.random(60) < 0.5).tolist(),
        rng.integers(0, 999, 60),
    )
    clean = np.column_stack([count, flag, cents / 100, X[:, 0].astype("f4")])
    count[3], flag[7] = None, None
    data = frame(
        {
            "count": count,
            "flag": flag,
            "price": [decimal.Decimal(int(c)) / 100 for c in cents],
            "x": X[:, 0].astype("f4"),
        }
    )
    right = exact(np.delete(clean, [3, 7], 0), np.delete(y, [3, 7]))[0]
    for variant in (
        (data, data.convert_dtypes(), data.convert_dtypes(dtype_backend="pyarrow"))
        if frame is pd.DataFrame
        else (data,)
    ):
        model = alr.fit(variant, y, missing="drop")
        np.testing.assert_allclose(model.coef, right, rtol=1e-11)
        assert np.flatnonzero(np.isnan(model.predict(variant))).tolist() == [3, 7]
        with pytest.raises(ValueError, match=r"NaN in column 'count' \(1 row, first at row 3\)"):
            alr.fit(variant, y)


def test_each_column_keeps_its_own_precision(frame):
    celsius = X[:, 1].astype("f4")
    with pytest.warns(alr.RankWarning, match="'celsius', 'kelvin'"):
        alr.fit(
            frame({"celsius": celsius, "kelvin": celsius + np.float32(273.15), "other": X[:, 0]}), y
        )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5", "?"] * 30, r"'odd' holds text, such as '\?' in row 1"),
        ([datetime.datetime(2020, 1, 1)] * 60, "'odd' holds dates"),
    ],
)
def test_columns_that_are_not_numbers(frame, values, message):
    with pytest.raises(TypeError, match=message):
        alr.fit(frame(COLUMNS | {"odd": values}), y)


def test_pandas_particulars():
    data, target = pd.DataFrame(X), pd.Series(y)
    assert alr.fit(data, target).feature_names == (0, 1, 2, 3)
    with pytest.raises(ValueError, match="different pandas indexes"):
        alr.fit(data, target[::-1])
    np.testing.assert_allclose(alr.fit(data, target[::-1].loc[data.index]).coef, exact(X, y)[0])
    with pytest.raises(TypeError, match="'z' holds complex"):
        alr.fit(data.assign(z=1j), y)
    with pytest.raises(ValueError, match="repeated column names"):
        alr.fit(data.set_axis(list("aabc"), axis=1), y)
    with pytest.raises(TypeError, match="lazy"):
        alr.fit(pl.LazyFrame(COLUMNS), y)


def test_california_needs_its_gaps_dropped():
    data = table("california_housing").drop(columns="ocean_proximity")
    features, price = data.drop(columns="median_house_value"), data["median_house_value"]
    with pytest.raises(
        ValueError, match=r"'total_bedrooms' \(207 rows, first at row 290\).*missing=\"drop\""
    ):
        alr.fit(features, price)
    clean = data.dropna()
    np.testing.assert_allclose(
        alr.fit(features, price, missing="drop").coef,
        alr.fit(clean[features.columns], clean[price.name]).coef,
        rtol=1e-11,
    )


def test_nanoseconds_beside_floats_keep_every_digit(frame):
    step = np.arange(60)
    times = (1_800_000_000 * 10**9 + 1000 * step).tolist()
    data = (
        frame({"t": [*times[:-1], None], "u": y})
        if frame is not pd.DataFrame
        else frame({"t": pd.array([*times[:-1], None]), "u": y})
    )
    chunks = [
        (frame({"t": times[i : i + 20], "u": y[i : i + 20]}), (step + y)[i : i + 20])
        for i in (0, 20, 40)
    ]
    for coef in (
        alr.fit(data, step + y, missing="drop").coef,
        alr.fit_rolling(data, step + y, 20, missing="drop").coef[30],
        alr.fit_groups(data, step + y, step % 2, missing="drop")[1].coef[0],
        alr.fit(alr.compress_stream(chunks)).coef,
    ):
        np.testing.assert_allclose(coef, [1e-3, 1], rtol=1e-11)


def test_a_series_is_matched_by_name():
    data = pd.DataFrame(COLUMNS)
    with pytest.raises(ValueError, match="series 'b', but the fit was of 'a'"):
        alr.fit(data["a"], y).predict(data["b"])
    assert list(alr.data.Standardizer.fit(data["b"]).transform(data)) == ["b"]


@pytest.mark.parametrize("n", [60, 9000])
def test_columns_of_several_dtypes_keep_their_order_in_a_frame_of_any_length(n):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2, (n, 7))
    dtypes = ["float32", "int64", "bool", pd.SparseDtype(float, 0), "float32", "Int8", "int64"]
    frame = pd.DataFrame(values, columns=list("gfedcba"))
    frame = frame.astype(dict(zip(frame.columns, dtypes, strict=True)))
    model = alr.fit(frame, values @ np.arange(1.0, 8))
    assert model.feature_names == tuple("gfedcba")
    np.testing.assert_allclose(model.coef, np.arange(1, 8), rtol=1e-12)
