"""Neuron path coverage (NPC, Xie et al.), adapted to feature maps: which routes to a decision are tested?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from dfonnx.commands.coverage.units import Scorer, UnitProfile, share_of_cells
from dfonnx.graph.layers import spans

# The published values for MNIST.
ALPHA = 0.8  # the share of a layer's positive relevance that a path holds
BETA = 0.8  # the share of a group's paths that a map must be on, to be on its abstract path
GROUPS = 4  # of each class
SNPC_BUCKETS, ANPC_BUCKETS = 100, 200


@dataclass(frozen=True)
class Group:
    """Reference inputs of one predicted class whose paths are alike."""

    members: np.ndarray
    path: np.ndarray  # its abstract path


def snpc(profile: UnitProfile) -> Scorer:
    """By structure: how alike each input's path is to each of its class's, in each layer."""
    layers = spans(profile.layers)
    paths = paths_of(profile.tested_relevance, layers)
    cells = np.full((len(paths), GROUPS, len(layers)), -1)
    for label, rows, groups in _by_class(profile):
        for number, group in enumerate(groups):
            shared, either = _overlap(paths[rows], group.path, layers)
            buckets = np.minimum(SNPC_BUCKETS * shared // either, SNPC_BUCKETS - 1)
            cells[rows, number] = _cell(label, number, buckets, SNPC_BUCKETS)
    return share_of_cells("snpc", cells, _cell_count(profile, SNPC_BUCKETS))


def anpc(profile: UnitProfile) -> Scorer:
    """By activation: how far each input lies from the nearest member of the group with the most alike path."""
    layers = spans(profile.layers)
    paths = paths_of(profile.tested_relevance, layers)
    known, tested, classes = profile.known_units.means, profile.tested_units.means, list(_by_class(profile))
    bounds = _bounds(known, [group for *_, groups in classes for group in groups], layers)
    cells = np.full((len(paths), len(layers)), -1)
    for label, rows, groups in classes:
        likeness = [np.divide(*_overlap(paths[rows], group.path, layers)).mean(axis=1) for group in groups]
        for number, group in enumerate(groups):
            own = rows[np.argmax(likeness, axis=0) == number]
            nearest = np.stack([each.min(axis=1) for each in _distances(tested[own], known, group, layers)], axis=1)
            buckets = np.minimum(ANPC_BUCKETS * nearest / bounds, ANPC_BUCKETS - 1).astype(int)
            cells[own] = _cell(label, number, buckets, ANPC_BUCKETS)
    return share_of_cells("anpc", cells, _cell_count(profile, ANPC_BUCKETS))


def paths_of(relevance: np.ndarray, layers: Sequence[slice]) -> np.ndarray:
    """[input, map]: whether the map is among the fewest that hold ALPHA of their layer's positive relevance."""
    paths = np.zeros(relevance.shape, bool)
    for layer in layers:
        order = np.argsort(-relevance[:, layer], axis=1, kind="stable")
        shares = np.take_along_axis(relevance[:, layer], order, axis=1).clip(min=0).astype(np.float64)
        before = shares.cumsum(axis=1) - shares
        np.put_along_axis(paths[:, layer], order, before < ALPHA * shares.sum(axis=1, keepdims=True), axis=1)
    return paths


def groups_of(paths: np.ndarray, members: np.ndarray) -> list[Group]:
    """Of these rows of the paths. There are fewer than GROUPS where too few of them differ."""
    from sklearn.cluster import KMeans

    own = paths[members]
    count = min(GROUPS, len({path.tobytes() for path in own}))
    labels = KMeans(count, n_init=3, random_state=0).fit_predict(own.astype(np.float32))
    return [Group(members[labels == each], own[labels == each].mean(axis=0) >= BETA) for each in np.unique(labels)]


def _by_class(profile: UnitProfile) -> Iterator[tuple[int, np.ndarray, list[Group]]]:
    """Each class that is predicted on the reference, its tested rows and its groups."""
    paths, known = paths_of(profile.known_relevance, spans(profile.layers)), profile.known_units.classes
    tested = profile.tested_units.classes
    if strangers := int(((tested >= 0) & ~np.isin(tested, known)).sum()):
        profile.study.warn(
            f"{strangers:,} images are of classes that the model predicts for none of the reference's, so they cover "
            "no path. Give a --reference with every class."
        )
    for label in np.unique(known[known >= 0]).tolist():
        yield label, np.flatnonzero(tested == label), groups_of(paths, np.flatnonzero(known == label))


def _overlap(paths: np.ndarray, path: np.ndarray, layers: Sequence[slice]) -> tuple[np.ndarray, np.ndarray]:
    """[input, layer]: the two terms of the Jaccard similarity. Two empty paths are alike."""
    starts = [layer.start for layer in layers]
    shared, either = (np.add.reduceat(maps, starts, axis=1, dtype=int) for maps in (paths & path, paths | path))
    return np.where(either, shared, 1), np.maximum(either, 1)


def _distances(points: np.ndarray, known: np.ndarray, group: Group, layers: Sequence[slice]) -> Iterator[np.ndarray]:
    """For each layer, [point, member], over the units of the group's abstract path."""
    for layer in layers:
        units = layer.start + np.flatnonzero(group.path[layer])
        yield cdist(points[:, units], known[np.ix_(group.members, units)])


def _bounds(known: np.ndarray, groups: Sequence[Group], layers: Sequence[slice]) -> np.ndarray:
    """Where each layer's buckets end: twice the 99th percentile of a member's distance from the nearest other."""
    usual = [
        np.stack([np.partition(each, 1)[:, 1] for each in _distances(known[group.members], known, group, layers)], 1)
        for group in groups
        if len(group.members) > 1
    ]
    bounds = 2 * np.quantile(np.concatenate(usual), 0.99, axis=0) if usual else np.zeros(len(layers))
    return np.where(bounds > 0, bounds, 1)


def _cell(label: int, group: int, buckets: np.ndarray, count: int) -> np.ndarray:
    """From [input, layer] buckets, of which there are `count`."""
    layers = buckets.shape[1]
    return np.asarray(((label * GROUPS + group) * layers + np.arange(layers)) * count + buckets)


def _cell_count(profile: UnitProfile, buckets: int) -> int:
    return profile.study.task.class_count * GROUPS * len(profile.layers) * buckets
