"""Every kind of fit on real and correlated data, beside scikit-learn and statsmodels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
from sklearn import datasets, linear_model
from statsmodels.regression.rolling import RollingOLS

import anylinreg as alr
from anylinreg import sklearn as estimators

from .harness import host


def correlated(n, p):
    """Each column has correlation 0.7 with the next, and at most about twenty matter."""
    rng = np.random.default_rng(n + p)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = 0.7 * X[:, j - 1] + 0.51**0.5 * X[:, j]
    coef = rng.normal(size=p) * (rng.random(p) < min(0.7, 20 / p))
    return X + rng.normal(size=p), X @ coef + 3 + 2 * rng.normal(size=n)


def one_hot(n, p):
    """Every dummy of four categories, so the columns are dependent."""
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(p // 4)[rng.integers(0, p // 4, n)] for _ in range(4)])
    return X, X @ rng.normal(size=p) + rng.normal(size=n)


def embeddings(n, p):
    """float32 columns whose spectrum decays as a power, and ten targets."""
    rng = np.random.default_rng(0)
    turn = np.arange(1, p + 1)[:, None] ** -0.8 * np.linalg.qr(rng.normal(size=(p, p)))[0]
    X = rng.normal(size=(n, p)) @ turn + 0.3
    y = X @ rng.normal(size=(p, 10)) + rng.normal(size=(n, 10))
    return X.astype("float32"), y.astype("float32")


class Case(NamedTuple):
    ours: Callable
    """Of the data."""
    data: tuple
    peers: dict
    right: np.ndarray
    tol: float


def ridge(X, y):
    right = linear_model.Ridge(solver="svd").fit(X.astype(float), y.astype(float)).coef_.T
    peers = {"Ridge": lambda: linear_model.Ridge().fit(X, y).coef_.T}
    tol = 1e-4 if X.itemsize == 4 else 1e-10
    return Case(lambda X, y: alr.fit(X, y, l2=1 / len(y)).coef, (X, y), peers, right, tol)


def least_squares(X, y):
    peers = {
        "LinearRegression": lambda: linear_model.LinearRegression().fit(X, y).coef_,
        "statsmodels": lambda: sm.OLS(y, sm.add_constant(X)).fit().params[1:],
    }
    return Case(lambda X, y: alr.fit(X, y).coef, (X, y), peers, peers["LinearRegression"](), 1e-9)


def leave_one_out(X, y):
    def score(library, X, y):
        return library.RidgeCV(np.geomspace(0.1, 1e4, 11)).fit(X, y).best_score_

    theirs = partial(score, linear_model, X, y)
    return Case(partial(score, estimators), (X, y), {"RidgeCV": theirs}, theirs(), 1e-7)


def lasso_problem(X, y):
    """Standardised columns, centred y, and a grid of scikit-learn's alpha."""
    X, y = (X - X.mean(0)) / X.std(0), y - y.mean()
    return X, y, abs(X.T @ y).max() / len(y) * np.geomspace(1, 0.01, 100)


def lasso(X, y):
    X, y, grid = lasso_problem(X, y)
    right = linear_model.Lasso(grid[70], tol=1e-14, max_iter=10**5).fit(X, y).coef_
    peers = {"Lasso": lambda: linear_model.Lasso(grid[70]).fit(X, y).coef_}
    if X.shape[0] > X.shape[1]:
        with_gram = linear_model.Lasso(grid[70], precompute=True)
        peers["Lasso, precompute"] = lambda: with_gram.fit(X, y).coef_
    return Case(lambda X, y: alr.fit(X, y, l1=2 * grid[70]).coef, (X, y), peers, right, 1e-8)


def lasso_path(X, y):
    X, y, grid = lasso_problem(X, y)
    right = linear_model.lasso_path(X, y, alphas=grid, tol=1e-14, max_iter=10**5)[1].T
    peers = {"lasso_path": lambda: linear_model.lasso_path(X, y, alphas=grid)[1].T}
    return Case(lambda X, y: alr.fit_path(X, y, l1=2 * grid).coef, (X, y), peers, right, 1e-8)


