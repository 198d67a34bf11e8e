"""One pass that keeps, for each image, how well the model does on it and the means of some of its maps."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.layers import spans
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import BASELINE, Batch
from dfonnx.runtime.executor import Source
from dfonnx.study.outcomes import Outcomes, outcomes_of
from dfonnx.study.study import Study, Tallied
from dfonnx_kernels.statistics import MEAN, VARIANCE

MOST_LAYERS, MOST_MAPS = 20, 64  # and maps in each


@dataclass(frozen=True)
class Surveyed:
    """The maps that are kept: some of each of some layers, evenly spread, with the last layer among them."""

    layers: list[Layer]
    most: int = MOST_MAPS

    @classmethod
    def among(cls, layers: Sequence[Layer], count: int = MOST_LAYERS, most: int = MOST_MAPS) -> "Surveyed":
        return cls([layers[at] for at in evenly(len(layers), count)], most)

    @property
    def maps(self) -> list[tuple[Layer, int]]:
        return [(layer, channel) for layer in self.layers for channel in evenly(layer.channels, self.most).tolist()]

    @property
    def blocks(self) -> list[slice]:
        """Each layer's places among `maps`."""
        ends = itertools.accumulate((min(layer.channels, self.most) for layer in self.layers), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def looks_of(self, statistics: np.ndarray) -> np.ndarray:
        """[image, column]: the `maps`' spatial means, and then the fourth roots of some of their variances."""
        starts = {layer.index: span.start for layer, span in zip(self.layers, spans(self.layers), strict=True)}
        columns = np.array([starts[layer.index] + channel for layer, channel in self.maps])
        spreads = statistics[:, VARIANCE][:, columns[evenly(len(columns), 4 * self.most)]] ** 0.25
        return np.nan_to_num(np.hstack([statistics[:, MEAN][:, columns], spreads]), posinf=0, neginf=0)


@dataclass(frozen=True)
class Survey(Tallied):
    outcomes: Outcomes
    looks: np.ndarray  # see `Surveyed.looks_of`


def take_survey(study: Study[Settings], surveyed: Surveyed) -> Survey:
    sources = study.watching(surveyed.layers)
    sources |= {BASELINE: Source(study.baseline.untouched, study.data)} if study.baseline else {}
    job = partial(_survey, surveyed)
    return study.run(job, sources, step="Measuring the maps")


def take_looks(study: Study[Settings], surveyed: Surveyed, indices: np.ndarray) -> np.ndarray:
    """For inputs whose outcomes are known already."""
    return study.executor.run(
        partial(_looks, surveyed), study.sources(surveyed.layers), indices, step="Measuring the maps"
    )


def evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _survey(surveyed: Surveyed, batch: Batch) -> Survey:
    clean, seen = batch.observe_clean()
    outcomes = outcomes_of(batch, [None], [clean], [batch.baseline.predict()] if batch.baseline else [])
    return Survey(outcomes, surveyed.looks_of(seen.statistics[0]), tally=outcomes.tally)


def _looks(surveyed: Surveyed, batch: Batch) -> np.ndarray:
    return surveyed.looks_of(batch.model.observe().statistics[0])
