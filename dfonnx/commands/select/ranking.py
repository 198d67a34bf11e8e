"""What a selector returns. A selector is `rank(profile) -> Ranking`, and never sees the pool's labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dfonnx.study.profile import Traces


@dataclass(frozen=True)
class Ranking:
    """Arrays have a row for each of the traces."""

    traces: Traces
    scores: np.ndarray  # higher is more suspect
    reason: Callable[[int], str]
    error_probability: np.ndarray | None = None
    safe_operators: list[str] = field(default_factory=list)
    method: str | None = None  # the method that stood in for the one asked for
