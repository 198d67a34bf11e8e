"""What a metric is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dfonnx.measures.intervals import Estimate, Weighted, bootstrap, paired_bootstrap
from dfonnx.tasks.predictions import Predictions


class Metric(ABC):
    """It keeps no state: all that it knows of some images is in their rows, which the pipeline joins.

    As it stands, a row is an array that can be summed, and the intervals come from drawing the images again.
    Rows with equal `digests` come from copies of one image, which do not narrow an interval.
    """

    span: tuple[float, float] = (0.0, 1.0)  # of its values

    @abstractmethod
    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        """A row for each image."""

    @abstractmethod
    def compute(self, rows: np.ndarray) -> float | None:
        """None where the rows hold nothing to measure."""

    def merge(self, rows: np.ndarray) -> np.ndarray:
        """As few rows as give the same value."""
        return rows if rows.dtype == object else np.asarray(rows.sum(axis=0, keepdims=True))

    def by_class(self, rows: np.ndarray) -> dict[int, float]:
        """The value for each class, if it is made of such."""
        return {}

    def by_image(self, rows: np.ndarray) -> np.ndarray:
        """The value for each image alone. One with nothing to measure has the best."""
        values = (self.compute(rows[at : at + 1]) for at in range(len(rows)))
        return np.array([self.span[1] if value is None else value for value in values], np.float32)

    def weighted(self, rows: np.ndarray) -> Weighted:
        sums = rows.astype(np.float64)
        return lambda weights: self.compute(np.tensordot(weights, sums, 1)[None])

    def estimate(self, rows: np.ndarray, digests: np.ndarray) -> Estimate | None:
        """The value with its 95% interval."""
        return bootstrap(self.weighted(rows), digests, *self.span)

    def drop(self, before: np.ndarray, after: np.ndarray, digests: np.ndarray) -> Estimate | None:
        """How much the value fell between two results for the same images."""
        return paired_bootstrap(self.weighted(before), self.weighted(after), digests, self.span[1] - self.span[0])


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


@dataclass(frozen=True)
class Mean(Metric):
    """Of one number an image. A row holds it, and its weight, which is 0 where there is nothing to measure."""

    each: Callable[[Predictions, np.ndarray], Iterable[tuple[float, float]]]
    span: tuple[float, float] = (0.0, 1.0)

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        return np.array(list(self.each(predictions, expected)), np.float64).reshape(-1, 2)

    def compute(self, rows: np.ndarray) -> float | None:
        total, weight = rows.sum(axis=0).tolist()
        return total / weight if weight else None
