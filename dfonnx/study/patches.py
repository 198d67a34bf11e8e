"""What a map responds to: where it peaks, and the patches that excite it most."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.images.pictures import tiled
from dfonnx.geometry import Fitted
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations import keyed
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.result import MapPatches
from dfonnx.runtime.batches import Batch
from dfonnx.study.snapshots import fitted_images
from dfonnx.study.study import Study

PATCHES, MOST_MAPS = 6, 128
FEWEST_IMAGES, MOST_IMAGES = 24, 256
SEARCH_BYTES = 1 << 30  # of the feature maps that the search may make


@dataclass(frozen=True)
class Peaks:
    heights: np.ndarray  # [image, map]
    places: np.ndarray  # [image, map, x or y], in shares of the image


def is_spatial(layer: Layer) -> bool:
    return min(layer.picture(np.zeros(layer.tap.shape[1:] or 1)).shape) > 2


def find_peaks(
    study: Study[ModelSettings], layers: Sequence[Layer], maps: Sequence[tuple[Layer, int]], images: Fitted
) -> Peaks:
    """`layers` hold those of the maps. With the same ones as before, no new session is opened."""
    job = partial(_peaks, [(layers.index(layer), layer, channel) for layer, channel in maps])
    sources = study.sources(layers, Dataset("the images in memory", images))
    return study.executor.run(job, sources, keeps_maps=True, counted=False)


def boxes_around(places: np.ndarray, side: float, shape: Sequence[int]) -> np.ndarray:
    """Whole pixels, moved inside an image of this height and width. `side` is a share of each."""
    size = np.array(shape[1::-1])
    sides = np.clip(np.rint(side * size), 1, size)
    corners = np.clip(np.rint(places * size - sides / 2), 0, size - sides)
    return np.hstack([corners, corners + sides]).astype(int)


def exciting_patches(study: Study[ModelSettings], named: Iterable[tuple[int, int]]) -> list[MapPatches]:
    """For these layers and channels, among some of the images, if there will be a report."""
    # A pair's layers are numbered as the baseline's, unless it is another model, and its maps are the sound ones.
    subject = (
        study.baseline if study.baseline and study.command != "slices" and not study.is_retrained else study.subject
    )
    study, wanted = replace(study, subject=subject), list(dict.fromkeys(named))[:MOST_MAPS]
    if not (study.settings.out and wanted and subject.graph and len(study.data)):
        return []
    maps = [(subject.all_layers[index], channel) for index, channel in wanted]
    is_watched = all(layer in subject.layers for layer, _ in maps)
    count = int(np.clip(SEARCH_BYTES // subject.untouched.program.weight, FEWEST_IMAGES, MOST_IMAGES))
    readable = np.setdiff1d(np.arange(len(study.data)), list(study.executor.skipped(study.data)))
    index = keyed.sample(0, "patches", readable, count)
    images = fitted_images(study, subject, index)
    index = np.setdiff1d(index, list(study.executor.skipped(study.data)))
    peaks = find_peaks(study, subject.layers if is_watched else subject.all_layers, maps, images)
    deepest, found = max(layer.depth for layer in subject.all_layers), []
    for at, (layer, channel) in enumerate(maps):
        rows = np.argsort(-peaks.heights[:, at], kind="stable")[:PATCHES]
        side = 0.25 + 0.35 * layer.depth / max(deepest, 1) if is_spatial(layer) else 1  # a deeper map sees more
        boxes = boxes_around(peaks.places[rows, at], side, images.pixels.shape[1:3])
        cuts = [images.pixels[row, box[1] : box[3], box[0] : box[2]] for row, box in zip(rows, boxes, strict=True)]
        picture = study.recorder.attach(f"pictures/patches-{layer.index}-{channel}.png", tiled(cuts, PATCHES, 56))
        found.append(MapPatches(layer.index, channel, [study.data.id(each) for each in index[rows].tolist()], picture))
    return found


def _peaks(maps: Sequence[tuple[int, Layer, int]], batch: Batch) -> Peaks:
    count, step = len(batch.indices), batch.model.engine.maps.capacity
    heights, places = np.zeros((count, len(maps))), np.zeros((count, len(maps), 2))
    for start in range(0, count, step):
        rows = slice(start, start + step)
        kept = batch.model.observe(rows=rows, keep_maps=True).maps
        for at, (tap, layer, channel) in enumerate(maps):
            planes = np.nan_to_num([layer.picture(np.atleast_1d(each)) for each in kept[tap][0, :, channel]])
            flat = planes.reshape(len(planes), -1)
            down, across = np.unravel_index(flat.argmax(axis=1), planes.shape[1:])
            heights[rows, at] = flat.max(axis=1)
            places[rows, at] = (np.column_stack([across, down]) + 0.5) / planes.shape[:0:-1]
    return Peaks(heights, places)
