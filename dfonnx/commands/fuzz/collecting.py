"""From the seeds that a search broke to failures that can be saved: shrunk, rendered and confirmed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

import numpy as np

from dfonnx.commands.fuzz import shrinking
from dfonnx.commands.fuzz.crafting import Crafting
from dfonnx.commands.fuzz.result import Failure
from dfonnx.commands.fuzz.search import Search
from dfonnx.data.formats.folders import FAILURES_MARK
from dfonnx.data.images.decode import encode_png
from dfonnx.data.images.pictures import side_by_side
from dfonnx.data.tables.cells import write_rows
from dfonnx.mutations.space import Space
from dfonnx.runtime.batches import Batch
from dfonnx.study.failures import LABELS
from dfonnx.study.seeds import Judge
from dfonnx.tasks.abilities import Breakage, Fuzzable, Labelled, Mutated, able
from dfonnx.tasks.predictions import as_rows
from dfonnx.tasks.task import Task


@dataclass(frozen=True)
class Collected:
    """Each list and array has an entry for each failure."""

    failures: list[Failure] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)  # the responsible operator
    fault_types: list[str] = field(default_factory=list)
    seeds: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    pixels: np.ndarray = field(default_factory=lambda: np.zeros(0))
    shrink_passes: int = 0


@dataclass(frozen=True)
class _Evidence:
    breakage: Breakage  # without its pictures
    pngs: list[bytes]  # the mutant and its source, and then those two with the answers drawn on them


@dataclass(frozen=True)
class _Rendered:
    pixels: np.ndarray
    fails: np.ndarray
    evidence: np.ndarray
    baseline_margins: np.ndarray | None


def collect(search: Search, *, shrink: bool) -> Collected:
    seeds, space, study = search.seeds, search.space, search.seeds.study
    broken, crafted = np.flatnonzero(search.broken), search.strategy.makes_pixels
    if not len(broken):
        return Collected()
    points, draws = search.points[broken], search.tries[broken] - 1
    found = rows = points if crafted else space.mutants(points, seeds.index[broken], draws).rows
    needs, passes = None, study.executor.passes
    if shrink and not crafted:
        given = {"point": points, "draw": draws, "clean": seeds.margin[broken]}
        shrunk = seeds.run(
            partial(shrinking.shrink, space, seeds.typical_margin), broken, given=given, step="Shrinking", passes=8
        )
        rows, needs = shrunk.rows, shrunk.needs
    shrink_passes = study.executor.passes - passes
    rendered = seeds.run(partial(_render, space, study.names), broken, given={"row": rows})
    confirmed = np.flatnonzero(rendered.fails)
    if len(confirmed) < len(broken):
        study.warn(f"{len(broken) - len(confirmed):,} failures did not fail a second time, and are left out.")
    margins = rendered.baseline_margins
    if crafted and margins is not None:  # any two models differ on a boundary, so the farthest from it come first
        confirmed = confirmed[np.argsort(-margins[confirmed], kind="stable")]
    failures, causes, types = [], [], []
    for at in confirmed.tolist():
        index, evidence = int(seeds.index[broken[at]]), rendered.evidence[at]
        if isinstance(search.strategy, Crafting):
            cause, description = search.strategy.origin(broken[at])
            mutants, operators = None, [cause]
        else:
            mutants = space.from_rows(np.stack([rows[at], found[at]]))
            operators, description = mutants.operators(0), mutants.describe(0)
        if needs is not None:
            operators.sort(key=lambda name: -needs[at, space.operators.index(name)])
        causes.append(operators[0] if len(operators) == 1 or (operators and needs is not None) else "several")
        image, source, *pictures = map(study.recorder.attach, picture_paths(index), evidence.pngs)
        breakage = evidence.breakage
        types.append(breakage.fault_type)
        failures.append(
            Failure(
                id=study.data.id(index),
                index=index,
                expected=breakage.expected,
                predicted=breakage.predicted,
                mutation=mutants.parameters(0) if mutants else None,
                image=image,
                source=source,
                description=description,
                operators=operators,
                query=int(search.found[broken[at]]),
                found_at=mutants.parameters(1) if mutants else None,
                clean=breakage.clean,
                kind=breakage.kind,
                class_index=breakage.class_index,
                size=breakage.size,
                pictures=pictures,
                baseline_margin=None if margins is None else float(margins[at]),
            )
        )
    return Collected(failures, causes, types, broken[confirmed], rendered.pixels[confirmed], shrink_passes)


def _render(space: Space, names: list[str], batch: Batch) -> _Rendered:
    rows, model, judge = batch.given["row"], batch.model, Judge(batch)
    view = rows if rows.ndim > 2 else space.from_rows(rows)
    pixels = view if isinstance(view, np.ndarray) else model.engine.render(model.pixels, view)
    verdicts, task = judge(view), model.task
    clean, evidence = task.expected(model.predict(), batch.labels) if judge.clean is None else judge.clean, []
    for row, (source, mutant) in enumerate(zip(model.pixels, pixels, strict=True)):
        failure = Mutated(source, mutant, verdicts.predictions[row : row + 1], verdicts.expected[row], clean[row])
        breakage = able(task, Fuzzable, "fuzz").breakage(failure, names)
        pngs = [encode_png(each, fitted=True) for each in (mutant, source)]
        pngs += [side_by_side([each]) for each in breakage.pictures]
        evidence.append(_Evidence(replace(breakage, pictures=()), pngs))
    fails = ~task.correct(verdicts.predictions, verdicts.expected)
    return _Rendered(pixels, fails, as_rows(evidence), verdicts.baseline_margin)


def picture_paths(index: int) -> list[str]:
    """Where a failure's pixels go, its source's, and the two with the answers drawn on them."""
    drawn = [f"pictures/failure-{index:06d}-{when}.png" for when in ("before", "after")]
    return [f"failures/{index:06d}.png", f"sources/{index:06d}.png", *drawn]


def label_files(failures: Sequence[Failure], task: Task) -> dict[str, bytes]:
    """What makes the failures folder a labelled data set."""
    if not isinstance(task, Labelled):
        return {}
    cells = {PurePosixPath(failure.image).name: task.label_cells(failure.right_answer) for failure in failures}
    rows = [[name, *label] for name, label in cells.items() if label]
    if not rows:
        return {}
    header = ["label"] if len(rows[0]) == 2 else [f"output{number}" for number in range(len(rows[0]) - 1)]
    note = b"dfonnx reads labels.csv in this folder without --labels.\n"
    return {LABELS: write_rows([["file", *header], *rows]), f"failures/{FAILURES_MARK}": note}
