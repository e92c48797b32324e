"""Batches, groups and rolling windows."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from statsmodels.regression.rolling import RollingOLS

import anylinreg as alr

from . import networks
from .data import counties, has, homes
from .synthetic import planted


def with_polars(X, y, fit, **columns):
    """A polars-ols peer, if it runs with the Polars that is installed."""
    if not find_spec("polars_ols"):
        return {}
    import polars as pl
    import polars_ols  # noqa: F401

    names = [f"x{j}" for j in range(X.shape[1])]
    frame = pl.DataFrame(dict(zip(names, X.T, strict=True)) | {"y": y} | columns)

    def call():
        return (
            fit(frame, pl.col("y").least_squares, names)
            .unnest("coefficients")
            .select(names)
            .to_numpy()
        )

    try:
        call()
    except Exception as error:
        print(f"polars-ols does not run here: {str(error)[:80]}")
        return {}
    return {"polars-ols": call}


def by_hand(xp, X, y):
    """A ridge for each problem of a batch."""
    X, y = X - X.mean(-2, keepdims=True), y - y.mean(-1, keepdims=True)
    gram = X.mT @ X / X.shape[-2] + xp.diag(xp.ones_like(X[0, 0])) / 100
    return xp.linalg.solve(gram, X.mT @ y[..., None] / X.shape[-2])[..., 0]


def batches(bench):
    if not bench.wants(title := "a ridge on each of 84 slices of distilgpt2, 4,608 × 64"):
        return
    layers, y = networks.layers()
    X, y = np.concatenate(np.split(layers, 12, axis=-1)), np.tile(y, (84, 1))
    checks = {"right": by_hand(np, X.astype(float), y.astype(float)), "tol": 1e-4}

    def ours(X, y):
        return alr.fit(X, y, l2=0.01).coef

    bench.compare(title, partial(ours, X, y), {"by hand": partial(by_hand, np, X, y)}, **checks)
    bench.on_each_library(title, ours, by_hand, X, y, **checks)


def groups(bench, name, X, y, labels):
    def loop():
        table = np.column_stack([X, np.ones(len(y)), y])[np.argsort(labels)]
        parts = np.split(table, np.cumsum(np.unique_counts(labels).counts)[:-1])
        return np.array([np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0][:-1] for rows in parts])

    def polars(frame, ols, names):
        fit = ols.ols(*names, add_intercept=True, mode="coefficients")
        return frame.group_by("label").agg(fit).sort("label")

    def ours(X, y):
        return alr.fit_groups(X, y, labels)[1].coef

    if bench.wants(title := f"{name}, {len(y):,} × {X.shape[1]} in {len(set(labels)):,} groups"):
        peers = {"lstsq loop": loop} | with_polars(X, y, polars, label=labels)
        ways = {"numpy": partial(ours, X, y), "torch": bench.within("torch", ours, X, y)}
        bench.compare(title, ways, peers, right=loop(), tol=1e-6)


def rolling(bench, name, X, y, window):
    if not bench.wants(title := f"{name}, {len(y):,} × {X.shape[1]}, window {window:,}"):
        return
    design, ends = np.c_[X, np.ones(len(y))], [window - 1, len(y) // 2, len(y) - 1]
    spans = [slice(end + 1 - window, end + 1) for end in ends]
    right = np.array([np.linalg.lstsq(design[span], y[span])[0][:-1] for span in spans])

    def polars(frame, ols, names):
        options = {"window_size": window, "add_intercept": True, "mode": "coefficients"}
        return frame.select(ols.rolling_ols(*names, **options))

    def ours(X, y):
        return alr.fit_rolling(X, y, window).coef

    peers = {
        "RollingOLS": lambda: RollingOLS(y, design, window).fit(params_only=True).params[:, :-1]
    }
    ways = {"numpy": partial(ours, X, y)} | {
        xp: bench.within(xp, ours, X, y) for xp in ("torch", "jax")
    }
    bench.compare(
        title,
        ways if name == "King County" else ways["numpy"],
        peers | with_polars(X, y, polars),
        right=lambda coef: abs((coef[ends] - right) * X.std(axis=0)).max() / y.std(),
        tol=1e-8,
    )


def run(bench):
    bench.feature = "Batches and groups"
    batches(bench)
    if not bench.cpu:
        return
    panel = counties().dropna(subset=["murdrate", "lpopul", "perc1019"])
    X = panel[["lpopul", "perc1019"]].to_numpy(float)
    groups(bench, "countymurders", X, panel.murdrate.to_numpy(float), panel.countyid.to_numpy())
    X, y, _ = planted(10**6, 5)
    groups(bench, "simulated", X, y, np.random.default_rng(0).integers(0, 10_000, len(y)))
    bench.feature = "Rolling windows"
    rolling(bench, "simulated", X[:200_000], y[:200_000], 25_000)
    if has("King County"):
        X = homes()[["sqft_living", "sqft_lot", "grade", "yr_built", "lat", "long"]].to_numpy(float)
        rolling(bench, "King County", X, np.log(homes().price.to_numpy()), 500)
