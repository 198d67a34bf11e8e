"""Do saved failures still fail?"""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from dfonnx.analyses.common.failures import Saved, load_failures
from dfonnx.analyses.common.study import Study
from dfonnx.data.pictures import as_objects
from dfonnx.errors import DataError
from dfonnx.graph.model import Model, ModelSource, load_model
from dfonnx.graph.signature import find_image, inputs_of, score_tensors
from dfonnx.results.inputs import Replayed, ReplayResult
from dfonnx.runtime.units import Record, Unit
from dfonnx.settings.options import pick
from dfonnx.settings.shared import ModelSettings
from dfonnx.tasks.task import Task

PICTURES = 48


def replay(model: ModelSource, run: str | os.PathLike[str], settings: ModelSettings) -> ReplayResult:
    saved, loaded = load_failures(run), load_model(model)
    given = {name: value for name, value in pick(settings, ModelSettings).items() if value is not None}
    settings = ModelSettings(**_inherited(saved, loaded, settings) | given)
    with Study("replay", loaded, saved.images, settings) as study:
        study.names = study.names or list(saved.result["class_names"])[: study.task.classes]
        record = judge_saved(study, saved)
        failing = [position for position, fails in enumerate(record["failing"]) if fails]
        pictures = study.portraits(failing, PICTURES)
        replayed = [
            Replayed(entry["id"], entry["expected"], answer, bool(fails), entry["description"], pictures.get(position))
            for position, (entry, answer, fails) in enumerate(
                zip(saved.entries, record["answer"], record["failing"], strict=True)
            )
        ]
        return study.result(ReplayResult, total=len(replayed), still_failing=len(failing), replayed=replayed)


def judge_saved(study: Study[ModelSettings], saved: Saved) -> Record:
    """For each saved failure, whether it is `failing` on the study's untouched model, and that model's `answer`."""
    expected = saved.expected(study.task)
    if not saved.entries:
        return {"failing": [], "answer": []}
    lanes = [study.lane(data=data) for data in ((saved.images, saved.sources) if expected is None else (saved.images,))]
    given = {} if expected is None else {"expected": expected}
    record = study.pipeline.run(partial(_judge, study.task), lanes, given=given, step="Replaying")
    for index, reason in (saved.images.skipped | saved.sources.skipped).items():
        raise DataError(f"{saved.folder / saved.entries[index]['image']} or its source: {reason}. Restore the file.")
    return record


def _judge(task: Task, unit: Unit) -> Record:
    outputs = unit.engine.observe(unit.pixels).outputs[0]
    expected = unit.given["expected"] if "expected" in unit.given else unit.engine.observe(unit.images[1]).outputs[0]
    answers = as_objects([task.plain(answer) for answer in task.answers(outputs)])
    return {"failing": ~task.correct(outputs, expected), "answer": answers}


def _inherited(saved: Saved, model: Model, settings: ModelSettings) -> dict[str, Any]:
    """The run's settings, where this model can take them. Integer and float inputs are normalised differently."""
    old, dtype = saved.result["settings"], saved.result["input"]["dtype"]
    options = {name: old.get(name) for name in ("task", "threshold", "tolerance")}
    extras = {port.name for port in inputs_of(model.proto)}
    options["input"] = {name: value for name, value in (old.get("input") or {}).items() if name in extras} or None
    image = find_image(model, settings.input or options["input"] or ())
    if not settings.preset and ("int" in image.dtype) == ("int" in dtype):
        options |= {name: old.get(name) for name in ("scale", "mean", "std")}
    options["bgr"] = old.get("bgr")
    if not (image.height and image.width):
        options["size"] = old.get("size")
    if old.get("output") in score_tensors(model.proto):
        options["output"] = old["output"]
    return options
