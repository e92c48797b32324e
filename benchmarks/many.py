"""Cross-validation, groups and rolling windows."""

from importlib.util import find_spec

import numpy as np
from sklearn.linear_model import RidgeCV

import anylinreg as alr

from .harness import planted


def leave_one_out(bench):
    """The peer scales its penalties a little differently, so its error is not zero."""
    if not bench.wants(name := "10,000 × 300, 500 targets, 20 penalties, leave-one-out"):
        return
    X, y, _ = planted(10_000, 300, k=500)
    y, grid = y + 30 * np.random.default_rng(0).normal(size=y.shape), np.geomspace(1e-4, 1e2, 20)
    bench.compare(
        name,
        lambda: alr.fit_cv(X, y, l2=grid, folds="loo").model.coef,
        {"RidgeCV": lambda: RidgeCV(grid * 10_000).fit(X, y).coef_.T},
        right=alr.fit(X, y, l2=alr.fit_cv(X, y, l2=grid, folds="loo").best).coef,
        tol=1e-10,
    )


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


def groups(bench):
    rng = np.random.default_rng(0)
    X, y, _ = planted(10**6, 5)
    sizes = rng.lognormal(size=10_000) + 0.5
    labels = rng.choice(10_000, 10**6, p=sizes / sizes.sum())

    def loop():
        order = np.argsort(labels)
        table = np.column_stack([X, np.ones(len(y)), y])[order]
        return np.array(
            [
                np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0][:-1]
                for rows in np.split(table, np.cumsum(np.bincount(labels))[:-1])
            ]
        )

    def polars(frame, ols, names):
        return (
            frame.group_by("label")
            .agg(ols.ols(*names, add_intercept=True, mode="coefficients"))
            .sort("label")
        )

    peers = {"lstsq loop": loop} | with_polars(X, y, polars, label=labels)
    bench.compare(
        "1,000,000 × 5 in 10,000 groups",
        bench.everywhere(lambda X, y: alr.fit_groups(X, y, labels)[1].coef, X, y),
        peers,
        right=loop(),
        tol=1e-9,
    )


def rolling(bench, n, p, window):
    from statsmodels.regression.rolling import RollingOLS

    if not bench.wants(name := f"{n:,} × {p}, window {window:,}"):
        return
    X, y, _ = planted(n, p)
    design, ends = np.column_stack([X, np.ones(n)]), [window - 1, n // 2 + 4321, n - 1]
    right = [
        np.linalg.lstsq(design[end + 1 - window : end + 1], y[end + 1 - window : end + 1])[0][:-1]
        for end in ends
    ]

    def polars(frame, ols, names):
        return frame.select(
            ols.rolling_ols(*names, window_size=window, add_intercept=True, mode="coefficients")
        )

    peers = {
        "RollingOLS": lambda: RollingOLS(y, design, window).fit(params_only=True).params[:, :-1]
    } | with_polars(X, y, polars)
    bench.compare(
        name,
        lambda: alr.fit_rolling(X, y, window).coef,
        peers,
        right=lambda c: abs(c[ends] - right).max(),
        tol=1e-10,
    )


def stocks(bench):
    """Every stock trades on every day, so that the peer's 90 rows are our 90 days."""
    if not bench.wants(name := "3,000 stocks × 250 days, 90-day window"):
        return
    X, y, _ = planted(750_000, 1)
    day, stock = np.divmod(np.arange(len(y)), 3000)
    dates, span = np.datetime64("2024-01-01") + day, np.timedelta64(90, "D")
    ends = [89 * 3000, 456_789, len(y) - 1]
    right = [np.polyfit(X[end::-3000, 0][:90], y[end::-3000][:90], 1)[:1] for end in ends]

    def polars(frame, ols, names):
        fit = ols.rolling_ols(*names, window_size=90, add_intercept=True, mode="coefficients")
        return frame.select(fit.over("stock"))

    bench.compare(
        name,
        lambda: alr.fit_rolling(X, y, span, times=dates, groups=stock).coef,
        with_polars(X, y, polars, stock=stock),
        right=lambda c: abs(c[ends] - right).max(),
        tol=1e-10,
    )


def wide(bench):
    from sklearn.linear_model import Ridge

    if bench.wants(name := "2,000 × 20,000"):
        X, y, _ = planted(4000, 20_000)
        X, y = X[:2000].copy(), y[:2000]
        peers = {"Ridge": lambda: Ridge(2000.0).fit(X, y).coef_}
        bench.compare(
            name,
            lambda: alr.fit(X, y, l2=1).coef,
            peers,
            right=peers["Ridge"](),
            tol=1e-10,
            floor=lambda: X @ X.T,
        )


def run(bench):
    if not bench.cpu:
        return
    bench.feature = "Ridge cross-validation"
    leave_one_out(bench)
    bench.feature = "Batches and groups"
    groups(bench)
    bench.feature = "Rolling windows"
    for n, p, window in ((100_000, 5, 250), (100_000, 5, 25_000), (30_000, 19, 250)):
        rolling(bench, n, p, window)
    stocks(bench)
    bench.feature = "Ridge"
    wide(bench)
