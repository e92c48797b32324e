"""Read the `clusters` of `infer`: one set of labels, or two."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from .._inputs.labels import Labels, factorize, label_sets, require_clean_text
from .._matrix.rows import Rows

_SAME_ROWS = (
    "The fit used those rows, and its errors must be of the same rows. Give them a label; or leave "
    "them out, or give them zero weight, and fit again."
)


class Clusters(NamedTuple):
    names: list[Hashable]
    """For each set, that of its series or column, or None."""
    labels: list[Labels]


def read_clusters(clusters: Any, rows: Rows, index: Any) -> Clusters:
    if clusters is None:
        return Clusters([], [])
    sets = label_sets(clusters)
    if len(sets) > 2:
        raise ValueError(
            f"clusters must be one or two sets of labels; got {len(sets)}. Pass two as (firm, "
            "year)."
        )
    found = [factorize(each.labels, "clusters", rows, index, _SAME_ROWS) for each in sets]
    for each, labels in zip(sets, found, strict=True):
        require_clean_text(each.labels, labels, "clusters", rows)
    return Clusters([each.name for each in sets], found)
