"""From a finished study to the fields that every result has."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dfonnx.errors import some
from dfonnx.graph.ultralytics import has_score_floor
from dfonnx.notes import Weight
from dfonnx.options.declaring import flag, pick
from dfonnx.options.shared import ModelSettings, Settings
from dfonnx.options.techniques import TASK_OPTIONS
from dfonnx.runs import result as base
from dfonnx.runtime import devices
from dfonnx.runtime.runners.function import function_name
from dfonnx.runtime.runners.sessions import LEVEL
from dfonnx.runtime.subject import Subject
from dfonnx.study.mistakes import mistakes_of
from dfonnx.study.patches import exciting_patches
from dfonnx.study.study import Study

R = TypeVar("R", bound=base.Result)
_SOURCES = ("labels", "reference", "reference_labels", "originals", "baseline", "class_map", "seen")


def conclude(
    study: Study[ModelSettings],
    kind: type[R],
    advise: Callable[[Study[Any], R], list[base.NextStep]] | None = None,
    /,
    measures: Mapping[str, float | None] | None = None,
    maps_named: Iterable[tuple[int, int]] = (),
    grouped: np.ndarray | None = None,
    **fields: Any,
) -> R:
    """`measures` are those of a command that gives all that it took in `metrics`.

    `maps_named` are the layers and channels that its page names, and `grouped` has each input's group.
    """
    patches = exciting_patches(study, maps_named)
    fields |= mistakes_of(study, grouped, [each.ids for each in fields.get("slices", ())])
    subject, data, executor, recorder = study.subject, study.data, study.executor, study.recorder
    skipped, image = executor.skipped(data), subject.feed.image
    known = np.delete(study.labels.known, list(skipped)) if study.labels else np.zeros(0)
    optimisation = (study.settings.session_option or {}).get(LEVEL, "all")
    values = recorder.tally.values
    result = kind(
        command=study.command,
        model=subject.file,
        data=base.Data(
            len(data) - len(skipped),
            [base.Skipped(data.id(index), reason) for index, reason in sorted(skipped.items())],
            data.name,
            int(known.sum()),
        ),
        settings=_settings(study),
        task=study.task.kind,
        input=base.Input(image.name, image.dtype, image.layout, list(subject.feed.shape(1)), subject.step),
        class_names=study.names,
        clean_accuracy=values.get("accuracy"),
        metrics=further_metrics(values) if measures is None else _taken({**values, **measures}),
        preprocessing_source=subject.feed.recipe.source,
        search_passes=recorder.search_passes,
        device="+".join(sorted({device for place in executor.places for device in place.devices})) or "cpu",
        runtime=base.Runtime(devices.RUNTIME_VERSION, optimisation, devices.processor()),
        seconds=time.perf_counter() - recorder.started,
        forward_passes=executor.passes,
        warnings=list(dict.fromkeys(_warnings(study))),
        patches=patches,
        attachments=recorder.attachments,
        **fields,
    )
    result.next_steps = advise(study, result) if advise else result.next_steps
    return result


def further_metrics(values: Mapping[str, float]) -> dict[str, float] | None:
    """Results have fields of their own for accuracy."""
    return {name: value for name, value in values.items() if name != "accuracy"} or None


def _taken(measures: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in measures.items() if value is not None}


def _settings(study: Study[ModelSettings]) -> dict[str, Any]:
    """Every option as it was used, so that a replay needs nothing else."""
    task, executor, space = study.task, study.executor, study.space
    values = pick(study.settings, type(study.settings))
    values = {name: each for name, each in values.items() if name not in ("progress", "on_verdict")}
    for name in values.keys() & _SOURCES:
        values[name] = values[name] if values[name] is None or isinstance(values[name], Path) else "in memory"
    values |= feeding_of(study.subject) | {"task": task.kind, "threshold": None, "tolerance": None} | task.settings()
    values["output"] = task.outputs[0].name if len(task.outputs) == 1 else None
    values |= {"threads": executor.threads or None, "batch_size": executor.batch or None}
    if isinstance(study.settings, Settings):
        values |= {"bounds": space.bounds, "operators": space.operators, "ranges": space.ranges}
    if study.subject.function and not study.subject.is_recorded:
        values["model_function"] = study.subject.name
    if baseline := study.baseline:
        values["baseline_preprocessing"] = feeding_of(baseline)
        values |= {"baseline_function": baseline.name} if baseline.function else {}
    return dict(base.plain(_named(values | study.recorder.resolved)))


def feeding_of(subject: Subject) -> dict[str, Any]:
    frame, settings = subject.feed.frame, subject.settings
    values = dataclasses.asdict(subject.feed.normalisation)
    values |= {
        "fit": frame.fit,
        "pad_value": frame.pad_value,
        "resize": frame.resize,
        "size": frame.shape[:2],
        "channels": frame.channels,
    }
    values["interpolation"] = settings.interpolation if frame.interpolation == "bilinear" else frame.interpolation
    return values | {name: getattr(settings, name) for name in ("preprocess", "provider")}


def _named(value: Any) -> Any:
    """With each of the user's functions and techniques replaced by its name."""
    if isinstance(value, Mapping):
        return {key: _named(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_named(entry) for entry in value]
    if isinstance(getattr(value, "name", None), str) and not isinstance(value, Path):
        return value.name
    return function_name(value) if callable(value) else value


def _warnings(study: Study[ModelSettings]) -> Iterator[str]:
    task, recorder = study.task, study.recorder
    audit, labels = study.data.audit, study.labels
    is_mixed = labels is not None and labels.audit is not None
    is_ranked = audit is not None and not is_mixed and not (labels and audit[labels.known].all())
    yield from recorder.tally.warnings(task, study.names, selected=is_ranked)
    if labels and is_mixed:
        yield (
            "These labels come from a selection, so the model is measured against those of its "
            f"{labels.counted.sum():,} random audit picks alone."
        )
    if study.doubt and study.command != "gate":  # a gate shows that it does not matter, or refuses
        yield study.doubt
    if "ap" in recorder.tally.values and has_score_floor(study.subject.clues.metadata):
        yield (
            f"{study.subject.name} was exported with nms=True, which drops the boxes under a score floor. That lowers "
            "its AP below Ultralytics' own figure. For that figure, export it without NMS."
        )
    for subject in study.subjects:
        yield from subject.notes
        if subject.graph and subject.graph.quantized and subject.graph.placement.wanted == "cuda":
            yield (
                f"{subject.name} is quantized, and what CUDA runs of it is computed in float, so its answers can "
                "differ from a CPU's. To test its integer arithmetic, use --device cpu."
            )
    for data in (study.data, *filter(None, [study.reference]), *recorder.other_data):
        yield from data.warnings
        if skipped := study.executor.skipped(data):
            files = some(f"{data.id(index)} ({reason})" for index, reason in sorted(skipped.items()))
            yield f"{len(skipped):,} unreadable images of {data.name} were skipped: {files}."
    yield from recorder.said(Weight.WARNING)
    for name in TASK_OPTIONS:
        if name not in task.options and getattr(study.shared, name) not in (None, 0):
            yield f"{flag(name)} has no effect on the {task.kind} task. Drop it, or set --task."
    yield from sorted(note for place in study.executor.places for note in place.notes)
