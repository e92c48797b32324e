"""Lasso, Huber and quantile fits. The error is the objective's excess over the best one found."""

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


def run(bench):
    if not bench.cpu:
        return
    rng = np.random.default_rng(0)
    X, y, _ = planted(200_000, 50)
    design, y = sm.add_constant(X), y - X[:, 25:] @ alr.fit(X[:, 25:], y).coef
    peers = {"Lasso": lambda: line(linear_model.Lasso(0.05, precompute=True).fit(X, y))}
    compare(
        bench,
        "lasso, 200,000 × 50",
        lambda: line(alr.fit(X, y, l1=0.1)),
        peers,
        lambda b: np.mean((y - design @ b) ** 2) + 0.1 * abs(b[1:]).sum(),
    )

    if bench.wants(name := "lasso, 100 penalties, 5 folds"):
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

    if bench.wants(name := "Huber, 200,000 × 50 (error: from statsmodels)"):
        y = y + 20 * (rng.random(len(y)) < 0.05)
        peers = {
            "HuberRegressor": lambda: line(linear_model.HuberRegressor().fit(X, y)),
            "RLM": lambda: sm.RLM(y, design).fit().params,
        }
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
