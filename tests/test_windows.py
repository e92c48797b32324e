"""Windows by time and within groups, and groups of several columns, against brute force."""

import datetime as dt
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import problem

import anylinreg as alr
from anylinreg._matrix.matrix import dense
from anylinreg._model.origin import own_entries
from anylinreg._windows import solve as windows

pytestmark = pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")


def panel(n, seed=0):
    """Times with ties, bursts and gaps, and three interleaved groups of unequal size."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([0, 1, 2, 40], n, p=[0.3, 0.4, 0.28, 0.02])
    steps[n // 2 : n // 2 + n // 5] = 0
    return np.cumsum(steps), rng.choice(3, n, p=[0.7, 0.28, 0.02])


def members(window, times, groups):
    """Row i says which rows are in the window of row i."""
    same = groups[:, None] == groups
    if times is None:
        times = np.tril(same).sum(axis=1)
    age = times[:, None] - times
    return same & (age >= 0) & (age < (window or np.inf))


def brute_force(X, y, held, least, weights=None, l2=0.0, **options):
    weights = np.ones(len(y)) if weights is None else weights
    coef, l2 = np.full(X.shape, np.nan), np.broadcast_to(l2, len(y))
    for i, rows in enumerate(held & (weights > 0)):
        if rows.sum() >= least:
            coef[i] = alr.fit(X[rows], y[rows], weights=weights[rows], l2=l2[i], **options).coef
    return coef


def test_windows_by_time_within_groups(xp):
    X, y = map(xp.stored, problem(90, 2))
    times, groups = panel(90)
    model = alr.fit_rolling(xp(X), xp(y), 25, times=times, groups=groups, min_rows=5)
    held = members(25, times, groups)
    xp.close(model.coef, brute_force(X, y, held, 5), max(xp.tol, 1e-10))
    assert xp.host(model.n_rows).tolist() == held.sum(axis=1).tolist()


@pytest.mark.parametrize("window", [1, 7, 90, None])
@pytest.mark.parametrize("by", ["times", "groups", "both"])
@pytest.mark.parametrize("kind", ["plain", "gaps", "outliers", "collinear", "timestamps"])
def test_windows_equal_fresh_fits(kind, by, window):
    (X, y), (times, groups), w = problem(260, 2), panel(260), None
    if kind == "gaps":
        w = np.arange(260.0) % 4 * (np.arange(260) // 30 % 4 > 0)
        X[w == 0] = np.nan
    elif kind == "outliers":
        X[100, 0] = y[20] = 1e9
    elif kind == "collinear":
        X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    elif kind == "timestamps":
        X = (100 * X).astype(int) + np.array([17 * 10**17, 0])
    times, groups = None if by == "groups" else times, 0 * groups if by == "times" else groups
    least = min(4, window) if window and times is None else 4
    model = alr.fit_rolling(X, y, window, times=times, groups=groups, weights=w, min_rows=least)
    right = brute_force(X, y, members(window, times, groups), least, w)
    np.testing.assert_allclose(model.coef, right, rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"l2": np.linspace(0.1, 1, 80)},
        {"l1": 0.1},
        {"bounds": (0, None)},
        {"l2": 0.3, "scale_penalty": True, "penalty_weights": [0, 1]},
        {"fit_intercept": False},
    ],
    ids=lambda options: next(iter(options)),
)
def test_every_penalty_follows_its_row(options):
    (X, y), (times, groups) = problem(80, 2), panel(80)
    model = alr.fit_rolling(X, y, 30, times=times, groups=groups, min_rows=5, **options)
    right = brute_force(X, y, members(30, times, groups), 5, **options)
    np.testing.assert_allclose(model.coef, right, rtol=1e-8, atol=1e-10)


DAYS = np.datetime64("1969-12-01") + panel(60)[0].astype("m8[D]")
SECONDS = DAYS.astype("M8[s]")


@pytest.mark.parametrize(
    "window", [dt.timedelta(days=9), np.timedelta64(8 * 24 + 1, "h"), pd.Timedelta("8D 1ns")]
)
@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.tolist(),
        DAYS - DAYS[0],
        [each.replace(tzinfo=dt.UTC) for each in SECONDS.tolist()],
        pd.DatetimeIndex(SECONDS),
        pd.Series(DAYS.astype("M8[ns]")).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pl.Series(DAYS),
        pl.Series(DAYS.astype("M8[ms]")).dt.replace_time_zone("UTC"),
        pa.array(DAYS),
    ],
    ids=lambda times: type(times).__name__,
)
def test_kinds_of_times(times, window):
    X, y = problem(60, 2)
    model, counts = alr.fit_rolling(X, y, window, times=times), members(9, panel(60)[0], 0 * y)
    assert model.n_rows.tolist() == counts.sum(axis=1).tolist()
    assert np.isnan(model.coef[:, 0]).tolist() == (model.n_rows < 3).tolist()


@pytest.mark.parametrize(
    ("times", "window", "counts"),
    [
        ([0.0, 0.5, 1.0, 1.25], 1, [1, 2, 2, 3]),
        ([1e20, 1e20, 2e20, 3e20], 1, [2, 2, 1, 1]),
        ([-(2**63), 2**62, 2**62 + 1, 2**62 + 2], 1.5, [1, 1, 2, 2]),
        (np.int8([-100, 0, 1, 100]), np.inf, [1, 2, 3, 4]),
        (np.arange(4).astype("M8[M]"), np.timedelta64(2, "M"), [1, 2, 2, 2]),
        (np.arange(4).astype("M8[M]"), dt.timedelta(days=30), [1, 1, 2, 1]),
        (np.arange(4).astype("M8[ns]"), dt.timedelta(days=200_000), [1, 2, 3, 4]),
    ],
)
def test_the_edge_of_a_window_is_exact(times, window, counts):
    model = alr.fit_rolling([1, 2, 4, 8], [1, 3, 2, 5], window, times=times, min_rows=1)
    assert model.n_rows.tolist() == counts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1, 3, 2, 4]}, "row 2 has 2, but row 1 has 3. Sort"),
        ({"times": [5, 3, 4, 3], "groups": list("abab")}, "row 2 has 4, but row 0 of the same"),
        ({"times": [1, None, 2, 4]}, r"missing or infinite values \(1 row, first at row 1"),
        ({"times": [1, 2, 3, np.inf]}, "first at row 3"),
        ({"times": pd.to_datetime(["2020", "2021", None, "2022"])}, "first at row 2"),
        ({"times": list("abcd")}, "dates or numbers, but has 'a'"),
        ({"times": [1, 2, 3]}, "each of 4 rows"),
        ({"times": DAYS[:4]}, "must be a timedelta"),
        ({"times": DAYS[:4], "window": "90D"}, "must be a timedelta"),
        ({"times": DAYS[:4], "window": np.timedelta64(1, "M")}, "in days"),
        ({"times": DAYS[:4], "window": dt.timedelta(0)}, "positive"),
        ({"times": range(4), "window": dt.timedelta(1)}, "must be a number"),
        ({"window": np.timedelta64(3, "D")}, "needs times="),
        ({"groups": (list("aabb"), [1, 1, None, 1])}, "missing labels .* row 2"),
    ],
)
def test_misuse(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        alr.fit_rolling([1, 2, 4, 8], [1, 3, 2, 5], **{"window": 2} | options)


def test_a_warning_says_that_the_groups_are_too_small():
    with pytest.warns(UserWarning, match="times or groups put at most 2 in any"):
        alr.fit_rolling([1, 2, 4, 8], [1, 3, 2, 5], 3, groups=list("aabb"))


KEYS = {"town": ["b", "a"] * 12, "day": np.repeat(SECONDS[0] + np.array([2, 0, 1], "m8[D]"), 8)}
KEYS["day"] = KEYS["day"].astype("M8[ns]")


@pytest.mark.parametrize(
    "kind", [pd.DataFrame, pl.DataFrame, pa.table, lambda keys: list(keys.values())]
)
def test_groups_of_several_columns(kind):
    (X, y), groups = problem(24, 2), kind(KEYS)
    labels, model = alr.fit_groups(X, y, groups)
    pairs = list(zip(*KEYS.values(), strict=True))
    assert labels.shape == (6,)
    assert labels.tolist() == sorted(set(pairs))
    codes = [labels.tolist().index(pair) for pair in pairs]
    np.testing.assert_array_equal(model.coef, alr.fit_groups(X, y, codes)[1].coef)
    origin = model._origin
    assert origin.names == (("group 0", "group 1") if isinstance(groups, list) else tuple(KEYS))
    assert [each.dtype.kind for each in origin.labels] == ["U", "M"]
    assert own_entries(origin, groups, dense(X)).tolist() == codes


def test_each_row_finds_its_own_group():
    X, y = problem(24, 2)
    keys = pd.DataFrame({"a": np.arange(24) // 8, "b": np.arange(24) // 12})
    origin, rows = alr.fit_groups(X, y, keys)[1]._origin, dense(X[:3])
    given = pd.DataFrame({"b": [1, None, 0], "a": [1, 7, 0]})
    assert own_entries(origin, given, rows).tolist() == [2, -1, 0]
    for picked, groups, message in [
        (origin, ([0, 0, 1], [0, 1, 1]), r"label \(0, 1\) at row 1"),
        (origin, ([0, 0, 9], [0, 0, 1]), r"label \(9, 1\) at row 2"),
        (origin, [0, 0, 1], "has 1 column"),
        (origin[0], given, "one group"),
    ]:
        with pytest.raises(ValueError, match=message):
            own_entries(picked, groups, rows)


def test_windows_carry_their_labels():
    X, y = problem(24, 2)
    town, days = pd.Series(KEYS["town"], name="town"), pd.DatetimeIndex(SECONDS[:24], name="day")
    origin = alr.fit_rolling(X, y, None, times=days, groups=town)._origin
    assert (origin.unit, origin.names) == ("window", ("town", "day"))
    assert (origin.labels[0].tolist(), list(origin.labels[1])) == (KEYS["town"], list(SECONDS[:24]))
    assert own_entries(origin, None, dense(X)).tolist() == list(range(24))
    with pytest.raises(ValueError, match="X has 3 rows, but the model has 24 windows"):
        own_entries(origin, None, dense(X[:3]))
    assert alr.fit_rolling(X, y, 5)._origin.names == ("row",)
    assert alr.fit_rolling(pd.DataFrame(X, days), y, 5)._origin.labels[0].dtype.kind == "M"
    frame = pd.DataFrame(X, [town, days])
    model = alr.fit_rolling(frame, y, 5, groups=frame.index.get_level_values(0))
    assert model._origin.names == ("town", "day")


@pytest.mark.xp("numpy", "torch-cpu-float64")
def test_factors_that_were_not_kept_are_made_again(xp, monkeypatch, tmp_path):
    (X, y), (times, groups) = map(xp, problem(90, 2)), panel(90)
    X = 1 * X  # to be overwritten
    kept = alr.fit_rolling(X, y, 25, times=times, groups=groups, min_rows=5)
    monkeypatch.setattr(windows, "WINDOW_STATISTICS_BYTES", 0)
    model = alr.fit_rolling(X, y, 25, times=times, groups=groups, min_rows=5)
    assert model._statistics is None
    errors = xp.host(alr.infer(kept).stderr)
    X *= 0
    xp.close(alr.infer(model).stderr, errors)
    xp.close(alr.infer(model[50:][-1]).stderr, errors[-1])
    xp.close(xp(alr.infer(pickle.loads(pickle.dumps(model.to(np)))).stderr), errors)
    for index in (70, slice(40, 90, 7)):
        some = pickle.loads(pickle.dumps(model[index].to(np)))
        xp.close(xp(alr.infer(some).stderr), errors[index])
    alr.save(model[80:], tmp_path / "windows")
    xp.close(xp(alr.infer(alr.load(tmp_path / "windows")).stderr), errors[80:])


def test_a_pickle_of_one_window_holds_only_its_rows(monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_STATISTICS_BYTES", 0)
    X, y = problem(5000, 3)
    assert len(pickle.dumps(alr.fit_rolling(X, y, 20)[-1])) < X.nbytes / 10


def test_many_windows_take_little_memory():
    X, y = problem(30_000, 19)
    tracemalloc.start()
    try:
        model = alr.fit_rolling(X, y, 250)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model._statistics is None
    assert peak < 100e6


@pytest.mark.parametrize("targets", [(), (2,)])
def test_each_row_is_predicted_by_its_own_fit(xp, targets):
    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(60, 2)), rng.normal(size=(60, *targets)), np.arange(60) % 3
    X, y, rows = xp(X), xp(y), np.arange(60)
    model = alr.fit_groups(X, y, groups)[1]
    xp.close(model.predict(X, groups=groups), xp.host(model.predict(X))[groups, rows])
    model = alr.fit_rolling(X, y, 20)
    own = xp.host(model.predict(X))[rows, rows]
    xp.close(model.predict(X, rowwise=True)[19:, ...], own[19:])


@pytest.mark.xp("numpy", "torch-cpu", "strict")
@pytest.mark.parametrize("common", [0, 1.5])
def test_windows_solved_abreast_keep_what_a_fit_would(xp, common):
    X, y = problem(150, 13, 2)
    X += common * X[:, :1]
    X[50:130, 3] = 7
    X, y, w = map(xp.stored, (X, y, np.linspace(1, 3, 150)))
    model = alr.fit_rolling(xp(X), xp(y), 60, weights=xp(w))
    for end in (59, 120, 149):
        rows = slice(end - 59, end + 1)
        fresh = alr.fit(xp(X[rows]), xp(y[rows]), weights=xp(w[rows]))
        assert int(model.rank[end]) == int(fresh.rank) == 13 - (end == 120)
        xp.close(model[end].coef, xp.host(fresh.coef))
        ours, right = alr.infer(model[end]), alr.infer(fresh)
        for name in ("stderr", "r2", "aic"):
            xp.close(getattr(ours, name), xp.host(getattr(right, name)), 10 * xp.tol)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_windows_whose_squares_leave_the_range(scale):
    X, y = problem(60, 2)
    right = alr.fit_rolling(X, y, 20).coef
    np.testing.assert_allclose(alr.fit_rolling(X * scale, y, 20).coef * scale, right, rtol=1e-10)
    np.testing.assert_allclose(alr.fit_rolling(X, y * scale, 20).coef / scale, right, rtol=1e-10)
