"""Dask is a source of row blocks, not a namespace: work goes to the blocks, wherever they are."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

_FAN_IN = 4


def is_dask(obj: object) -> bool:
    return hasattr(obj, "__dask_graph__") and obj.__dask_graph__() is not None


def reduce_blocks[T](
    fn: Callable[..., T], add: Callable[[T, T], T], collections: dict[str, Any], runs: int = 1
) -> list[T | None]:
    """Add up `fn(*blocks)` in a tree, over the matching row blocks of collections.

    There is a sum for each of so many `runs` of blocks. It is None if they have no rows.
    """
    import dask

    first_name, first = next(item for item in collections.items() if is_dask(item[1]))
    # What is None, or names a column, is the same for each block.
    given = {name: v for name, v in collections.items() if not isinstance(v, str | None)}
    blocks = {name: _row_blocks(name, values, first) for name, values in given.items()}
    count = len(blocks[first_name])
    for name, some in blocks.items():
        if len(some) != count:
            raise ValueError(
                f"{first_name} has {count} blocks of rows but {name} has {len(some)}. Partition "
                "them alike."
            )
    if count < runs:
        raise ValueError(
            f"Each of the {runs} folds needs a block of rows, but {first_name} has {count}. Use "
            "fewer folds; or make more blocks, with rechunk or repartition."
        )
    task, join = dask.delayed(partial(_on_block, fn)), dask.delayed(partial(_added, add))
    sums = []
    for run in np.array_split(np.arange(count), runs):
        results = [
            task(i, *(blocks[name][i] if name in blocks else v for name, v in collections.items()))
            for i in run.tolist()
        ]
        while len(results) > 1:
            results = [join(results[i : i + _FAN_IN]) for i in range(0, len(results), _FAN_IN)]
        sums += results
    return list(dask.compute(*sums))


def _on_block[T](fn: Callable[..., T], number: int, *blocks: Any) -> T | None:
    try:
        return fn(*blocks) if blocks[0].shape[0] or blocks[1].shape[0] else None
    except (TypeError, ValueError) as error:
        raise type(error)(f"In block {number}: {error}") from None


def _added[T](add: Callable[[T, T], T], parts: Sequence[T | None]) -> T | None:
    filled = [part for part in parts if part is not None]
    return reduce(add, filled) if filled else None


def _row_blocks(name: str, values: Any, like: Any) -> Any:
    """Delayed blocks of whole rows, cut as `like` is where its sizes are known."""
    import dask.array as da

    if hasattr(values, "npartitions") and not isinstance(values, da.Array):
        # Left unoptimised, X and y share the tasks that read their common source.
        return values.to_delayed(optimize_graph=False)
    return list(_cut_like(name, values, like).to_delayed(optimize_graph=False).ravel())


def _cut_like(name: str, values: Any, like: Any) -> Any:
    """A Dask array of blocks of whole rows."""
    import dask.array as da

    sizes = like.chunks[0] if isinstance(like, da.Array) else (np.nan,)
    known = not np.isnan(sizes).any()
    if not (known or is_dask(values)):
        raise ValueError(
            f"{name} is in memory, but the sizes of the Dask blocks are unknown. Make {name} a "
            "Dask collection with the same partitions."
        )
    values = da.asarray(values) if is_dask(values) else da.from_array(np.asanyarray(values), -1)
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
    return values.rechunk(chunks)


def map_blocks(
    fn: Callable[..., np.ndarray], X: Any, y: Any, tail: tuple[int, ...], dtype: Any, names: Any
) -> Any:
    """Lazily `fn` of each block of the rows of X, and of y unless that is None. It gives an array
    of shape (rows, *tail)."""
    import dask.array as da

    def on_block(*parts: Any) -> np.ndarray:
        return fn(*parts) if parts[0].shape[0] else np.empty((0, *tail), dtype)

    given = {"X": X} if y is None else {"X": X, "y": y}
    if is_dask(X) and not isinstance(X, da.Array):
        if y is not None and not (is_dask(y) and hasattr(y, "index")):
            raise TypeError("X is a Dask frame. Pass y as a series or frame, partitioned alike.")
        meta = _labelled(np.empty((0, *tail), dtype), X._meta.index, names)

        def on_partition(*parts: Any) -> Any:
            return _labelled(on_block(*parts), parts[0].index, names)

        return X.map_partitions(on_partition, *list(given.values())[1:], meta=meta)
    arrays = [_cut_like(name, values, X if is_dask(X) else y) for name, values in given.items()]
    dtype = np.result_type(dtype, *(v.dtype for v in arrays if v.dtype.kind == "f"))
    meta, new_axes = np.empty((0, *tail), dtype), {"k": tail[0]} if tail else {}
    indexed = [
        part for v, own in zip(arrays, ("ij", "il"), strict=False) for part in (v, own[: v.ndim])
    ]
    how = {"new_axes": new_axes, "concatenate": True, "align_arrays": False, "meta": meta}
    return da.blockwise(on_block, "ik"[: meta.ndim], *indexed, **how)


def _labelled(values: np.ndarray, index: Any, names: Any) -> Any:
    import pandas as pd

    if values.ndim == 1:
        return pd.Series(values, index, name=names and names[0])
    return pd.DataFrame(values, index, names and list(names))
