"""Formulas, against statsmodels and columns built by hand."""

import numpy as np
import pytest
from oracle import exact, table

import anylinreg as alr

pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
pytest.importorskip("formulaic")
smf = pytest.importorskip("statsmodels.formula.api")


def homes(n=120):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"area": rng.uniform(40, 200, n), "age": rng.integers(1, 90, n), "w": rng.uniform(1, 2, n)}
    )
    data = data.assign(
        town=rng.choice(["bath", "ely", "rye"], n), kind=rng.choice(["flat", "house"], n)
    )
    data = data.assign(zip=rng.choice([98178, 98001, 98040, 98002], n))
    return data.assign(
        price=data["area"] * (3 + (data["town"] == "ely")) * rng.lognormal(0, 0.1, n)
    )


libraries = pytest.mark.parametrize(
    "convert", [lambda same: same, pl.from_pandas], ids=["pandas", "polars"]
)


@libraries
@pytest.mark.parametrize(
    "formula",
    [
        "np.log(price) ~ np.log(area) * town + I(age**2)",
        "price ~ 1",
        "price ~ area + town - 1",
        "price ~ area:town",
        "price ~ town:kind",
        "price ~ town:kind - 1",
        "price ~ town / area + kind",
        "price ~ (area + town + kind)**2",
        "price ~ area * town * kind",
        "price ~ C(zip) + center(area) + bs(age, df=4)",
        "price ~ C(town, Treatment('ely')) + I(kind == 'flat')",
    ],
)
def test_against_statsmodels(formula, convert):
    data = homes()
    model, theirs = (
        alr.fit(formula, convert(data), weights="w"),
        smf.wls(formula, data, weights=data["w"]).fit(),
    )
    result, new = alr.infer(model, convert(data), weights="w", cov="HC1"), data.iloc[3:9]
    np.testing.assert_allclose(
        model.predict(convert(new.drop(columns="price"))), theirs.predict(new)
    )
    np.testing.assert_allclose(model.residuals(convert(data)), theirs.resid, atol=1e-9)
    assert (len(result.names), result.df_resid) == (len(theirs.params), theirs.df_resid)
    assert model.score(convert(data), weights="w") == pytest.approx(theirs.rsquared, abs=1e-12)
    if formula != "price ~ town:kind":  # its columns may be chosen in two ways
        np.testing.assert_allclose(np.sort(result.stderr), np.sort(theirs.HC1_se))


def test_names_and_several_targets():
    data = homes().rename(columns={"area": "floor area"})
    model = alr.fit("log(price) + age ~ `floor area` * kind + poly(w, 2) + C(zip)", data)
    assert model.target_names == ("log(price)", "age")
    assert model.feature_names == (
        "floor area", "kind[house]", "poly(w, 2)[1]", "poly(w, 2)[2]", "C(zip)[98002]",
        "C(zip)[98040]", "C(zip)[98178]", "floor area:kind[house]",
    )  # fmt: skip
    np.testing.assert_allclose(model.predict(data[:1]), model.predict(data)[:1])
    everything = alr.fit("price ~ . | town + kind", data, weights="w")
    assert (everything.feature_names, list(everything.effects)) == (
        ("floor area", "age", "zip"),
        ["town", "kind"],
    )
    mean = alr.fit("price ~ 1", data)
    assert (mean.coef.shape, mean.intercept) == ((0,), pytest.approx(data["price"].mean()))


def test_every_entry_point():
    data, formula = homes(), "log(price) ~ center(area) + town"
    right = alr.fit(formula, data, l2=0.1).predict(data)
    chunks = [(formula, data[:60]), (formula, data[60:])]
    models = [
        alr.fit_path(formula, data, l2=[0.1])[0],
        alr.fit_cv(formula, data, l2=[0.1]).model,
        alr.fit(alr.compress(formula, data), l2=0.1),
        alr.fit(alr.compress_stream(chunks), l2=0.1),
        alr.fit(formula, data, l2=0.1, solver=alr.GradientDescent()),
        alr.fit_groups(formula, data.assign(all="a"), "all", l2=0.1)[1][0],
        alr.fit_rolling(formula, data, 120, l2=0.1)[-1],
    ]
    for model in models:
        np.testing.assert_allclose(model.predict(data), right)
    assert alr.sweep_learning_rates(formula, data).loss.ndim == 2
    with pytest.raises(ValueError, match="learnt different transforms"):
        sum(alr.compress(*chunk) for chunk in chunks)
    with pytest.raises(ValueError, match=r"Write C\(zip\) before the bar"):
        alr.fit_cv(formula + " | zip", data)


