"""Categorical columns become dummies, and their levels are matched by value."""

import numpy as np
import pytest
from oracle import exact, problem, table

import anylinreg as alr

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])

X, y = problem()
TOWNS = np.array(["rye", "ely", "bath"])[np.arange(60) % 3]
DUMMIES = np.column_stack([X[:, 0], TOWNS == "ely", TOWNS == "rye"])

MAKERS = {
    "pandas": lambda x, towns, levels: pd.DataFrame(
        {"x": x, "town": pd.Categorical(towns, levels)}
    ),
    "enum": lambda x, towns, levels: pl.DataFrame(
        {"x": x, "town": pl.Series(list(towns), dtype=pl.Enum(levels))}
    ),
    "polars": lambda x, towns, _: pl.DataFrame(
        {"x": x, "town": pl.Series(list(towns), dtype=pl.Categorical)}
    ),
    "arrow": lambda x, towns, _: pa.table(
        {"x": x, "town": pa.array(list(towns)).dictionary_encode()}
    ),
}
LEVELS = ["acle", "bath", "ely", "rye", "york"]


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_dummy_coding(make):
    frame = make(X[:, 0], TOWNS, LEVELS)
    for model in (alr.fit(frame, y), alr.fit(alr.compress(frame, y))):
        assert model.feature_names == ("x", "town[ely]", "town[rye]")
        np.testing.assert_allclose(model.coef, exact(DUMMIES, y)[0])
        for other in MAKERS.values():
            test = other(X[:2, 0], TOWNS[:2], LEVELS[::-1])
            np.testing.assert_allclose(model.predict(test), model.predict(DUMMIES[:2]))
            assert model.score(alr.compress(test, y[:2])) == pytest.approx(model.score(test, y[:2]))
    assert np.isnan(model.predict(make([1.0, 2.0], ["ely", None], LEVELS))).tolist() == [
        False,
        True,
    ]
    with pytest.raises(ValueError, match="did not see: 'york'"):
        model.predict(make([1.0], ["york"], LEVELS))


def test_without_an_intercept_the_first_category_keeps_every_level():
    frame = MAKERS["pandas"](X[:, 0], TOWNS, LEVELS).assign(size=pd.cut(X[:, 1], 2))
    for data in ((frame, y), (alr.compress(frame, y),)):
        model = alr.fit(*data, fit_intercept=False)
        assert len(model.feature_names) == model.rank == 5
        np.testing.assert_allclose(model.predict(frame), alr.fit(frame, y).predict(frame))


def test_a_level_of_deleted_rows_is_not_observed():
    towns, x, weights = TOWNS.astype(object), X[:, 0].copy(), np.r_[0, np.ones(59)]
    towns[:3], x[1] = ["acle", "york", None], np.nan
    frame = MAKERS["pandas"](x, towns, LEVELS)
    model = alr.fit(frame, y, weights=weights, missing="drop")
    np.testing.assert_allclose(model.coef, exact(DUMMIES[3:], y[3:])[0])
    assert alr.infer(model, frame, y, weights, cov="HC1").df_resid == 53
    with pytest.raises(ValueError, match=r"NaN in column 'town' \(1 row, first at row 2"):
        alr.fit(frame.fillna({"x": 0}), y)


def test_king_county_by_zipcode():
    formulas = pytest.importorskip("statsmodels.formula.api")
    data = table("kc_house_data", dtype={"zipcode": "int64"}).astype({"zipcode": "category"})
    result = alr.infer(alr.fit(data[["zipcode", "sqft_living"]], data["price"]))
    peer = formulas.ols("price ~ zipcode + sqft_living", data).fit()
    assert result.names[3] == "zipcode[98004]"
    np.testing.assert_allclose(result.stderr, peer.bse, rtol=1e-8)
    assert result.test("zipcode").f == pytest.approx(peer.f_test(np.eye(71)[1:70]).fvalue)
