"""Reducing failures to the fewest and weakest operators that still fail clearly."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfonnx.analyses.common.seeds import Judge
from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space
from dfonnx.runtime.batches import Batch

FIRM = 0.05  # the margin by which a shrunk failure must fail, unless it never failed by so much
HALVINGS = 4


@dataclass(frozen=True)
class Shrunk:
    rows: np.ndarray  # each failure's new mutation
    needs: np.ndarray  # how much it needs each operator


def shrink(space: Space, batch: Batch) -> Shrunk:
    shrinker = _Shrinker(space, batch)
    needs = shrinker.drop_operators()
    shrinker.weaken()
    return Shrunk(shrinker.rows, needs)


class _Shrinker:
    """Works on all of a batch's failures in step, so that each trial is one batch."""

    def __init__(self, space: Space, batch: Batch) -> None:
        self.judge, self.space, self.given = Judge(batch), space, batch.given
        self.points = batch.given["point"].copy()
        self.everyone = np.arange(len(self.points))
        found = self._mutants(self.points, self.everyone)
        self.rows = found.rows
        self.limit = np.maximum(self._margins(found, self.everyone), -FIRM)

    def drop_operators(self) -> np.ndarray:
        """Measure the margin without each operator, then drop them from the least needed on."""
        count, owner = len(self.space.operators), self.space.owner
        needs = np.full((len(self.points), count), -np.inf)
        several = (self._active().sum(axis=1) > 1)[:, None] & self._active()
        for operator in range(count):
            if len(who := np.flatnonzero(several[:, operator])):
                needs[who, operator] = self._margins(self._mutants(self.points[who] * (owner != operator), who), who)
        for operators in np.argsort(needs, axis=1, kind="stable").T:
            active = self._active()
            who = np.flatnonzero(active[self.everyone, operators] & (active.sum(axis=1) > 1))
            self._attempt(self.points[who] * (owner != operators[who, None]), who)
        return needs

    def weaken(self) -> None:
        """Bisect each remaining parameter towards no change. One axis of a shift may go altogether."""
        for column, operator in enumerate(self.space.owner):
            paired = np.count_nonzero(self.points[:, self.space.owner == operator], axis=1) > 1
            self._attempt_value(column, np.zeros(len(self.points)), np.flatnonzero(paired))
            who, holds = np.flatnonzero(self.points[:, column]), np.zeros(len(self.points))
            for _ in range(HALVINGS):
                middle = (holds + self.points[:, column]) / 2
                passed = who[~self._attempt_value(column, middle, who)]
                holds[passed] = middle[passed]
        self._attempt(self.points, self.everyone)  # for those that nothing has rounded yet

    def _active(self) -> np.ndarray:
        return np.stack(
            [self.points[:, self.space.owner == n].any(axis=1) for n in range(len(self.space.operators))], 1
        )

    def _attempt_value(self, column: int, values: np.ndarray, who: np.ndarray) -> np.ndarray:
        points = self.points[who]
        points[:, column] = values[who]
        return self._attempt(points, who)

    def _attempt(self, points: np.ndarray, who: np.ndarray) -> np.ndarray:
        """Adopt the points that still fail clearly once they are rounded, and say which did."""
        mutants = self.space.rounded(self._mutants(points, who))
        fails = (mutants.rows == self.rows[who]).all(axis=1)
        if not fails.all():
            new = np.flatnonzero(~fails)
            fails[new] = self._margins(mutants[new], who[new]) <= self.limit[who[new]]
        self.points[who[fails]], self.rows[who[fails]] = points[fails], mutants.rows[fails]
        return np.asarray(fails)

    def _mutants(self, points: np.ndarray, who: np.ndarray) -> Mutants:
        return self.space.mutants(points, self.given["input"][who], self.given["draw"][who])

    def _margins(self, mutants: Mutants, who: np.ndarray) -> np.ndarray:
        return self.judge(mutants, who).margin
