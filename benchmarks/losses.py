"""Lasso, Huber and quantile fits. The error is the objective's excess over the best one found."""

import importlib.util

import numpy as np
import statsmodels.api as sm
from sklearn import linear_model

import anylinreg as alr

from .harness import planted


def line(model):
    return (
        np.r_[model.intercept_, model.coef_]
        if hasattr(model, "coef_")
        else np.r_[model.intercept, model.coef]
    )


def compare(bench, name, ours, peers, objective, tol=1e-10):
    if bench.wants(name):
        best = min(objective(call()) for call in (ours, *peers.values()))
        bench.compare(name, ours, peers, right=lambda found: objective(found) / best - 1, tol=tol)


def sparse_truth(n, p, used, correlation):
    """Centred data in which `used` columns matter, and scikit-learn's default grid for them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * (1 - correlation) ** 0.5
    X += rng.normal(size=(n, 1)) * correlation**0.5
    y = X[:, :used] @ rng.normal(size=used)
    y += rng.normal(size=n) * y.std() / 3
    X, y = X - X.mean(axis=0), y - y.mean()
    return X, y, abs(X.T @ y).max() / n * np.geomspace(1, 1e-3, 100)


def lasso_path(bench, name, X, y, alphas):
    """The error is that of the worst penalty."""

    def ours():
        return alr.fit_path(X, y, l1=2 * alphas).coef

    def objectives(coef):
        return np.mean((y - coef @ X.T) ** 2, axis=1) + 2 * alphas * abs(coef).sum(axis=1)

    by_column = np.asfortranarray(X)
    peers = {"lasso_path": lambda: linear_model.lasso_path(by_column, y, alphas=alphas)[1].T}
    if importlib.util.find_spec("adelie"):
        import adelie

        options = {"lmda_path": alphas, "early_exit": False, "progress_bar": False}
        peers["adelie"] = lambda: adelie.grpnet(
            by_column, adelie.glm.gaussian(y), **options
        ).betas.toarray()
    least = np.min([objectives(call()) for call in (ours, *peers.values())], axis=0)
    bench.compare(name, ours, peers, right=lambda b: max(objectives(b) / least - 1), tol=1e-10)


def lasso_cv(bench, name, X, y, alphas):
    """The error is that of the least held-out error, against a fit of each training set."""

    def ours():
        return alr.fit_cv(X, y, l1=2 * alphas).errors.min()

    def theirs():
        return linear_model.LassoCV(alphas=alphas).fit(X, y).mse_path_.mean(axis=1).min()

    best, errors = alr.fit_cv(X, y, l1=2 * alphas).best, []
    for held in np.split(np.arange(len(y)), 5):
        model = alr.fit(np.delete(X, held, axis=0), np.delete(y, held), l1=best)
        errors.append(alr.mse(y[held], model.predict(X[held])))
    bench.compare(name, ours, {"LassoCV": theirs}, right=np.mean(errors), tol=1e-10)


def one_lasso(bench, name, X, y, alphas):
    alpha = alphas[0] / 20
    compare(
        bench,
        name,
        lambda: line(alr.fit(X, y, l1=2 * alpha)),
        {"Lasso": lambda: line(linear_model.Lasso(alpha).fit(X, y))},
        lambda b: np.mean((y - b[0] - X @ b[1:]) ** 2) + 2 * alpha * abs(b[1:]).sum(),
    )


PATHS = "Lasso paths and cross-validation"
LASSO_CASES = [  # rows, columns, the columns that matter, and the correlation of any two
    ("lasso path", lasso_path, [(8000, 330, 30, 0), (8000, 330, 330, 0.5), (400, 5000, 20, 0)]),
    ("lasso path", lasso_path, [(200, 2000, 100, 0.3), (1000, 20_000, 50, 0)]),
    ("lasso, 5 folds", lasso_cv, [(5000, 100, 10, 0), (5000, 100, 50, 0.5), (200, 2000, 10, 0)]),
    ("one lasso", one_lasso, [(300, 10, 5, 0), (5000, 100, 10, 0.5), (5000, 1000, 100, 0)]),
]


def run(bench):
    if not bench.cpu:
        return
    for title, case, shapes in LASSO_CASES:
        for n, p, used, correlation in shapes:
            if bench.wants(name := f"{title}, {n:,} × {p:,}, {used} used, r = {correlation}"):
                bench.feature = "Lasso and bounds" if case is one_lasso else PATHS
                case(bench, name, *sparse_truth(n, p, used, correlation))

    rng = np.random.default_rng(0)
    X, y, _ = planted(200_000, 50)
    design, y = sm.add_constant(X), y - X[:, 25:] @ alr.fit(X[:, 25:], y).coef
    bench.feature = "Lasso and bounds"
    peers = {"Lasso": lambda: line(linear_model.Lasso(0.05, precompute=True).fit(X, y))}
    compare(
        bench,
        "lasso, 200,000 × 50",
        lambda: line(alr.fit(X, y, l1=0.1)),
        peers,
        lambda b: np.mean((y - design @ b) ** 2) + 0.1 * abs(b[1:]).sum(),
    )

    bench.feature = PATHS
    if bench.wants(name := "lasso, 5 folds, 200,000 × 50"):
        grid = np.geomspace(4e-3, 4, 100)
        right = (
            linear_model.LassoCV(alphas=grid / 2, tol=1e-12).fit(X, y).mse_path_.mean(axis=1)[::-1]
        )
        peers = {
            "LassoCV": lambda: (
                linear_model.LassoCV(alphas=grid / 2).fit(X, y).mse_path_.mean(axis=1)[::-1]
            )
        }
        bench.compare(name, lambda: alr.fit_cv(X, y, l1=grid).errors, peers, right=right, tol=1e-8)

    bench.feature = "Huber and quantile"
    if bench.wants(name := "Huber, 200,000 × 50"):
        y = y + 20 * (rng.random(len(y)) < 0.05)
        peers = {"HuberRegressor": lambda: line(linear_model.HuberRegressor().fit(X, y))}
        bench.compare(
            name,
            lambda: line(alr.fit(X, y, loss=alr.Huber())),
            peers,
            right=sm.RLM(y, design).fit(conv="coefs", tol=1e-11).params,
            tol=1e-8,
        )

    small, target = design[:5000, :11], X[:5000, :10].sum(axis=1) + rng.standard_t(3, 5000)
    features = small[:, 1:].copy()
    peers = {
        "QuantileRegressor": lambda: line(
            linear_model.QuantileRegressor(alpha=0).fit(features, target)
        ),
        "QuantReg": lambda: sm.QuantReg(target, small).fit().params,
    }
    compare(
        bench,
        "median, 5,000 × 10",
        lambda: line(alr.fit(features, target, loss=alr.Quantile())),
        peers,
        lambda b: abs(target - small @ b).mean(),
    )
    for q in (0.5, 0.99):
        if bench.wants(name := f"quantile {q}, 1,000,000 × 10"):
            many_rows(bench, name, q)


def many_rows(bench, name, q):
    """The floor is our Huber fit. The error is the excess of the share of rows below the line."""
    X = planted(10**6, 10, condition=10, offset=2.0)[0]
    y = X.sum(axis=1) + np.random.default_rng(0).standard_t(3, len(X))
    bench.compare(
        name,
        lambda: line(alr.fit(X, y, loss=alr.Quantile(q))),
        {},
        right=lambda b: abs(np.mean(y < b[0] + X @ b[1:]) - q),
        tol=11e-6,
        floor=lambda: alr.fit(X, y, loss=alr.Huber()),
    )
