"""Read the `clusters` of `infer`: one set of labels, or two."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import is_plain
from .._inputs.labels import Labels, factorize
from .._matrix.rows import Rows


class Clusters(NamedTuple):
    names: list[Hashable]
    """For each set, that of its series or column, or None."""
    labels: list[Labels]


def read_clusters(clusters: Any, rows: Rows, index: Any) -> Clusters:
    if clusters is None:
        return Clusters([], [])
    first, names = clusters[0] if is_plain(clusters) and len(clusters) else None, None
    if hasattr(first, "__len__") and not np.isscalar(first):
        sets = list(clusters)
    elif hasattr(clusters, "column_names") or hasattr(clusters, "columns"):
        names = list(getattr(clusters, "column_names", None) or clusters.columns)
        sets = [clusters[name] for name in names]
    elif getattr(clusters, "ndim", 1) == 2:
        sets = [clusters[:, j] for j in range(clusters.shape[1])]
    else:
        sets = [clusters]
    if len(sets) > 2:
        raise ValueError(
            f"clusters must be one or two sets of labels; got {len(sets)}. Pass two as (firm, "
            "year)."
        )
    found = [factorize(labels, "clusters", rows, index) for labels in sets]
    return Clusters(names or [_name(labels) for labels in sets], found)


def _name(labels: Any) -> Hashable:
    name = getattr(labels, "name", None)
    return None if isinstance(name, str) and not name else name  # Polars calls no name ""
