"""Predictions, scores and metrics, beside scikit-learn's."""

from functools import partial

from sklearn import linear_model, metrics

import anylinreg as alr

from .data import tables


def run(bench):
    if not bench.cpu:
        return
    bench.feature = "Predictions and scores"
    for title, X, y in tables(
        bench, "", "diabetes", "King County squared", "distilgpt2's last layer"
    ):
        model, peer = alr.fit(X, y, l2=1 / len(y)), linear_model.Ridge().fit(X.astype(float), y)
        right, peer = peer.predict(X.astype(float)), linear_model.Ridge().fit(X, y)
        fitted = model.predict(X)
        for name, ours, theirs, answer in [
            ("predict", partial(model.predict, X), partial(peer.predict, X), right),
            (
                "score",
                partial(model.score, X, y),
                partial(peer.score, X, y),
                metrics.r2_score(y, right),
            ),
            (
                "r2",
                partial(alr.r2, y, fitted),
                partial(metrics.r2_score, y, fitted),
                metrics.r2_score(y, right),
            ),
        ]:
            bench.compare(name + title, ours, {"scikit-learn": theirs}, right=answer, tol=1e-4)
