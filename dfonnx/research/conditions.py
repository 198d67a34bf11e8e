"""The two conditions by which a map of failures sorts mutants into cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dfonnx.errors import SettingsError, suggest
from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space
from dfonnx.study.seeds import Seeds

SIDE = 10  # cells along each condition
# Measured on a mutant's grey levels. Any other condition is a parameter of its mutation.
MEASURES: dict[str, Callable[..., np.ndarray]] = {"lightness": np.mean, "variation": np.std}
PREFERRED = ("rotate", "brightness", "contrast")
MEASURED_SEEDS = 1000
AT_ONCE = 32  # images that are rendered together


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
