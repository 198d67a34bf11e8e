"""Importance-driven coverage (DeepImportance, Gerasimou et al.), adapted to the maps of the feature layer."""

import math

import numpy as np

from dfonnx.commands.coverage.result import Combination, ImportantMap
from dfonnx.commands.coverage.units import REFERENCE_IMAGES, Scorer, UnitProfile, Units, share_of_cells
from dfonnx.errors import DataError
from dfonnx.mutations import keyed

IMPORTANT = 6
RELEVANCE_IMAGES = 1000
CLUSTERS = (2, 3, 4)
FEWEST_VALUES = 10  # to be clustered


def idc(profile: UnitProfile) -> Scorer:
    """The share of the combinations of the most relevant maps' levels that some input has."""
    study, relevance = profile.study, profile.relevance
    layer = (study.subject.feature_layers or profile.layers)[-1]
    known, tested = profile.units(profile.reference, [layer]), profile.units(study.data, [layer])
    drawn = keyed.shuffled(study.settings.seed, "importance", np.flatnonzero(known.finite))
    rows = np.sort(drawn[:RELEVANCE_IMAGES])
    sums = relevance.of(profile.reference, known.index[rows], known.classes[rows], [layer]).sum(axis=0, dtype=float)
    channels = np.argsort(-sums, kind="stable")[:IMPORTANT].tolist()
    maps = [ImportantMap(layer.index, each, levels(known.means[drawn[:REFERENCE_IMAGES], each])) for each in channels]
    sizes, cells = [len(each.levels) for each in maps], _cells(maps, tested)
    if max(sizes) == 1:  # any one image would cover everything
        raise DataError(
            f"idc finds no levels: the maps of layer {layer.index} vary on under {FEWEST_VALUES} images of "
            f"{profile.reference.name}. Give a larger --reference."
        )
    usual, firsts, counts = np.unique(_cells(maps, known), return_index=True, return_counts=True)
    missing = [
        Combination(
            [int(level) for level in np.unravel_index(usual[row], sizes)],
            int(counts[row]),
            profile.reference.id(int(known.index[firsts[row]])),
        )
        for row in np.argsort(-counts, kind="stable")
        if usual[row] >= 0 and usual[row] not in cells
    ]
    return share_of_cells("idc", cells, math.prod(sizes), important_maps=maps, missing_combinations=missing)


def levels(values: np.ndarray) -> list[float]:
    """The centres, lowest first, of the k-means clustering with the best silhouette."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    points = values[values != 0].astype(np.float64)[:, None]  # a silent map would get a cluster of zeros
    counts = [count for count in CLUSTERS if count <= len(np.unique(points))]
    if len(points) < FEWEST_VALUES or not counts:
        return [float(values.mean())]
    fits = [KMeans(count, n_init=3, random_state=0).fit(points) for count in counts]
    best = max(fits, key=lambda fit: silhouette_score(points, fit.labels_))
    return sorted(best.cluster_centers_[:, 0].tolist())


def _cells(maps: list[ImportantMap], units: Units) -> np.ndarray:
    nearest = [np.abs(units.means[:, [each.channel]] - each.levels).argmin(axis=1) for each in maps]
    return np.where(units.finite, np.ravel_multi_index(nearest, [len(each.levels) for each in maps]), -1)
