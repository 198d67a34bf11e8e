"""Small pictures of inputs, for a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.data.images.pictures import heat_map, side_by_side, thumbnail, tiled
from dfonnx.graph.finders.finder import Layer
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.batches import Batch
from dfonnx.study.snapshots import fitted_images
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import Drawn
from dfonnx.tasks.predictions import as_rows

# They are held in memory until the run is saved. One with answers drawn on it has four times the pixels.
PICTURES, DRAWN_PICTURES = 2000, 500


@dataclass(frozen=True)
class _Pictures:
    index: np.ndarray
    png: np.ndarray


def portraits(study: Study[ModelSettings], indices: Sequence[int], most: int) -> dict[int, str]:
    """The attached pictures of the first `most` of these inputs, if there will be a report.

    Answers that have a place in the image are drawn on it.
    """
    if not study.settings.out or not len(indices):
        return {}
    most = min(most, DRAWN_PICTURES) if study.task.draws else most
    drawn = study.run(partial(_draw, study.names), study.sources(), np.array(indices[:most]), counted=False)
    pairs = zip(drawn.index.tolist(), drawn.png, strict=True)
    return {index: study.recorder.attach(f"pictures/input-{index}.png", png) for index, png in pairs}


def contact_sheet(study: Study[ModelSettings], indices: np.ndarray, name: str) -> str | None:
    """One attached picture of the first few of these inputs, if there will be a report."""
    if not study.settings.out:
        return None
    images = fitted_images(study, study.subject, indices[:12]).pixels
    return study.recorder.attach(f"pictures/{name}.png", tiled(list(images), 6, 100))


def _draw(names: list[str], batch: Batch) -> _Pictures:
    model = batch.model
    if not isinstance(model.task, Drawn):
        return _Pictures(batch.indices, as_rows([thumbnail(each) for each in model.pixels]))
    drawn = (model.task.draw(*pair, names) for pair in zip(model.pixels, model.predict().rows, strict=True))
    return _Pictures(batch.indices, as_rows([side_by_side([each]) for each in drawn]))


def contrast(layer: Layer, first: np.ndarray, second: np.ndarray) -> list[bytes]:
    """Two versions of one of the layer's maps, and their difference.

    All three have one scale. On a scale of its own, mere rounding would look like damage.
    """
    one, other = _plane(layer, first), _plane(layer, second)
    low = min(one.min(), other.min())
    span = max(one.max(), other.max()) - low or 1
    return [heat_map(plane / span) for plane in (one - low, other - low, np.abs(one - other))]


def _plane(layer: Layer, values: np.ndarray) -> np.ndarray:
    """One of the layer's maps as rows and columns of finite numbers."""
    return layer.picture(np.nan_to_num(np.atleast_1d(values), posinf=0, neginf=0).astype(np.float64))
