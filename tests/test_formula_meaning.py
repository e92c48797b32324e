"""A formula means what it says, or is refused with the way out."""

from pathlib import Path

import numpy as np
import pytest

import anylinreg as alr

pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
pytest.importorskip("formulaic")

libraries = pytest.mark.parametrize(
    "convert", [lambda same: same, pl.from_pandas], ids=["pandas", "polars"]
)
SIZES = ["low", "medium", "high"]


def frame(n=60):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(1, 9, (n, 4)), columns=["x", "z", "a", "y"])
    data = data.assign(g=rng.choice(list("abc"), n), p=data["x"] > 4, q=data["z"] > 4)
    data["size"] = pd.Categorical(rng.choice(SIZES, n), SIZES, ordered=True)
    data = data.assign(k=np.arange(n) % 5, one=1 * data["p"], other=1 * data["q"])
    return data.assign(day=pd.date_range("2019-10-01", periods=n, freq="7D"))


def assert_is_column(term, data, column):
    """In the fit, and on a few rows alone."""
    model, right = alr.fit(f"y ~ {term}", data), alr.fit(np.asarray(column, float), frame()["y"])
    np.testing.assert_allclose(model.coef, [right.coef])
    np.testing.assert_allclose(model.predict(data[3:5]), right.predict(np.asarray(column)[3:5]))


@pytest.mark.parametrize(
    "left", ["y - z", "log(y) - log(z)", "y / z", "y * z", "-y", "y + 1", "y - 1", "(y + a - a)"]
)
def test_arithmetic_on_the_left_points_to_I(left):
    with pytest.raises(ValueError, match=r"Write I\(") as error:
        alr.fit(f"{left} ~ x", frame())
    assert f"I({left})" in str(error.value)


@pytest.mark.parametrize(
    "right", [". - idd", "x - z", "-x", "x * z - x:a", "x + (-z)", "x | g - a"]
)
def test_a_term_that_is_not_there_cannot_be_removed(right):
    with pytest.raises(ValueError, match=r"not among its terms.*I\(a - "):
        alr.fit(f"y ~ {right}", frame().drop(columns="day"))


@pytest.mark.parametrize(
    ("right", "names"),
    [
        (". - z - y", ("x", "a")),
        ("x * z - z:x", ("x", "z")),
        ("-1 + x", ("x",)),
        ("0 + x - 1", ("x",)),
        ("{x + z} + z %in% a", ("x + z", "a", "a:z")),
    ],
)
def test_terms_that_are_there_can(right, names):
    assert alr.fit(f"y ~ {right}", frame()[["x", "z", "a", "y"]]).feature_names == names


@pytest.mark.parametrize("term", ["x*x", "log(x):log(x)", "(x)**2"])
def test_a_column_times_itself_points_to_I(term):
    with pytest.raises(ValueError, match=r"Write I\(.*\*\*2\)"):
        alr.fit(f"y ~ {term}", frame())


BY_ALL_ROWS = [
    "I(x - x.mean())",
    "I(x / np.max(x))",
    "I(x > np.median(x))",
    "C(x > np.median(x))",
    "np.clip(x, None, np.quantile(x, 0.99))",
    "np.cumsum(x)",
    "np.gradient(x)",
    "I(x[::-1])",
    "I(x - x[0])",
    "np.arange(len(x))",
    "x.rank()",
    "center(x / x.sum())",
    "I((day - day.min()).dt.days)",
]


@pytest.mark.parametrize("term", BY_ALL_ROWS)
def test_a_term_that_depends_on_other_rows_has_only_those_of_the_fit(term, tmp_path):
    data = frame()
    data.loc[5, "y"] = None
    model = alr.fit(f"y ~ {term}", data, missing="drop")
    alr.save(model, tmp_path / "model")
    right = alr.fit(f"y ~ {term}", data.dropna()).predict(data.dropna())
    for each in (model, alr.load(tmp_path / "model", trust_formula=True)):
        np.testing.assert_allclose(np.delete(each.predict(data), 5), right)
        np.testing.assert_allclose(each.predict(data.dropna()), right)
        assert np.isfinite(alr.infer(each, data, cov="HC1").stderr).all()
        for new in (data[:1], data[:30], data.assign(x=data["x"] + 1, day=data["day"][::-1].array)):
            with pytest.raises(ValueError, match=r"depends on all the rows.*center"):
                each.predict(new)
    with pytest.raises(ValueError, match=r"In chunk 1.*depends on all the rows"):
        alr.compress_stream((f"y ~ {term}", part) for part in (data[6:30], data[30:]))


