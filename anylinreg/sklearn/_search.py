"""What the estimators that choose a penalty share: splitters, and the routing of metadata."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from .._backends import NUMPY, Array, ArrayLike, backend_of, is_array
from ._base import Estimator, on_host


class Search(Estimator):
    """An estimator with a `cv`."""

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: object
    ) -> Self:
        """Choose the penalty, and fit all rows with it.

        Parameters
        ----------
        X, y, sample_weight
            As for `LinearRegression.fit`.
        **params
            Metadata for the splitter or the scorer, such as `groups`. They need
            `sklearn.set_config(enable_metadata_routing=True)`.

        Returns
        -------
        self

        Examples
        --------
        >>> import sklearn
        >>> from sklearn.model_selection import GroupKFold
        >>> X, y, _ = alr.data.simulate(60, 3)
        >>> ridge = alr.sklearn.RidgeCV([0.1, 1000], cv=GroupKFold(3))
        >>> with sklearn.config_context(enable_metadata_routing=True):
        ...     ridge.fit(X, y, groups=np.arange(60) % 6).alpha_
        0.1
        """
        name, routed = type(self).__name__, None
        if params and not is_routing():
            raise ValueError(
                f"Passing {', '.join(params)} to {name}.fit is only supported if "
                "enable_metadata_routing=True. Turn that on with sklearn.set_config."
            )
        X, y, weights = self._read(X, y, sample_weight)
        if X.shape[0] < 2:
            raise ValueError(f"{name} cannot hold out any of 1 sample. Give it more rows.")
        if is_routing():
            given = {} if weights is None else {"sample_weight": on_host(weights)}
            routed = process_routing(self, "fit", **given, **params)
        return self._search(X, y, weights, routed)

    def get_metadata_routing(self) -> MetadataRouter:
        """Say which metadata of `fit` go to the splitter, and which to a scorer.

        Returns
        -------
        MetadataRouter

        Examples
        --------
        >>> from sklearn.model_selection import GroupKFold
        >>> alr.sklearn.LassoCV(cv=GroupKFold()).get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        for name, (consumer, method) in self._consumers().items():
            mapping = MethodMapping().add(caller="fit", callee=method)
            router.add(**{name: consumer}, method_mapping=mapping)
        return router

    def _search(self, X: Array, y: Array, weights: Array | None, routed: Any) -> Self:
        """`routed` has the metadata of each consumer, and is None if routing is off."""
        raise NotImplementedError

    def _consumers(self) -> dict[str, tuple[object, str]]:
        """Those of metadata, each with the method that takes them."""
        return {"splitter": (self.cv if hasattr(self.cv, "split") else None, "split")}

    def _splits(self, X: Array, y: Array, routed: Any) -> Any:
        """Pairs of training and test rows. A splitter may know only NumPy."""
        if is_array(X) and backend_of(X) is not NUMPY:
            X = np.empty((X.shape[0], 1))
        metadata = {} if routed is None else routed["splitter"]["split"]
        return check_cv(self.cv, on_host(y), classifier=is_classifier(self)).split(
            X, on_host(y), **metadata
        )


def is_routing() -> bool:
    return get_config()["enable_metadata_routing"]
