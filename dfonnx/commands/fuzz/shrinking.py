"""Reducing failures to the fewest and weakest operators that still fail clearly."""

import functools
from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.special import ndtr

from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space
from dfonnx.runtime.batches import Batch
from dfonnx.study.seeds import Judge

FIRM = 0.05  # the margin by which a shrunk failure must fail, unless it never failed by so much
WEAKENINGS = 4  # at most, of one operator
LEAST_GAIN = 0.04  # a weakening that promises less, as a share of the operator's limit, is not tried
WIDEST = 10.0  # times the seeds' mean margin. A NaN output's margin is infinite

T = TypeVar("T")
Trials = Generator[np.ndarray, float, T]  # it yields points, and is sent the margin of each

WHOLLY_SEARCHED = 7  # every subset of so many operators, the most needed, is a candidate
WORTH_A_TRIAL = 0.06  # operators saved, times the chance that the subset still fails
PAIRS = 0.5  # the weight of two operators' joint effects


@dataclass(frozen=True)
class Shrunk:
    rows: np.ndarray  # each failure's new mutation
    needs: np.ndarray  # the margin without each of the operators that remain


def most_passes(operators: int) -> int:
    """For one failure. Weakening stops there, and only making sure that no operator can go may take more."""
    return operators + 8


def shrink(space: Space, unit: float, batch: Batch) -> Shrunk:
    """All of the batch's failures advance in step, so that their trials run together. `unit` is a typical margin."""
    judge, given, everyone = Judge(batch), batch.given, np.arange(len(batch.indices))

    def mutants(points: np.ndarray, who: np.ndarray) -> Mutants:
        return space.mutants(points, given["input"][who], given["draw"][who])

    found = mutants(given["point"], everyone)
    starts = zip(given["point"], given["clean"], judge(found).margin, strict=True)
    failures = [_Failure(space.owner, unit, *start) for start in starts]
    trials = {row: failure.shrink() for row, failure in enumerate(failures)}
    points = {row: point for row in everyone.tolist() if (point := next(trials[row], None)) is not None}
    while points:
        who = np.array(list(points))
        margins = judge(space.rounded(mutants(np.array(list(points.values())), who)), who).margin
        replies = zip(who.tolist(), margins.tolist(), strict=True)
        points = {row: point for row, margin in replies if (point := _resume(trials[row], margin)) is not None}
    shrunk = space.rounded(mutants(np.array([failure.point for failure in failures]), everyone))
    rows = np.where([[failure.changed] for failure in failures], shrunk.rows, found.rows)
    return Shrunk(rows, np.array([failure.needs for failure in failures]))


def _resume(trials: Trials[None], margin: float) -> np.ndarray | None:
    try:
        return trials.send(margin)
    except StopIteration:
        return None


class _Failure:
    """One failure on its way. Every trial is of a point's rounded mutation, and margins are over `unit`."""

    def __init__(self, owner: np.ndarray, unit: float, point: np.ndarray, clean: float, found: float) -> None:
        self.owner, self.unit, self.point = owner, unit, point
        self.limit = max(found, -FIRM) / unit
        self.clean, self.margin = self._scaled(clean), self._scaled(found)
        self.needs = np.full(owner.max() + 1, -np.inf)
        self.passes, self.most_passes, self.changed = 1, most_passes(len(self.needs)), False

    def shrink(self) -> Trials[None]:
        yield from self._drop_operators()
        remaining = [operator for operator in np.argsort(self.needs) if self.needs[operator] > -np.inf]
        if not self.changed:
            yield from self._attempt(self.point)  # which rounds it
        for operator in remaining:
            yield from self._drop_axis(operator)
        # The margin without an operator is taken to move along with the margin itself.
        for operator, effect in zip(remaining, self.needs[remaining] - self.margin, strict=True):
            yield from self._weaken(operator, effect)

    def _drop_operators(self) -> Trials[None]:
        """Until none can go by itself."""
        found, operators = self.point, np.unique(self.owner[self.point != 0])
        if not len(operators):
            return
        subsets, best = Subsets(len(operators), self.clean, self.margin), np.ones(len(operators), bool)
        most_guesses = len(operators) + 4
        while True:
            subset = subsets.promising(best, self.limit) if self.passes <= most_guesses else None
            if subset is None:
                fewer = (best & ~np.eye(len(best), dtype=bool))[best]
                margins = [subsets.known(each) for each in fewer]
                if None not in margins:
                    self.needs[operators[best]] = margins
                    return
                untried = fewer[[margin is None for margin in margins]]
                subset = untried[subsets.expect(untried)[0].argmin()]
            margin = yield from self._attempt(found * np.isin(self.owner, operators[subset]))
            subsets.note(subset, margin)
            best = subset if margin <= self.limit else best

    def _drop_axis(self, operator: int) -> Trials[None]:
        """One axis of a shift may go altogether."""
        for column in np.flatnonzero(self.owner == operator):
            if np.count_nonzero(self.point[self.owner == operator]) > 1 and self.passes < self.most_passes:
                yield from self._attempt(self.point * (np.arange(len(self.point)) != column))

    def _weaken(self, operator: int, effect: float) -> Trials[None]:
        """Towards where a line through the margins on either side reaches the limit."""
        start, own = self.point, self.owner == operator
        holds, fails, held_by = 0.0, 1.0, self.margin + effect
        for _ in range(WEAKENINGS):
            spare = (self.limit - self.margin) / max(held_by - self.margin, 1e-9)
            step = min(0.95 * spare, 0.8) * (fails - holds)
            if self.passes >= self.most_passes or step * np.abs(start[own]).max() < LEAST_GAIN:
                return
            margin = yield from self._attempt(np.where(own, start * (fails - step), start))
            if margin <= self.limit:
                fails -= step
            else:
                holds, held_by = fails - step, margin

    def _attempt(self, point: np.ndarray) -> Trials[float]:
        """Its margin. It is adopted if it still fails clearly."""
        self.passes += 1
        margin = self._scaled((yield point))
        if margin <= self.limit:
            self.point, self.margin, self.changed = point, margin, True
        return margin

    def _scaled(self, margin: float) -> float:
        return min(max(margin / self.unit, self.limit - WIDEST), WIDEST)