@libraries
@pytest.mark.parametrize("bar", ["", " | zip"])
def test_missing_values_give_the_fit_of_the_clean_rows(convert, bar):
    data, formula = homes(), "log(price) ~ poly(area, 2) + age:town + I(kind == 'flat')" + bar
    data.loc[3, "area"] = data.loc[5, "price"] = data.loc[8, "town"] = data.loc[9, "kind"] = None
    data.loc[11, ["w", "price"]] = 0
    with pytest.raises(ValueError, match=r"NaN in column 'area' \(1 row, first at row 3"):
        alr.fit(formula, convert(data), weights="w")
    clean = data.dropna().query("w > 0")
    ours, right = (
        alr.infer(
            alr.fit(formula, d, weights="w", missing="drop"),
            d,
            weights="w",
            cov="cluster",
            clusters="age",
        )
        for d in (convert(data), clean)
    )
    np.testing.assert_allclose([ours.params, ours.stderr], [right.params, right.stderr])
    prediction = alr.fit(formula, clean).predict(convert(data))
    assert np.flatnonzero(np.isnan(prediction)).tolist() == [3, 8, 9]


@libraries
def test_errors_name_their_cause(convert):
    data = homes().assign(power=["?", *map(str, range(119))], digits=lambda d: d["zip"].astype(str))
    data.loc[4, "age"] = 0
    errors = {
        "price ~ area**2": r"Write I\(area\*\*2\)",
        "price ~ log(area)^3": r"Write I\(log\(area\)\*\*3\)",
        "price ~ aera": "names 'aera', but the frame has no such column",
        "price ~ log(aera) | zip": "names 'aera'",
        "price ~ area | zipp": "names 'zipp'",
        "price ~ log(age)": r"log\(age\) is -inf in 1 row, first at row 4, where age is 0",
        "price ~ power": r"'power' is text that reads as numbers, but '\?' does not",
        "price ~ digits": r"write C\(digits\)",
        "price ~ C(town, contr.sum)": "only treatment contrasts",
        "price ~ area +": "cannot be read",
        "price": 'A formula is "y ~ x',
        "town ~ area": "categorical",
    }
    for formula, message in errors.items():
        with pytest.raises((ValueError, TypeError), match=message):
            alr.fit(formula, convert(data))
    for formula in ("price ~ town", "price ~ area:town", "price ~ area | town"):
        with pytest.raises(ValueError, match="did not see: 'york'"):
            alr.fit(formula, convert(data)).predict(convert(data.assign(town="york")))


@pytest.mark.parametrize("value", [98178, 98178.0, "98178"], ids=repr)
@pytest.mark.parametrize("dtype", [int, str])
def test_a_known_level_may_come_as_a_number_or_text(value, dtype):
    data = homes().astype({"zip": dtype}).astype({"zip": "category"})
    row = data[data["zip"] == dtype(98178)][:1]
    models = [alr.fit(f"price ~ area {rest}", data) for rest in ("+ zip", "+ C(zip)", "| zip")]
    for model in [*models, alr.fit(data[["area", "zip"]], data["price"])]:
        new = pd.DataFrame({"area": row["area"].tolist(), "zip": [value]})
        np.testing.assert_allclose(model.predict(new), models[0].predict(row))
        with pytest.raises(ValueError, match="did not see"):
            model.predict(new.assign(zip=12345))


