"""The clusters on which the model does much worse than their classes predict (docs/methods.md, "Slices")."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.commands.slices.clusters import CORE, IMAGES_A_CLUSTER, Kind, clustered, grown, standardised, whitened

FEWEST_IMAGES = 100
SUSPECTS, SUSPECT = 32, 2.0  # how many clusters are grown, and from how many standard errors
APART, APART_IN_CLASS, FAR_APART = 6.0, 5.5, 7.5  # the gap from which a group is a kind of its own
# What the other half must show, in standard errors and as the loss beyond what the classes predict. Images that are
# merely ambiguous cluster too, so a group that is no kind of its own needs far more.
FOR_A_KIND, FOR_OTHERS = (2.5, 0.1), (7.0, 0.35)
IN_ALL = 4.5  # standard errors, on both halves together
CORE_IN_CLASS = 0.85  # within a class, its ambiguous images lie on the way
MOSTLY, OVERLAP = 0.45, 0.3
MOST = 12


@dataclass(frozen=True, eq=False)
class Found:
    members: np.ndarray  # true for each row in it
    block: int
    is_kind: bool
    is_clear: bool = False  # its gap is as wide as a camera's


class Finder:
    """`losses` has a number for each image, and `is_finding` marks the half that may choose the slices.

    The columns of `looks` are the `blocks` of each layer's means, and then what only tells cameras apart.
    """

    def __init__(
        self,
        looks: np.ndarray,
        blocks: Sequence[slice],
        losses: np.ndarray,
        classes: np.ndarray,
        is_finding: np.ndarray,
    ) -> None:
        self.blocks, self.classes, self.is_finding = blocks, classes, is_finding
        self.values = standardised(looks, classes)
        self.fitted = np.random.default_rng(0).permutation(np.flatnonzero(is_finding))
        counts = np.bincount(classes)
        is_large = counts >= IMAGES_A_CLUSTER
        self.expected = np.where(is_large, np.bincount(classes, losses) / np.maximum(counts, 1), losses.mean())[classes]
        self.excess = losses - self.expected
        # Half is the class's own, because a class without mistakes would make a single one look certain.
        by_class = np.bincount(classes, self.excess**2) / np.maximum(counts, 1)
        self.variance = (np.where(is_large, by_class, self.excess.var())[classes] + self.excess.var()) / 2
        self._spaces: dict[int | None, np.ndarray] = {}

    def slices(self) -> list[Found]:
        """The one that explains most of the loss first."""
        suspects = sorted(self._clusters(), key=lambda each: -self._score(each.members & self.is_finding))[:SUSPECTS]
        suspects = [each for each in suspects if self._score(each.members & self.is_finding) >= SUSPECT]
        drawn = sorted(map(self._redrawn, suspects), key=self._rank)
        kept: list[Found] = []
        for found in filter(self._is_confirmed, drawn):
            if all(_overlap(found.members, other.members) < OVERLAP for other in kept):
                kept = self._joined(kept, found)
        return sorted(kept, key=lambda each: -self.excess[each.members].sum())[:MOST]

    def _score(self, members: np.ndarray) -> float:
        return float(self.excess[members].sum() / np.sqrt(self.variance[members].sum() + 1e-12))

    def _clusters(self) -> Iterator[Found]:
        for number, block in enumerate(self.blocks):
            clusters = clustered(np.ascontiguousarray(self.values[:, block]), self.fitted)
            yield from (Found(clusters == each, number, False) for each in np.unique(clusters))
        self._spaces[None] = whitened(self.values, self.fitted)  # here a faint change to many layers stands out
        clusters = clustered(self._spaces[None], self.fitted)
        for members in (clusters == each for each in np.unique(clusters)):
            shifts = np.square(self.values[members].mean(axis=0))
            yield Found(members, int(np.argmax([shifts[block].mean() for block in self.blocks])), False)

    def _redrawn(self, found: Found) -> Found:
        """As a kind among all images, and then within its main class, if it has one."""
        if (kind := self._grown(found.members)) and kind.gap >= APART:
            found = Found(self._suffering(kind.members), found.block, True, kind.gap >= FAR_APART)
        counts = np.bincount(self.classes[found.members & self.is_finding], minlength=1)
        main = int(counts.argmax())
        least = np.clip(2 * np.mean(self.classes == main), MOSTLY, 0.9) * counts.sum()
        if counts[main] >= least and self.classes.any() and (kind := self._grown(found.members, main)):
            return Found(kind.members, found.block, kind.gap >= APART_IN_CLASS)
        return found

    def _rank(self, found: Found) -> tuple[bool, float]:
        """Of two that overlap, a clear kind wins, and otherwise the one in which the loss is denser."""
        own = found.members & self.is_finding
        density = 1 if found.is_clear else np.sqrt(max(self.excess[own].sum() / max(own.sum(), 1), 0))
        return not found.is_clear, -self._score(own) * density

    def _grown(self, seed: np.ndarray, only: int | None = None) -> Kind | None:
        rows = np.ones(len(seed), bool) if only is None else self.classes == only
        if only not in self._spaces:
            fitted = self.fitted if only is None else np.flatnonzero(self.is_finding[rows])
            self._spaces[only] = whitened(
                self.values if only is None else self.values[rows, : self.blocks[-1].stop], fitted
            )
        if not (
            kind := grown(
                self._spaces[only], seed[rows], self.is_finding[rows], CORE if only is None else CORE_IN_CLASS
            )
        ):
            return None
        rows[rows.copy()] = kind.members
        return replace(kind, members=rows)

    def _suffering(self, members: np.ndarray) -> np.ndarray:
        """Without a class that makes up much of it and is not harmed, as the one that a mark stands for."""
        own = members & self.is_finding
        counts, excess = (np.bincount(self.classes[own], each) for each in (None, self.excess[own]))
        spared = np.flatnonzero((counts >= max(IMAGES_A_CLUSTER, own.sum() / 4)) & (excess < 0))
        return np.asarray(members & ~np.isin(self.classes, spared))

    def _is_confirmed(self, found: Found) -> bool:
        fresh, (least, loss) = found.members & ~self.is_finding, FOR_A_KIND if found.is_kind else FOR_OTHERS
        if fresh.sum() < IMAGES_A_CLUSTER / 2 or self._score(found.members) < IN_ALL:
            return False
        return self._score(fresh) >= least and bool(self.excess[fresh].mean() >= loss)

    def _joined(self, kept: list[Found], found: Found) -> list[Found]:
        """One camera may show in two ways, on bright and on dark objects. Together they are still one kind."""
        for other in kept if found.is_kind else ():
            both = other.is_kind and self._grown(found.members | other.members)
            if both and both.gap >= APART and min(both.members[each.members].mean() for each in (found, other)) > 0.7:
                whole = replace(other, members=self._suffering(both.members))
                if self._are_alike(found.members, other.members) and self._is_confirmed(whole):
                    return [whole if each is other else each for each in kept]
        return [*kept, found]

    def _are_alike(self, first: np.ndarray, second: np.ndarray) -> bool:
        one, other = (self._spaces[None][each].mean(axis=0) for each in (first, second))
        return bool(one @ other > 0.3 * np.linalg.norm(one) * np.linalg.norm(other))


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    return float((first & second).sum() / min(first.sum(), second.sum()))