class Subsets:
    """A subset is a row of booleans. Margins are in units of the seeds' mean margin."""

    def __init__(self, count: int, clean: float, found: float) -> None:
        self.tried = np.array([np.zeros(count, bool), np.ones(count, bool)])
        self.margins = np.array([clean, found])
        self._clean, self._each = clean, (found - clean) / count
        self._deviation = max(-self._each, 0.5 / count)

    def note(self, subset: np.ndarray, margin: float) -> None:
        self.tried, self.margins = np.vstack([self.tried, subset]), np.append(self.margins, margin)

    def known(self, subset: np.ndarray) -> float | None:
        rows = np.flatnonzero((self.tried == subset).all(axis=1))
        return float(self.margins[rows[0]]) if len(rows) else None

    def promising(self, best: np.ndarray, limit: float) -> np.ndarray | None:
        """The untried subset with the most to gain on `best`, if any is worth a trial."""
        candidates = self._candidates(best)
        mean, deviation = self.expect(candidates)
        gains = ndtr((limit - mean) / deviation) * (best.sum() - candidates.sum(axis=1))
        gains[deviation < 0.02 * self._deviation] = 0  # tried already
        return candidates[gains.argmax()] if gains.max() >= WORTH_A_TRIAL else None

    def expect(self, subsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each one's margin, as a mean and a deviation."""
        cross, own = _covariance(self.tried, subsets), _covariance(subsets[:1], subsets[:1])[0, 0]
        weights = np.linalg.solve(_covariance(self.tried, self.tried) + 1e-5 * np.eye(len(self.tried)), cross)
        mean = self._prior(subsets) + (self.margins - self._prior(self.tried)) @ weights
        return mean, self._deviation * np.sqrt(np.maximum(own - (weights * cross).sum(axis=0), 1e-9))

    def _prior(self, subsets: np.ndarray) -> np.ndarray:
        return np.asarray(self._clean + self._each * subsets.sum(axis=1))

    def _candidates(self, best: np.ndarray) -> np.ndarray:
        count = len(best)
        if count <= WHOLLY_SEARCHED:
            return _every_subset(count)
        alone = np.eye(count, dtype=bool)
        needs = self.expect(best & ~alone)[0] - self.expect(best | alone)[0]
        ranks = np.argsort(np.argsort(-needs, kind="stable"))
        leading = np.zeros((2**WHOLLY_SEARCHED - 1, count), bool)
        leading[:, ranks < WHOLLY_SEARCHED] = _every_subset(WHOLLY_SEARCHED)
        return np.vstack([leading, ranks < np.arange(WHOLLY_SEARCHED + 1, count)[:, None]])


def _covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = (first - 0.5) @ (second - 0.5).T
    return np.asarray(1 + shared + PAIRS * shared**2)


@functools.cache
def _every_subset(count: int) -> np.ndarray:
    """But the empty one."""
    return np.asarray(np.arange(1, 2**count)[:, None] >> np.arange(count) & 1, bool)
