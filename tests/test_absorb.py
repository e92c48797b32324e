"""Fixed effects: against fits with dummies, pyfixest, and fixest's published figures."""

import logging

import numpy as np
import pytest
from oracle import table

import anylinreg as alr
from anylinreg._effects import multilevel, schur

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def panel(kind="random", workers=60, years=5, firms=15, seed=0):
    """Workers who move to any firm, to the next one, or only within two separate markets."""
    rng = np.random.default_rng(seed)
    steps = (rng.random((workers, years)) < 0.3) * rng.integers(
        1, 2 if kind == "chain" else firms, (workers, years)
    )
    firm = (np.arange(workers)[:, None] * firms // workers + steps.cumsum(axis=1)).ravel()
    worker, year = np.divmod(np.arange(workers * years), years)
    firm = (
        np.minimum(firm, firms)
        if kind == "chain"
        else firm % firms + firms * (kind == "apart") * (worker % 2)
    )
    X = rng.normal(size=(len(firm), 2)) * [1, 100] + np.c_[np.sin(worker), 1e4 + 30 * firm]
    y = X @ [2, -0.01] + np.cos(worker) + year + firm / 5 + rng.normal(size=len(firm)) * (1 + year)
    return pd.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "worker": worker, "year": year, "firm": firm, "y": y}
    )


def with_dummies(data, names, X, y, **options):
    dummies = pd.get_dummies(data[names].astype("category")).to_numpy(float)
    factors = np.r_[np.ones(X.shape[1]), np.zeros(dummies.shape[1])]
    with pytest.warns(alr.RankWarning) if not {"l1", "l2"} & {*options} else np.errstate():
        return alr.fit(np.c_[X, dummies], y, penalty_weights=factors, **options), np.c_[X, dummies]


@pytest.mark.parametrize("names", [["worker"], ["year", "worker", "firm"]], ids=len)
def test_the_fit_with_dummies_on_every_backend(xp, names):
    data = panel()
    X, y = xp.stored(data[["a", "b"]]), xp.stored(np.c_[data["y"], data["a"] ** 2])
    weights, labels = np.arange(len(y)) % 4.0, [data[name].to_numpy() for name in names]
    model = alr.fit(xp(X), xp(y), weights=xp(weights), absorb=labels)
    right, full = with_dummies(data, names, X, y, weights=weights)
    tol = max(xp.tol, 1e-10)
    xp.close(model.coef, right.coef[:2], tol)
    kept = weights > 0
    xp.close(
        model.predict(xp(X[kept]), absorb=[v[kept] for v in labels]), right.predict(full[kept]), tol
    )
    xp.close(
        model.score(xp(X), xp(y), xp(weights), absorb=labels), right.score(full, y, weights), tol
    )
    result = alr.infer(model, xp(X), xp(y), xp(weights), cov="HC0", absorb=labels)
    xp.close(result.stderr, alr.infer(right, full, y, weights, cov="HC0").stderr[1:3], 10 * tol)


