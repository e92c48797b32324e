"""The lasso, its paths and its folds; and bounds. Dense columns are standardised."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from sklearn import linear_model
from sklearn.preprocessing import scale

import anylinreg as alr

from .closed_form import coef_of
from .data import tables
from .harness import error_of_fit, with_tolerances
from .synthetic import correlated


def problems(bench, task, *names, simulated):
    """With the least alpha at which every coefficient is 0."""
    cases = list(tables(bench, task, *names))
    if bench.wants(title := f"{task}, simulated, {simulated[0]:,} × {simulated[1]:,}"):
        cases.append((title, *correlated(*simulated)))
    for title, X, y in cases:
        X, y = X if sparse.issparse(X) else scale(X), y - y.mean()
        yield title, X, y, float(abs(X.T @ y).max() / len(y))


def exactly(X, y, alphas):
    """Our fit in float64, having checked that it meets the conditions for the optimum."""
    X, y = X.astype(float), y.astype(float)
    path = alr.fit_path(X, y, l1=2 * alphas)
    pull, coef = X.T @ path.residuals(X, y).T / len(y) / alphas, path.coef.T
    assert np.where(coef == 0, abs(pull) - 1, abs(pull - np.sign(coef))).max() < 1e-5
    return coef


def one_lasso(bench):
    names = "digits", "King County squared", "distilgpt2's last layer", "four layers of distilgpt2"
    for title, X, y, most in problems(bench, "lasso", *names, "TF-IDF", simulated=(20_000, 1000)):
        alpha = most / 20
        peer = partial(coef_of, linear_model.Lasso, X, y, alpha=alpha)
        peers = with_tolerances("Lasso", peer)
        if len(y) > X.shape[1]:
            peers |= with_tolerances("Lasso, precompute", partial(peer, precompute=True))

        def ours(X, y, alpha=alpha):
            return alr.fit(X, y, l1=2 * alpha).coef

        ways = {"numpy": partial(ours, X, y)}
        if "last layer" in title:
            ways["estimator"] = partial(coef_of, alr.sklearn.Lasso, X, y, alpha=alpha)
            ways |= {xp: bench.within(xp, ours, X, y) for xp in ("torch", "jax")}
        right = error_of_fit(X, exactly(X, y, np.array([alpha])))
        bench.compare(title, ways, peers, right=right, tol=1e-4)


def paths(bench):
    names = "diabetes", "digits", "King County squared", "MiniLM", "four layers of distilgpt2"
    for title, X, y, most in problems(bench, "path", *names, simulated=(6000, 280)):
        alphas, by_column = most * np.geomspace(1, 0.01, 100), np.asfortranarray(X)

        def peer(X=by_column, y=y, alphas=alphas, **options):
            return linear_model.lasso_path(X, y, alphas=alphas, **options)[1]

        bench.compare(
            title,
            lambda X=X, y=y, alphas=alphas: alr.fit_path(X, y, l1=2 * alphas).coef.T,
            with_tolerances("lasso_path", peer),
            right=error_of_fit(X, exactly(X, y, alphas)),
            tol=1e-4,
        )


def folds(bench):
    """The error is that of the worst held-out error along the path."""
    names = "digits", "401ksubs squared", "MiniLM"
    for title, X, y, most in problems(bench, "LassoCV", *names, simulated=(200_000, 50)):

        def errors(module, X=X, y=y, most=most, **options):
            alphas = most * np.geomspace(1, 0.01, 100)
            return module.LassoCV(alphas=alphas, **options).fit(X, y).mse_path_.mean(axis=1)

        right = errors(alr.sklearn, X.astype(float))
        bench.compare(
            title,
            partial(errors, alr.sklearn),
            with_tolerances("LassoCV", partial(errors, linear_model)),
            right=lambda found, right=right: abs(found / right - 1).max(),
            tol=1e-4,
        )


def non_negative(bench):
    for title, X, y in tables(bench, "not negative", "digits", "King County squared"):
        bench.compare(
            title,
            lambda X=X, y=y: alr.fit(X, y, bounds=(0, None), fit_intercept=False).coef,
            {"nnls": lambda X=X, y=y: nnls(X, y)[0]},
            right=error_of_fit(X, nnls(X, y)[0]),
            tol=1e-8,
        )


def run(bench):
    if not bench.cpu:
        return
    bench.feature = "Lasso and bounds"
    one_lasso(bench)
    non_negative(bench)
    bench.feature = "Lasso paths and cross-validation"
    paths(bench)
    folds(bench)
