"""An adaptation of DeepHyperion (Zohdinasab and others) to bounded parameters: MAP-Elites over two conditions.

Each cell's occupant is the mutant with the lowest margin that has fallen into it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from dfonnx.commands.fuzz.result import Condition, ConditionCell, FailureMap, Occupant
from dfonnx.commands.fuzz.strategy import Feedback, SearchState, Strategy
from dfonnx.data.images.pictures import thumbnail
from dfonnx.errors import SettingsError, suggest
from dfonnx.mutations import keyed
from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space
from dfonnx.runtime.batches import Batch
from dfonnx.study.seeds import CLEAR, Judge, Seeds

SIDE = 10  # cells along each condition
CELLS = SIDE * SIDE
PLACED = 800  # random mutants that start the map, unless that is over a quarter of the budget
REACH = 0.5  # of a child's step from its parent, as a share of each parameter's limit
MOST_SAMPLES = 5000
SAMPLE_DRAWS = 1 << 32  # the samples' draws are numbered from here, apart from the search's
EMPTY = -1

# Measured on a mutant's grey levels. Any other condition is a parameter of its mutation.
MEASURES: dict[str, Callable[..., np.ndarray]] = {"lightness": np.mean, "variation": np.std}
PREFERRED = ("rotate", "brightness", "contrast")
MEASURED_SEEDS = 1000
AT_ONCE = 32  # images that are rendered together


class Hyperion(Strategy):
    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self.conditions = Conditions(state.seeds, state.space, state.settings.conditions)
        state.seeds.study.recorder.resolved["conditions"] = self.conditions.names
        self.queries = np.zeros(CELLS, int)
        # Each cell's occupant.
        self.seeds, self.draws = np.full(CELLS, EMPTY), np.zeros(CELLS, int)
        self.points, self.margins = np.zeros((CELLS, state.space.size)), np.zeros(CELLS)

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        state, spent = self.state, int(self.queries.sum())
        seeds = state.fewest_tries(count)
        if spent < min(PLACED, state.budget / 4):
            return seeds, state.draw(seeds)
        filled = np.flatnonzero(self.seeds != EMPTY)
        chance = keyed.uniform(state.space.seed, "parent", np.arange(len(seeds)), spent)[:, 0]
        parents = filled[(chance * len(filled)).astype(int)]
        # A seed is tried once a round, and never after it broke. Then the child is made of another, whose turn it is.
        own = self.seeds[parents]
        keeps = ~state.broken[own] & np.isin(np.arange(len(own)), np.unique(own, return_index=True)[1])
        own[~keeps] = np.setdiff1d(seeds, own[keeps])[: (~keeps).sum()]
        return own, state.space.nudge(self.points[parents], state.seeds.index[own], state.tries[own], REACH)

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        state = self.state
        draws = state.tries[seeds] - 1
        cells = self.conditions.cells(seeds, state.space.mutants(points, state.seeds.index[seeds], draws))
        self.queries += np.bincount(cells, minlength=CELLS)
        for row, (cell, margin) in enumerate(zip(cells, reply.margin, strict=True)):
            if self.seeds[cell] == EMPTY or margin < self.margins[cell]:
                self.seeds[cell], self.draws[cell] = seeds[row], draws[row]
                self.points[cell], self.margins[cell] = points[row], margin

    def failure_map(self, *, sample: bool) -> FailureMap:
        counts, failed = self._sample(min(int(self.queries.sum()), MOST_SAMPLES) if sample else 0)
        cells = [
            ConditionCell(
                *divmod(cell, SIDE),
                queries=int(self.queries[cell]),
                worst=self._occupant(cell),
                samples=int(counts[cell]),
                failed_samples=int(failed[cell]),
                failure_rate=float(failed[cell] / counts[cell]) if counts[cell] else None,
            )
            for cell in np.flatnonzero(self.queries + counts).tolist()
        ]
        conditions = [
            Condition(name, edges.tolist())
            for name, edges in zip(self.conditions.names, self.conditions.edges, strict=True)
        ]
        filled = self.seeds != EMPTY
        return FailureMap(conditions, cells, _sparseness(filled), _sparseness(filled & (self.margins < -CLEAR)))

    def _occupant(self, cell: int) -> Occupant | None:
        if self.seeds[cell] == EMPTY:
            return None
        seeds, margin = self.state.seeds, float(self.margins[cell])
        index = seeds.index[self.seeds[[cell]]]
        mutant = self.state.space.mutants(self.points[[cell]], index, self.draws[cell])
        picture = thumbnail(mutant.render(seeds.pixels(self.seeds[[cell]]))[0])
        return Occupant(
            id=seeds.study.data.id(int(index[0])),
            index=int(index[0]),
            margin=margin,
            failing=margin < -CLEAR,
            mutation=mutant.parameters(0),
            description=mutant.describe(0),
            picture=seeds.study.recorder.attach("pictures/cell-{}-{}.png".format(*divmod(cell, SIDE)), picture),
        )

    def _sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's random mutants, and how many fail. The search's own mutants are no fair sample."""
        if not count:
            return np.zeros(CELLS, int), np.zeros(CELLS, int)
        seeds, space = self.state.seeds, self.state.space
        chosen = np.resize(keyed.shuffled(space.seed, "sample", np.arange(len(seeds))), count)
        draws = SAMPLE_DRAWS + np.arange(count)
        fails = seeds.run(partial(_fails, space), chosen, given={"draw": draws}, step="Sampling failure rates")
        cells = self.conditions.cells(chosen, space.random(seeds.index[chosen], draws))
        return np.bincount(cells, minlength=CELLS), np.bincount(cells[fails], minlength=CELLS)