@pytest.mark.parametrize("term", ["t", "center(t)", "I(t - 1700000000000000000)"])
def test_large_integers_keep_their_digits(term):
    steps = np.arange(40) ** 2
    data = pd.DataFrame({"t": 1700000000000000001 + steps, "y": 2.0 * steps + steps % 3})
    assert alr.fit(f"y ~ {term}", data).coef[0] == pytest.approx(
        exact(steps, data["y"])[0][0], rel=1e-12
    )
    wrapped = pd.DataFrame({"x": np.arange(100, dtype=np.int8), "y": np.arange(100.0) ** 2})
    assert alr.fit("y ~ I(x**2)", wrapped).coef == pytest.approx([1])


def test_a_file_runs_its_formula_only_if_trusted(tmp_path):
    data, path = homes(), tmp_path / "model.npz"
    model = alr.fit("log(price) ~ scale(area) * town + poly(age, 2) + bs(w, df=4) | zip", data)
    alr.save(model, path)
    np.testing.assert_equal(
        alr.load(path, trust_formula=True).predict(data[:5]), model.predict(data[:5])
    )
    alr.save(alr.load(path), path)
    loaded = alr.load(path)
    assert (loaded.formula, str(alr.infer(loaded))) == (model.formula, str(alr.infer(model)))
    for use in (loaded.predict, loaded.score, loaded.residuals, lambda d: alr.infer(loaded, d)):
        with pytest.raises(ValueError, match="trust_formula=True"):
            use(data)
    with pytest.raises(TypeError, match="trust_formula must be True or False"):
        alr.load(path, trust_formula="yes")


def test_a_named_column_leaves_the_features():
    data = homes()
    model = alr.fit(data[["area", "w"]], data["price"], weights="w")
    assert model.feature_names == ("area",)
    np.testing.assert_allclose(model.coef, exact(data["area"], data["price"], data["w"])[0])
    with pytest.raises(ValueError, match="weights='v' is not a column"):
        alr.fit(data[["area"]], data["price"], weights="v")


def test_residuals_keep_their_digits_far_from_zero(xp):
    x = xp.stored(1000 + np.arange(50) / 8)
    y = xp.stored(3000 * x + np.sin(x * 8))
    model = alr.fit(xp(x), xp(y))
    slope = float(xp.host(model.coef))
    right = (y - y.mean()) - (x - x.mean()) * slope
    xp.close(
        model.residuals(xp(x), xp(y)),
        right,
        1e-2 if not xp.has_float64 else 1e-6 if xp.single else 1e-9,
    )


def test_the_houses_of_king_county():
    data = table("kc_house_data").assign(age=lambda d: 2015 - d["yr_built"])
    right = "np.log(price) ~ np.log(sqft_living) * waterfront + I(age**2)"
    model = alr.fit(right.replace("np.", "") + " | zipcode", data)
    result = alr.infer(model, data, cov="cluster", clusters="zipcode")
    theirs = smf.ols(right + " + C(zipcode)", data).fit()
    assert result["waterfront"].estimate == pytest.approx(theirs.params["waterfront"])
    np.testing.assert_allclose(model.predict(data[:9]), theirs.fittedvalues[:9])


def test_a_window_needs_no_row_for_an_intercept_that_the_formula_removes():
    data = pd.DataFrame({"x": [1.0, 2, 3], "y": [2.0, 9, 12]})
    np.testing.assert_allclose(alr.fit_rolling("y ~ x - 1", data, None).coef[:, 0], [2, 4, 4])


def test_an_intercept_alone_has_the_error_of_a_mean():
    frame = homes()
    model = alr.fit("price ~ 1", frame)
    for cov in ("classical", "HC1"):
        result = alr.infer(model, frame, cov=cov)
        assert result["intercept"].stderr == pytest.approx(frame["price"].sem(), rel=1e-12)
    rolling = alr.fit_rolling("price ~ 1", frame, 5).intercept
    np.testing.assert_allclose(rolling, frame["price"].rolling(5).mean(), rtol=1e-12)
    assert "absorbed town" in str(alr.infer(alr.fit("price ~ 1 | town", frame)))


def test_what_needs_a_feature_says_so():
    for call in (
        lambda: alr.fit("price ~ 0", homes()),
        lambda: alr.fit_cv("price ~ 1", homes()),
        lambda: alr.fit_path("price ~ 1", homes(), l2=[1, 2]),
        lambda: alr.fit("price ~ 1", homes(), solver=alr.GradientDescent()),
    ):
        with pytest.raises(ValueError, match="Add a term"):
            call()


