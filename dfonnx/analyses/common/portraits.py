"""Small pictures of inputs, for a report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.analyses.common.study import Study
from dfonnx.data.pictures import thumbnail
from dfonnx.runtime.batches import Batch
from dfonnx.settings.shared import ModelSettings
from dfonnx.tasks.predictions import as_rows


@dataclass(frozen=True)
class _Pictures:
    index: np.ndarray
    png: np.ndarray


def portraits(study: Study[ModelSettings], indices: Sequence[int], most: int) -> dict[int, str]:
    """The attached pictures of the first few of these inputs, if there will be a report."""
    if not study.settings.out or not len(indices):
        return {}
    drawn = study.run(_draw, study.sources(), np.array(indices[:most]), counted=False)
    pairs = zip(drawn.index.tolist(), drawn.png, strict=True)
    return {index: study.recorder.attach(f"pictures/input-{index}.png", png) for index, png in pairs}


def _draw(batch: Batch) -> _Pictures:
    model = batch.model
    return _Pictures(batch.indices, as_rows([thumbnail(each) for each in model.task.draw(model.pixels, model.predict)]))
