"""scikit-learn estimators over `fit`. For the first five, changing the import line is enough.

Penalties are on scikit-learn's scale: Ridge's `alpha` is `l2 * sum(weights)`, and Lasso's is
`l1 / 2`. Tensors and JAX arrays stay in their library and on their device. Parameters that only
tune scikit-learn's solvers are accepted, and results are at least as accurate as they ask for.
"""

from ._descent import GradientDescentRegressor
from ._elastic_net import ElasticNet, Lasso
from ._exact import LinearRegression, Ridge
from ._ridge_cv import RidgeCV

__all__ = [
    "ElasticNet",
    "GradientDescentRegressor",
    "Lasso",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
]
