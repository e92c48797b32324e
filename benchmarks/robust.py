"""Huber and quantile fits."""

from functools import partial

import numpy as np
import statsmodels.api as sm
from sklearn import linear_model

import anylinreg as alr

from .closed_form import coef_of
from .data import tables
from .harness import error_of_fit, host, with_tolerances


def ways(bench, title, call, X, y):
    libraries = ("torch", "jax") if "401ksubs" in title else ()
    return {"numpy": partial(call, X, y)} | {xp: bench.within(xp, call, X, y) for xp in libraries}


def huber(bench):
    """HuberRegressor estimates another scale, so its error is not zero."""
    for title, X, y in tables(bench, "Huber", "diabetes", "401ksubs", "King County"):

        def peer(X=X, y=y, **options):
            return sm.RLM(y, sm.add_constant(X)).fit(**options).params[1:]

        peers = with_tolerances("RLM", peer, loosest=-2)
        peers["HuberRegressor"] = partial(coef_of, linear_model.HuberRegressor, X, y)
        ours = ways(bench, title, lambda X, y: alr.fit(X, y, loss=alr.Huber()).coef, X, y)
        right = error_of_fit(X, peer(conv="coefs", tol=1e-11, maxiter=200))
        bench.compare(title, ours, peers, right=right, tol=1e-6)


def quantile(bench):
    """The answer is ours, having checked that its loss is no higher than the peer's."""
    loss = alr.Quantile(0.8)

    def ours(X, y):
        model = alr.fit(X, y, loss=loss)
        return np.r_[host(model.intercept), host(model.coef)]

    for title, X, y in tables(bench, "0.8 quantile", "diabetes", "401ksubs", "King County"):
        design = sm.add_constant(X)

        def peer(design=design, y=y, tol=1e-6):
            return sm.QuantReg(y, design).fit(0.8, p_tol=tol).params

        right = ours(X, y)
        assert loss.value(y - design @ right).sum() <= loss.value(y - design @ peer()).sum()
        bench.compare(
            title,
            ways(bench, title, ours, X, y),
            with_tolerances("QuantReg", peer, loosest=-1),
            right=error_of_fit(design, right),
            tol=1e-5,
        )


def run(bench):
    if bench.cpu:
        bench.feature = "Huber and quantile"
        huber(bench)
        quantile(bench)
