"""What a fuzzing strategy is. The search calls `propose` and `learn` once a round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.commands.fuzz.options import FuzzSettings
from dfonnx.commands.fuzz.result import FailureMap
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations import keyed
from dfonnx.mutations.space import Space
from dfonnx.study.seeds import Seeds

QUERIES_PER_SEED = 5


@dataclass(frozen=True)
class SearchState:
    """What a strategy may look at. The search keeps the two arrays up to date."""

    seeds: Seeds
    space: Space
    settings: FuzzSettings
    budget: int
    tries: np.ndarray
    broken: np.ndarray

    def fewest_tries(self, count: int) -> np.ndarray:
        """The unbroken seeds whose turn it is."""
        return self.best(-self.tries, count)

    def best(self, priority: np.ndarray, count: int, among: np.ndarray | bool = True) -> np.ndarray:
        unbroken = np.flatnonzero(~self.broken & among)
        return np.sort(unbroken[np.argsort(-priority[unbroken], kind="stable")[:count]])

    def weighted(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Unbroken seeds, drawn without replacement."""
        chance = keyed.uniform(self.space.seed, "turn", self.seeds.index, int(self.tries.sum()))[:, 0]
        return self.best(np.log(chance) / weights, count)

    def draw(self, seeds: np.ndarray) -> np.ndarray:
        return self.space.draw(self.seeds.index[seeds], self.tries[seeds])

    def step_from(self, kept: np.ndarray, seeds: np.ndarray, reach: float = 1.0) -> np.ndarray:
        """A step from each seed's kept point, or a fresh draw where it has none."""
        stepped = self.space.nudge(kept[seeds], self.seeds.index[seeds], self.tries[seeds], reach)
        return np.where(kept[seeds].any(axis=1, keepdims=True), stepped, self.draw(seeds))


@dataclass(frozen=True)
class Feedback:
    """What came of each proposal."""

    margin: np.ndarray
    flipped: np.ndarray  # the answer changed, if only by a tie
    maps: np.ndarray  # a column for each map of the strategy's layers


class Strategy:
    """All that it has learnt must lie in attributes that are arrays, which a checkpoint saves."""

    uses_features = False  # the seeds' points in feature-map space
    makes_pixels = False  # it proposes images, and not points within the bounds
    contrast = False  # replies hold each map's distance from the seed's, and not its mean
    cost = 1  # queries for each proposal
    layers: Sequence[Layer] = ()  # whose maps the replies describe

    def __init__(self, state: SearchState) -> None:
        self.state = state

    @classmethod
    def allowance(cls) -> int:
        """The default number of queries for each seed."""
        return QUERIES_PER_SEED

    @property
    def exhausted(self) -> bool:
        """It has nothing left to propose, though some seeds are unbroken."""
        return False

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` different unbroken seeds, and a point for each. It changes nothing: a round may be cut."""
        raise NotImplementedError

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        """Called once the round is complete."""

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """From a checkpoint's arrays, by their attributes' names."""
        for name, own in vars(self).copy().items():
            if isinstance(own, np.ndarray):
                setattr(self, name, saved[name])

    def coverage(self) -> dict[str, float]:
        """By criterion: what its mutants cover, with the seed images as the reference."""
        return {}

    def failure_map(self, *, sample: bool) -> FailureMap | None:
        """Where it found failures. `sample` allows it further runs of the model, for their rates."""
        return None


class Random(Strategy):
    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = self.state.fewest_tries(count)
        return seeds, self.state.draw(seeds)


class Corners(Random):
    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds, points = super().propose(count)
        return seeds, self.state.space.to_corners(points)
