"""Every kind of fit on real and correlated data, beside scikit-learn and statsmodels."""

import functools

import numpy as np
import statsmodels.api as sm
from sklearn import datasets, linear_model
from statsmodels.regression.rolling import RollingOLS

import anylinreg as alr
from anylinreg import sklearn as estimators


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


def ridge(compare, X, y):
    right = linear_model.Ridge(solver="svd").fit(X.astype(float), y.astype(float)).coef_
    compare(
        lambda: alr.fit(X, y, l2=1 / len(y)).coef.T,
        {"Ridge": lambda: linear_model.Ridge().fit(X, y).coef_},
        right=right,
        tol=1e-4 if X.itemsize == 4 else 1e-10,
    )


def least_squares(compare, X, y):
    design = sm.add_constant(X)
    peers = {
        "LinearRegression": lambda: linear_model.LinearRegression().fit(X, y).coef_,
        "OLS": lambda: sm.OLS(y, design).fit().params[1:],
    }
    compare(lambda: alr.fit(X, y).coef, peers, right=peers["LinearRegression"](), tol=1e-9)


def leave_one_out(compare, X, y):
    def score(library):
        return library.RidgeCV(np.geomspace(0.1, 1e4, 11)).fit(X, y).best_score_

    peers = {"RidgeCV": lambda: score(linear_model)}
    compare(lambda: score(estimators), peers, right=score(linear_model), tol=1e-7)


def lasso_problem(X, y):
    """Standardised columns, centred y, and a grid of scikit-learn's alpha."""
    X, y = (X - X.mean(0)) / X.std(0), y - y.mean()
    return X, y, abs(X.T @ y).max() / len(y) * np.geomspace(1, 0.01, 100)


def lasso(compare, X, y):
    X, y, grid = lasso_problem(X, y)
    right = linear_model.Lasso(grid[70], tol=1e-14, max_iter=10**5).fit(X, y).coef_
    peers = {"Lasso": lambda: linear_model.Lasso(grid[70]).fit(X, y).coef_}
    compare(lambda: alr.fit(X, y, l1=2 * grid[70]).coef, peers, right=right, tol=1e-8)


def lasso_path(compare, X, y):
    X, y, grid = lasso_problem(X, y)
    right = linear_model.lasso_path(X, y, alphas=grid, tol=1e-14, max_iter=10**5)[1].T
    peers = {"lasso_path": lambda: linear_model.lasso_path(X, y, alphas=grid)[1].T}
    compare(lambda: alr.fit_path(X, y, l1=2 * grid).coef, peers, right=right, tol=1e-8)


def descent(compare, X, y):
    X, y, _ = lasso_problem(X, y)
    compare(
        lambda: alr.fit(X, y, solver=alr.GradientDescent()).coef,
        {"SGDRegressor": lambda: linear_model.SGDRegressor(random_state=0).fit(X, y).coef_},
        right=np.linalg.lstsq(X, y)[0],
        tol=1e-8,
    )


def huber(compare, X, y):
    robust = sm.RLM(y, sm.add_constant(X))
    peers = {
        "HuberRegressor": lambda: linear_model.HuberRegressor().fit(X, y).coef_,
        "RLM": lambda: robust.fit().params[1:],
    }
    right = robust.fit(conv="coefs", tol=1e-11).params[1:]
    compare(lambda: alr.fit(X, y, loss=alr.Huber()).coef, peers, right=right, tol=1e-7)


def hc3(compare, X, y):
    design = sm.add_constant(X)
    peers = {"OLS": lambda: sm.OLS(y, design).fit(cov_type="HC3").bse}
    right = peers["OLS"]()
    compare(lambda: alr.infer(alr.fit(X, y), X, y, cov="HC3").stderr, peers, right=right, tol=1e-8)


def rolling(compare, X, y):
    design, window = sm.add_constant(X), 5 * X.shape[1]
    compare(
        lambda: alr.fit_rolling(X, y, window).coef[-1],
        {"RollingOLS": lambda: RollingOLS(y, design, window).fit(params_only=True).params[-1, 1:]},
        right=np.linalg.lstsq(design[-window:], y[-window:])[0][1:],
        tol=1e-9,
    )


PENALISED = [ridge, leave_one_out, lasso, lasso_path]
EVERY = [least_squares, *PENALISED, descent, huber, hc3, rolling]
DATA = {
    "diabetes, 442 × 10": (lambda: datasets.load_diabetes(return_X_y=True, scaled=False), EVERY),
    "30,000 × 19": (lambda: correlated(30_000, 19), EVERY),
    "8,000 × 330": (lambda: correlated(8000, 330), [least_squares, *PENALISED]),
    "350 × 4,500": (lambda: correlated(350, 4500), PENALISED),
    "dummies, 30,000 × 600": (lambda: one_hot(30_000, 600), [least_squares, ridge]),
    "embeddings, 25,000 × 640 float32": (lambda: embeddings(25_000, 640), [ridge]),
}


def run(bench):
    if not bench.cpu:
        return
    for data, (make, features) in DATA.items():
        for feature in features:
            if bench.wants(name := f"{data}, {feature.__name__.replace('_', ' ')}"):
                feature(functools.partial(bench.compare, name), *make())
