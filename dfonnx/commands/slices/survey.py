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
from dfonnx_kernels.statistics import MEAN

MOST_LAYERS, MOST_MAPS = 20, 64  # and maps in each


@dataclass(frozen=True)
class Surveyed:
    """The maps that are kept: some of each of some layers, evenly spread, with the last layer among them."""

    layers: list[Layer]

    @classmethod
    def among(cls, layers: Sequence[Layer]) -> "Surveyed":
        return cls([layers[at] for at in evenly(len(layers), MOST_LAYERS)])

    @property
    def maps(self) -> list[tuple[Layer, int]]:
        return [(layer, channel) for layer in self.layers for channel in evenly(layer.channels, MOST_MAPS).tolist()]

    @property
    def blocks(self) -> list[slice]:
        """Each layer's places among `maps`."""
        ends = itertools.accumulate((min(layer.channels, MOST_MAPS) for layer in self.layers), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def columns_among(self, layers: Sequence[Layer]) -> np.ndarray:
        starts = {layer.index: span.start for layer, span in zip(layers, spans(layers), strict=True)}
        return np.array([starts[layer.index] + channel for layer, channel in self.maps])


@dataclass(frozen=True)
class Survey(Tallied):
    outcomes: Outcomes
    means: np.ndarray  # [image, surveyed map]


def take_survey(study: Study[Settings], surveyed: Surveyed, indices: np.ndarray | None = None) -> Survey:
    sources = study.watching(surveyed.layers)
    sources |= {BASELINE: Source(study.baseline.untouched, study.data)} if study.baseline else {}
    job = partial(_survey, surveyed.columns_among(surveyed.layers))
    return study.run(job, sources, indices, step="Measuring the maps")


def means_of(statistics: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.nan_to_num(statistics[:, MEAN][:, columns], posinf=0, neginf=0)


def evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _survey(columns: np.ndarray, batch: Batch) -> Survey:
    clean, seen = batch.observe_clean()
    outcomes = outcomes_of(batch, [None], [clean])
    return Survey(outcomes, means_of(seen.statistics[0], columns), tally=outcomes.tally)
