"""What a metric is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dfonnx.results.base import Rate
from dfonnx.tasks.predictions import Predictions


@dataclass(frozen=True)
class Estimate:
    rate: Rate
    interval_at: Callable[[float], tuple[float, float]]  # for any number of such images. A pass rests on this one


# How alike two models are, from all the answers of each and the images' digests. None if the images are too few.
Likeness = Callable[[np.ndarray, np.ndarray, np.ndarray], Estimate | None]


class Metric(Protocol):
    """It keeps no state: all that it knows of some images is in their rows, which the pipeline joins.

    Rows with equal `digests` come from copies of one image, which do not narrow an interval.
    """

    @property
    def title(self) -> str: ...

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        """A row for each image."""

    def merge(self, rows: np.ndarray) -> np.ndarray:
        """As few rows as give the same value."""

    def compute(self, rows: np.ndarray) -> float | None:
        """None where the rows hold nothing to measure."""

    def by_class(self, rows: np.ndarray) -> dict[int, float]:
        """The value for each class, if it is made of such."""

    def estimate(self, rows: np.ndarray, digests: np.ndarray) -> Estimate | None:
        """The value with its 95% interval."""

    def drop(self, before: np.ndarray, after: np.ndarray, digests: np.ndarray) -> Estimate | None:
        """How much the value fell between two results for the same images."""


@dataclass(frozen=True, eq=False)
class Measurement:
    """A metric over the images so far. Adding two merges them."""

    metric: Metric
    rows: np.ndarray

    @classmethod
    def of(cls, metric: Metric, rows: np.ndarray) -> Measurement:
        return cls(metric, metric.merge(rows))

    def __add__(self, other: Measurement) -> Measurement:
        return self.of(self.metric, np.concatenate([self.rows, other.rows]))

    @property
    def value(self) -> float | None:
        return self.metric.compute(self.rows)


def values_of(measured: Mapping[str, Measurement]) -> dict[str, float]:
    """Of those that have one."""
    values = {name: measurement.value for name, measurement in measured.items()}
    return {name: value for name, value in values.items() if value is not None}
