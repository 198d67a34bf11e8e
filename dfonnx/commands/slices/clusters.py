"""Groups of images that lie together in some layer (docs/methods.md, "Slices")."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy

CLUSTERS, IMAGES_A_CLUSTER = 25, 12
MOST_FITTED = 4000  # images that shape the clusters
DIRECTIONS, IMAGES_A_DIRECTION = 96, 12
RIDGE, OUTLIER = 0.02, 12.0
ROUNDS, FEWEST = 4, 5
CORE = 0.65  # of the way from the others' centre to the group's, from which an image belongs to it


def standardised(means: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
    """Each map in units of its spread, less the mean of the image's class where that has enough images."""
    deviations = means.std(axis=0, dtype=np.float64)
    values = means - means.mean(axis=0, dtype=np.float64).astype(np.float32)
    values /= (deviations + 0.02 * np.median(deviations) + 1e-12).astype(np.float32)
    np.clip(values, -OUTLIER, OUTLIER, out=values)
    if classes is not None:
        for number in np.flatnonzero(np.bincount(classes) >= IMAGES_A_CLUSTER):
            values[classes == number] -= values[classes == number].mean(axis=0)
    return values


def clustered(values: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Each row's cluster. Only the `fitted` rows shape them."""
    rows = values[fitted[:MOST_FITTED]]
    count = min(CLUSTERS, len(np.unique(rows @ np.arange(1, rows.shape[1] + 1))) // IMAGES_A_CLUSTER)
    if count < 2:
        return np.zeros(len(values), int)
    with warnings.catch_warnings(action="ignore"):  # about an empty cluster
        centres = scipy.cluster.vq.kmeans2(rows, count, iter=12, minit="++", seed=0, check_finite=False)[0]
    return np.asarray(scipy.cluster.vq.vq(values, centres, check_finite=False)[0])


def whitened(values: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Along the main directions of the `fitted` rows, each with a spread of 1."""
    rows = values[fitted[:MOST_FITTED]]
    rows = rows - (centre := rows.mean(axis=0))
    count, is_wide = int(np.clip(len(rows) // IMAGES_A_DIRECTION, 1, DIRECTIONS)), rows.shape[1] > len(rows)
    squares, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    squares, vectors = np.maximum(squares[-count:], 1e-6), vectors[:, -count:]
    matrix = (rows.T @ vectors / np.sqrt(squares) if is_wide else vectors) / np.sqrt(squares / len(rows) + RIDGE)
    return np.asarray(values @ matrix - centre @ matrix)


@dataclass(frozen=True, eq=False)
class Kind:
    """A group with a border of its own."""

    members: np.ndarray  # true for each row in it
    gap: float  # between its centre and the others', in their standard deviations


def grown(values: np.ndarray, seed: np.ndarray, is_fitted: np.ndarray, core: float = CORE) -> Kind | None:
    """What a cluster becomes when its border is drawn again and again, between two Gaussians.

    A kind of image, such as a camera's, gathers its members from all layers, and keeps a wide gap. A mere tail of the
    others keeps a narrow one. `values` are whitened, and the gap is measured on the rows that are not fitted.
    """
    members = seed
    for _ in range(ROUNDS):
        inside, outside = members & is_fitted, ~members & is_fitted
        if not FEWEST <= inside.sum() <= outside.sum():
            return None
        places = values @ (values[inside].mean(axis=0) - values[outside].mean(axis=0))
        own, others = places[inside].mean(), places[outside].mean()
        variance = np.square(places - np.where(members, own, others))[is_fitted].mean()
        border = (own + others) / 2 + variance / max(own - others, 1e-9) * np.log(outside.sum() / inside.sum())
        members = places > border
    inside, outside = places[members & ~is_fitted], places[~members & ~is_fitted]
    if min(len(inside), len(outside)) < FEWEST:
        return None
    gap = (inside.mean() - outside.mean()) / (outside.std() + 1e-9)
    return Kind(places > max(border, others + core * (own - others)), float(gap))
