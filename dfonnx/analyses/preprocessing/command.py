"""Which preprocessing does a model need? Try the common recipes."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.opening import AnyModel, open_study
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.preprocessing.trials import Reading, Tried, readings_of, try_all
from dfonnx.errors import SettingsError, some
from dfonnx.files import check_output, write_file
from dfonnx.results.preparation import InitResult, Preprocessing, Trial
from dfonnx.runtime.feeding import Feed
from dfonnx.settings.commands import InitSettings
from dfonnx.settings.techniques import DECODERS

_KEPT = ("size", "task", "output", "threshold", "tolerance", "nms_iou", "bit_depth", "interpolation", "channels")
ASSURANCE = "confidence"


def init(model: AnyModel, data: Any, settings: InitSettings) -> InitResult:
    target = Path(settings.to) if settings.to else None
    if target and target.exists() and not settings.force:
        raise SettingsError(f"{target} exists. Replace it with --force, or name another file with -o.")
    with open_study("init", model, data, settings, labelled=False) as study:
        if target:
            inputs = [value for value in (settings.classes, settings.labels) if isinstance(value, Path)]
            files = study.subject.graph.model.files if study.subject.graph else ()
            check_output(target, [*files, *study.data.files, *inputs])
        alternatives = study.task.alternatives(study.subject.clues)
        results = [] if alternatives else [_search(study)]
    for options in alternatives:  # such as each of two decoders that fit
        with open_study("init", model, data, replace(settings, **options), labelled=False) as study:
            results.append(_search(study))
    result = max(results, key=lambda each: each.trials[0].accuracy if each.trials else 0)
    if target:
        write_file(target, result.toml.encode())
    return replace(result, written=str(target) if target else None)


def _search(study: Study[InitSettings]) -> InitResult:
    readings, task = readings_of(study), study.task
    measure = next(iter(task.metrics.values())).title if readings else ASSURANCE
    if not readings and task.draws:
        readings = [Reading(None, study.settings.label_offset, [], study.names)]
        study.warn("Without labels, this goes by how confident the model is, and is a guess. Check it, or add labels.")
    tried = try_all(study, readings) if readings else []
    best = tried[0] if tried else None
    if best is None:
        study.warn("Without labels, dfonnx cannot tell which preprocessing is right. These are defaults.")
    else:
        study = replace(study, labels=best.reading.labels, names=best.reading.names)
    if best and best.reading.classes:
        study.recorder.resolved["classes"] = best.reading.classes
        order = "in text order" if best.reading.classes[0].isdecimal() else "in this order"
        study.warn(
            f"The model has its classes {order} ({some(best.reading.classes, 4)}). The settings list them as classes."
        )
    chosen = _as_result(best.recipe.feed if best else study.subject.feed)
    offset = best.reading.offset if best else study.settings.label_offset
    study.recorder.resolved |= vars(chosen) | {"label_offset": offset}
    return conclude(
        study,
        InitResult,
        preprocessing=chosen,
        label_offset=offset,
        accuracy=best.score if best and measure == "accuracy" else None,
        trials=[
            Trial(each.recipe.name, _as_result(each.recipe.feed), each.reading.offset, each.score) for each in tried
        ],
        measure=measure,
        toml=_toml(study, best, measure, chosen, offset),
        written=None,
    )


def _as_result(feed: Feed) -> Preprocessing:
    numbers, frame = feed.normalisation, feed.frame
    return Preprocessing(
        numbers.scale, list(numbers.mean), list(numbers.std), numbers.bgr, frame.fit, frame.resize, frame.pad_value
    )


def _toml(study: Study[InitSettings], best: Tried | None, measure: str, chosen: Preprocessing, offset: int) -> str:
    found = "No labels, so these are guesses."
    if best and measure != ASSURANCE:
        found = f"The recipe '{best.recipe.name}' scored best: {best.score:.1%} {measure}."
    lines = [
        f"# Written by dfonnx init. {found}",
        "# Where you know how the model was trained, trust that. Flags win over this file.",
        "",
        "# The model's input is (pixel * scale - mean) / std, with lists in the model's channel order.",
        f"scale = {chosen.scale!r}" + "  # 1/255" * (chosen.scale == 1 / 255),
        f"mean = {chosen.mean}",
        f"std = {[float(value) for value in chosen.std]}",
        f"bgr = {str(chosen.bgr).lower()}",
        "",
        "# How an image meets the input: stretch, crop, letterbox or letterbox-corner. `resize` comes before a crop.",
        f'fit = "{chosen.fit}"',
        f"resize = {chosen.resize}" if chosen.resize else "# resize = 256",
        *([f"pad_value = {chosen.pad_value}"] if chosen.pad_value else []),
        "",
        "# Added to each label, to give the index of its output.",
        f"label_offset = {offset}",
    ]
    kept = {name: getattr(study.settings, name) for name in _KEPT}
    if (interpolation := (best.recipe.feed if best else study.subject.feed).frame.interpolation) != "bilinear":
        kept["interpolation"] = interpolation
    if study.subject.feed.image.height is None:  # any option here would switch off a size from the model's metadata
        kept["size"] = study.subject.feed.frame.shape[:2]
    if (decoder := study.task.settings().get("decoder")) in DECODERS:
        kept["decoder"] = decoder
    lines += [f"{name} = {json.dumps(value)}" for name, value in kept.items() if value]
    if best and best.reading.classes:
        lines += [
            "",
            "# The classes in the order of the model's outputs.",
            f"classes = {json.dumps(best.reading.classes)}",
        ]
    metric = next(iter(study.task.metrics))
    floor = 0.9 if best is None or measure == ASSURANCE else round(0.95 * best.score, 2)
    lines += ["", "# What dfonnx gate requires.", "# [gate]", f"# min_{metric} = {floor}", "# max_flip_rate = 0.05"]
    return "\n".join(lines) + "\n"
