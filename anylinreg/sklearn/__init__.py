"""scikit-learn estimators over `fit`. To use one in place of its namesake, change the import line.

Penalties are on scikit-learn's scale: Ridge's `alpha` is `l2 * sum(weights)`, and Lasso's is
`l1 / 2`. Tensors and JAX arrays stay in their library and on their device. Parameters that only
tune scikit-learn's solvers are accepted, and results are at least as accurate as they ask for.
"""

import sys as _sys
from typing import TYPE_CHECKING

from ._classifiers import RidgeClassifier, RidgeClassifierCV
from ._descent import GradientDescentRegressor
from ._elastic_net import ElasticNet, Lasso
from ._elastic_net_cv import ElasticNetCV, LassoCV
from ._exact import LinearRegression, Ridge
from ._missing import advice as _advice
from ._quantile import QuantileRegressor
from ._ridge_cv import RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GradientDescentRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
]

if not TYPE_CHECKING:  # a type checker should still report unknown names

    def __getattr__(name: str) -> object:
        """`from ... import` drops the message of an AttributeError, and `hasattr` needs one."""
        importing = _sys._getframe(1).f_code.co_name == "_handle_fromlist"
        raise (ImportError if importing else AttributeError)(_advice(name, __all__))
