"""Pictures of each layer's most vulnerable maps, each under its worst operator, on the input that moved it most."""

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


DRAWS = 3  # mutants of a map's worst operator, of which the one that moves it most is shown
Wanted = tuple[Layer, int, str]  # a layer, a channel and an operator


@dataclass(frozen=True)
class _Drawn:
    index: int
    source: bytes
    maps: dict[tuple[int, int], tuple[str, str, list[bytes]]]  # by map: a mutant's key, words and pictures


def draw_examples(study: Study[Settings], found: Vulnerability, order: np.ndarray) -> list[MapExample]:
    """`order` holds the columns of `found`, most vulnerable first, and the examples keep that order."""
    columns = _worst_columns(found, order)
    wanted = defaultdict[int, list[Wanted]](list)  # many maps have the same worst input, which then runs once
    for column in columns:
        wanted[int(found.worst_input[column])].append(
            (*found.maps[column], study.space.operators[found.worst_operator[column]])
        )
    job = partial(_draw, study.space, found.layers, dict(wanted))
    rows = study.executor.run(job, study.sources(found.layers), np.array(sorted(wanted)), passes=8, keeps_maps=True)
    drawn: dict[int, _Drawn] = {each.index: each for each in rows}
    return [
        _example(study, drawn[at], *found.maps[each]) for each in columns if (at := found.worst_input[each]) in drawn
    ]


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
    key, mutation, (mutant, *maps) = drawn.maps[layer.index, channel]
    pictures = {f"source-{drawn.index}": drawn.source, f"mutant-{drawn.index}-{key}": mutant}
    pictures |= {f"map-{layer.index}-{channel}-{number}": png for number, png in enumerate(maps)}
    files = [study.recorder.attach(f"pictures/{name}.png", png) for name, png in pictures.items()]
    return MapExample(layer.index, channel, study.data.id(drawn.index), mutation, files)


def _draw(space: Space, layers: Sequence[Layer], wanted: Mapping[int, Sequence[Wanted]], batch: Batch) -> np.ndarray:
    drawn = []
    for row, index in enumerate(batch.indices.tolist()):
        own, maps = slice(row, row + 1), {}  # the maps of a whole batch would take too much memory
        source = batch.model.pixels[own]
        for number, operator in enumerate(dict.fromkeys(each[2] for each in wanted[index])):
            mutants = [space.only([operator]).random(batch.indices[own], draw) for draw in range(DRAWS)]
            kept = batch.model.observe([None, *mutants], own, keep_maps=True).maps
            for layer, channel, _ in (each for each in wanted[index] if each[2] == operator):
                clean, *moved = kept[layers.index(layer)][:, 0, channel]
                draw = int(np.argmax([np.square(each - clean, dtype=float).sum() for each in moved]))
                pictures = [thumbnail(mutants[draw].render(source)[0]), *contrast(layer, clean, moved[draw])]
                maps[layer.index, channel] = f"{number}-{draw}", mutants[draw].describe(0), pictures
        drawn.append(_Drawn(index, thumbnail(source[0]), maps))
    return as_rows(drawn)
