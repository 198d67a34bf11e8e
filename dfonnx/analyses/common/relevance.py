"""A map's relevance to an input: its activations times the predicted logit's gradient, summed over its positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfonnx.analyses.common.gradients import differentiable, read_logits
from dfonnx.analyses.common.snapshots import fitted_images
from dfonnx.analyses.common.study import Study
from dfonnx.data.dataset import Dataset
from dfonnx.errors import ModelError
from dfonnx.graph.layers import Layer
from dfonnx.settings.shared import ModelSettings

BATCH_BYTES = 32 << 20  # of feature maps. PyTorch keeps several times that for the backward pass
_REMEDY = "mcdc and the default criteria need no gradients."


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
