"""What to use in place of the names of `sklearn.linear_model` that have no estimator here."""

import difflib
from collections.abc import Sequence

_NEAREST = {
    "HuberRegressor TheilSenRegressor": "anylinreg.fit(X, y, loss=Huber())",
    "RANSACRegressor": (
        "anylinreg.fit(X, y, loss=Huber()), or scikit-learn's RANSACRegressor around "
        "LinearRegression, with min_samples given"
    ),
    "SGDRegressor PassiveAggressiveRegressor": "GradientDescentRegressor",
    "Lars LassoLars OrthogonalMatchingPursuit orthogonal_mp orthogonal_mp_gram": "Lasso",
    "LarsCV LassoLarsCV LassoLarsIC OrthogonalMatchingPursuitCV ARDRegression": "LassoCV",
    "MultiTaskLasso": "Lasso, which selects features for each target apart",
    "MultiTaskElasticNet": "ElasticNet, which selects features for each target apart",
    "MultiTaskLassoCV MultiTaskElasticNetCV": 'anylinreg.fit_cv(X, Y, l1="auto")',
    "BayesianRidge": "RidgeCV",
    "ridge_regression": "Ridge(fit_intercept=False)",
    "lasso_path enet_path lars_path lars_path_gram": "anylinreg.fit_path(X, y, l1=grid)",
}


def advice(name: str, ours: Sequence[str]) -> str:
    """The message for a name that is not among `ours`."""
    from sklearn import linear_model

    missing = f"anylinreg.sklearn has no {name!r}."
    for names, nearest in _NEAREST.items():
        if name in names.split():
            return f"{missing} The nearest is {nearest}."
    if name in linear_model.__all__:
        return (
            f"{missing} It fits no generalised linear models, and no classifier but the ridge, "
            "so import this from sklearn.linear_model."
        )
    if close := difflib.get_close_matches(name, ours, n=1):
        return f"{missing} The nearest is {close[0]}."
    return f"{missing} It has {', '.join(ours)}."
