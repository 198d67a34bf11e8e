"""Do saved failures still fail?"""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.failures import Saved, load_failures
from dfonnx.analyses.common.opening import AnyModel, open_model, open_study
from dfonnx.analyses.common.portraits import PICTURES, portraits
from dfonnx.analyses.common.study import Study, protect
from dfonnx.errors import DataError, SettingsError
from dfonnx.graph.model import Model
from dfonnx.graph.signature import find_image, inputs_of, score_tensors
from dfonnx.protocols import ModelFunction
from dfonnx.results.inputs import Replayed, ReplayResult
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.executor import Source
from dfonnx.settings.options import pick
from dfonnx.settings.shared import ModelSettings
from dfonnx.settings.techniques import DECODERS
from dfonnx.tasks.predictions import as_rows

SOURCE = "source"


@dataclass(frozen=True)
class Replays:
    failing: np.ndarray
    answers: np.ndarray  # the model's, as they are saved


def replay(model: AnyModel, run: str | os.PathLike[str], settings: ModelSettings) -> ReplayResult:
    saved, loaded = load_failures(run), open_model(model)
    given = {name: value for name, value in pick(settings, ModelSettings).items() if value is not None}
    inherited = _inherited(saved, loaded, settings)
    settings = ModelSettings(**inherited | given)
    if isinstance(loaded, Model) and "scale" in inherited:  # the run's preprocessing stands, whatever a file says now
        protect(settings, loaded.files)
        loaded = replace(loaded, preprocessor=None)
    with open_study("replay", loaded, saved.images, settings) as opened:
        study = replace(
            opened, names=opened.names or list(saved.result["class_names"])[: opened.task.class_count or None]
        )
        judged = judge_saved(study, saved)
        failing = np.flatnonzero(judged.failing).tolist()
        pictures = portraits(study, failing, PICTURES)
        rows = zip(saved.entries, judged.answers, judged.failing.tolist(), strict=True)
        replayed = [
            Replayed(entry["id"], entry["expected"], answer, fails, entry["description"], pictures.get(position))
            for position, (entry, answer, fails) in enumerate(rows)
        ]
        return conclude(study, ReplayResult, total=len(replayed), still_failing=len(failing), replayed=replayed)


def judge_saved(study: Study[ModelSettings], saved: Saved) -> Replays:
    """Each saved failure on the study's untouched model."""
    expected = saved.expected(study.task)
    names = list(saved.result.get("class_names") or ())
    if names != study.names and sorted(names) == sorted(study.names):
        raise DataError(
            f"{study.subject.name} lists its classes in another order than the model of {saved.folder}, so the saved "
            "answers would be misread. Export it with the same order, or fuzz it again."
        )
    if not saved.entries:
        return Replays(np.zeros(0, bool), as_rows([]))
    sources = study.sources(data=saved.images)
    if expected is None:
        sources[SOURCE] = Source(study.subject.untouched, saved.sources)
    given = {} if expected is None else {"expected": expected}
    judged = study.executor.run(_judge, sources, given=given, step="Replaying")
    for index, reason in (study.executor.skipped(saved.images) | study.executor.skipped(saved.sources)).items():
        raise DataError(f"{saved.folder / saved.entries[index]['image']} or its source: {reason}. Restore the file.")
    return judged


def _judge(batch: Batch) -> Replays:
    task, seen = batch.model.task, batch.model.predict()
    expected = batch.given["expected"] if "expected" in batch.given else task.answers(batch.models[SOURCE].predict())
    return Replays(~task.correct(seen, expected), as_rows([task.plain(answer) for answer in task.answers(seen)]))


def _inherited(saved: Saved, model: Model | ModelFunction, settings: ModelSettings) -> dict[str, Any]:
    """The run's settings, where this model can take them. Integer and float inputs are normalised differently."""
    old, normalises = saved.result["settings"], settings.preset or settings.scale or settings.mean or settings.std
    if old.get("preprocess") and not (settings.preprocess or normalises):
        raise SettingsError(
            f"The run in {saved.folder} used the function {old['preprocess']} as preprocess, and no code is saved. "
            "Give it again, as dfonnx.replay(model, run, preprocess=...), or give --scale, --mean and --std."
        )
    options = {name: old.get(name) for name in ("task", "threshold", "tolerance", "nms_iou")}
    if old.get("decoder") not in (None, *DECODERS) and not settings.decoder:
        raise SettingsError(
            f"The run in {saved.folder} used your own decoder, {old['decoder']}, and a saved run may not load code. "
            "Give it again with --decoder."
        )
    # Another model may have another head of the same shape, which the run's decoder would misread.
    same_head = not isinstance(model, Model) or model.sha256 == saved.result["model"]["sha256"]
    options["decoder"] = old.get("decoder") if same_head and old.get("decoder") in DECODERS else None
    is_integer, is_open, outputs = False, True, [old.get("output")] if old.get("model_function") else []
    if isinstance(model, Model):
        extras = {port.name for port in inputs_of(model.proto)}
        options["input"] = {name: value for name, value in (old.get("input") or {}).items() if name in extras} or None
        image = find_image(model, settings.input or options["input"] or ())
        is_integer, is_open = "int" in image.dtype, not (image.height and image.width)
        outputs = list(score_tensors(model.proto))
    else:
        options["channels"] = saved.channels
    if not settings.preprocess:
        options["bgr"] = old.get("bgr")
        if not settings.preset and is_integer == ("int" in saved.result["input"]["dtype"]):
            options |= {name: old.get(name) for name in ("scale", "mean", "std")}
    return options | {
        "size": old.get("size") if is_open else None,
        "output": old.get("output") if old.get("output") in outputs else None,
    }
