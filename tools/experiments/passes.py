"""What `guided`, shrinking and `select` find for their passes, against searches that leave nothing out.

Each random seed takes other images: `images=` of them to fuzz, and `pool=` to select from.
"""

from argparse import Namespace
from dataclasses import dataclass
from functools import partial

import numpy as np

import dfonnx
from dfonnx.commands.fuzz.options import FuzzSettings
from dfonnx.mutations.space import Space
from dfonnx.runtime.batches import Batch
from dfonnx.study.opening import open_study
from dfonnx.study.seeds import CLEAR, Judge, Seeds
from experiments.common import Data, Subject, part, spread, table


def run(subjects: list[Subject], args: Namespace) -> None:
    fuzzed, selected = [], []
    for subject in subjects:
        options = dict(subject.options)
        images, pool, start = (int(options.pop(*each)) for each in (("images", 1000), ("pool", 2000), ("start", 0)))
        firsts = [[start + seed * count for seed in range(args.seeds)] for count in (images, pool)]
        runs = [
            _fuzz(subject.model, part(subject.data, slice(first, first + images)), options | {"seed": seed})
            for seed, first in enumerate(firsts[0])
        ]
        fuzzed.append([subject.name, *map(spread, zip(*runs, strict=True), (1, 1, 100, 1, 1), (0, 0, 1, 1, 2))])
        runs = [
            _select(subject.model, part(subject.data, slice(first, first + pool)), options | {"seed": seed})
            for seed, first in enumerate(firsts[1])
        ]
        selected.append([subject.name, *map(spread, zip(*runs, strict=True))])
    header = [
        "Seed images",
        "That a corner breaks",
        "Of those, `guided` breaks, %",
        "Shrinking's passes",
        "Operators left",
    ]
    table("Fuzzing", ["Subject", *header], fuzzed)
    table("Selection", ["Subject", "Passes an input", "Faults", "Faults if every input is mutated"], selected)


def _fuzz(model: str, data: Data, options: dict) -> list[float]:
    result = dfonnx.fuzz(model, data, **options)
    found = [failure.index for failure in result.failures]
    with open_study("fuzz", model, data, FuzzSettings(**options), bounds="mild") as study:
        seeds = Seeds(study)
        standing = np.flatnonzero(~np.isin(seeds.index, found))
        for corner in study.space.corners(256):
            standing = standing[seeds.run(partial(_margins, study.space, corner), standing).margin >= -CLEAR]
    breakable, operators = len(seeds) - len(standing), [len(failure.operators) for failure in result.failures]
    row = [len(seeds), breakable, len(found) / breakable, result.shrink_passes / len(found), np.mean(operators)]
    print(row, flush=True)
    return row


@dataclass(frozen=True)
class _Margins:
    margin: np.ndarray


def _margins(space: Space, corner: np.ndarray, batch: Batch) -> _Margins:
    inputs = batch.given["input"]
    return _Margins(Judge(batch)(space.mutants(np.tile(corner, (len(inputs), 1)), inputs)).margin)


def _select(model: str, data: Data, options: dict) -> list[float]:
    usual, whole = (dfonnx.select(model, data, budget=budget, **options) for budget in ("10%", "100%"))
    faults = [
        sum(pick.predicted != pick.label for pick in each.selected[: len(usual.selected)]) for each in (usual, whole)
    ]
    print(faults, flush=True)
    return [usual.forward_passes / len(data[0]), *faults]
