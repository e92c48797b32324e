"""Labels are read and matched alike, as categories, effects, clusters and groups."""

import datetime
from decimal import Decimal

import numpy as np
import pytest
from oracle import table

import anylinreg as alr

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])
pytest.importorskip("formulaic")

CODES = np.arange(48) % 4
X = np.sin(np.arange(48.0)) + CODES
Y = X + 3 * CODES**2 + np.cos(np.arange(48.0) ** 2) / 10
DAYS = pd.date_range("2020-01-01", periods=4)


def frame(levels):
    if isinstance(levels, pl.Series):
        return pl.DataFrame({"x": X, "y": Y, "id": levels[CODES]})
    if isinstance(levels, pa.Array):
        return pa.table({"x": X, "y": Y, "id": levels.take(CODES)})
    return pd.DataFrame({"x": X, "y": Y, "id": pd.Series(levels).iloc[CODES].array})


WAYS = {
    "category": (lambda d: alr.fit("y ~ x + C(id)", d), {}),
    "interaction": (lambda d: alr.fit("y ~ x:C(id)", d), {}),
    "effect": (lambda d: alr.fit("y ~ x | id", d), {}),
    "group": (lambda d: alr.fit_groups("y ~ x", d, "id")[1], {"groups": "id"}),
}
ways = pytest.mark.parametrize(("fit", "options"), WAYS.values(), ids=WAYS)

LONG = [10**18 + i for i in range(4)]
SAME = {
    "long integers": [
        LONG,
        pd.Series(LONG, dtype=object),
        [Decimal(i) for i in LONG],
        pl.Series(LONG, dtype=pl.Int128),
        pl.Series(LONG, dtype=pl.Decimal(38, 0)),
        pa.array(map(Decimal, LONG)),
    ],
    "longer": [longer := [10**30 + i for i in range(4)], pl.Series(longer, dtype=pl.Int128)],
    "decimals": [[Decimal(f"1.{i:025}") for i in range(4)]],
    "100 ns apart": [
        stamps := DAYS[0] + pd.to_timedelta(100 * np.arange(4), "ns"),
        pl.Series(stamps),
        pd.Categorical(stamps),
        stamps.tz_localize("UTC").tz_convert("Asia/Tokyo"),
    ],
    "days": [
        DAYS.as_unit("s"),
        DAYS.as_unit("ns"),
        list(DAYS.date),
        pl.Series(DAYS.date.tolist()),
        pd.Categorical(DAYS),
        DAYS.to_period("D"),
    ],
    "quarters": [quarters := pd.period_range("2020Q1", periods=4), pd.Categorical(quarters)],
    "times of day": [times := [datetime.time(9, i) for i in range(4)], pl.Series(times)],
    "spans": [
        spans := pd.to_timedelta([1, 24, 36, 48], "h"),
        spans.as_unit("ns"),
        pd.Categorical(spans),
        pl.Series(spans.to_pytimedelta().tolist()),
    ],
    "intervals": [
        pd.interval_range(0, 4),
        pd.interval_range(0.0, 4.0),
        pd.cut([1, 2, 3, 4], range(5)),
    ],
}


@ways
@pytest.mark.parametrize("forms", SAME.values(), ids=SAME)
def test_labels_are_matched_by_value_and_saved(fit, options, forms, tmp_path):
    right = fit(frame(range(4))).predict(frame(range(4)), **options)
    for fitted in map(frame, forms):
        alr.save(model := fit(fitted), tmp_path / "model")
        for each in (model, alr.load(tmp_path / "model", trust_formula=True)):
            for new in map(frame, forms):
                np.testing.assert_allclose(each.predict(new[1:], **options), right[1:], rtol=1e-10)


@pytest.mark.parametrize("forms", SAME.values(), ids=SAME)
def test_clusters_and_plain_frames_read_them_too(forms):
    plain = frame(range(4))
    errors = alr.infer(alr.fit("y ~ x", plain), plain, cov="cluster", clusters="id").stderr
    model = alr.fit(frame(pd.Categorical(forms[0]))[["x", "id"]], Y)
    for data in map(frame, forms):
        result = alr.infer(alr.fit("y ~ x", data), data, cov="cluster", clusters="id")
        np.testing.assert_allclose(result.stderr, errors)
        np.testing.assert_allclose(
            model.predict(data), alr.fit("y ~ x + C(id)", plain).predict(plain)
        )


@pytest.mark.parametrize("form", SAME["long integers"], ids=lambda form: type(form).__name__)
def test_long_integers_are_exact_features_too(form):
    right = alr.fit("y ~ x + id", frame(range(4))).coef
    np.testing.assert_allclose(alr.fit("y ~ x + id", frame(form)).coef, right)


