"""Counts of a model's answers on clean inputs, and the signs of wrong preprocessing that they show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dfonnx.runtime.units import Record, Total, Unit
from dfonnx.tasks.task import Task, finite
from dfonnx.tasks.wording import answer_name

FEWEST_INPUTS = 20  # for a doubt
_REMEDY = "The preprocessing may be wrong: try dfonnx init MODEL DATA."
_LABELLED_REMEDY = "The preprocessing or the order of the classes may be wrong: try dfonnx init MODEL DATA."


def tally(task: Task, outputs: np.ndarray, unit: Unit) -> Total:
    """For a job to return as `tally`."""
    known = unit.given.get("known", np.zeros(len(outputs), bool))
    right = task.correct(outputs, unit.given["label"]) & known if known.any() else known
    usable = finite(outputs)
    single = task.kind in ("classification", "binary")
    votes = np.bincount(task.answers(outputs)[usable], minlength=task.classes) if single else np.zeros(0, int)
    return Total(np.concatenate([[len(outputs), known.sum(), right.sum(), (~usable).sum()], votes]))


def tally_only(task: Task, unit: Unit) -> Record:
    return {"tally": tally(task, unit.engine.observe(unit.pixels).outputs[0], unit)}


@dataclass(frozen=True)
class Tally:
    inputs: int = 0
    labelled: int = 0
    right: int = 0
    non_finite: int = 0
    votes: tuple[int, ...] = ()  # for each class, where an input has just one

    @classmethod
    def of(cls, counts: np.ndarray) -> Tally:
        inputs, labelled, right, non_finite, *votes = counts.tolist()
        return cls(inputs, labelled, right, non_finite, tuple(votes))

    @property
    def accuracy(self) -> float | None:
        return self.right / self.labelled if self.labelled else None

    def doubts(self, task: Task, names: list[str], *, selected: bool) -> Iterator[str]:
        """Wrong preprocessing raises no error, so look for its signs."""
        if self.non_finite:
            yield f"{self.non_finite:,} clean inputs gave NaN or infinite outputs, which count as failures."
        if selected:
            yield "These labels come from a selection, so accuracy on them is lower than on the whole pool."
        elif self.votes and self.inputs >= FEWEST_INPUTS:
            most = max(self.votes)
            if self.labelled >= FEWEST_INPUTS and self.right / self.labelled < 1 / task.classes + 0.1:
                yield f"Clean accuracy is {self.accuracy:.1%}, which is near chance. {_LABELLED_REMEDY}"
            elif not self.labelled and most >= 0.9 * self.inputs:
                name = answer_name(self.votes.index(most), task.kind, names)
                yield f"One class ({name}) takes {most / self.inputs:.0%} of the predictions. {_REMEDY}"