@libraries
@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(center(x) * center(x))", lambda d: (d["x"] - d["x"].mean()) ** 2),
        ("I(p + q)", lambda d: 1 * d["p"] + d["q"]),
        ("I(p - q)", lambda d: 1 * d["p"] - d["q"]),
        ("np.add(p, q)", lambda d: 1 * d["p"] + d["q"]),
        ("p.add(q)", lambda d: 1 * d["p"] + d["q"]),
        ("np.exp(p)", lambda d: np.exp(1.0 * d["p"])),
        ("I(one & ~other)", lambda d: d["p"] & ~d["q"]),
        ("I(p ^ q)", lambda d: d["p"] != d["q"]),
        ("x.clip(lower=4)", lambda d: np.maximum(d["x"], 4)),
        ("I(k.astype(str) == '3')", lambda d: d["k"] == 3),
        ("I((k / 2).astype(str).isin(['1', '1.5']))", lambda d: d["k"].isin([2, 3])),
        ("I(-p)", lambda d: -1 * d["p"]),
        ("I(p | ~q)", lambda d: d["p"] | ~d["q"]),
        ("I((x > 4) + (z > 4))", lambda d: 1 * d["p"] + d["q"]),
        ("I(np.isin(g, ['a']) + (g != 'b'))", lambda d: 1 * (d["g"] == "a") + (d["g"] != "b")),
        ("g.isin(['a', 'c'])", lambda d: d["g"] != "b"),
        ("I(g.str.upper() == 'A')", lambda d: d["g"] == "a"),
        ("I(day.dt.year)", lambda d: d["day"].dt.year),
        ("I(day.dt.year**3)", lambda d: d["day"].dt.year ** 3.0),
        ("I(day > '2019-10-29')", lambda d: np.arange(60) > 4),
        ("np.interp(x, [0, 5, 9], [0, 1, 0])", lambda d: np.interp(d["x"], [0, 5, 9], [0, 1, 0])),
        ("I(np.array([v**2 for v in x]))", lambda d: d["x"] ** 2),
    ],
)
def test_code(term, column, convert):
    assert_is_column(term, convert(frame()), column(frame()))


def test_dates_keep_their_time_zone():
    data = frame().assign(day=lambda d: d["day"].dt.tz_localize("Asia/Tokyo"))
    assert_is_column("I(day.dt.day)", data, data["day"].dt.day)


def test_a_category_of_dates_is_dates():
    data = frame().assign(day=lambda d: d["day"].dt.tz_localize("Asia/Tokyo"))
    for ordered in (False, True):
        coded = data.astype({"day": pd.CategoricalDtype(ordered=ordered)})
        assert_is_column("I(day.dt.day)", coded, data["day"].dt.day)


@pytest.mark.parametrize("code", ["x / x.std()", "x / x.var()", "x.groupby(g).shift(fill_value=0)"])
def test_a_method_is_that_of_pandas(code):
    data = frame()
    right = alr.fit(eval(code, dict(data.items())), data["y"])
    np.testing.assert_allclose(alr.fit(f"y ~ I({code})", data).coef, [right.coef])


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("size.ge('medium')", lambda rank, p: rank >= 1),
        ("size.between('medium', 'high')", lambda rank, p: rank >= 1),
        ("I(size.fillna('low') >= 'medium')", lambda rank, p: rank >= 1),
        ("I(size.clip('medium', 'high') > 'medium')", lambda rank, p: rank == 2),
        ("I(size.where(p, 'high') >= 'medium')", lambda rank, p: (rank >= 1) | ~p),
        ("I(np.where(p, size, 'high') >= 'medium')", lambda rank, p: (rank >= 1) | ~p),
        ("size.lt(size.mask(p, 'high'))", lambda rank, p: (rank < 2) & p),
        ("I(size.cat.codes)", lambda rank, p: rank),
        ("I(2 * size.map({'low': 0, 'medium': 1, 'high': 2}))", lambda rank, p: 2 * rank),
        ("I(size.astype(str) >= 'medium')", lambda rank, p: rank == 1),
    ],
)
def test_methods_keep_the_order_of_a_category(term, column):
    data = frame()
    assert_is_column(term, data, column(data["size"].cat.codes, data["p"]))


