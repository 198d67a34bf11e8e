"""What mutants do to a model's answers, for any group of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dfonnx.data.labels.matching import Labels
from dfonnx.measures.metric import Measurement, values_of
from dfonnx.measures.tally import metrics_of
from dfonnx.runtime.merging import add_each
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task, changed


@dataclass(frozen=True)
class Effects:
    """Adding two merges them."""

    mutants: int = 0
    flips: int = 0
    measured: dict[str, Measurement] = field(default_factory=dict)  # on those that have a label

    def __add__(self, other: Effects) -> Effects:
        return Effects(self.mutants + other.mutants, self.flips + other.flips, add_each(self.measured, other.measured))

    @property
    def flip_rate(self) -> float | None:
        return self.flips / self.mutants if self.mutants else None

    @property
    def values(self) -> dict[str, float]:
        return values_of(self.measured)


@dataclass(frozen=True)
class JudgedMutants:
    """A row for each mutant of a batch, view after view."""

    flipped: np.ndarray
    known: np.ndarray
    measured: dict[str, Measurement]  # not merged yet

    @classmethod
    def of(cls, task: Task, clean: Predictions, mutated: Sequence[Predictions], labels: Labels | None) -> JudgedMutants:
        flipped = np.concatenate([changed(task, each, clean, labels) for each in mutated])
        if labels is None:
            return cls(flipped, np.zeros(len(flipped), bool), {})
        measured = {
            name: Measurement(metric, np.concatenate([metric.update(each, labels.values) for each in mutated]))
            for name, metric in metrics_of(task).items()
        }
        return cls(flipped, np.tile(labels.counted, len(mutated)), measured)

    def effects(self, rows: np.ndarray, *, measure: bool = True) -> Effects:
        if not measure:
            return Effects(len(rows), int(self.flipped[rows].sum()))
        labelled = rows[self.known[rows]]
        measured = {name: Measurement.of(each.metric, each.rows[labelled]) for name, each in self.measured.items()}
        return Effects(len(rows), int(self.flipped[rows].sum()), measured)
