"""Find the rows that an effect of their own fits exactly."""

from collections.abc import Sequence

import numpy as np


def singletons(
    codes: Sequence[np.ndarray], sizes: Sequence[int], counted: np.ndarray
) -> np.ndarray:
    """Of the `counted` rows: those that are alone in a level, or become so once such rows are gone.

    It takes time linear in the rows, also along a chain of levels.
    """

    def by_level(values: np.ndarray | None) -> list[np.ndarray]:
        return [np.bincount(code, values, size) for code, size in zip(codes, sizes, strict=True)]

    lonely = [count == 1 for count in by_level(None if counted.all() else counted)]
    if not any(map(np.any, lonely)):
        return np.zeros_like(counted)
    left = counted & ~np.any([own[code] for own, code in zip(lonely, codes, strict=True)], axis=0)

    # The rest go one at a time. When a level is down to one row, the sum of its rows is that row.
    counts, sums = by_level(left), by_level(left * np.arange(len(left)))
    queue = [int(row) for count, own in zip(counts, sums, strict=True) for row in own[count == 1]]
    tables = list(zip(codes, counts, sums, strict=True))
    for row in queue:
        if left[row]:
            left[row] = False
            for code, count, own in tables:
                level = code[row]
                count[level] -= 1
                own[level] -= row
                if count[level] == 1:
                    queue.append(int(own[level]))
    return counted & ~left