def test_an_ordered_category_compares_by_its_order():
    data = frame()
    enum = pl.from_pandas(data).with_columns(pl.col("size").cast(pl.Enum(SIZES)))
    for each in (data, enum):
        for term in ("I(size >= 'medium')", "I('low' < size)", "np.greater(size, 'low')"):
            assert_is_column(term, each, data["size"] != "low")
    model = alr.fit("y ~ I(size >= 'medium')", data)
    np.testing.assert_equal(model.predict(data.astype({"size": str})), model.predict(data))
    with pytest.raises(ValueError, match="'mediun' is not among the levels of 'size'"):
        alr.fit("y ~ I(size >= 'mediun')", data)
    unordered = data.assign(size=data["size"].cat.as_unordered())
    assert_is_column("I(size == 'low')", unordered, data["size"] == "low")
    for term in ("I(size >= 'medium')", "size.ge('medium')"):
        with pytest.raises(ValueError, match="have no order"):
            alr.fit(f"y ~ {term}", unordered)


@pytest.mark.parametrize(
    "names",
    [
        ("cost $", "cost %"),
        ("m²", "m2"),
        ("class", "lambda"),
        ("scale", "C"),
        ("1", "0"),
        (2019, 7),
    ],
    ids=str,
)
def test_any_name_is_as_good_as_a_plain_one(names):
    data = frame()[["x", "z", "y"]].assign(z=lambda d: 100 * d["z"])
    renamed, (x, z) = data.rename(columns=dict(zip("xz", names, strict=True))), names
    for right in ("scale({}) + scale({})", "log({}) * {}", "."):
        model = alr.fit("y ~ " + right.format(f"`{x}`", f"`{z}`"), renamed)
        plain = alr.fit("y ~ " + right.format("x", "z"), data)
        np.testing.assert_allclose(model.coef, plain.coef)
        np.testing.assert_allclose(model.predict(renamed[:2]), plain.predict(data[:2]))


@pytest.mark.parametrize("left", ["scale(y)", "log(`sale.price`)", "I(Q('sale.price') / 2)"])
def test_a_dot_leaves_out_what_the_target_reads(left):
    data = frame()[["x", "z", "y"]].rename(columns={} if "(y" in left else {"y": "sale.price"})
    assert alr.fit(f"{left} ~ .", data).feature_names == ("x", "z")


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("lag(x) | g", r"groupby.*shift"),
        ("I(x - lag(x))", r"groupby.*shift"),
        ("x.shift(fill_value=0) | g", r"groupby.*shift"),
        ("I(log(x).diff())", r"groupby.*shift"),
        ("I(x.rolling(2, min_periods=1).mean())", r"groupby.*shift"),
        ("np.roll(x, 1)", r"groupby.*shift"),
        ("I(k & p)", r"\(a > 0\) & \(b > 0\)"),
        ("I(z^2)", r"Write \*\*"),
        ("I(p^2)", r"Write \*\*"),
        ("log(z, 10)", r"log\(x\) / log\(10\)"),
        ("np.maximum(x, z, a)", "takes 2 arguments"),
        ("k.astype('category')", r"C\(year\)"),
        ("I(g.cat.codes)", "only an ordered category"),
        ("g.str.upper().isin(['A'])", r"I\(...\) around chained"),
        ("hashed(g, levels=2)", r"It can call NumPy"),
        ("I(0 < x < 5)", r"with & and \|"),
        ("log(m²)", "Put backticks"),
        ("I(day - day)", r"np.timedelta64\(1, 'D'\)"),
        ("center(day)", "Convert them to numbers"),
        ("day.dt.month", r"write I\(day.dt.month\)"),
        ("x z", "between `x` and `z`"),
    ],
)
def test_what_cannot_work_says_what_does(right, message):
    with pytest.raises((ValueError, TypeError), match=message):
        alr.fit(f"y ~ {right}", frame())


