"""Signal-to-noise ratios between two models' tensors, and the values that quantizers clip."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.graph.quantizers import Quantizer, mark_clipping
from dfonnx.graph.taps import Tap
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import BASELINE, MODEL, Batch
from dfonnx.runtime.devices import return_freed_memory
from dfonnx.runtime.executor import Source
from dfonnx.runtime.merging import total
from dfonnx.runtime.subject import Subject
from dfonnx.study.snapshots import map_means
from dfonnx.study.study import Study
from dfonnx_kernels.statistics import DISTANCE, MEAN, VARIANCE, reduce_pair

CAP_DB = 200.0
MAP_BYTES, FEWEST, MOST = 4e8, 16, 512
LARGE_BYTES, FEWEST_LARGE = 1.6e9, 4  # a large image has as many places as several small ones
PART_BYTES = 32 << 20


@dataclass(frozen=True)
class Noise:
    """Of one tensor, with a value for each channel."""

    sqnr: np.ndarray
    rescaled: np.ndarray  # the same after the best positive factor for each channel
    loudness: np.ndarray  # dB by which a channel's own power exceeds the tensor's, or 0

    def by_own_power(self) -> Noise:
        """A transformer has a few channels far larger than the rest, whose small errors would look like damage."""
        sqnr, rescaled = (np.minimum(each + self.loudness, CAP_DB) for each in (self.sqnr, self.rescaled))
        return Noise(sqnr, rescaled, np.zeros_like(sqnr))


@dataclass(frozen=True)
class _Powers:
    sums: np.ndarray = total()  # the mean squares of the baseline's maps, of the candidate's, and of their difference


def sample_size(subject: Subject) -> int:
    """How many images a diagnosis runs: as many as make so many bytes of maps."""
    weight = subject.untouched.program.weight
    return int(np.clip(MAP_BYTES // weight, np.clip(LARGE_BYTES // weight, FEWEST_LARGE, FEWEST), MOST))


def in_parts(taps: Sequence[Tap]) -> Iterator[slice]:
    """Runs of them whose maps for one image fit the memory that a diagnosis may take."""
    start = size = 0
    for at, tap in enumerate(taps):
        if (size := size + 4 * math.prod(tap.shape)) > PART_BYTES and at > start:
            yield slice(start, start := at)
            size = 4 * math.prod(tap.shape)
    yield slice(start, len(taps))


def decibels(signal: np.ndarray | float, noise: np.ndarray | float) -> np.ndarray:
    """No noise gives the cap, and noise that is not finite gives minus the cap."""
    with np.errstate(all="ignore"):
        ratio = np.where(np.equal(noise, 0), np.inf, 10 * np.log10(np.divide(signal, noise)))
    return np.clip(np.nan_to_num(ratio, nan=-CAP_DB), -CAP_DB, CAP_DB)


def measure_noise(
    study: Study[Settings], baseline: Subject, taps: Sequence[tuple[Tap, Tap]], most: int | None
) -> list[Noise]:
    parts = in_parts([old for old, _ in taps])
    return [noise for part in parts for noise in _of_part(study, baseline, taps[part], most)]


def _of_part(
    study: Study[Settings], baseline: Subject, taps: Sequence[tuple[Tap, Tap]], most: int | None
) -> list[Noise]:
    return_freed_memory()
    old_taps, new_taps = zip(*taps, strict=True)
    variants = {BASELINE: baseline.maps_only(old_taps), MODEL: study.subject.maps_only(new_taps)}
    sources = {name: Source(variant, study.data) for name, variant in variants.items()}
    indices, is_huge = np.arange(len(study.data))[:most], any(each.is_huge for each in study.task.outputs)
    sums = study.executor.run(
        _powers, sources, indices, step="Comparing maps", passes=4, keeps_maps=True, serial=is_huge
    ).sums
    noises = []
    for old, new, error in np.split(sums, np.cumsum([tap.shape[0] for tap, _ in taps])[:-1], axis=1):
        with np.errstate(all="ignore"):
            shared = np.maximum(old + new - error, 0) / 2
            # Sums of float32 cannot resolve a remainder under this share.
            remainder = np.maximum(old - np.where(new > 0, shared**2 / new, 0), 0) * (error > 1e-6 * old)
        rescaled = decibels(old.mean(), np.where(np.isfinite(error), remainder, np.nan))
        noises.append(Noise(decibels(old.mean(), error), rescaled, np.maximum(decibels(old, old.mean() or np.inf), 0)))
    return noises


def measure_clipping(study: Study[Settings]) -> list[tuple[Quantizer, float]]:
    subject = study.subject
    if not subject.graph or not subject.graph.quantized:
        return []
    image = subject.feed.image
    proto, quantizers = mark_clipping(subject.graph.flat, image.name, image.layout.startswith("N"))
    if not quantizers:
        return []
    source = Source(subject.rewritten(proto, [quantizer.share for quantizer in quantizers]), study.data)
    shares = study.executor.run(map_means, {MODEL: source}, np.arange(min(len(study.data), sample_size(subject)))).mean(
        axis=0
    )
    return list(zip(quantizers, shares.tolist(), strict=True))


def _powers(batch: Batch) -> _Powers:
    # The maps of all the job's images would take hundreds of megabytes, so only one forward pass's are held at a time.
    step = max(model.engine.maps.capacity for model in batch.models.values())
    parts = (slice(start, start + step) for start in range(0, len(batch.indices), step))
    return _Powers(np.sum([_part_powers(batch, part) for part in parts], axis=0))


def _part_powers(batch: Batch, part: slice) -> np.ndarray:
    old, new = (batch.models[name].observe(rows=part, keep_maps=True) for name in (BASELINE, MODEL))
    error = np.hstack(
        [reduce_pair(mine[0], theirs[0])[:, DISTANCE] for mine, theirs in zip(old.maps, new.maps, strict=True)]
    )
    powers = [
        seen.statistics[0, :, VARIANCE] + seen.statistics[0, :, MEAN].astype(np.float64) ** 2 for seen in (old, new)
    ]
    return np.asarray(np.where(np.isfinite(powers[0]), [*powers, error], 0).sum(axis=1))
