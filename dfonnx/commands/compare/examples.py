"""Pictures of each layer's worst map in both models, and of their difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.compare.noise import CAP_DB
from dfonnx.commands.compare.origin import Divergence
from dfonnx.commands.compare.result import MapDifference
from dfonnx.data.images.pictures import thumbnail
from dfonnx.runtime.batches import BASELINE, MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.study.pictures import contrast
from dfonnx.tasks.predictions import as_rows

INPUTS = 8  # each map is shown on the one of these on which it differs most


@dataclass(frozen=True)
class _Seen:
    index: int
    picture: bytes
    maps: list[tuple[np.ndarray, np.ndarray]]  # the baseline's and the candidate's, for each layer

    def error(self, position: int) -> float:
        old, new = self.maps[position]
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(np.square(old.astype(np.float64) - new).mean(), nan=np.inf))


def draw_differences(divergence: Divergence, agrees: np.ndarray) -> list[MapDifference]:
    """In the order of the layers, without those that are the same in both models."""
    study, noise = divergence.study, divergence.noise
    pairs = [pair for index, pair in divergence.pairs.items() if noise[index].sqnr.min() < CAP_DB]
    if not (study.settings.out and pairs):
        return []
    channels = [int(noise[old.index].sqnr.argmin()) for old, _ in pairs]
    sources = {
        BASELINE: Source(divergence.baseline.rewritten(taps=[old.tap for old, _ in pairs]), study.data),
        MODEL: Source(study.subject.rewritten(taps=[new.tap for _, new in pairs]), study.data),
    }
    # Damage shows best on the inputs whose answer it changed.
    indices = np.sort(divergence.index[np.argsort(agrees, kind="stable")[:INPUTS]])
    seen = study.executor.run(partial(_watch, channels), sources, indices, passes=4, keeps_maps=True, counted=False)
    examples = []
    for position, ((layer, _), channel) in enumerate(zip(pairs, channels, strict=True)):
        worst: _Seen = seen[np.argmax([each.error(position) for each in seen])]
        pictures = {f"source-{worst.index}": worst.picture}
        for number, png in enumerate(contrast(layer, *worst.maps[position])):
            pictures[f"map-{layer.index}-{channel}-{number}"] = png
        files = [study.recorder.attach(f"pictures/{name}.png", png) for name, png in pictures.items()]
        examples.append(MapDifference(layer.index, channel, study.data.id(worst.index), files))
    return examples


def _watch(channels: Sequence[int], batch: Batch) -> np.ndarray:
    def chosen_maps(model: str, row: int) -> list[np.ndarray]:
        kept = batch.models[model].observe(rows=slice(row, row + 1), keep_maps=True).maps
        return [np.array(maps[0, 0, channel]) for maps, channel in zip(kept, channels, strict=True)]

    seen = []
    for row, index in enumerate(batch.indices.tolist()):
        maps = list(zip(chosen_maps(BASELINE, row), chosen_maps(MODEL, row), strict=True))
        seen.append(_Seen(index, thumbnail(batch.model.pixels[row]), maps))
    return as_rows(seen)