@pytest.mark.parametrize("term", ["C(g, contr.treatment('c'))", "C(g, levels=['c', 'a', 'b'])"])
def test_a_reference_must_have_a_row_that_counts(term):
    data = frame().assign(w=lambda d: d["g"] != "c")
    calls = [
        lambda: alr.fit(f"y ~ {term}", data, weights="w"),
        lambda: alr.fit(f"y ~ {term}", data.assign(y=data["y"].where(data["w"])), missing="drop"),
        lambda: alr.fit(f"y ~ {term}", data.astype({"g": "category"})[data["w"]]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"reference of C\(g.*'a', 'b'"):
            call()
    assert alr.fit(f"y ~ {term}", data).feature_names == (f"{term}[a]", f"{term}[b]")


@pytest.mark.parametrize(
    "term",
    [
        "center({})",
        "scale({})",
        "poly({}, 2)",
        "bs({}, df=4)",
        "I({} - 1.7e18)",
        "I(center({}) ** 2)",
        "I(end - {})",
    ],
)
def test_nanosecond_stamps_need_no_long_float(term, monkeypatch, tmp_path):
    monkeypatch.setattr(np, "longdouble", np.float64)
    steps = np.arange(40) ** 2
    near = pd.DataFrame({"t": steps, "end": 2 * steps + steps % 5, "y": 2.0 * steps + steps % 3})
    far = near.assign(t=17 * 10**17 + steps, end=17 * 10**17 + near["end"])
    alr.save(alr.fit("y ~ " + term.format("t"), far), tmp_path / "model")
    model = alr.load(tmp_path / "model", trust_formula=True)
    right = alr.fit("y ~ " + term.format("t").replace("1.7e18", "0"), near)
    np.testing.assert_allclose(model.coef, right.coef, rtol=1e-9)
    np.testing.assert_allclose(model.predict(far[5:7]), right.predict(near[5:7]), rtol=1e-9)


def test_effects_alone_have_a_table():
    data = frame()
    printed = str(alr.infer(alr.fit("y ~ 1 | g + size", data)))
    r2 = alr.infer(alr.fit("y ~ g + size", data)).r2
    assert f"R² {r2:.4f}" in printed
    assert "NaN" not in printed


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC1"},
        {"cov": "cluster", "clusters": "g"},
        {"cov": "HAC", "times": "day", "units": "g"},
        {"cov": "DK", "times": "day"},
    ],
    ids=lambda options: options["cov"],
)
def test_effects_alone_take_robust_errors(options):
    data = frame()
    model = alr.fit("y ~ 1 | g + size", data)
    result = alr.infer(model, data, **options)
    assert result.stderr.shape == (0,)
    assert f"R² {model.score(data):.4f}" in str(result)


RELEASED_FORMULA = "y ~ scale(`cost $`) + I(p + q) + center(t) + C(day) + wait | g"


def released_frame():
    steps = np.arange(60)
    return (
        frame()
        .rename(columns={"x": "cost $"})
        .assign(
            t=17 * 10**17 + steps**2,
            day=pd.Timestamp("2020") + pd.to_timedelta(steps % 2, "D"),
            wait=pd.Categorical(pd.to_timedelta(steps % 3 * 36, "h")),
        )
    )


def test_a_formula_in_a_file_of_version_2_predicts_as_it_did():
    model = released("formula")
    np.testing.assert_allclose(
        model.predict(released_frame()[:3]),
        [4.590848718982986, 4.797882333201983, 5.440531159377765],
        rtol=1e-12,
    )


def test_a_formula_of_version_2_keeps_a_meaning_that_is_now_refused():
    """It holds the fit of scale(y) ~ . + x*x, whose dot stood for y too."""
    data = pd.DataFrame({"x": [0.0, 1, 3, 2], "y": [1.0, 4, 2, 9]})
    model = released("dot")
    assert model.feature_names == ("x", "y")
    np.testing.assert_allclose(model.predict(data), (data.y - 4) / data.y.std(), atol=1e-12)


def released(name):
    return alr.load(Path(__file__).parent / "saved" / f"{name}-2.npz", trust_formula=True)


def test_a_term_of_all_rows_in_a_file_of_version_2():
    """It holds the fit of y ~ I((x - x.mean()) / x.std()) + C(wait), where std divided by n."""
    data = frame().assign(wait=pd.to_timedelta(np.arange(60) % 3 * 200, "D"))
    model = released("all-rows")
    with pytest.warns(UserWarning, match="right only if these are the same"):
        found = model.predict(data)
    np.testing.assert_allclose(found, alr.fit("y ~ x + C(wait)", data).predict(data))
    for new in (data[:1], data.iloc[[0, 0]], data[:30]):
        with pytest.raises(ValueError, match="depends on all the rows"):
            model.predict(new)


def test_statistics_of_version_2_merge_with_new_ones_that_mean_the_same():
    data = released_frame()
    formula = "y ~ scale(`cost $`) + z:C(day) + wait + C(size) + I(p * a) + I(one + other)"
    old, new = released("statistics"), alr.compress(formula, data)
    for merged in (old + new, new + old):
        assert merged.n_rows == 120
        np.testing.assert_allclose(alr.fit(merged).predict(data), alr.fit(new).predict(data))
    others = [data[1:], data.astype({"one": bool, "other": bool})]  # another scale; not an or
    for other in others:
        with pytest.raises(ValueError, match="Cannot merge"):
            old + alr.compress(formula, other)
