"""Signal-to-noise ratios between two models' tensors, and the values that quantizers clip."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.analyses.common.study import Study
from dfonnx.graph.quantizers import Quantizer, mark_clipping
from dfonnx.graph.taps import Tap
from dfonnx.runtime.pipeline import Lane
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.units import Record, Total, Unit
from dfonnx.settings.shared import Settings
from dfonnx_kernels.statistics import DISTANCE, MEAN, VARIANCE, reduce_pair

CAP_DB = 200.0
SAMPLE = 512


@dataclass(frozen=True)
class Noise:
    """Of one tensor, with a value for each channel."""

    sqnr: np.ndarray
    rescaled: np.ndarray  # the same after the best positive factor for each channel


def decibels(signal: np.ndarray | float, noise: np.ndarray | float) -> np.ndarray:
    """No noise gives the cap, and noise that is not finite gives minus the cap."""
    with np.errstate(all="ignore"):
        ratio = np.where(np.equal(noise, 0), np.inf, 10 * np.log10(np.divide(signal, noise)))
    return np.clip(np.nan_to_num(ratio, nan=-CAP_DB), -CAP_DB, CAP_DB)


def measure_noise(
    study: Study[Settings], baseline: Subject, taps: Sequence[tuple[Tap, Tap]], most: int | None
) -> list[Noise]:
    subjects = baseline, study.subject
    lanes = [
        Lane(each.custom(each.flat, [pair[side] for pair in taps]), study.data) for side, each in enumerate(subjects)
    ]
    indices = np.arange(len(study.data))[:most]
    sums = study.pipeline.run(_powers, lanes, indices, step="Comparing maps", passes=4, keeps_maps=True)["sums"]
    noises = []
    for old, new, error in np.split(sums, np.cumsum([tap.shape[0] for tap, _ in taps])[:-1], axis=1):
        with np.errstate(all="ignore"):
            shared = np.maximum(old + new - error, 0) / 2
            # Sums of float32 cannot resolve a remainder under this share.
            remainder = np.maximum(old - np.where(new > 0, shared**2 / new, 0), 0) * (error > 1e-6 * old)
        noises.append(
            Noise(decibels(old.mean(), error), decibels(old.mean(), np.where(np.isfinite(error), remainder, np.nan)))
        )
    return noises


def measure_clipping(study: Study[Settings]) -> list[tuple[Quantizer, float]]:
    subject = study.subject
    proto, quantizers = mark_clipping(subject.flat, subject.image.name)
    if not quantizers:
        return []
    lane = Lane(subject.custom(proto, [quantizer.share for quantizer in quantizers]), study.data)
    shares = study.pipeline.run(_shares, [lane], np.arange(min(len(study.data), SAMPLE)))["shares"].mean(axis=0)
    return list(zip(quantizers, shares.tolist(), strict=True))


def _powers(unit: Unit) -> Record:
    # The maps of a whole unit would take hundreds of megabytes, so only one batch's are held at a time.
    batch = max(engine.capacity for engine in unit.engines)
    parts = (slice(start, start + batch) for start in range(0, len(unit.indices), batch))
    return {"sums": Total(np.sum([_batch_powers(unit, part) for part in parts], axis=0))}


def _batch_powers(unit: Unit, part: slice) -> np.ndarray:
    """The summed mean squares of the baseline's maps, of the candidate's, and of their difference."""
    pairs = zip(unit.engines, unit.images, strict=True)
    old, new = (engine.observe(pixels[part], keep_maps=True) for engine, pixels in pairs)
    error = np.hstack(
        [reduce_pair(mine[0], theirs[0])[:, DISTANCE] for mine, theirs in zip(old.maps, new.maps, strict=True)]
    )
    powers = [
        seen.statistics[0, :, VARIANCE] + seen.statistics[0, :, MEAN].astype(np.float64) ** 2 for seen in (old, new)
    ]
    return np.asarray(np.where(np.isfinite(powers[0]), [*powers, error], 0).sum(axis=1))


def _shares(unit: Unit) -> Record:
    return {"shares": unit.engine.observe(unit.pixels).statistics[0, :, MEAN]}
