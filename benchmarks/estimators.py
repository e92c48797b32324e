"""Each estimator beside its namesake in scikit-learn, both as a script would call them.

The error is the excess of the objective over the lower of the two; for a search, the distance of
its predictions from scikit-learn's.
"""

import functools

import numpy as np
from scipy import sparse
from sklearn import linear_model

from anylinreg import sklearn as ours

from .sparse import one_hot, text


def dense(n, p):
    """Correlated columns off centre, of which a quarter matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    X += 0.7 * np.roll(X, 1, axis=1) + 0.5 * rng.normal(size=(n, 1)) + rng.normal(size=p)
    return X, X @ (rng.normal(size=p) * (np.arange(p) % 4 == 0)) + 3 * rng.normal(size=n)


def words(n, p):
    X, y = text(n, p, 1, words=40)
    return X, y[:, 0]


def categories(n, sizes):
    X, y = one_hot(n, sizes)
    X = sparse.csr_array(X[:, : sum(sizes)])
    return X, y[:, 0]


DATA = {
    "dense 500 × 10": lambda: dense(500, 10),
    "dense 5,000 × 20": lambda: dense(5000, 20),
    "dense 5,000 × 200": lambda: dense(5000, 200),
    "dense 200,000 × 50": lambda: dense(200_000, 50),
    "one-hot 500 × 30": lambda: categories(500, (20, 10)),
    "one-hot 5,000 × 130": lambda: categories(5000, (100, 20, 10)),
    "one-hot 200,000 × 600": lambda: categories(200_000, (500, 80, 20)),
    "text 5,000 × 500": lambda: words(5000, 500),
    "text 5,000 × 2,000": lambda: words(5000, 2000),
    "text 20,000 × 20,000": lambda: words(20_000, 20_000),
}


def estimators(X, y):
    """Names, options, and whether the case takes only seconds."""
    n, p = X.shape
    alpha = 0.02 * abs(X.T @ (y - y.mean())).max() / n
    yield "LinearRegression", {}, p < n
    yield "LinearRegression", {"positive": True}, not sparse.issparse(X)
    yield "Ridge", {}, True
    yield "Ridge", {"positive": True}, True
    yield "RidgeCV", {}, p <= 2000
    yield "RidgeCV", {"scoring": "r2"}, p <= 500
    yield "RidgeCV", {"cv": 5}, True
    yield "Lasso", {"alpha": alpha}, True
    yield "ElasticNet", {"alpha": alpha}, True
    yield "LassoCV", {}, p <= 500
    yield "ElasticNetCV", {}, p <= 200
    yield "QuantileRegressor", {"alpha": alpha / 10}, n <= 5000 and p <= 130


def objective(name, options, X, y, line):
    residual, coef, alpha = y - X @ line[1:] - line[0], line[1:], options.get("alpha", 0)
    if name == "QuantileRegressor":
        return abs(residual).mean() / 2 + alpha * abs(coef).sum()
    ratio = 0.5 if name == "ElasticNet" else 1
    ridge = 1 / len(y) if name == "Ridge" else alpha * (1 - ratio)
    return np.mean(residual**2) + 2 * alpha * ratio * abs(coef).sum() + ridge * coef @ coef


def fitted_line(module, name, options, X, y):
    model = getattr(module, name)(**options).fit(X, y)
    return np.r_[model.intercept_, model.coef_]


def compare(bench, case, name, options, X, y):
    mine, peer = (
        functools.partial(fitted_line, m, name, options, X, y) for m in (ours, linear_model)
    )
    theirs = peer()
    if name.endswith("CV"):  # its tolerance may move its choice by a step of the grid

        def error(line):
            return np.std(X @ (line - theirs)[1:]) / np.std(y)

        tol = 2e-2
    else:
        value = functools.partial(objective, name, options, X, y)
        best, tol = min(value(theirs), value(mine())), 1e-9

        def error(line):
            return value(line) / best - 1

    bench.compare(case, mine, {"scikit-learn": peer}, right=error, tol=tol)


def run(bench):
    if not bench.cpu:
        return
    bench.feature = "scikit-learn's estimators"
    for label, make in DATA.items():
        X, y = make()
        for name, options, feasible in estimators(X, y):
            shown = ", ".join(f"{key}={v!r}" for key, v in options.items() if key != "alpha")
            if feasible and bench.wants(case := f"{name}({shown}), {label}"):
                compare(bench, case, name, options, X, y)
