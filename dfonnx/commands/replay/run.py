"""Do saved failures still fail?"""

import os
import shlex
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfonnx.commands.replay.result import Replayed, ReplayResult
from dfonnx.errors import DataError, SettingsError
from dfonnx.feeding.declared import declared_by
from dfonnx.feeding.recipe import GIVEN, MODEL, NUMBERS, ORDER, Recipe
from dfonnx.graph.model import Model
from dfonnx.graph.signature import find_image, inputs_of, score_tensors
from dfonnx.options.declaring import pick
from dfonnx.options.shared import ModelSettings
from dfonnx.options.spelling import as_flags
from dfonnx.options.techniques import DECODERS
from dfonnx.runs.result import NextStep
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.executor import Source
from dfonnx.study.concluding import conclude
from dfonnx.study.failures import Saved, load_failures
from dfonnx.study.models import AnyModel, Loaded, open_model
from dfonnx.study.opening import open_study
from dfonnx.study.pictures import PICTURES, portraits
from dfonnx.study.saved import recipe_in, with_saved
from dfonnx.study.study import Study
from dfonnx.tasks.inference import is_trainable
from dfonnx.tasks.predictions import as_rows

SOURCE = "source"


@dataclass(frozen=True)
class Replays:
    failing: np.ndarray
    answers: np.ndarray  # the model's, as they are saved


def replay(model: AnyModel, run: str | os.PathLike[str], settings: ModelSettings) -> ReplayResult:
    saved, loaded = load_failures(run), open_model(model)
    given = {name: value for name, value in pick(settings, ModelSettings).items() if value is not None}
    settings = ModelSettings(**_inherited(saved, loaded, settings) | given)
    settings = with_saved(settings, _recipe(saved, loaded, settings))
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
        return conclude(
            study, ReplayResult, _next_steps, total=len(replayed), still_failing=len(failing), replayed=replayed
        )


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


def _inherited(saved: Saved, model: Loaded, settings: ModelSettings) -> dict[str, Any]:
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
    is_open, outputs = True, [old.get("output")] if old.get("model_function") else []
    if isinstance(model, Model):
        extras = {port.name for port in inputs_of(model.proto)}
        options["input"] = {name: value for name, value in (old.get("input") or {}).items() if name in extras} or None
        image = find_image(model, settings.input or options["input"] or ())
        is_open = not (image.height and image.width)
        outputs = list(score_tensors(model.proto))
    else:
        options["channels"] = saved.channels
    return options | {
        "size": old.get("size") if is_open else None,
        "output": old.get("output") if old.get("output") in outputs else None,
    }


def _recipe(saved: Saved, model: Loaded, settings: ModelSettings) -> Recipe:
    """The run's normalisation, unless this model takes integers and that one did not, or it declares another."""
    old, result = recipe_in(saved.result["settings"]).only(NUMBERS, ORDER), saved.result
    if not isinstance(model, Model):
        return old.only(ORDER) if "int" in result["input"]["dtype"] else old
    image = find_image(model, settings.input or ())
    if image.is_integer != ("int" in result["input"]["dtype"]):
        return old.only(ORDER)
    source, is_same = result.get("preprocessing_source"), model.sha256 == result["model"]["sha256"]
    if source == GIVEN or (is_same and source != MODEL) or Recipe.given(settings, (1, 1)).source_of(NUMBERS):
        return old
    shape = (image.height or 1, image.width or 1, image.channels or saved.channels)
    declared = declared_by(model, image, shape, Recipe())[0].only(NUMBERS, ORDER)
    if is_same and any(not np.allclose(old.values[name], value) for name, value in declared.values.items()):
        raise SettingsError(
            f"The files beside {model.name} now give other preprocessing than the run in {saved.folder} took from "
            "them. Say which holds, the run's or the files':",
            [shlex.join(as_flags(each.values, ModelSettings)) for each in (old, declared)],
        )
    return declared.completed(old)


def _next_steps(study: Study[ModelSettings], result: ReplayResult) -> list[NextStep]:
    if not result.still_failing:
        return [NextStep("To keep it so, give a gate the same run as --regressions.")]
    if is_trainable(result.task):
        return [NextStep("To train on them, give the same run to repair as --failures.")]
    return [NextStep("Add images like them to the training data.")]
