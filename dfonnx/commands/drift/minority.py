"""A change to some of the images, and images like none of the reference (docs/methods.md, "A minority's drift")."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy
from scipy.special import bdtrc

from dfonnx.commands.slices.clusters import clustered, grown, standardised, whitened
from dfonnx.commands.slices.finding import APART
from dfonnx.commands.slices.survey import Surveyed
from dfonnx.data.dataset import Dataset
from dfonnx.graph.finders.finder import Layer
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import Batch
from dfonnx.study.neighbours import directions
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import HasClasses

MOST_KNOWN, MOST_NEW = 2000, 10_000  # images
LEVEL = 0.005  # for all the clusters of each of the two ways to make them
FEWEST, RARER = 8, 4.0  # a group's images, and how many times rarer they must be in the reference
FEWEST_OF_CLASS = 20
UNUSUAL, MOST_UNUSUAL, COMPANY = 1 / 6, 1000, 30  # the images that lie furthest from that many others
NEAR = 3  # an image's distance from the reference is that from so many of its images
ALONE, IN_A_GROUP = 0.998, 0.9  # the share of the reference's own images that lie nearer than an outlier


@dataclass(frozen=True)
class Crowd:
    """More images than the test of means reads, with fewer maps of each, from all depths."""

    index: np.ndarray
    digests: np.ndarray
    classes: np.ndarray  # what the model sees most in each
    looks: np.ndarray


def surveyed_for_drift(layers: Sequence[Layer]) -> Surveyed:
    return Surveyed.among(layers, 8, 48)


def take_crowd(study: Study[Settings], data: Dataset, indices: np.ndarray) -> Crowd:
    surveyed = surveyed_for_drift(study.subject.layers)
    sources = study.sources(surveyed.layers, data)
    return study.executor.run(partial(_crowd, surveyed), sources, np.sort(indices), step="Looking for new kinds")


class Minority:
    """Both sides are clustered together. A cluster that is far more new than its classes explain is a group."""

    def __init__(self, known: Crowd, new: Crowd, blocks: Sequence[slice]) -> None:
        self.known, self.new, self.blocks = known, new, blocks
        self.is_new = np.arange(len(known.index) + len(new.index)) >= len(known.index)
        classes = np.concatenate([known.classes, new.classes]) + 1
        self.classes = np.where(np.bincount(classes)[classes] >= FEWEST_OF_CLASS, classes, 0)
        self.chances = (np.bincount(self.classes, self.is_new) / np.maximum(np.bincount(self.classes), 1))[self.classes]
        self.looks = np.vstack([known.looks, new.looks]).astype(np.float32)
        firsts = np.unique(new.digests, return_index=True)[1] + len(known.index)
        self.counts = ~self.is_new | np.isin(np.arange(len(self.is_new)), firsts)  # copies of an image count once

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """Each one's rows of the new crowd, the largest first. None where most of the images changed."""
        order = np.random.default_rng(0).permutation(len(self.looks))
        groups: list[np.ndarray] = []
        for members, is_exact in sorted(
            [*self._among_all(order), *self._among_unusual(order)], key=lambda each: -each[1]
        ):
            taken = np.any([np.zeros_like(members), *groups], axis=0)
            partner = next((each for each in groups if (each & members).sum() >= members.sum() / 5), None)
            if partner is None:
                groups.append(members & ~taken)
            elif is_exact:
                partner |= members & ~taken
        rows = [own for each in groups if len(own := np.flatnonzero(each[self.is_new])) >= FEWEST]
        return sorted(rows, key=len, reverse=True) if sum(map(len, rows)) < len(self.new.index) / 2 else []

    def outliers(self) -> np.ndarray:
        """Rows of the new crowd, the furthest first."""
        values, known, reach = standardised(self.looks), np.flatnonzero(~self.is_new), []
        for space in (values, _directions(values), _directions(self.looks[:, self.blocks[-1]])):
            distances = _distances(space, known, NEAR)
            middle, far = np.quantile(distances[known], (0.5, 0.99))
            reach.append((distances - middle) / (far - middle + 1e-6))
        furthest = np.max(reach, axis=0)
        own, (alone, in_a_group) = furthest[self.is_new], np.quantile(furthest[known], (ALONE, IN_A_GROUP))
        is_grouped = np.isin(np.arange(len(own)), np.concatenate([[], *self.groups]))
        order = np.argsort(-own, kind="stable")
        return np.asarray(order[(own > np.where(is_grouped, in_a_group, max(alone, 1.1)))[order]])

    def _among_all(self, order: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
        """A changed camera. With each group comes whether it has a border of its own."""
        space = whitened(values := standardised(self.looks, self.classes), order)
        spaces = [*(np.ascontiguousarray(values[:, block]) for block in self.blocks), space]
        numbers = [clustered(each, order) for each in spaces]
        clusters = [each == number for each in numbers for number in np.unique(each)]
        is_fitted = np.isin(np.arange(len(order)), order[::2])
        level = LEVEL / (2 * len(clusters))  # a cluster is tested as it is, and again as it has grown
        for members in sorted(clusters, key=self._chance)[:16]:
            if (kind := grown(space, members, is_fitted)) and kind.gap >= APART and self._chance(kind.members) < level:
                yield kind.members, True
            elif self._chance(members) < level:
                yield members, False

    def _among_unusual(self, order: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
        """New things lie thinly scattered, in groups too small for k-means. So every branch of a tree is tested."""
        values, branches = standardised(self.looks), []
        for space in (values[:, self.blocks[-1]], values):
            loneliest = np.argsort(-_distances(space, order[: 3 * MOST_UNUSUAL], COMPANY), kind="stable")
            rows = loneliest[: min(int(UNUSUAL * len(order)), MOST_UNUSUAL)]
            nodes = scipy.cluster.hierarchy.to_tree(
                scipy.cluster.hierarchy.linkage(_directions(space[rows]), "ward"), rd=True
            )[1]
            branches += [rows[node.pre_order()] for node in nodes if node.count >= FEWEST + 2]
        groups = [np.isin(np.arange(len(order)), rows) for rows in branches]
        for members in sorted(groups, key=self._chance):
            if self._chance(members) < LEVEL / len(groups):
                yield members, False

    def _chance(self, members: np.ndarray) -> float:
        """That so many of them would be new if nothing had changed. 1 unless the reference hardly has them."""
        members = members & self.counts
        count, new = int(members.sum()), int((members & self.is_new).sum())
        usual = float(self.chances[members].mean()) if count else 1.0
        if new < FEWEST or new * (1 - usual) < RARER * (count - new) * usual:
            return 1.0
        return float(bdtrc(new - 1, count, usual))


def _distances(rows: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Each row's mean distance from its `count` nearest `among` the rows, itself left out."""
    others, found, count = rows[among], [], min(count, len(among) - 1)
    for part in np.array_split(np.arange(len(rows)), 1 + len(rows) // 1024):
        squares = np.square(others).sum(axis=1) - 2 * rows[part] @ others.T + np.square(rows[part]).sum(axis=1)[:, None]
        squares[part[:, None] == among] = np.inf
        found.append(np.sqrt(np.maximum(np.partition(squares, count, axis=1)[:, :count], 0)).mean(axis=1))
    return np.concatenate(found)


def _directions(rows: np.ndarray) -> np.ndarray:
    return directions(rows, centre=np.zeros(1))


def _crowd(surveyed: Surveyed, batch: Batch) -> Crowd:
    task, seen = batch.model.task, batch.model.observe()
    contents = task.contents(seen.predictions[0]) if isinstance(task, HasClasses) else np.zeros((len(batch.indices), 1))
    looks = np.clip(surveyed.looks_of(seen.statistics[0]), -6e4, 6e4).astype(np.float16)  # to keep a profile small
    return Crowd(batch.indices, batch.model.digests, contents.argmax(axis=1), looks)
