"""A task's measures, and their tally on clean images, which gives the clean accuracy and shows wrong preprocessing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dfonnx.data.labels.matching import Labels
from dfonnx.measures.metric import Measurement, Metric, values_of
from dfonnx.measures.slips import Slips
from dfonnx.measures.table import MEASURES, METRIC, names_for
from dfonnx.tasks.abilities import Counting, Figures, HasClasses, Labelled, able, counts_of
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Tally:
    """Adding two merges them."""

    inputs: int = 0
    labelled: int = 0
    non_finite: int = 0
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    measured: Mapping[str, Measurement] = field(default_factory=dict)
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)  # by the expected class and the answer
    slips: Slips = field(default_factory=Slips)

    @classmethod
    def of(cls, task: Task, predictions: Predictions, labels: Labels | None) -> Tally:
        labelled = int(labels.counted.sum()) if labels else 0
        broken = int((~predictions.finite).sum())
        return cls(len(predictions), labelled, broken, counts_of(task, predictions), measure(task, predictions, labels))

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.inputs + other.inputs,
            self.labelled + other.labelled,
            self.non_finite + other.non_finite,
            self.counts + other.counts,
            {name: mine + other.measured[name] for name, mine in self.measured.items()},
            self.confusion + other.confusion,
            self.slips + other.slips,
        )

    @cached_property
    def values(self) -> dict[str, float]:
        return values_of(self.measured)

    @property
    def figures(self) -> Figures:
        leading = next(iter(self.measured.values()), None)
        by_class = leading.metric.by_class(leading.rows) if leading else {}
        sizes = Counter[int]()
        for (expected, _), count in self.confusion.items() if self.labelled else ():
            sizes[expected] += count
        recalls = {number: self.confusion[number, number] / size for number, size in sizes.items()}
        return Figures(self.inputs, self.labelled, self.counts, self.values, by_class or recalls)

    def warnings(self, task: Task, names: list[str], *, selected: bool) -> Iterator[str]:
        if self.non_finite:
            yield f"{self.non_finite:,} clean inputs gave NaN or infinite outputs, which count as failures."
        if selected:
            yield "These labels come from a selection, so accuracy on them is lower than on the whole pool."
        elif isinstance(task, Counting):
            yield from task.warnings(self.figures, names)


def measure(task: Task, predictions: Predictions, labels: Labels | None) -> dict[str, Measurement]:
    """The task's metrics on those of the images whose labels count."""
    if labels is None:
        return {}
    known, truth = predictions[labels.counted], labels.values[labels.counted]
    return {name: Measurement.of(metric, metric.update(known, truth)) for name, metric in metrics_of(task).items()}


def metric_of(task: Task, name: str | None = None) -> Metric:
    """By default, the task's leading one."""
    metric: Metric = MEASURES[name or task.leading].load()(task)
    return metric


def metrics_of(task: Task, named: Iterable[str] = ()) -> dict[str, Metric]:
    """What is measured against labels, and these too."""
    return {name: metric_of(task, name) for name in (*names_for(task, METRIC), *named)}


def agreement_of(task: Task) -> Metric:
    """It takes a baseline's answers in the place of labels."""
    return metric_of(task, task.agrees_by)


def worth_of(task: Task, predictions: Predictions, truth: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """How well each image meets its label, from 0 to 1. `rows` are the agreement metric's, if at hand."""
    if is_graded(task):
        return able(task, Labelled, "A label").merits(predictions, truth).astype(np.float32)
    metric = agreement_of(task)
    return metric.by_image(metric.update(predictions, truth) if rows is None else rows)


def is_graded(task: Task) -> bool:
    """Its labels are points or pictures, which an answer meets more or less closely."""
    return task.draws and not isinstance(task, HasClasses)
