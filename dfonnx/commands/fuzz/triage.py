"""Failures in groups, each with the maps that its mutants moved most."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.commands.fuzz.collecting import Collected
from dfonnx.commands.fuzz.result import Group, MovedMap, Triage
from dfonnx.commands.scan.vulnerability import map_list, pooled_variance, relative_score
from dfonnx.graph.layers import spans
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.merging import total
from dfonnx.study.seeds import Seeds
from dfonnx.tasks.misfit import class_title
from dfonnx_kernels.statistics import DISTANCE
from dfonnx_kernels.totals import sum_moments

SAMPLE = 8  # of each group's failures are measured
MAPS = 3


@dataclass(frozen=True)
class _Movement:
    distances: np.ndarray
    moments: np.ndarray = total()


def triage(seeds: Seeds, collected: Collected, *, measure: bool) -> Triage:
    study, failures = seeds.study, collected.failures
    classes = [
        None if each.class_index is None else class_title(each.class_index, study.names).removeprefix("class ")
        for each in failures
    ]
    keys: list[Sequence[str | None]] = [
        collected.causes,
        collected.fault_types,
        [each.kind for each in failures],
        classes,
        [each.size for each in failures],
    ]
    kinds = [_grouped(names) for names in keys]
    layers = study.subject.layers if measure and failures else []
    sample = sorted({member for groups in kinds for members in groups.values() for member in members[:SAMPLE]})
    if layers:
        given = {"mutant": collected.pixels[sample]}
        movement = seeds.run(_movement, collected.seeds[sample], layers, given, step="Triage", passes=2)
        variance, maps = pooled_variance(movement.moments), map_list(layers)
        # A few inputs understate the variance of a map that seldom fires, so its layer's is the least that counts.
        variance = np.concatenate([np.maximum(variance[span], variance[span].mean()) for span in spans(layers)])

    def moved(members: list[int]) -> list[MovedMap]:
        if not layers:
            return []
        scores = relative_score(movement.distances[np.searchsorted(sample, members[:SAMPLE])].mean(axis=0), variance)
        top = [(maps[column], float(scores[column])) for column in np.argsort(-scores, kind="stable")[:MAPS]]
        return [MovedMap(layer.name, layer.index, channel, score) for (layer, channel), score in top]

    return Triage(
        *([Group(name, len(members), members, moved(members)) for name, members in groups.items()] for groups in kinds)
    )


def _grouped(names: Sequence[str | None]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for position, name in enumerate(names):
        if name:
            groups[name].append(position)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def _movement(batch: Batch) -> _Movement:
    statistics = batch.watched.observe([None, batch.given["mutant"]]).statistics[0]
    return _Movement(np.nan_to_num(statistics[:, DISTANCE], posinf=0), sum_moments(statistics))
