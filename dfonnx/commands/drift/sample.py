"""A few hundred images as the drift test sees them: what the model finds in each, and its maps' statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.slices.survey import evenly
from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations import keyed
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.merging import total
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import HasClasses
from dfonnx_kernels.statistics import MEAN, VARIANCE

FEWEST_IMAGES, MOST_IMAGES = 20, 500
MOST_TESTED_MAPS = 256
TESTED_SHARE = 2 / 3  # of the layers. The last ones say what is in an image, more than how it looks


@dataclass(frozen=True)
class Tested:
    """The maps that the drift test reads."""

    layers: list[Layer]
    columns: np.ndarray  # among those layers' maps

    @classmethod
    def among(cls, layers: Sequence[Layer]) -> Tested:
        early = list(layers[: math.ceil(TESTED_SHARE * len(layers))])
        spread = [early[at] for at in evenly(len(early), MOST_TESTED_MAPS // 16)]
        starts = np.cumsum([0, *(layer.channels for layer in spread)])
        each = MOST_TESTED_MAPS // len(spread)
        columns = [start + evenly(layer.channels, each) for start, layer in zip(starts, spread, strict=False)]
        return cls(spread, np.concatenate(columns))

    def columns_among(self, layers: Sequence[Layer]) -> np.ndarray:
        """Where they stand among the maps of `layers`, which hold its own."""
        own = {layer.index for layer in self.layers}
        inside = np.concatenate([np.full(layer.channels, layer.index in own) for layer in layers])
        return np.asarray(np.flatnonzero(inside)[self.columns])


@dataclass(frozen=True)
class Sample:
    """Each array but `sums` has a row for each image."""

    index: np.ndarray
    finite: np.ndarray
    contents: np.ndarray  # [image, class]: how far the model sees each class in it
    looks: np.ndarray  # see `looks_of`
    sums: np.ndarray = total()  # [power 0 | 1 | 2, map], of every map's spatial mean where it is finite

    @property
    def means(self) -> np.ndarray:
        return np.asarray(self.sums[1] / np.maximum(self.sums[0], 1))

    @property
    def deviations(self) -> np.ndarray:
        return np.asarray(np.sqrt(np.maximum(self.sums[2] / np.maximum(self.sums[0], 1) - self.means**2, 0)))


def looks_of(statistics: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """[image, 2 * map]: the maps' spatial means, and the fourth roots of their variances, which vary more evenly."""
    means, variances = statistics[:, MEAN][:, columns], statistics[:, VARIANCE][:, columns]
    return np.nan_to_num(np.hstack([means, variances**0.25]), posinf=0, neginf=0)


def drawn(study: Study[Settings], data: Dataset, most: int = MOST_IMAGES) -> np.ndarray:
    """Random inputs in random order, so that any first few of them are random too."""
    return keyed.shuffled(study.settings.seed, "drift", np.arange(len(data)))[:most]


def take_sample(study: Study[Settings], data: Dataset, indices: np.ndarray) -> Sample:
    layers = study.subject.require_layers("measuring drift")
    job = partial(_sample, Tested.among(layers).columns_among(layers))
    sample = study.executor.run(job, study.watching(layers, data), indices, step="Measuring the maps")
    if len(sample.index) < FEWEST_IMAGES:
        raise DataError(
            f"Measuring drift takes at least {FEWEST_IMAGES} images a side, and {data.name} has "
            f"{len(sample.index)}. Add more; 200 are enough to see most changes."
        )
    return sample


def _sample(columns: np.ndarray, batch: Batch) -> Sample:
    task = batch.model.task
    clean, seen = batch.observe_clean()
    means = seen.statistics[0, :, MEAN].astype(np.float64)
    usable = np.isfinite(means)
    means = np.where(usable, means, 0)
    return Sample(
        batch.indices,
        clean.finite,
        task.contents(clean).astype(np.float32) if isinstance(task, HasClasses) else np.zeros((len(clean), 0), "f4"),
        looks_of(seen.statistics[0], columns),
        np.stack([usable.sum(axis=0), means.sum(axis=0), np.square(means).sum(axis=0)]),
    )