@pytest.mark.parametrize("kind", ["random", "chain", "apart"])
@pytest.mark.parametrize("route", ["implicit", "formed", "formed in part", "aggregated"])
def test_however_the_panel_is_connected(kind, route, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "anylinreg")
    monkeypatch.setattr(schur, "SLOW_CURVATURE", 0)
    monkeypatch.setattr(schur, "SLOW_STEPS", 10_000 if route == "implicit" else 1)
    if route == "formed in part":
        monkeypatch.setattr(schur, "_MOST_FILL", 0)
        monkeypatch.setattr(schur, "_FEW_LINKS", 7)
    if route == "aggregated":
        monkeypatch.setattr(multilevel, "_MOST_NEIGHBOURS", 0)
    data, names = panel(kind, 200, firms=50), ["worker", "firm", "year"]
    model = alr.fit(data.drop(columns="y"), data["y"], absorb=names)
    assert ("multilevel preconditioner" in caplog.messages) == (route != "implicit")
    right, full = with_dummies(data, names, data[["a", "b"]], data["y"])
    np.testing.assert_allclose(model.coef, right.coef[:2], rtol=1e-10)
    np.testing.assert_allclose(model.predict(data), right.predict(full), atol=1e-8)
    ours, theirs = alr.infer(model), alr.infer(right)
    assert ours.df_resid == theirs.df_resid
    np.testing.assert_allclose(ours.stderr, theirs.stderr[1:3], rtol=1e-8)
    for name, (labels, values) in model.effects.items():
        assert values[np.searchsorted(labels, data[name])].mean() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"l2": 0.3}, {"l2": 0.3, "scale_penalty": True}, {"l1": 0.5, "scale_penalty": True}],
    ids=str,
)
def test_penalties_fall_on_the_other_columns(options):
    data, names = panel(), ["worker", "year"]
    X, y = data[["a", "b", *names]], data["y"]
    right, full = with_dummies(data, names, data[["a", "b"]], y, **options)
    name = next(iter(options))
    models = [
        alr.fit(X, y, absorb=names, **options),
        alr.fit(X, y, absorb=names, fit_intercept=False, **options),
        alr.fit(X, y, absorb=names, solver=alr.GradientDescent(keep_path=True), **options),
        alr.fit_path(X, y, absorb=names, **options | {name: [9, options[name]]})[1],
    ]
    for model in models:
        np.testing.assert_allclose(model.predict(X), right.predict(full), atol=1e-7)
    assert models[1].intercept == 0
    assert models[2].history.intercept[-1] == pytest.approx(models[2].intercept)


def test_missing_values_and_labels():
    data = panel()
    data["firm"] = pd.Categorical("f" + data["firm"].astype(str))
    gaps = data.copy()
    gaps.loc[:4, "a"], gaps.loc[7, "firm"] = np.nan, None
    columns, names = ["a", "b", "worker", "firm"], ["worker", "firm"]
    with pytest.raises(ValueError, match="absorb 'firm' has missing labels"):
        alr.fit(gaps[columns], gaps["y"], absorb=names)
    model, clean = alr.fit(gaps[columns], gaps["y"], absorb=names, missing="drop"), gaps.dropna()
    right = alr.fit(clean[columns], clean["y"], absorb=names)
    np.testing.assert_allclose(model.predict(gaps[5:])[[0, 2]], [right.predict(clean)[0], np.nan])
    assert model.score(gaps, gaps["y"]) == pytest.approx(right.score(clean, clean["y"]))
    errors = (
        alr.infer(m, d, d["y"], cov="cluster", clusters=d["worker"]).stderr
        for m, d in [(model, gaps), (right, clean)]
    )
    np.testing.assert_allclose(*errors)
    np.testing.assert_equal(np.isnan(model.predict(data)), data["worker"] == 0)


def test_a_column_that_the_effects_explain_is_named():
    data = panel()
    X = data[["a", "worker", "year"]].assign(age=data["year"] + 20 + data["worker"] / 7)
    with pytest.warns(alr.RankWarning, match="column 'age' is explained by the absorbed effects"):
        model = alr.fit(X, data["y"], absorb=("worker", "year"))
    assert model.coef.tolist() == [
        pytest.approx(alr.fit(X.drop(columns="age"), data["y"], absorb=["worker", "year"]).coef[0]),
        0,
    ]
    assert np.isnan(alr.infer(model).stderr).tolist() == [False, True]
    with pytest.warns(alr.RankWarning, match="columns 'a', 'age' are collinear"):
        alr.fit(X.assign(age=X["age"] * 1e3 + X["a"]), data["y"], absorb=("worker", "year"))


