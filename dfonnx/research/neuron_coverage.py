"""Criteria over units. A unit is one map's spatial mean, and an input covers at most one of each unit's items."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.coverage.options import ReferenceSettings
from dfonnx.commands.coverage.units import Items, observe_means
from dfonnx.commands.select.pool import Pool, Ranking
from dfonnx.graph.layers import spans
from dfonnx.runtime.batches import Batch
from dfonnx.study.profile import Profile, Traces, traces_of


def nac(profile: Profile[ReferenceSettings]) -> Items:
    return Items(1, partial(_by_layer, spans(profile.layers), partial(_active, profile.settings.nac_threshold)))


def tknc(profile: Profile[ReferenceSettings]) -> Items:
    return Items(1, partial(_by_layer, spans(profile.layers), partial(_largest, profile.settings.tknc_top)))


def kmnc(profile: Profile[ReferenceSettings]) -> Items:
    return sections(profile.extremes.low, profile.extremes.high, profile.settings.kmnc_bins)


def nbc(profile: Profile[ReferenceSettings]) -> Items:
    return Items(2, partial(_beyond, profile.extremes.low, profile.extremes.high))


def snac(profile: Profile[ReferenceSettings]) -> Items:
    return Items(1, partial(_above, profile.extremes.high))


def sections(low: np.ndarray, high: np.ndarray, bins: int) -> Items:
    return Items(bins, partial(_section, low.astype(np.float64), high.astype(np.float64), bins))


def _by_layer(layers: Sequence[slice], rule: Callable[[np.ndarray], np.ndarray], means: np.ndarray) -> np.ndarray:
    return np.concatenate([rule(means[:, layer]) for layer in layers], axis=1).astype(int) - 1


def _active(threshold: float, layer: np.ndarray) -> np.ndarray:
    return (layer - layer.min(axis=1, keepdims=True)) / np.ptp(layer, axis=1, keepdims=True) > threshold


def _largest(count: int, layer: np.ndarray) -> np.ndarray:
    chosen = np.zeros(layer.shape, bool)
    np.put_along_axis(chosen, np.argsort(layer, axis=1, kind="stable")[:, -count:], True, axis=1)
    return chosen


def _section(low: np.ndarray, high: np.ndarray, bins: int, means: np.ndarray) -> np.ndarray:
    number = np.where(means == high, bins - 1, np.minimum(np.floor((means - low) / (high - low) * bins), bins - 1))
    return np.where((means >= low) & (means <= high), number, -1)


def _beyond(low: np.ndarray, high: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.where(means < low, 0, np.where(means > high, 1, -1))


def _above(high: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.where(means > high, 0, -1)


@dataclass(frozen=True)
class _Covering:
    traces: Traces
    items: np.ndarray


def _rank(items_of: Callable[[Pool], Items], profile: Pool) -> Ranking:
    """Take the input that covers most new items, and when none does, go by each one's own coverage."""
    study = profile.study
    name, criterion = items_of.__name__, items_of(profile)
    found = study.run(partial(_items, criterion), study.sources(profile.layers), step="Measuring coverage")
    study.recorder.count(found.traces.tally)
    gains, own = greedy_gains(found.items, criterion.each), (found.items >= 0).sum(axis=1)
    order = [*gains, *(row for row in np.argsort(-own, kind="stable").tolist() if row not in gains)]
    scores = 1 - np.argsort(order) / len(order)

    def reason(row: int) -> str:
        return f"covers {gains[row]} new {name} items" if row in gains else f"covers {own[row]} {name} items, none new"

    return Ranking(found.traces, scores, reason)


by_nac, by_kmnc, by_nbc, by_snac, by_tknc = (partial(_rank, each) for each in (nac, kmnc, nbc, snac, tknc))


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
