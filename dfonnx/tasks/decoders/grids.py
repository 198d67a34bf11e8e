"""The cells of a feature pyramid. Their number tells one head from another, and raw heads measure from them."""

import math
from functools import lru_cache

import numpy as np

PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


def cell_count(size: tuple[int, int], stride: int) -> int:
    return math.ceil(size[0] / stride) * math.ceil(size[1] / stride)


def find_strides(size: tuple[int, int], count: int, per_cell: int = 1) -> tuple[int, ...]:
    """The strides of the pyramid that gives this many candidates, or none."""
    for strides in PYRAMIDS:
        if per_cell * sum(cell_count(size, stride) for stride in strides) == count:
            return strides
    return ()


@lru_cache(maxsize=16)
def cells(size: tuple[int, int], strides: tuple[int, ...]) -> np.ndarray:
    """Each cell's column, row and stride: level after level, with x fastest."""
    levels = []
    for stride in strides:
        rows, columns = np.indices((math.ceil(size[0] / stride), math.ceil(size[1] / stride)))
        levels.append(np.column_stack([columns.ravel(), rows.ravel(), np.full(rows.size, stride)]))
    table = np.concatenate(levels).astype(np.float64)
    table.flags.writeable = False  # every caller gets this same array
    return table