@pytest.mark.parametrize("twin", ["ash ", "ASH", "ａsh"])
@pytest.mark.parametrize("convert", [lambda same: same, pl.from_pandas], ids=["pandas", "polars"])
def test_a_level_typed_in_two_ways_is_refused_everywhere(twin, convert):
    def clustered(data, labels):
        return alr.infer(alr.fit("y ~ x", data), data, cov="cluster", clusters=labels).stderr

    calls = [
        lambda data, name: alr.fit(f"y ~ x | {name}", data).predict(data),
        lambda data, name: alr.infer(alr.fit("y ~ x", data, absorb=name), data, cov="HC1").stderr,
        lambda data, name: np.sort(alr.fit_groups("y ~ x", data, [name, "one"])[1].coef, axis=0),
        lambda data, name: alr.fit_rolling("y ~ x", data, 5, groups=name).coef,
        clustered,
    ]
    text = frame(["ash", twin, "elm", "oak"]).assign(one=1)
    for call in calls:
        with pytest.raises(ValueError, match=r"may be one level.*write C\(id\)"):
            call(convert(text), "id")
        right = call(frame(range(4)).assign(one=1), "id")
        np.testing.assert_allclose(call(convert(text), "C(id)"), right)
        np.testing.assert_allclose(call(convert(text.astype({"id": "category"})), "id"), right)
    with pytest.raises(ValueError, match=r"may be one level.*categorical"):
        alr.fit(X, Y, absorb=text["id"].tolist())
    assert alr.fit(X, Y, absorb=text["id"].tolist(), weights=CODES != 1).n_rows == 36


def test_and_so_it_is_in_folds_bytes_and_transforms():
    data = frame(["ash", "ASH ", "elm", "oak"])
    calls = [
        lambda labels: alr.fit_cv(X, Y, folds=labels),
        lambda labels: alr.fit(X, Y, absorb=labels),
    ]
    raw = data["id"].to_numpy().astype("S")
    for call in calls:
        for labels in (data["id"], raw, raw.astype(object)):
            with pytest.raises(ValueError, match="both 'ASH ' and 'ash'"):
                call(labels)
    for term in ("I(id)", "id.str.lower()"):
        with pytest.raises(ValueError, match=r"may be one level.*write C\("):
            alr.fit(f"y ~ {term}", data)
    assert len(alr.fit("y ~ C(I(id))", data).coef) == 3
    assert len(alr.fit("y ~ I(id.str.lower().str.strip())", data).coef) == 2
    ours, right = (alr.fit_cv(X, Y, folds=f) for f in (data["id"].astype("category"), CODES))
    np.testing.assert_allclose(ours.errors, right.errors)


@pytest.mark.parametrize("absorb", ["firm + year", "year + firm", "firm + year + shift"])
def test_levels_that_no_rows_connect_have_no_prediction(absorb, tmp_path):
    cells = [("a", 1), ("a", 2), ("b", 1), ("c", 3), ("c", 4), ("d", 3), ("d", 4)]
    data = pd.DataFrame(cells * 6, columns=["firm", "year"]).assign(x=X[:42], y=Y[:42])
    data["shift"] = np.arange(42) % 2
    new = pd.DataFrame({"firm": ["b", "a"], "year": [2, 4], "x": 1.0, "shift": 0})
    alr.save(model := alr.fit(f"y ~ x | {absorb}", data), tmp_path / "model")
    connected = alr.fit(
        "y ~ x + C(firm) + C(year)" + " + shift" * ("shift" in absorb), data, l2=1e-12
    )
    for each in (model, alr.load(tmp_path / "model", trust_formula=True)):
        np.testing.assert_allclose(each.predict(data), connected.predict(data), rtol=1e-8)
        with pytest.warns(alr.RankWarning, match="do not identify the effects of 1 row"):
            np.testing.assert_allclose(each.predict(new), [connected.predict(new)[0], np.nan])


def test_age_period_and_cohort_identify_only_their_own_combinations():
    age, period = np.divmod(np.arange(48) % 16, 4)
    model = alr.fit(X, Y, absorb=[age, period, period - age])
    with pytest.warns(alr.RankWarning, match="do not identify"):
        found = model.predict([0, 0], absorb=[np.array(v) for v in ([1, 1], [2, 2], [1, 0])])
    assert np.isnan(found).tolist() == [False, True]


