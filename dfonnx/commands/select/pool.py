"""The inputs to select from, and how many of them are wanted."""

from __future__ import annotations

import numpy as np

from dfonnx.commands.select.options import SelectSettings
from dfonnx.options.values import budget_count
from dfonnx.runs import folders
from dfonnx.study.profile import Profile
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
