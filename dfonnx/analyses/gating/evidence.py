"""The measurements behind a gate's checks. Each is taken when a check first asks for it, and only once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from dfonnx.analyses.common import outcomes
from dfonnx.analyses.common.seeds import Seeds
from dfonnx.analyses.common.study import Study
from dfonnx.mutations.space import Space
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.units import Record
from dfonnx.settings.commands import GateSettings


class Evidence:
    def __init__(self, study: Study[GateSettings], baseline: Subject | None) -> None:
        self.study, self.settings, self.baseline = study, study.settings, baseline
        self.coverage: dict[str, float] = {}
        self.caveats: list[str] = []  # what the verdict does not cover, which its own sentence must say
        limits = (self.settings.min_mutated_accuracy, self.settings.max_flip_rate)
        self.mutated = list(dict.fromkeys(name for table in limits if isinstance(table, Mapping) for name in table))

    def space(self, operator: str) -> Space:
        return self.study.space if operator == "all" else self.study.space.only([operator])

    @cached_property
    def outcomes(self) -> Record:
        return outcomes.measure(self.study, self.baseline, {name: self.space(name) for name in self.mutated})

    @property
    def digests(self) -> np.ndarray:
        return np.asarray(self.outcomes["digest"])

    def column(self, field: str, operator: str | None = None) -> np.ndarray:
        """A field of `outcomes` for the clean inputs, or for one operator's mutants."""
        return np.asarray(self.outcomes[field][:, 0 if operator is None else 1 + self.mutated.index(operator)])

    @cached_property
    def classes(self) -> dict[int, np.ndarray]:
        """The rows of each class that has any."""
        members, count = outcomes.members(self.study, self.outcomes), self.study.task.classes
        if absent := count - len(members):
            self.caveats.append(
                f"{absent:,} of the {count:,} classes have no image in the data, so no check covers them"
            )
        return members

    def class_name(self, number: int) -> str:
        names = self.study.names
        unique = names and names.count(names[number]) == 1
        return f"class {names[number] if unique else number}"

    def says(self, number: int, yes: bool = True, field: str = "answer") -> np.ndarray:
        """For each row, whether it is given this class or, without `yes`, denied it. NaN does neither."""
        answers = self.outcomes[field]
        if answers.ndim > 1:
            return np.asarray(answers[:, number] == yes)
        return np.asarray(((answers == number) == yes) & (answers >= 0))

    @cached_property
    def seeds(self) -> Seeds:
        return Seeds(self.study, features=True)
