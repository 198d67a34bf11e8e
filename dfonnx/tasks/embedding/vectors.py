"""Cosines and nearest neighbours. Each vector has length 1, or is all zeros where the model gave no usable one."""

import numpy as np

BLOCK = 1 << 22  # cosines that are held at a time


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row. A missing vector has -1 with anything."""
    # Unlike a dot product, this is exactly 1 for equal vectors.
    values = 1 - np.square(first.astype(np.float64) - second).sum(axis=1) / 2
    return np.where(first.any(axis=1) & second.any(axis=1), np.maximum(values, -1), -1)


def nearest(vectors: np.ndarray, count: int) -> np.ndarray:
    """[image, count]: each one's nearest others, in no order. -1 stands where there is none."""
    found, usable = np.full((len(vectors), count), -1), np.flatnonzero(vectors.any(axis=1))
    count = min(count, len(usable) - 1)
    if count < 1:
        return found
    # Vectors that lie close together differ only in the last digits of their products, unless they are centred.
    pool = vectors[usable] - vectors[usable].mean(axis=0)
    halves, step = np.square(pool).sum(axis=1) / 2, max(1, BLOCK // len(pool))
    for start in range(0, len(pool), step):
        rows = np.arange(start, min(start + step, len(pool)))
        distances = halves - pool[rows] @ pool.T
        distances[np.arange(len(rows)), rows] = np.inf
        best = distances.argmin(axis=1)[:, None] if count == 1 else np.argpartition(distances, count - 1)[:, :count]
        found[usable[rows], :count] = usable[best]
    return found


def matches(vectors: np.ndarray, identities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each image's nearest other has its identity, and whether any other has."""
    other = nearest(vectors, 1)[:, 0]
    return (other >= 0) & (identities[other] == identities), np.bincount(identities)[identities] > 1
