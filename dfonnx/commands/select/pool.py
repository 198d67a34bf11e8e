"""What a selector gets and returns. A selector is `rank(pool) -> Ranking`, and never sees the pool's labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dfonnx import protocols
from dfonnx.commands.select.options import SelectSettings
from dfonnx.errors import SettingsError, users_code
from dfonnx.feeding.feed import as_array
from dfonnx.options.values import budget_count
from dfonnx.runs import folders
from dfonnx.study.profile import Profile, Traces
from dfonnx.study.study import Study


class Pool(Profile[SelectSettings]):
    def __init__(self, study: Study[SelectSettings]) -> None:
        super().__init__(study)
        self._excluded = _earlier_picks(study)

    def budget(self, count: int) -> int:
        """How many inputs to pick, if `count` could be read."""
        return budget_count(self.settings.budget, count)

    def available(self, indices: np.ndarray) -> np.ndarray:
        """Which of these inputs no earlier run has picked."""
        return np.array([self.study.data.id(index) not in self._excluded for index in indices.tolist()], bool)


def _earlier_picks(study: Study[SelectSettings]) -> set[str]:
    picks: set[str] = set()
    for run in study.settings.exclude or ():
        ids = {entry["id"] for entry in folders.load_run(run, "select")[1]["selected"]}
        if ids.isdisjoint(map(study.data.id, range(len(study.data)))):
            study.warn(f"None of the inputs that {run} picked is in {study.data.name}.")
        picks |= ids
    return picks


def rank_by_own(profile: Pool, selector: protocols.Selector) -> Ranking:
    traces, data = profile.tested, profile.study.data
    ids = [data.id(index) for index in traces.index.tolist()]
    pool = protocols.Pool(ids, traces.answers.copy(), traces.probabilities.whole(), traces.features.copy())
    with users_code(f"the selector {selector.name}"):
        given = as_array(selector.score(pool))
    if given is None or given.shape != (len(ids),) or np.isnan(given).any():
        raise SettingsError(
            f"The selector {selector.name} must return one number for each of the {len(ids):,} inputs, and no NaN."
        )
    scores = given.astype(np.float64)
    return Ranking(traces, scores, lambda row: f"{selector.name} scores it {scores[row]:.3g}")


@dataclass(frozen=True)
class Ranking:
    """Arrays have a row for each of the traces."""

    traces: Traces
    scores: np.ndarray  # higher is more suspect
    reason: Callable[[int], str]
    error_probability: np.ndarray | None = None
    safe_operators: list[str] = field(default_factory=list)
    method: str | None = None  # the method that stood in for the one asked for
