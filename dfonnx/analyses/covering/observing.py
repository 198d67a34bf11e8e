"""Each input's units and their relevance, for the criteria that compare inputs with each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfonnx.analyses.common.profile import Profile
from dfonnx.analyses.common.relevance import Relevance
from dfonnx.analyses.common.study import Tallied, tally
from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError, SettingsError
from dfonnx.graph.layers import Layer
from dfonnx.mutations import keyed
from dfonnx.runtime.batches import Batch
from dfonnx.settings.commands import ReferenceSettings
from dfonnx_kernels.statistics import MEAN

FEWEST_REFERENCE_IMAGES, REFERENCE_IMAGES = 30, 2000
MOST_VALUES = 1 << 28  # inputs times maps, which take 1 GB


@dataclass(frozen=True)
class Units(Tallied):
    index: np.ndarray
    means: np.ndarray  # [input, map]
    classes: np.ndarray  # the predicted one, or -1: for NaN, and where the task has none
    finite: np.ndarray  # an input that gave NaN or infinity covers nothing


class UnitProfile(Profile[ReferenceSettings]):
    @cached_property
    def known_units(self) -> Units:
        known = self.units(self.reference, self.layers, REFERENCE_IMAGES)
        if (count := int(known.finite.sum())) < FEWEST_REFERENCE_IMAGES:  # so few would inflate the coverage
            raise DataError(
                f"This criterion learns what is usual from the reference, and {self.reference.name} has only {count} "
                f"usable images. Give a --reference with {FEWEST_REFERENCE_IMAGES} or more."
            )
        return known

    @cached_property
    def tested_units(self) -> Units:
        return self.units(self.study.data, self.layers)

    @cached_property
    def relevance(self) -> Relevance:
        return Relevance(self.study)

    @cached_property
    def known_relevance(self) -> np.ndarray:
        return self.relevance.of(self.reference, self.known_units.index, self.known_units.classes, self.layers)

    @cached_property
    def tested_relevance(self) -> np.ndarray:
        return self.relevance.of(self.study.data, self.tested_units.index, self.tested_units.classes, self.layers)

    def units(self, data: Dataset, layers: Sequence[Layer], most: int | None = None) -> Units:
        """Of all the inputs, or of `most` at random."""
        study, maps = self.study, sum(layer.channels for layer in layers)
        indices = keyed.sample(self.settings.seed, "units", np.arange(len(data)), most)
        if len(indices) * maps > MOST_VALUES:
            raise SettingsError(
                f"This criterion keeps a number for each image and map, and {len(indices):,} images with {maps:,} "
                "maps are too many. Use fewer with --sample or --layers."
            )
        run = study.run if data is study.data else study.executor.run
        found = run(_observe, study.watching(layers, data), indices, step="Measuring units")
        if data is not study.data and not found.finite.any():
            raise DataError(f"The model gives NaN or infinity on all of {data.name}. Check the preprocessing.")
        return found


def _observe(batch: Batch) -> Units:
    clean, seen = batch.observe_clean()
    task, means = batch.model.task, seen.statistics[0, :, MEAN]
    finite = clean.finite & np.isfinite(means).all(axis=1)
    classes = np.where(finite, task.answers(clean), -1) if task.exclusive else np.full(len(means), -1)
    return Units(batch.indices, np.where(finite[:, None], means, 0), classes, finite, tally=tally(batch, clean))
