"""Which small, harmless changes break the model?"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.analyses.common import failures as saved
from dfonnx.analyses.common.seeds import Judge, Seeds
from dfonnx.analyses.common.study import Study, model_file
from dfonnx.analyses.fuzzing import resuming
from dfonnx.analyses.fuzzing.search import Search
from dfonnx.analyses.fuzzing.shrinking import shrink
from dfonnx.analyses.fuzzing.triage import triage
from dfonnx.analyses.health.exam import examine
from dfonnx.data.decode import encode_png
from dfonnx.data.pictures import as_objects
from dfonnx.errors import DataError, Interrupted
from dfonnx.graph.model import ModelSource
from dfonnx.mutations.mutants import Mutants, active_operators, describe, parameters
from dfonnx.results.inputs import Failure, FuzzResult, Triage
from dfonnx.runtime.units import Record, Unit
from dfonnx.settings.commands import FuzzSettings
from dfonnx.settings.techniques import STRATEGIES


def fuzz(model: ModelSource, data: Any, settings: FuzzSettings) -> FuzzResult:
    earlier = resuming.find_partial(Path(settings.out) if settings.out else None) if settings.resume else None
    with Study("fuzz", model, data, settings, bounds="mild") as study:
        study.protect([], [saved.LABELS])
        technique = STRATEGIES[settings.strategy]
        if technique.needs_maps:
            study.subject.require_layers(f"--strategy {settings.strategy}")
        baseline = (
            None if settings.baseline is None else study.second_model(settings.baseline, settings.baseline_options)
        )
        for finding in examine(study, study.subject, kinds=("training_mode", "random")):
            study.warnings += [f"{finding.message} Until then, these failures may be chance."] * finding.fails
        space, seeds = study.space, Seeds(study, baseline, features=technique.load().uses_features)
        if not len(seeds):
            raise DataError(
                f"The model answers none of {study.data.name} "
                f"rightly{', and as the baseline does' * bool(baseline)}, so "
                "there is nothing to break. Check the labels, and the preprocessing with dfonnx init."
            )
        search = Search(seeds, space, settings)
        study.resolved["queries"] = search.budget
        if earlier:
            resuming.resume(search, *earlier, _result(study, search, [], Triage([], []), 0).to_dict())
        try:
            search.run()
            if not search.finished:
                study.warnings.append("The run is partial: --time ran out. Carry on with --resume and this --out.")
            return _conclude(study, search, complete=True)
        except KeyboardInterrupt:
            study.warnings.append("The run is partial: it was interrupted. Carry on with --resume and this --out.")
            raise Interrupted(_conclude(study, search, complete=False)) from None


def _conclude(study: Study[FuzzSettings], search: Search, *, complete: bool) -> FuzzResult:
    """After an interruption it neither shrinks nor measures maps, so that it ends soon."""
    seeds, space, broken = search.seeds, search.space, np.flatnonzero(search.broken)
    study.attachments.clear()
    failures: list[Failure] = []
    causes, pixels, shrink_passes = [], np.zeros(0), 0
    if len(broken):
        points, draws, crafted = search.points[broken], search.tries[broken] - 1, search.strategy.makes_pixels
        rows = found_at = points if crafted else space.mutants(points, seeds.index[broken], draws).rows
        needs = None
        if complete and study.settings.shrink and not crafted:
            before, given = study.pipeline.passes, {"point": points, "draw": draws}
            record = seeds.run(partial(shrink, seeds.judge, space), broken, given=given, step="Shrinking", passes=8)
            rows, needs, shrink_passes = record["row"], record["needs"], study.pipeline.passes - before
        record = seeds.run(partial(_render, seeds.judge, space.together), broken, given={"row": rows})
        again = np.flatnonzero(record["fails"])
        if len(again) < len(broken):
            study.warnings.append(
                f"{len(broken) - len(again):,} failures did not fail a second time, and are left out."
            )
        pixels = record["pixels"][again]
        for position, index in zip(again.tolist(), seeds.index[broken[again]].tolist(), strict=True):
            operators = ["gradient"] if crafted else active_operators(rows[position])
            if needs is not None:
                operators.sort(key=lambda name: -needs[position, space.operators.index(name)])
            causes.append(operators[0] if len(operators) == 1 or (operators and needs is not None) else "several")
            image, source = map(study.attach, saved.picture_paths(index), record["pngs"][position])
            expected, predicted, clean = record["answers"][position]
            failures.append(
                Failure(
                    study.data.id(index),
                    index,
                    expected,
                    predicted,
                    None if crafted else parameters(rows[position]),
                    image,
                    source,
                    f"gradient steps within {study.settings.epsilon:g}" if crafted else describe(rows[position]),
                    operators,
                    int(search.found[broken[position]]),
                    None if crafted else parameters(found_at[position]),
                    clean,
                )
            )
        broken = broken[again]
    if narrow := int((search.flipped & ~search.broken).sum()):
        study.warnings.append(f"{narrow:,} more seeds changed their answer only by a tie or a hair, and are not saved.")
    study.attachments |= saved.label_files(failures, study.task.kind)
    groups = triage(seeds, broken, pixels, failures, causes, complete)
    unfinished = not (complete and search.finished)
    if unfinished:
        study.attach(resuming.CHECKPOINT, search.checkpoint())
    return _result(study, search, failures, groups, shrink_passes, unfinished)


def _result(
    study: Study[FuzzSettings],
    search: Search,
    failures: list[Failure],
    groups: Triage,
    shrink_passes: int,
    unfinished: bool = False,
) -> FuzzResult:
    subjects = search.seeds.subjects
    return study.result(
        FuzzResult,
        partial=unfinished,
        strategy=study.settings.strategy,
        queries=int(search.spent),
        seeds=len(search.seeds),
        fault_types=len(
            {str((each.expected, each.predicted)) for each in failures} if study.task.classes else groups.by_fault_type
        ),
        failures=failures,
        shrink_passes=shrink_passes,
        triage=groups,
        baseline=model_file(subjects[1].model) if len(subjects) > 1 else None,
    )


def _render(judge: Judge, edge: bool, unit: Unit) -> Record:
    rows = unit.given["row"]
    view = rows if rows.ndim > 2 else Mutants(rows, edge)
    pixels = view if isinstance(view, np.ndarray) else unit.engine.render(unit.pixels, view)
    clean = judge.expected(unit)
    _, outputs, expected = judge(unit, view, clean)
    plain = judge.task.plain
    answers = zip(expected, judge.task.answers(outputs), clean, strict=True)
    pairs = zip(pixels, unit.pixels, strict=True)
    return {
        "pixels": pixels,
        "answers": as_objects([tuple(map(plain, three)) for three in answers]),
        "fails": ~judge.task.correct(outputs, expected),
        "pngs": as_objects([[encode_png(image, fitted=True) for image in pair] for pair in pairs]),
    }
