"""Counts of a model's answers on clean images, which give the clean accuracy and show wrong preprocessing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dfonnx.data.labels import Labels
from dfonnx.tasks.metrics.metric import Measurement, values_of
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Tally:
    """Adding two merges them."""

    inputs: int = 0
    labelled: int = 0
    non_finite: int = 0
    votes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    measured: Mapping[str, Measurement] = field(default_factory=dict)

    @classmethod
    def of(cls, task: Task, predictions: Predictions, labels: Labels | None) -> Tally:
        labelled = int(labels.counted.sum()) if labels else 0
        broken = int((~predictions.finite).sum())
        return cls(len(predictions), labelled, broken, task.votes(predictions), measure(task, predictions, labels))

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.inputs + other.inputs,
            self.labelled + other.labelled,
            self.non_finite + other.non_finite,
            self.votes + other.votes,
            {name: mine + other.measured[name] for name, mine in self.measured.items()},
        )

    @cached_property
    def values(self) -> dict[str, float]:
        return values_of(self.measured)

    @property
    def accuracy(self) -> float | None:
        return self.values.get("accuracy")

    def doubts(self, task: Task, names: list[str], *, selected: bool) -> Iterator[str]:
        if self.non_finite:
            yield f"{self.non_finite:,} clean inputs gave NaN or infinite outputs, which count as failures."
        if selected:
            yield "These labels come from a selection, so accuracy on them is lower than on the whole pool."
        else:
            yield from task.doubts(self, names)


def measure(task: Task, predictions: Predictions, labels: Labels | None) -> dict[str, Measurement]:
    """The task's metrics on those of the images whose labels count."""
    if labels is None:
        return {}
    known, truth = predictions[labels.counted], labels.values[labels.counted]
    return {name: Measurement.of(metric, metric.update(known, truth)) for name, metric in task.metrics.items()}
