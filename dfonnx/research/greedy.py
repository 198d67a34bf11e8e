"""Coverage-guided selection: take the input that covers most new items, and when none does, go by own coverage."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.coverage.units import Items, observe_means
from dfonnx.commands.select.pool import Pool
from dfonnx.commands.select.ranking import Ranking
from dfonnx.options.techniques import CRITERIA
from dfonnx.runtime.batches import Batch
from dfonnx.study.profile import Traces, traces_of


@dataclass(frozen=True)
class _Covering:
    traces: Traces
    items: np.ndarray


def rank(name: str, profile: Pool) -> Ranking:
    study = profile.study
    criterion: Items = CRITERIA[name].load()(profile)
    found = study.run(partial(_items, criterion), study.sources(profile.layers), step="Measuring coverage")
    study.recorder.count(found.traces.tally)
    gains, own = greedy_gains(found.items, criterion.each), (found.items >= 0).sum(axis=1)
    order = [*gains, *(row for row in np.argsort(-own, kind="stable").tolist() if row not in gains)]
    scores = 1 - np.argsort(order) / len(order)

    def reason(row: int) -> str:
        return f"covers {gains[row]} new {name} items" if row in gains else f"covers {own[row]} {name} items, none new"

    return Ranking(found.traces, scores, reason)


nac, kmnc, nbc, snac, tknc = (partial(rank, name) for name in ("nac", "kmnc", "nbc", "snac", "tknc"))


def greedy_gains(items: np.ndarray, each: int) -> dict[int, int]:
    """The rows in the order in which they are taken, with the new items of each."""
    fresh = np.ones((items.shape[1], each + 1), bool)
    fresh[:, -1] = False  # where an item of -1 points
    units, gains = np.arange(items.shape[1]), {}
    heap = sorted((-int(count), row) for row, count in enumerate((items >= 0).sum(axis=1)))
    while heap:
        # A gain only ever falls, so a row that still leads once it is counted again is the best.
        _, row = heapq.heappop(heap)
        gain = int(np.count_nonzero(fresh[units, items[row]]))
        if gain and heap and (-gain, row) > heap[0]:
            heapq.heappush(heap, (-gain, row))
        elif gain:
            gains[row], fresh[units, items[row]] = gain, False
    return gains


def _items(criterion: Items, batch: Batch) -> _Covering:
    clean, means = observe_means(batch)
    return _Covering(traces_of(batch, clean), criterion.of(means))
