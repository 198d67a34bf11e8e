"""The measurements behind a gate's checks. Each is taken when a check first asks for it, and only once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from dfonnx.analyses.common import outcomes
from dfonnx.analyses.common.seeds import Seeds
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.covering.command import measure_coverage
from dfonnx.mutations.space import Space
from dfonnx.runtime.subject import Subject
from dfonnx.settings.commands import GateSettings


class Evidence:
    def __init__(self, study: Study[GateSettings], baseline: Subject | None) -> None:
        self.study, self.settings, self.baseline = study, study.settings, baseline
        self.caveats: list[str] = []  # what the verdict does not cover, which its own sentence must say
        limits = (self.settings.min_mutated_accuracy, self.settings.max_flip_rate)
        self._mutated = list(dict.fromkeys(name for table in limits if isinstance(table, Mapping) for name in table))
        self.outcomes = outcomes.measure(study, baseline, [self.space(name) for name in self._mutated])
        self.digests = self.outcomes.digests

    def space(self, operator: str) -> Space:
        return self.study.space if operator == "all" else self.study.space.only([operator])

    def view(self, operator: str) -> int:
        """Where this operator's mutants stand in the lists of `outcomes`."""
        return 1 + self._mutated.index(operator)

    def answers(self, baseline: bool = False) -> np.ndarray:
        answers = self.outcomes.of(baseline).answers
        return np.zeros((len(self.digests), 0)) if answers is None else answers

    @cached_property
    def truth(self) -> np.ndarray:
        """The labels, for a check by class."""
        assert self.study.labels
        truth, count = self.study.labels.values[self.outcomes.index], self.study.task.class_count
        if absent := count - len(self.study.task.members(truth)):
            self.caveats.append(
                f"{absent:,} of the {count:,} classes have no image in the data, so no check covers them"
            )
        return np.asarray(truth)

    @cached_property
    def seeds(self) -> Seeds:
        return Seeds(self.study, features=True)

    @cached_property
    def coverage(self) -> dict[str, float]:
        return measure_coverage(self.study, list(self.settings.min_coverage or ()))[0]
