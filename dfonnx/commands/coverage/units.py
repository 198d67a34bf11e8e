"""Each input's units and their relevance, for the criteria that compare inputs with each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dfonnx.commands.coverage.options import ReferenceSettings
from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError, ModelError, SettingsError
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations import keyed
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.batches import Batch, Rows
from dfonnx.study.gradients import differentiable, read_logits
from dfonnx.study.profile import Profile
from dfonnx.study.snapshots import fitted_images
from dfonnx.study.study import Study, Tallied, tally
from dfonnx.tasks.predictions import Predictions
from dfonnx_kernels.statistics import MEAN

FEWEST_REFERENCE_IMAGES, REFERENCE_IMAGES = 30, 2000
MOST_VALUES = 1 << 28  # inputs times maps, which take 1 GB

BATCH_BYTES = 32 << 20  # of feature maps. PyTorch keeps several times that for the backward pass
_REMEDY = "mcdc and the default criteria need no gradients."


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


@dataclass(frozen=True)
class Scorer:
    values: Callable[[Rows], dict[str, float]]  # of these inputs, by name. A criterion may report its parts too
    details: Mapping[str, Any] = field(default_factory=dict)  # further fields of the result


def share_of_cells(name: str, cells: np.ndarray, count: int, **details: Any) -> Scorer:
    """`cells` has a row for each input, of those of the `count` cells that it hits. -1 stands for none."""
    return Scorer(partial(_share, name, cells, count), details)


def _share(name: str, cells: np.ndarray, count: int, rows: Rows) -> dict[str, float]:
    return {name: int((np.unique(cells[rows]) >= 0).sum()) / count}


class Relevance:
    """For a model that gives each image one class."""

    def __init__(self, study: Study[ModelSettings]) -> None:
        self.study, self.network = study, differentiable(study.subject, _REMEDY)
        if read_logits(study.subject, self.network, "relevance").squashed:
            raise ModelError(
                f"{study.subject.name} gives probabilities, and the logits behind them cannot be found. Export it "
                f"without its softmax. {_REMEDY}"
            )

    def of(self, data: Dataset, indices: np.ndarray, classes: np.ndarray, layers: Sequence[Layer]) -> np.ndarray:
        """[input, map], for the logit of each input's entry in `classes`."""
        import torch

        study = replace(self.study, data=data)
        room = min(BATCH_BYTES, int(study.settings.max_memory or 2**62) // 8)
        size = min(max(1, room // study.subject.untouched.program.weight), 256)
        found = np.empty((len(indices), sum(layer.channels for layer in layers)), np.float32)
        for start in range(0, len(indices), size):
            part = slice(start, start + size)
            pixels = torch.tensor(fitted_images(study, study.subject, indices[part]).pixels, dtype=torch.float32)
            direction = torch.from_numpy(self._direction(classes[part]))
            relevance = self.network.relevance(pixels, [layer.tap for layer in layers], direction)
            found[part] = relevance.nan_to_num(0, 0, 0).numpy()
            study.executor.passes += len(pixels)
            if study.settings.progress:
                study.settings.progress("Measuring relevance", start + len(pixels), len(indices))
        return found

    def _direction(self, classes: np.ndarray) -> np.ndarray:
        """[input, logit]: 1 at the class. A lone logit speaks for class 1 and against class 0."""
        columns = self.study.task.outputs[0].size
        if columns == 1:
            return np.where(classes[:, None] == 1, 1, -1).astype(np.float32)
        return np.asarray(classes[:, None] == np.arange(columns), np.float32)


@dataclass(frozen=True)
class Items:
    each: int  # how many items a unit has
    rule: Callable[[np.ndarray], np.ndarray]

    def of(self, means: np.ndarray) -> np.ndarray:
        """[input, unit]: the item that is covered, or -1."""
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(means), self.rule(means), -1).astype(np.int8 if self.each < 128 else np.int16)

    def covered(self, items: np.ndarray) -> np.ndarray:
        hit = np.zeros((items.shape[1], self.each + 1), bool)
        hit[np.arange(items.shape[1]), items] = True
        return hit[:, :-1]


def observe_means(batch: Batch) -> tuple[Predictions, np.ndarray]:
    seen = batch.model.observe()
    return seen.predictions[0], seen.statistics[0, :, MEAN]
