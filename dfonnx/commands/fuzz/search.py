"""The one fuzzing loop. It advances in rounds, whose size depends only on the seeds, so any run can be repeated."""

import hashlib
import io
import math
import time
from functools import partial

import numpy as np

from dfonnx import migrations
from dfonnx.commands.fuzz import shrinking
from dfonnx.commands.fuzz.options import FuzzSettings
from dfonnx.commands.fuzz.strategy import Feedback, SearchState, Strategy
from dfonnx.interrupts import uninterrupted
from dfonnx.mutations.space import Space
from dfonnx.options.techniques import STRATEGIES
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.executor import OutOfTime
from dfonnx.study.seeds import CLEAR, Judge, Seeds
from dfonnx_kernels.statistics import DISTANCE, MEAN

SMALLEST_ROUND, LARGEST_ROUND = 16, 512


class Search:
    def __init__(self, seeds: Seeds, space: Space, settings: FuzzSettings) -> None:
        count = len(seeds)
        self.seeds, self.space, self.settings = seeds, space, settings
        kind: type[Strategy] = STRATEGIES[settings.strategy].load()
        self.budget = settings.queries or kind.allowance() * count
        self.tries, self.broken = np.zeros(count, int), np.zeros(count, bool)
        self.flipped = np.zeros(count, bool)  # also by a tie or a hair, which is a changed answer but no saved failure
        state = SearchState(seeds, space, settings, self.budget, self.tries, self.broken)
        self.strategy = kind(state)
        self.spent = np.zeros((), int)
        # For each broken seed: the query that broke it, counted from 1, and what that query was.
        self.found = np.zeros(count, int)
        pixels = self.strategy.makes_pixels
        shape = seeds.study.subject.feed.frame.shape if pixels else (space.size,)
        self.points = np.zeros((count, *shape), np.uint8 if pixels else float)

    @property
    def finished(self) -> bool:
        return bool(self.budget - self.spent < self.strategy.cost or self.broken.all() or self.strategy.exhausted)

    def run(self) -> None:
        """Until the queries or the time are spent."""
        settings, executor = self.settings, self.seeds.study.executor
        started, before = time.monotonic(), int(self.spent)
        deadline = executor.deadline = started + (settings.time or math.inf)
        try:
            while not self.finished and time.monotonic() < executor.deadline:
                self._round()
                if settings.progress:
                    settings.progress("Fuzzing", int(self.spent), self.budget)
                if settings.shrink and not self.strategy.makes_pixels:
                    pace = (time.monotonic() - started) / (self.spent - before)
                    needed = pace * shrinking.most_passes(len(self.space.operators)) * self.broken.sum()
                    executor.deadline = deadline - min(needed, (deadline - started) / 2)
        except OutOfTime:
            pass
        finally:
            executor.deadline = math.inf

    def checkpoint(self) -> bytes:
        file = io.BytesIO()
        np.savez_compressed(file, allow_pickle=False, fingerprint=self._fingerprint(), **self._arrays())
        return file.getvalue()

    def restore(self, checkpoint: bytes) -> bool:
        """False if the checkpoint belongs to other seeds."""
        with np.load(io.BytesIO(checkpoint), allow_pickle=False) as saved:
            if saved["fingerprint"] != self._fingerprint():
                return False
            arrays = migrations.checkpoint(dict(saved))
        for key, own in self._arrays().items():
            if key.startswith("search."):
                own[...] = arrays[key]  # in place: the state shares them
        self.strategy.restore({key.removeprefix("strategy."): values for key, values in arrays.items()})
        return True

    def _round(self) -> None:
        strategy, seeds = self.strategy, self.seeds
        size = min(
            max(len(seeds) // 10, SMALLEST_ROUND), LARGEST_ROUND, (self.budget - int(self.spent)) // strategy.cost
        )
        chosen, points = strategy.propose(size)
        job = partial(_query, self.space, bool(strategy.layers), strategy.contrast)
        reply = seeds.run(job, chosen, strategy.layers, {"point": points, "draw": self.tries[chosen]})
        with uninterrupted():
            failed = reply.margin < -CLEAR
            self.found[chosen[failed]] = self.spent + strategy.cost * (1 + np.flatnonzero(failed))
            self.broken[chosen[failed]], self.points[chosen[failed]] = True, points[failed]
            self.flipped[chosen] |= reply.flipped
            self.tries[chosen] += 1
            self.spent += strategy.cost * len(chosen)
            seeds.study.executor.passes += (strategy.cost - 1) * len(chosen)
            strategy.learn(chosen, points, reply)

    def _arrays(self) -> dict[str, np.ndarray]:
        owners = {"search": self, "strategy": self.strategy}
        return {
            f"{owner}.{name}": value
            for owner, holder in owners.items()
            for name, value in vars(holder).items()
            if isinstance(value, np.ndarray)
        }

    def _fingerprint(self) -> np.ndarray:
        digest = hashlib.sha256(self.seeds.index.tobytes())
        for start in range(0, len(self.seeds), 256):
            digest.update(self.seeds.pixels(np.arange(start, min(start + 256, len(self.seeds)))).tobytes())
        return np.array(digest.hexdigest())


def _query(space: Space, watch: bool, contrast: bool, batch: Batch) -> Feedback:
    points, judge = batch.given["point"], Judge(batch)
    view = points if points.ndim > 2 else space.mutants(points, batch.given["input"], batch.given["draw"])
    if not watch:
        verdicts = judge(view)
        return Feedback(
            verdicts.margin, ~judge.task.correct(verdicts.predictions, verdicts.expected), np.zeros((len(points), 0))
        )
    seen = batch.watched.observe([None, view] if contrast else [view])
    margin = judge(view, predictions=seen.predictions[-1]).margin
    rows = np.flatnonzero(margin < -CLEAR)
    if len(rows):  # exposing maps can change an answer, so the untouched model decides
        margin[rows] = judge(view[rows], rows).margin
    return Feedback(margin, margin < -CLEAR, seen.statistics[0, :, DISTANCE if contrast else MEAN])