def test_a_term_is_found_as_it_was_typed():
    result = alr.infer(alr.fit("price ~ area + I(area**2)", homes()))
    assert result["I(area**2)"].estimate == result["I(area ** 2)"].estimate == result.params[2]
    assert result.test("I(area**2) = 0").f == pytest.approx(result.t[2] ** 2)


def test_each_row_is_predicted_by_its_own_group():
    frame = homes()
    labels, model = alr.fit_groups("price ~ log(area)", frame, "town")
    own = model.predict(frame)[np.searchsorted(labels, frame["town"]), np.arange(len(frame))]
    np.testing.assert_allclose(model.predict(frame, groups="town"), own, rtol=1e-13)
    errors = alr.infer(model, frame, cov="HC1", groups="town").stderr
    ely = frame[frame["town"] == "ely"]
    alone = alr.infer(alr.fit("price ~ log(area)", ely), ely, cov="HC1").stderr
    np.testing.assert_allclose(errors[1], alone, rtol=1e-10)
    with pytest.raises(ValueError, match="no fit of that group"):
        model.predict(frame.assign(town="hull"), groups="town")


def test_windows_take_their_times_and_groups_by_name():
    frame = homes().assign(day=lambda f: pd.date_range("2020", periods=len(f)))
    options = {"times": "day", "groups": "town", "min_rows": 4}
    model = alr.fit_rolling("price ~ area", frame, pd.Timedelta(days=40), **options)
    last = frame[-40:][lambda f: f["town"] == frame["town"].iloc[-1]]
    alone = alr.fit("price ~ area", last)
    fitted = model.predict(frame, rowwise=True)
    assert np.isnan(fitted[0])
    assert fitted[-1] == pytest.approx(alone.predict(last)[-1], rel=1e-12)
    errors = alr.infer(model).stderr[-1]
    np.testing.assert_allclose(errors, alr.infer(alone).stderr, rtol=1e-9)


@pytest.mark.parametrize("term", ["log(area)", "I(2 * area)"])
def test_a_stray_value_is_named_within_a_transform(term):
    frame = homes().astype({"area": str})
    frame.loc[3, "area"] = "#DIV/0!"
    with pytest.raises(ValueError, match="'#DIV/0!' does not"):
        alr.fit(f"price ~ {term}", frame)


@pytest.mark.parametrize("twin", ["Ely", "ely "])
def test_a_level_typed_in_two_ways_is_refused(twin):
    frame = homes()
    frame.loc[3, "town"] = twin
    with pytest.raises(ValueError, match="may be one level"):
        alr.fit("price ~ town", frame)
    assert len(alr.fit("price ~ C(town)", frame).coef) == 3


def test_a_target_that_is_all_nan_is_named():
    frame = homes().assign(rent=np.nan)
    for data in (("price + rent ~ area", frame), (frame[["area"]], frame[["price", "rent"]])):
        for fit, more in ((alr.fit, ()), (alr.fit_groups, [frame["zip"]]), (alr.fit_rolling, [9])):
            with pytest.raises(ValueError, match="column 'rent' is NaN in every row"):
                fit(*data, *more, missing="drop")
    with pytest.raises(ValueError, match="y in column 1 is NaN in every row"):
        alr.fit(frame["area"].to_numpy(), frame[["price", "rent"]].to_numpy(), missing="drop")


def test_a_dot_leaves_out_the_columns_that_options_name():
    x = np.sin(np.arange(40.0))
    data = pd.DataFrame({"x": x, "day": np.arange(40), "shop": np.arange(40) % 2, "y": 3 * x})
    by_shop = data.drop(columns="day")
    models = [
        alr.fit_rolling("y ~ .", data, 10, times="day", groups="shop"),
        alr.fit_groups("y ~ .", data, ["shop"])[1],
        alr.fit("y ~ .", by_shop, absorb="shop"),
        alr.fit_path("y ~ .", by_shop, l2=[0, 1], absorb="shop"),
    ]
    assert [model.feature_names for model in models] == [("x",), ("x", "day"), ("x",), ("x",)]