def test_misuse():
    data = panel()
    X, y = data[["a", "worker"]], data["y"]
    model = alr.fit(X[["a"]].to_numpy(), y.to_numpy(), absorb=data["worker"].tolist())
    calls = {
        "names 'work', but X has no such column": lambda: alr.fit(X, y, absorb="work"),
        "no columns but those": lambda: alr.fit(X, y, absorb=["a", "worker"]),
        "one label for each of 300 rows": lambda: alr.fit(X, y, absorb=np.arange(9)),
        "needs squared loss": lambda: alr.fit(X, y, absorb="worker", loss=alr.Huber()),
        "needs the rows": lambda: alr.fit(alr.compress(X, y), absorb=data["year"]),
        "Pass those labels of the rows as absorb": lambda: model.predict([[1]]),
        "absorbed no effects": lambda: alr.fit(X, y).predict(X, absorb="worker"),
        "HC3 needs the leverage": lambda: alr.infer(model, X, y, cov="HC3"),
        "errors of the absorbed effects": lambda: alr.infer(model).interval([[1]]),
        "not the rows": lambda: alr.infer(model, X[["a"]], y, cov="HC1", absorb=data["year"]),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_effects_survive_a_file(tmp_path):
    data = panel()
    data["year"] = pd.to_datetime(2000 + data["year"], format="%Y")
    data["firm"] = "f" + data["firm"].astype(str)
    model = alr.fit(data.drop(columns="y"), data["y"], absorb=["worker", "year", "firm"])
    alr.save(model, tmp_path / "model")
    loaded = alr.load(tmp_path / "model")
    np.testing.assert_equal(loaded.effects, model.effects)
    polars = pytest.importorskip("polars").from_pandas(data)
    np.testing.assert_equal(loaded.predict(polars), model.predict(data))
    assert str(alr.infer(loaded)) == str(alr.infer(model))


@pytest.mark.filterwarnings("ignore:.*singleton")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("clusters", ["iid", "hetero", "worker", "firm", "worker+year"])
def test_errors_agree_with_pyfixest(clusters, weighted):
    pyfixest = pytest.importorskip("pyfixest")
    data = panel().sample(frac=0.6, random_state=0).assign(w=lambda d: 1.0 + weighted * d["year"])
    vcov = clusters if clusters in ("iid", "hetero") else {"CRV1": clusters}
    theirs = pyfixest.feols(
        "y ~ a + b | worker + year", data, vcov, weights="w" if weighted else None
    )
    X, options = (
        data[["a", "b", "worker", "year"]],
        {"cov": {"iid": "classical", "hetero": "HC1"}.get(clusters, "cluster")},
    )
    if options["cov"] == "cluster":
        options["clusters"] = data[clusters.split("+")]
    ours = alr.infer(
        alr.fit(X, data["y"], weights=data["w"], absorb=["worker", "year"]),
        X,
        data["y"],
        data["w"],
        **options,
    )
    np.testing.assert_allclose([ours.params, ours.stderr], [theirs.coef(), theirs.se()], rtol=1e-6)
    np.testing.assert_allclose(ours.p, theirs.pvalue(), rtol=1e-4, atol=1e-14)
    np.testing.assert_allclose(
        [ours.r2, ours.within_r2], [theirs._r2, theirs._r2_within], rtol=1e-6
    )
    assert f"{theirs._N:.0f} rows" in str(ours)
    assert f"worker ({data['worker'].nunique()} levels), year (5 levels)" in str(ours)
    assert f"; {len(data) - theirs._N:.0f} singletons" in str(ours)


def test_the_figures_of_fixest():
    data = table("petersen")

    def errors(data, cov="classical", clusters=None):
        X, y = data[["x", "firm", "year"]], data["y"]
        model = alr.fit(X, y, absorb=["firm", "year"])
        return alr.infer(model, X, y, cov=cov, clusters=clusters and data[clusters])

    result = errors(data)
    found = [
        *result.params,
        result.r2,
        result.within_r2,
        *result.stderr,
        *errors(data, "HC1").stderr,
    ]
    found += [errors(data, "cluster", names).stderr[0] for names in (["firm"], ["firm", "year"])]
    right = [
        0.9700492634,
        0.65062082,
        0.19128822,
        0.029766199,
        0.029597729,
        0.030220443,
        0.029679016,
    ]
    np.testing.assert_allclose(found, right, rtol=1e-7)
    early = errors(data[data["year"] <= 2], "cluster", ["firm"])
    np.testing.assert_allclose(
        [*early.params, *early.stderr], [0.9122089615, 0.081228122], rtol=1e-7
    )


def test_labels_that_a_prediction_cannot_use_are_refused():
    x, labels = np.sin(np.arange(12.0)), np.arange(12) % 2
    with pytest.raises(ValueError, match="leave absorb out"):
        alr.fit_groups(x, x, labels)[1].predict(x, groups=labels, absorb=labels)
