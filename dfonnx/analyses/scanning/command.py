"""Which feature maps are vulnerable, and to what?"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dfonnx.analyses.common.study import Study
from dfonnx.analyses.scanning.impact import measure_impact
from dfonnx.analyses.scanning.vulnerability import Vulnerability, measure_vulnerability
from dfonnx.data.pictures import as_objects, heat_maps, thumbnail
from dfonnx.graph.model import ModelSource
from dfonnx.mutations.mutants import describe
from dfonnx.mutations.space import Space
from dfonnx.results.maps import Accuracy, MapExample, MapScore, OperatorScore, ScanResult, Slice
from dfonnx.runtime.units import Record, Unit
from dfonnx.settings.commands import ScanSettings

EXAMPLES = 8
DEFAULT_IMPACT = 32


def scan(model: ModelSource, data: Any, settings: ScanSettings) -> ScanResult:
    with Study("scan", model, data, settings) as study:
        found = measure_vulnerability(study, study.subject.require_layers("a scan"), mutants=settings.mutants)
        order, impact = rank_maps(study, found, settings.rank, settings.impact)
        fvs, relative, dead, worst = (a.tolist() for a in (found.fvs, found.relative, found.dead, found.worst_operator))
        maps = []
        for column in order.tolist():
            layer, channel = found.maps[column]
            operator = study.space.operators[worst[column]] if fvs[column] else None
            score = (fvs[column], relative[column], dead[column], operator, impact.get(column))
            maps.append(MapScore(layer.name, layer.index, channel, *score))
        overall, clean = _slice(found.overall), found.clean_accuracy
        operators = {
            name: OperatorScore(**vars(_slice(counts.sum(axis=0))), severities=[_slice(row) for row in counts])
            for name, counts in zip(study.space.operators, found.slices, strict=True)
        }
        if found.non_finite:
            study.warnings.append(f"{found.non_finite:,} mutants gave NaN or infinite outputs, which count as flips.")
        if found.unmeasured:
            study.warnings.append(
                f"{found.unmeasured:,} maps held NaN or infinity for some inputs, which their scores omit."
            )
        return study.result(
            ScanResult,
            examples=_examples(study, found, order[:EXAMPLES]) if settings.out else [],
            maps=maps,
            flip_rate=overall.flip_rate,
            accuracy=None if clean is None or overall.accuracy is None else Accuracy(clean, overall.accuracy),
            operators=operators,
            non_finite=found.non_finite + study.tally.non_finite,
        )


def rank_maps(study: Study[Any], found: Vulnerability, rank: str, count: int) -> tuple[np.ndarray, dict[int, float]]:
    """The columns of `found`, most vulnerable first, and the impact of the first `count` by their scores."""
    order = np.argsort(-(found.fvs if rank == "fvs" else found.relative), kind="stable")
    count = count or DEFAULT_IMPACT * (rank == "impact")
    impact = measure_impact(study, found, order[:count]) if count else {}
    if rank == "impact":
        order = np.array(sorted(order.tolist(), key=lambda column: -impact.get(column, -np.inf)))
    return order, impact


def _slice(counts: np.ndarray) -> Slice:
    mutants, flips, labelled, right = counts.tolist()
    return Slice(mutants, flips / mutants if mutants else None, right / labelled if labelled else None)


def _examples(study: Study[ScanSettings], found: Vulnerability, columns: np.ndarray) -> list[MapExample]:
    """For each of these maps, the input whose mutant moved it most."""
    maps, indices = [found.maps[column] for column in columns], found.worst_input[columns]
    given = {"place": np.array([(found.layers.index(layer), channel) for layer, channel in maps])}
    record = study.pipeline.run(partial(_draw, study.space), [study.lane(found.layers)], indices, given=given, passes=8)
    examples = []
    for (layer, channel), index, pictures in zip(maps, indices.tolist(), record["pictures"], strict=False):
        names = [study.attach(f"pictures/map-{layer.index}-{channel}-{n}.png", png) for n, png in enumerate(pictures)]
        mutation = describe(study.space.random(np.array([index])).rows[0])
        examples.append(MapExample(layer.index, channel, study.data.id(index), mutation, names))
    return examples


def _draw(space: Space, unit: Unit) -> Record:
    pictures: list[object] = []
    for row, (tap, channel) in enumerate(unit.given["place"]):
        source, mutant = unit.pixels[row : row + 1], space.random(unit.indices[row : row + 1])
        clean, moved = unit.engine.observe(source, [None, mutant], keep_maps=True).maps[tap][:, 0, channel]
        images = [thumbnail(source[0]), thumbnail(mutant.render(source)[0])]
        pictures.append([*images, *heat_maps(clean, moved), *heat_maps(np.abs(clean - moved))])
    return {"pictures": as_objects(pictures)}
