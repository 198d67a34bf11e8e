"""Pictures of each layer's most vulnerable maps, each on the input whose mutant moved it most."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.scan.result import MapExample
from dfonnx.commands.scan.vulnerability import Vulnerability
from dfonnx.data.images.pictures import thumbnail
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations.space import Space
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import Batch
from dfonnx.study.pictures import contrast
from dfonnx.study.study import Study
from dfonnx.tasks.predictions import as_rows

OVERALL, IN_A_LAYER = 8, 3
ABOUT = 120  # maps in all. A deep model has fewer in each layer, down to one


@dataclass(frozen=True)
class _Drawn:
    index: int
    source: bytes
    mutant: bytes
    maps: dict[tuple[int, int], list[bytes]]  # by layer and channel


def draw_examples(study: Study[Settings], found: Vulnerability, order: np.ndarray) -> list[MapExample]:
    """`order` holds the columns of `found`, most vulnerable first, and the examples keep that order."""
    chosen = [(found.maps[column], int(found.worst_input[column])) for column in _worst_columns(found, order)]
    wanted = defaultdict(list)  # many maps have the same worst input, which then runs once
    for place, index in chosen:
        wanted[index].append(place)
    job = partial(_draw, study.space, found.layers, dict(wanted))
    rows = study.executor.run(job, study.sources(found.layers), np.array(sorted(wanted)), passes=8)
    drawn: dict[int, _Drawn] = {each.index: each for each in rows}
    return [_example(study, drawn[index], *place) for place, index in chosen if index in drawn]


def _worst_columns(found: Vulnerability, order: np.ndarray) -> list[int]:
    most = min(IN_A_LAYER, max(1, ABOUT // len(found.layers)))
    columns, taken = [], Counter[int]()
    for rank, column in enumerate(order.tolist()):
        layer = found.maps[column][0].index
        if rank < OVERALL or (taken[layer] < most and found.fvs[column] > 0):
            columns.append(column)
            taken[layer] += 1
    return columns


def _example(study: Study[Settings], drawn: _Drawn, layer: Layer, channel: int) -> MapExample:
    pictures = {f"source-{drawn.index}": drawn.source, f"mutant-{drawn.index}": drawn.mutant}
    pictures |= {
        f"map-{layer.index}-{channel}-{number}": png for number, png in enumerate(drawn.maps[layer.index, channel])
    }
    files = [study.recorder.attach(f"pictures/{name}.png", png) for name, png in pictures.items()]
    mutation = study.space.random(np.array([drawn.index])).describe(0)
    return MapExample(layer.index, channel, study.data.id(drawn.index), mutation, files)


def _draw(
    space: Space, layers: Sequence[Layer], wanted: Mapping[int, Sequence[tuple[Layer, int]]], batch: Batch
) -> np.ndarray:
    drawn = []
    for row, index in enumerate(batch.indices.tolist()):
        own = slice(row, row + 1)  # the maps of a whole batch would take too much memory
        source, mutant = batch.model.pixels[own], space.random(batch.indices[own])
        kept = batch.model.observe([None, mutant], own, keep_maps=True).maps
        maps = {
            (layer.index, channel): contrast(layer, *kept[layers.index(layer)][:, 0, channel])
            for layer, channel in wanted[index]
        }
        drawn.append(_Drawn(index, thumbnail(source[0]), thumbnail(mutant.render(source)[0]), maps))
    return as_rows(drawn)
