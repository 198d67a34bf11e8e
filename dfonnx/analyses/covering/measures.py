"""What a criterion gives when it needs more than each unit's items: a way to score any of the tested inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dfonnx.runtime.batches import Rows


@dataclass(frozen=True)
class Measure:
    values: Callable[[Rows], dict[str, float]]  # of these inputs, by name. A criterion may report its parts too
    details: Mapping[str, Any] = field(default_factory=dict)  # further fields of the result


def share_of_cells(name: str, cells: np.ndarray, count: int, **details: Any) -> Measure:
    """`cells` has a row for each input, of those of the `count` cells that it hits. -1 stands for none."""
    return Measure(partial(_share, name, cells, count), details)


def _share(name: str, cells: np.ndarray, count: int, rows: Rows) -> dict[str, float]:
    return {name: int((np.unique(cells[rows]) >= 0).sum()) / count}
