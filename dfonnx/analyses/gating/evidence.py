"""The measurements behind a gate's checks. Each is taken when a check first asks for it, and only once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from dfonnx.analyses import outcomes
from dfonnx.analyses.seeds import Seeds
from dfonnx.analyses.study import Study
from dfonnx.errors import DataError
from dfonnx.mutations.space import Space
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.units import Record
from dfonnx.settings.commands import GateSettings


class Evidence:
    def __init__(self, study: Study[GateSettings], baseline: Subject | None) -> None:
        self.study, self.settings, self.baseline = study, study.settings, baseline
        self.coverage: dict[str, float] = {}
        limits = (self.settings.min_mutated_accuracy, self.settings.max_flip_rate)
        self.mutated = list(dict.fromkeys(name for table in limits if isinstance(table, Mapping) for name in table))

    def space(self, operator: str) -> Space:
        return self.study.space if operator == "all" else self.study.space.only([operator])

    @cached_property
    def outcomes(self) -> Record:
        record = outcomes.measure(self.study, self.baseline, {name: self.space(name) for name in self.mutated})
        self.check_skipped()
        return record

    def column(self, field: str, operator: str | None = None) -> np.ndarray:
        """A field of `outcomes` for the clean inputs, or for one operator's mutants."""
        return np.asarray(self.outcomes[field][:, 0 if operator is None else 1 + self.mutated.index(operator)])

    @cached_property
    def classes(self) -> dict[int, np.ndarray]:
        """The rows of each class that has any."""
        members = outcomes.members(self.study, self.outcomes)
        if absent := self.study.task.classes - len(members):
            self.study.warnings.append(f"{absent} classes have no image in the data, so no check covers them.")
        return members

    def says(self, number: int, field: str = "answer") -> np.ndarray:
        """For each row, whether it is given this class."""
        answers = self.outcomes[field]
        return np.asarray(answers[:, number] == 1 if answers.ndim > 1 else answers == number)

    @cached_property
    def seeds(self) -> Seeds:
        seeds = Seeds(self.study, features=True)
        self.check_skipped()
        return seeds

    def check_skipped(self) -> None:
        data, allowed = self.study.data, self.settings.allow_skipped
        if len(data.skipped) > allowed:
            index, reason = min(data.skipped.items())
            raise DataError(
                f"{len(data.skipped):,} images of {data.name} cannot be read, such as {data.id(index)}: {reason}. "
                f"Mend them, or allow that with --allow-skipped {len(data.skipped)}."
            )