def _fails(space: Space, batch: Batch) -> np.ndarray:
    return Judge(batch)(space.random(batch.given["input"], batch.given["draw"])).margin < -CLEAR


def _sparseness(marked: np.ndarray) -> float:
    places = np.argwhere(marked.reshape(SIDE, SIDE))
    return float(cdist(places, places, "cityblock").max(axis=1).mean()) if len(places) else 0.0


class Conditions:
    def __init__(self, seeds: Seeds, space: Space, asked: Sequence[str] | None) -> None:
        self.seeds, self.space = seeds, space
        self.parameters = [space.layout.names[column] for column in space.columns]
        self.names = self._checked(asked) if asked else self._default()
        self.edges = np.array([np.linspace(*self._span(name), SIDE + 1) for name in self.names])

    def cells(self, seeds: np.ndarray, mutants: Mutants) -> np.ndarray:
        """Each mutant's cell, counted row by row. The outer cells also take what lies beyond the edges."""
        rows, columns = (
            np.searchsorted(edges[1:-1], self._values(name, seeds, mutants), side="right")
            for name, edges in zip(self.names, self.edges, strict=True)
        )
        return np.asarray(SIDE * rows + columns)

    def _values(self, name: str, seeds: np.ndarray, mutants: Mutants) -> np.ndarray:
        if name not in MEASURES:
            return mutants.rows[:, self.space.layout.names.index(name)]
        parts = (slice(start, start + AT_ONCE) for start in range(0, len(seeds), AT_ONCE))
        images = (mutants[part].render(self.seeds.pixels(seeds[part])) for part in parts)
        return np.concatenate([MEASURES[name](each, axis=(1, 2, 3)) for each in images])

    def _span(self, name: str) -> tuple[float, float]:
        """A parameter's range, or the range of a measure on the seed images."""
        space = self.space
        if name in MEASURES:
            seeds = np.arange(min(len(self.seeds), MEASURED_SEEDS))
            values = self._values(name, seeds, space.unchanged(len(seeds)))
            return float(np.floor(values.min())), float(np.floor(values.max()) + 1)
        operator = space.operators[space.owner[self.parameters.index(name)]]
        ends = (*space.ranges[operator], space.layout.operators[operator].identity)
        return min(ends), max(ends)

    def _default(self) -> list[str]:
        # Where a mutant has only one operator, two parameters would fill only one row and one column.
        usable = self.parameters if self.space.together else []
        preferred = [name for name in PREFERRED if name in usable]
        return list(dict.fromkeys([*preferred, *usable, *MEASURES]))[:2]

    def _checked(self, asked: Sequence[str]) -> list[str]:
        known = [*self.parameters, *MEASURES]
        for name in asked:
            if name not in known:
                raise SettingsError(
                    f"--conditions: '{name}' is neither a parameter of the --operators in use nor a measure of the "
                    f"image. {suggest(name, known)}"
                )
        if len(asked) != 2 or asked[0] == asked[1]:
            raise SettingsError(f"--conditions takes two different names, such as {','.join(self._default())}.")
        return list(asked)
