"""Dask is a source of row blocks, not a namespace: work goes to the blocks, wherever they are."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_FAN_IN = 4


def is_dask(obj: object) -> bool:
    return hasattr(obj, "__dask_graph__") and obj.__dask_graph__() is not None


def reduce_blocks[T](
    fn: Callable[..., T], combine: Callable[[Sequence[T]], T], collections: dict[str, Any]
) -> T:
    """Combine `fn(number, *blocks)` in a tree, over the matching row blocks of collections."""
    import dask

    first_name, first = next(item for item in collections.items() if is_dask(item[1]))
    blocks = {name: _row_blocks(name, values, first) for name, values in collections.items()}
    count = len(blocks[first_name])
    for name, some in blocks.items():
        if some is not None and len(some) != count:
            raise ValueError(
                f"{first_name} has {count} blocks of rows but {name} has {len(some)}. Partition "
                "them alike."
            )
    task, join = dask.delayed(fn), dask.delayed(combine)
    results = [task(i, *(some and some[i] for some in blocks.values())) for i in range(count)]
    while len(results) > 1:
        results = [join(results[i : i + _FAN_IN]) for i in range(0, len(results), _FAN_IN)]
    return results[0].compute()


def _row_blocks(name: str, values: Any, like: Any) -> Any:
    """Delayed blocks of whole rows, cut as `like` is where its sizes are known."""
    import dask.array as da

    if values is None:
        return None
    if hasattr(values, "npartitions") and not isinstance(values, da.Array):
        # Left unoptimised, X and y share the tasks that read their common source.
        return values.to_delayed(optimize_graph=False)
    sizes = like.chunks[0] if isinstance(like, da.Array) else (np.nan,)
    known = not np.isnan(sizes).any()
    if not (known or is_dask(values)):
        raise ValueError(
            f"{name} is in memory, but the sizes of the Dask blocks are unknown. Make {name} a "
            "Dask collection with the same partitions."
        )
    values = da.asarray(values) if not is_dask(values) else values
    if values.ndim > 2:
        raise ValueError(
            f"{name} has {values.ndim} axes, but Dask data hold one problem. Fit each on its own."
        )
    chunks: dict[int, Any] = {1: -1} if values.ndim == 2 else {}
    if known and not np.isnan(values.shape[0]):
        if values.shape[0] != sum(sizes):
            raise ValueError(
                f"{name} has {values.shape[0]} rows, not {sum(sizes)}. Give each array one row "
                "for each observation."
            )
        chunks[0] = sizes
    return list(values.rechunk(chunks).to_delayed(optimize_graph=False).ravel())


def map_blocks(
    fn: Callable[[Any], np.ndarray], X: Any, tail: tuple[int, ...], dtype: Any, names: Any
) -> Any:
    """Lazily `fn` of each block of rows, which gives an array of shape (rows, *tail)."""
    import dask.array as da

    if isinstance(X, da.Array):
        X = X.rechunk({1: -1}) if X.ndim == 2 else X
        dtype = np.promote_types(dtype, X.dtype) if X.dtype.kind == "f" else dtype
        meta = np.empty((0, *tail), dtype)
        axes, given = "ik"[: meta.ndim], "ij"[: X.ndim]
        new_axes = {"k": tail[0]} if tail else {}
        return da.blockwise(fn, axes, X, given, new_axes=new_axes, concatenate=True, meta=meta)
    meta = _labelled(np.empty((0, *tail), dtype), X._meta.index, names)
    return X.map_partitions(lambda part: _labelled(fn(part), part.index, names), meta=meta)


def _labelled(values: np.ndarray, index: Any, names: Any) -> Any:
    import pandas as pd

    if values.ndim == 1:
        return pd.Series(values, index, name=names and names[0])
    return pd.DataFrame(values, index, names and list(names))