def descent(X, y):
    X, y, _ = lasso_problem(X, y)
    peers = {"SGDRegressor": lambda: linear_model.SGDRegressor(random_state=0).fit(X, y).coef_}
    solver, right = alr.GradientDescent(), np.linalg.lstsq(X, y)[0]
    return Case(lambda X, y: alr.fit(X, y, solver=solver).coef, (X, y), peers, right, 1e-8)


def huber(X, y):
    peers = {
        "HuberRegressor": lambda: linear_model.HuberRegressor().fit(X, y).coef_,
        "RLM": lambda: sm.RLM(y, sm.add_constant(X)).fit().params[1:],
    }
    right = sm.RLM(y, sm.add_constant(X)).fit(conv="coefs", tol=1e-11).params[1:]
    return Case(lambda X, y: alr.fit(X, y, loss=alr.Huber()).coef, (X, y), peers, right, 1e-7)


def quantile(X, y):
    """The error is the excess of the mean loss over the least that was found."""
    loss, design = alr.Quantile(0.8), sm.add_constant(X)

    def ours(X, y):
        model = alr.fit(X, y, loss=loss)
        return np.r_[host(model.intercept), host(model.coef)]

    peers = {"QuantReg": lambda: sm.QuantReg(y, design).fit(0.8).params}
    least = min(loss.value(y - design @ line).mean() for line in (ours(X, y), peers["QuantReg"]()))
    return Case(
        ours, (X, y), peers, lambda b: abs(loss.value(y - design @ b).mean() / least - 1), 1e-10
    )


def hc3(X, y):
    def ours(X, y):
        return alr.infer(alr.fit(X, y), X, y, cov="HC3").stderr

    peers = {"statsmodels": lambda: sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC3").bse}
    return Case(ours, (X, y), peers, peers["statsmodels"](), 1e-8)


def standard_errors(X, y):
    peers = {"statsmodels": lambda: sm.OLS(y, sm.add_constant(X)).fit().bse}
    right = peers["statsmodels"]()
    return Case(lambda X, y: alr.infer(alr.fit(X, y)).stderr, (X, y), peers, right, 1e-8)


def rolling(X, y):
    design, window = sm.add_constant(X), 5 * X.shape[1]
    fit = RollingOLS(y, design, window).fit
    peers = {"RollingOLS": lambda: fit(params_only=True).params[-1, 1:]}
    right = np.linalg.lstsq(design[-window:], y[-window:])[0][1:]
    return Case(lambda X, y: alr.fit_rolling(X, y, window).coef[-1], (X, y), peers, right, 1e-9)


FEATURES = {
    least_squares: "Least squares",
    ridge: "Ridge",
    leave_one_out: "Ridge cross-validation",
    lasso: "Lasso and bounds",
    lasso_path: "Lasso paths and cross-validation",
    descent: "Gradient descent",
    huber: "Huber and quantile",
    quantile: "Huber and quantile",
    standard_errors: "Standard errors",
    hc3: "Standard errors",
    rolling: "Rolling windows",
}
PENALISED = [ridge, leave_one_out, lasso, lasso_path]
DATA = {
    "diabetes, 442 × 10": (lambda: datasets.load_diabetes(return_X_y=True, scaled=False), FEATURES),
    "30,000 × 19": (lambda: correlated(30_000, 19), FEATURES),
    "8,000 × 330": (lambda: correlated(8000, 330), [least_squares, *PENALISED]),
    "350 × 4,500": (lambda: correlated(350, 4500), PENALISED),
    "dummies, 30,000 × 600": (lambda: one_hot(30_000, 600), [least_squares, ridge]),
    "embeddings, 25,000 × 640 float32": (lambda: embeddings(25_000, 640), [ridge]),
}
ON_EVERY_LIBRARY = "30,000 × 19", "350 × 4,500", "embeddings, 25,000 × 640 float32"


def run(bench):
    for data, (make, features) in DATA.items():
        for feature in features:
            if bench.wants(name := f"{data}, {feature.__name__.replace('_', ' ')}"):
                bench.feature, case = FEATURES[feature], feature(*make())
                ours = bench.everywhere(case.ours, *case.data)
                if bench.cpu and data not in ON_EVERY_LIBRARY:
                    ours = partial(case.ours, *case.data)
                bench.compare(name, ours, case.peers, right=case.right, tol=case.tol)
