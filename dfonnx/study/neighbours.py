"""Inputs as points in feature-map space, and their nearest neighbours."""

import functools
import math

import numpy as np

from dfonnx.mutations import keyed
from dfonnx.runtime.batches import Batch
from dfonnx.tasks.predictions import Predictions
from dfonnx_kernels.nearest import top_columns
from dfonnx_kernels.statistics import MEAN

MEANS_FROM = 32  # with fewer maps than this, their means say too little
MOST_FEATURES = 512
MOST_ANCHORS = 10_000  # neighbours are sought among this many, so the cost is linear in the pool


def observe_features(batch: Batch, most: int = MOST_FEATURES) -> tuple[Predictions, np.ndarray]:
    """The clean predictions and each input's point, from sources that watch one layer (`Study.watching`)."""
    few = 0 < batch.watched.engine.maps.map_count < MEANS_FROM
    clean, seen = batch.observe_clean(keep_maps=few)
    features = _pooled(seen.maps[0][0]) if few else seen.statistics[0, :, MEAN]
    features = np.nan_to_num(features, posinf=0, neginf=0)
    return clean, features @ _projection(features.shape[1], most) if features.shape[1] > most else features


def directions(features: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
    """Centred and of length one, so that a dot product is a cosine."""
    centred = features - (features.mean(axis=0, dtype=np.float64) if centre is None else centre).astype(np.float32)
    centred /= np.maximum(np.sqrt(np.einsum("ij,ij->i", centred, centred)), 1e-12)[:, None]
    return centred


def nearest(points: np.ndarray, count: int, among: np.ndarray | None = None) -> np.ndarray:
    """For each of the `directions`, the rows of its nearest in `among` or else among the others, nearest first."""
    pool = points if among is None else among
    anchors = keyed.sample(0, "anchors", np.arange(len(pool)), MOST_ANCHORS)
    count = min(count, len(anchors) - (among is None))
    place = np.full(len(pool), -1)
    place[anchors] = np.arange(len(anchors))
    targets, found = pool[anchors].T.copy(), np.empty((len(points), count), np.int32)
    for start in range(0, len(points) if count else 0, 128):
        part = slice(start, start + 128)
        similarity = points[part] @ targets
        if among is None:
            rows = np.flatnonzero(place[part] >= 0)
            similarity[rows, place[part][rows]] = -np.inf
        top_columns(similarity, found[part])
    return anchors.astype(np.int32)[found]


def _pooled(maps: np.ndarray) -> np.ndarray:
    """The maps themselves, averaged over blocks where they are large."""
    side = max(1, int((MOST_FEATURES / maps.shape[1]) ** (1 / max(maps.ndim - 2, 1))))
    for axis in range(2, maps.ndim):
        if maps.shape[axis] > 2 * side:
            maps = np.add.reduceat(maps, np.arange(side) * maps.shape[axis] // side, axis=axis)
    return maps.reshape(len(maps), -1)


@functools.cache
def _projection(features: int, most: int) -> np.ndarray:
    return (np.random.default_rng(0).standard_normal((features, most)) / math.sqrt(most)).astype(np.float32)
