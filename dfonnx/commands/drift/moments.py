"""The mean and covariance of a layer's maps, and the correction that moves one pair of them onto another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.graph.edits.realigning import Correction, Site
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.merging import total
from dfonnx.runtime.variants import Variant
from dfonnx.study.study import Study
from dfonnx_kernels.statistics import MEAN, VARIANCE

MOST_MIXED = 64  # maps. A wider layer's covariance would take many more images to measure, and fill a profile
SHRINKAGE = 0.1  # added to the correlations' diagonal, so that directions which hold little are left alone
MOST_GAIN = 16.0
KEPT_VALUES = 1 << 22


@dataclass(frozen=True)
class Moments:
    """Sums over each group of images, of values that are averaged over an image's positions."""

    counts: np.ndarray  # [group]
    first: np.ndarray  # [group, map]
    second: np.ndarray  # [group, map, map], or only the diagonal: [group, map]

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.counts + other.counts, self.first + other.first, self.second + other.second)

    def pooled(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and the covariance or its diagonal, with each group's images weighted."""
        weights = np.ones(len(self.counts)) if weights is None else weights
        shares = weights / max(weights @ self.counts, 1e-12)
        mean, second = shares @ self.first, np.tensordot(shares, self.second, 1)
        return mean, second - (np.outer(mean, mean) if second.ndim == 2 else mean**2)


@dataclass(frozen=True)
class _Summed:
    sites: list[Moments] = total(lambda first, second: [a + b for a, b in zip(first, second, strict=True)])


def measure_moments(
    study: Study[Settings],
    variant: Variant,
    sites: Sequence[Site],
    data: Dataset,
    indices: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> list[Moments]:
    """`variant` exposes these sites' taps. `groups` is [input, group], and true where the input belongs."""
    mixed = [site.can_mix and site.layer.channels <= MOST_MIXED for site in sites]
    given = {} if groups is None else {"groups": groups}
    job, sources = partial(_moments, mixed), {MODEL: Source(variant, data)}
    return study.executor.run(job, sources, indices, given=given, keeps_maps=any(mixed)).sites


def correction(found: Moments, wanted: Moments, weights: np.ndarray | None) -> Correction:
    """The smallest linear change that gives the maps the wanted moments, with the wanted groups weighted."""
    (mean, spread), (wanted_mean, wanted_spread) = found.pooled(), wanted.pooled(weights)
    own, goal = _deviations(spread), _deviations(wanted_spread)
    # The floor leaves a map alone that is flat on both sides.
    floor = 1e-3 * goal.mean() + 1e-12
    own, goal = own + floor, goal + floor
    gain = np.clip(goal / own, 1 / MOST_GAIN, MOST_GAIN)
    if spread.ndim == 1:
        return Correction(gain, wanted_mean - gain * mean)
    shrunk = SHRINKAGE * np.eye(len(mean))
    source, target = spread / np.outer(own, own) + shrunk, wanted_spread / np.outer(goal, goal) + shrunk
    root, inverse_root = _power(source, 0.5), _power(source, -0.5)
    transport = inverse_root @ _power(root @ target @ root, 0.5) @ inverse_root
    matrix = (gain * own)[:, None] * transport / own
    return Correction(matrix, wanted_mean - matrix @ mean)


def _deviations(spread: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.maximum(spread.diagonal() if spread.ndim == 2 else spread, 0)))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.maximum(values, 1e-6) ** exponent @ vectors.T)


def _moments(mixed: Sequence[bool], batch: Batch) -> _Summed:
    buffers, count = batch.model.engine.maps, len(batch.indices)
    groups = batch.given.get("groups", np.ones((count, 1), bool))
    step = max(buffers.capacity, KEPT_VALUES // sum(tap.size for tap in buffers.taps))
    summed = _of_rows(mixed, batch, groups, slice(step))
    for start in range(step, count, step):
        more = _of_rows(mixed, batch, groups, slice(start, start + step))
        summed = [old + new for old, new in zip(summed, more, strict=True)]
    return _Summed(summed)


def _of_rows(mixed: Sequence[bool], batch: Batch, groups: np.ndarray, rows: slice) -> list[Moments]:
    seen = batch.model.observe(rows=rows, keep_maps=any(mixed))
    ends = np.cumsum([tap.shape[0] for tap in batch.model.engine.maps.taps])
    usable = np.isfinite(seen.statistics[0]).all(axis=(1, 2))
    members, found = groups[rows][usable].T.astype(np.float64), []
    for number, statistics in enumerate(np.split(seen.statistics[0, usable].astype(np.float64), ends[:-1], axis=2)):
        means = statistics[:, MEAN]
        if mixed[number]:
            maps = seen.maps[number][0].reshape(len(usable), means.shape[1], -1)
            maps = maps if usable.all() else maps[usable]
            maps -= means[:, :, None].astype(np.float32)  # products about the mean keep their digits in float32
            second = maps @ maps.transpose(0, 2, 1) / maps.shape[2] + means[:, :, None] * means[:, None]
        else:
            second = statistics[:, VARIANCE] + means**2
        found.append(Moments(members.sum(axis=1), members @ means, np.tensordot(members, second, 1)))
    return found
