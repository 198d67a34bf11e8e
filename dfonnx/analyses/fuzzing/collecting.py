"""From the seeds that a search broke to failures that can be saved: shrunk, rendered and confirmed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dfonnx.analyses.common.failures import picture_paths
from dfonnx.analyses.common.seeds import Judge
from dfonnx.analyses.fuzzing import shrinking
from dfonnx.analyses.fuzzing.crafting import Crafting
from dfonnx.analyses.fuzzing.search import Search
from dfonnx.data.decode import encode_png
from dfonnx.data.drawings import side_by_side
from dfonnx.mutations.space import Space
from dfonnx.results.inputs import Failure
from dfonnx.runtime.batches import Batch
from dfonnx.tasks.breakage import Breakage, Mutated
from dfonnx.tasks.predictions import as_rows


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
        breakage = task.breakage(failure, names)
        pngs = [encode_png(each, fitted=True) for each in (mutant, source)]
        pngs += [side_by_side([each]) for each in breakage.pictures]
        evidence.append(_Evidence(replace(breakage, pictures=()), pngs))
    fails = ~task.correct(verdicts.predictions, verdicts.expected)
    return _Rendered(pixels, fails, as_rows(evidence), verdicts.baseline_margin)
