"""The mutations that some bounds allow.

A search works on points with one coordinate from -1 to 1 for each parameter. At 0 the parameter is off, at 1 it is at
its upper limit, and at -1 at its lower. So no strategy can leave the bounds.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from dfonnx import protocols
from dfonnx.errors import SettingsError, suggest
from dfonnx.mutations import keyed
from dfonnx.mutations.mutants import KEY, Layout, Mutants
from dfonnx.mutations.user_operators import as_entries
from dfonnx.options.operators import GROUPS, OPERATORS, Operator

SEVERITIES = 5


class Space:
    def __init__(
        self,
        bounds: str,
        operators: Sequence[str | protocols.Operator],
        ranges: Mapping[str, Sequence[float]] | None = None,
        seed: int = 0,
    ) -> None:
        """`operators` holds names, groups and users' own operators, which act last, in the order given."""
        self.bounds, self.seed, self.custom = bounds, seed, dict(ranges or {})
        self.together = bounds == "mild"  # otherwise a mutant has one operator
        own = as_entries(entry for entry in operators if not isinstance(entry, str))
        self.layout = Layout([*OPERATORS.values(), *own])
        for name in self.custom:
            self._check_known(name, "--ranges: there")
        self._choose([entry if isinstance(entry, str) else entry.name for entry in operators])

    def _choose(self, names: Sequence[str]) -> None:
        """Set everything that depends on which of the layout's operators are in use."""
        table = self.layout.operators
        wanted = [name for entry in names for name in GROUPS.get(entry, (entry,))]
        for name in wanted:
            self._check_known(name, "There")
        self.ranges = {name: self._range(operator) for name, operator in table.items() if name in wanted}
        self.operators = [name for name, span in self.ranges.items() if set(span) != {table[name].identity}]
        if not self.operators:
            raise SettingsError("--ranges leaves no operator that changes the image. Widen one of them.")
        owners = [table[name] for name in self.operators for _ in table[name].axes]
        self.owner = np.array([self.operators.index(operator.name) for operator in owners])
        self.columns = np.array([column for name in self.operators for column in self.layout.columns(table[name])])
        self.geometric = np.array([operator.geometric for operator in owners])
        identity = self.layout.identity[self.columns]
        low, high = np.array([self.ranges[operator.name] for operator in owners], float).T
        stock = np.array([not self.together and operator.name not in self.custom for operator in owners])
        least = stock * np.array([operator.least for operator in owners])
        self.low, self.high = -1.0 * (low < identity), 1.0 * (high > identity)
        self._near = np.clip([identity - least, identity + least], low, high)
        self._far = np.array([low, high])
        self._precision = 10.0 ** np.array([operator.decimals for operator in owners])
        self._ratio = (identity == 1) & self.together
        self._stepped = stock & np.array([bool(operator.render) for operator in owners])

    @property
    def size(self) -> int:
        return len(self.columns)

    def only(self, operators: Sequence[str]) -> Space:
        """The same bounds for these operators or groups. Its rows have the same columns as this space's."""
        narrowed = copy.copy(self)
        narrowed._choose(operators)
        return narrowed

    def mutants(self, points: np.ndarray, indices: np.ndarray, draws: np.ndarray | int = 0) -> Mutants:
        """The input's index and the draw's number give any noise its key."""
        upward, reach = points > 0, np.minimum(np.abs(points), 1)
        near, far = np.where(upward, *self._near[::-1]), np.where(upward, *self._far[::-1])
        values = near + reach * (far - near)
        ratio, stepped = self._ratio, self._stepped
        values[:, ratio] = near[:, ratio] * (far[:, ratio] / near[:, ratio]) ** reach[:, ratio]
        values[:, stepped] = np.sign(points[:, stepped]) * np.ceil(reach[:, stepped] * SEVERITIES)
        rows = self.layout.unchanged(len(points))
        rows[:, self.columns] = np.where(points == 0, rows[:, self.columns], np.clip(values, *self._far))
        rows[:, KEY] = np.floor(keyed.uniform(self.seed, "key", indices, draws)[:, 0] * 2**32)
        return self.from_rows(rows)

    def from_rows(self, rows: np.ndarray) -> Mutants:
        return Mutants(rows, self.layout)

    def unchanged(self, count: int) -> Mutants:
        return self.from_rows(self.layout.unchanged(count))

    def rounded(self, mutants: Mutants) -> Mutants:
        """With parameters that read well, where that keeps them within the bounds."""
        rows, values = mutants.rows.copy(), mutants.rows[:, self.columns]
        short = np.rint(values * self._precision) / self._precision
        inside = (
            (short >= self._far[0]) & (short <= self._far[1]) & ((short <= self._near[0]) | (short >= self._near[1]))
        )
        inward = np.rint((short - np.sign(short - values) / self._precision) * self._precision) / self._precision
        usable = (inward >= self._far[0]) & (inward <= self._far[1])
        rows[:, self.columns] = np.where(inside | (short == values), short, np.where(usable, inward, values)) + 0.0
        return Mutants(rows, mutants.layout)

    def draw(self, indices: np.ndarray, draws: np.ndarray | int = 0, *, single: bool = False) -> np.ndarray:
        """Points that are uniform within the bounds. With `single`, each has one operator under any bounds."""
        chance = keyed.uniform(self.seed, "mutant", indices, draws, self.size + 1)
        points = self.low + chance[:, 1:] * (self.high - self.low)
        if single or not self.together:
            points *= self.owner == (chance[:, :1] * len(self.operators)).astype(int)
        return points

    def random(self, indices: np.ndarray, draws: np.ndarray | int = 0) -> Mutants:
        return self.mutants(self.draw(indices, draws), indices, draws)

    def to_corners(self, points: np.ndarray) -> np.ndarray:
        """Each active parameter at its nearer limit."""
        corners = np.where(points > (self.low + self.high) / 2, self.high, self.low)
        return corners if self.together else np.sign(points)

    def corners(self, most: int) -> np.ndarray:
        """Every corner, or a random `most` of them."""
        if self.together and 2**self.size <= most:
            return np.array(list(itertools.product(*zip(self.low, self.high, strict=True))))
        found = self.to_corners(self.draw(np.arange(4 * most), 2**40))
        return found[np.sort(np.unique(found, axis=0, return_index=True)[1])[:most]]

    def nudge(self, points: np.ndarray, indices: np.ndarray, draws: np.ndarray, step: float) -> np.ndarray:
        """A random step from each point, of up to `step` in each coordinate."""
        chance = keyed.uniform(self.seed, "nudge", indices, draws, self.size)
        moved = np.clip(points + step * (2 * chance - 1), self.low, self.high)
        return moved if self.together else moved * (self.owner == self.operator_of(points)[:, None])

    def operator_of(self, points: np.ndarray) -> np.ndarray:
        """The strongest operator's position in `operators`."""
        return self.owner[np.abs(points).argmax(axis=1)]

    def severity_of(self, points: np.ndarray) -> np.ndarray:
        """From 0 to 4: the fifth of its operator's range that each point lies in."""
        fixed = np.where(points > 0, self._near[1] == self._far[1], self._near[0] == self._far[0]) & (points != 0)
        reach = np.where(fixed, 1, np.abs(points))  # an operator with one strength always has its full one
        return np.clip(np.ceil(reach.max(axis=1) * SEVERITIES).astype(int) - 1, 0, SEVERITIES - 1)

    def _check_known(self, name: str, opening: str) -> None:
        if name not in self.layout.operators:
            raise SettingsError(f"{opening} is no operator '{name}'. {suggest(name, self.layout.operators)}")

    def _range(self, operator: Operator) -> tuple[float, float]:
        low, high = self.custom.get(operator.name, operator.mild if self.together else operator.paper)
        if low < operator.limits[0] or high > operator.limits[1]:
            raise SettingsError(
                f"--ranges: {operator.name} must lie from {operator.limits[0]:g} to {operator.limits[1]:g}, "
                f"not from {low:g} to {high:g}. It changes nothing at {operator.identity:g}."
            )
        return float(low), float(high)