@pytest.mark.parametrize("right", ["x | id", "x + id", "x + C(id)", "x:id", None])
@pytest.mark.parametrize("how", ["missing", "weights"])
def test_a_level_that_only_dropped_rows_had_is_nan(right, how, tmp_path):
    data, kept = frame(pd.Categorical(list("abcd"))), CODES != 2
    options = {"weights": kept} if how == "weights" else {"missing": "drop"}
    gaps = data if how == "weights" else data.assign(y=data["y"].where(kept))

    def given(data):
        return (f"y ~ {right}", data) if right else (data[["x", "id"]], data["y"])

    alr.save(model := alr.fit(*given(gaps), **options), tmp_path / "model")
    clean = np.full(48, np.nan)
    clean[kept] = alr.fit(*given(data[kept])).predict(data[kept])
    for each in (model, alr.load(tmp_path / "model", trust_formula=True)):
        np.testing.assert_allclose(each.predict(gaps), clean)
        np.testing.assert_allclose(each.residuals(*given(gaps)[bool(right) :]), Y - clean)
        with pytest.raises(ValueError, match="did not see: 'c'"):
            each.score(*given(data)[bool(right) :])
        with pytest.raises(ValueError, match="did not see: 'e'"):
            each.predict(data.assign(id="e"))


@pytest.mark.parametrize(
    ("times", "window"),
    [
        (np.arange(100) / 10, 0.5),
        (np.arange(100) * 0.1 + 2020, 0.5),
        (np.cumsum(np.full(100, 0.1)), 0.5),
        (np.arange(100, dtype=np.float32) / 10, 0.5),
        (np.arange(100) / 12 + 1990, 5 / 12),
        (np.arange(100, dtype=np.float32) + 1e7, 5),
        (np.arange(100), 0.1 * 3 / 0.06),
        (np.arange(100) * 0.06, np.float32(0.3)),
        (np.arange(100) / 15, np.float32(1 / 3)),
        (np.arange(100), np.nextafter(np.float32(5), np.float32(6))),
        ((np.arange(100) / 10).astype(np.float32).astype(float), 0.5),
        ((np.arange(100) / 12 + 1990).astype(np.float32).tolist(), 5 / 12),
        (np.arange(100) / 2 + 1e6, 2.1),
    ],
)
def test_a_window_of_fractional_times_holds_as_many_rows_as_one_of_dates(times, window):
    x = np.sin(np.arange(100))
    assert set(alr.fit_rolling(x, x**2, window, times=times).n_rows[5:]) == {5}


def test_a_missing_weight_drops_its_row_and_a_missing_cluster_says_why_not():
    data = table("petersen").assign(w=lambda d: 1.0 + d["year"] % 3)
    gaps = data.assign(w=data["w"].mask(data.index < 7), firm=data["firm"].mask(data.index < 3))
    ours, right = (
        alr.infer(
            alr.fit("y ~ center(x)", d, weights="w", missing="drop"),
            d,
            weights="w",
            cov="cluster",
            clusters="firm",
        )
        for d in (gaps, data[7:])
    )
    np.testing.assert_allclose([ours.params, ours.stderr], [right.params, right.stderr])
    with pytest.raises(ValueError, match=r'NaN at row 0.*missing="drop"'):
        alr.fit("y ~ x", gaps, weights="w")
    with pytest.raises(ValueError, match=r"clusters has missing labels.*The fit used those rows"):
        alr.infer(alr.fit("y ~ x", gaps, missing="drop"), gaps, cov="cluster", clusters="firm")


def test_missing_weights_on_every_backend(xp):
    weights = np.where(CODES == 1, np.nan, 1 + CODES)
    model = alr.fit(xp(X), xp(Y), weights=xp(weights), missing="drop")
    xp.close(model.coef, alr.fit(X, Y, weights=np.nan_to_num(weights)).coef)


@pytest.mark.parametrize("n", [48, 6000])
def test_the_residuals_of_groups_and_windows(xp, n):
    rng, labels = np.random.default_rng(0), np.arange(n) % 3
    x = xp.stored(rng.normal(size=(n, 2)))
    y = xp.stored(x[:, 0] * labels + rng.normal(size=n))
    _, grouped = alr.fit_groups(xp(x), xp(y), labels)
    rolling = alr.fit_rolling(xp(x), xp(y), 20)
    for model, options in (
        (grouped, {}),
        (grouped, {"groups": labels}),
        (rolling, {"rowwise": True}),
    ):
        right = y - xp.host(model.predict(xp(x), **options))
        xp.close(model.residuals(xp(x), xp(y), **options), right)


def test_effects_where_weights_span_twelve_decades(xp):
    weights, data = xp.stored(10.0 ** (12 - 4 * CODES)), (xp.stored(X), xp.stored(Y))
    found = alr.fit(*map(xp, data), weights=xp(weights), absorb=CODES)
    right = alr.fit(*data, weights=weights, absorb=CODES)
    xp.close(found.effects[0].values, right.effects[0].values)
