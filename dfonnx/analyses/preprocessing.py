"""Which preprocessing does a model need? Try the common recipes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.opening import AnyModel, open_study, read_labels
from dfonnx.analyses.common.study import Study, Tallied, tally
from dfonnx.data.labels import Labels, text_order_doubt
from dfonnx.errors import DataError, SettingsError, some
from dfonnx.files import check_output, write_file
from dfonnx.mutations import keyed
from dfonnx.results.preparation import InitResult, Preprocessing, Trial
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.feeding import Feed, make_feed
from dfonnx.settings.commands import InitSettings
from dfonnx.settings.shared import IMAGENET_MEAN, IMAGENET_STD, NORMALISATION
from dfonnx.tasks.metrics.metric import Metric

# Scale, mean and std, with channels in RGB order. The plainest come first, and win a tie.
RECIPES: dict[str, tuple[float, tuple[float, ...], tuple[float, ...]]] = {
    "0-1": (1 / 255, (0,), (1,)),
    "0-255": (1, (0,), (1,)),
    "±1": (1 / 255, (0.5,), (0.5,)),
    "ImageNet": (1 / 255, IMAGENET_MEAN, IMAGENET_STD),
    "CIFAR": (1 / 255, (0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),
    "CIFAR, narrow std": (1 / 255, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)),
    "MNIST": (1 / 255, (0.1307,), (0.3081,)),
    "Caffe": (1, (123, 117, 104), (1,)),
    "±128": (1, (128,), (1,)),
}
FIRST_SAMPLE, SAMPLE = 100, 2000
FINALISTS = 6


def init(model: AnyModel, data: Any, settings: InitSettings) -> InitResult:
    target = Path(settings.to) if settings.to else None
    if target and target.exists() and not settings.force:
        raise SettingsError(f"{target} exists. Replace it with --force, or name another file with -o.")
    with open_study("init", model, data, settings, labelled=False) as study:
        if target:
            inputs = [value for value in (settings.classes, settings.labels) if isinstance(value, Path)]
            check_output(
                target, [*(graph.model.files if (graph := study.subject.graph) else ()), *study.data.files, *inputs]
            )
        readings = _readings(study)
        trials, reading = _try_all(study, readings) if readings else ([], None)
        classes = reading.classes if reading else []
        if reading:
            study = replace(study, labels=reading.labels, names=reading.names)
        best = trials[0] if trials else None
        preprocessing = best.preprocessing if best else _as_result(study.subject.feed)
        offset = best.label_offset if best else settings.label_offset
        if not best:
            study.warn("Without labels, dfonnx cannot tell which preprocessing is right. These are defaults.")
        if classes:
            study.recorder.resolved["classes"] = classes
            study.warn(
                f"The model has its classes in text order ({some(classes, 4)}). The settings list them as classes."
            )
        text = _toml(study, best, preprocessing, offset, classes)
        if target:
            write_file(target, text.encode())
        study.recorder.resolved |= vars(preprocessing) | {"label_offset": offset}
        return conclude(
            study,
            InitResult,
            preprocessing=preprocessing,
            label_offset=offset,
            accuracy=best.accuracy if best else None,
            trials=trials,
            toml=text,
            written=str(target) if target else None,
        )


@dataclass(frozen=True)
class _Reading:
    """One way to turn the labels into outputs."""

    labels: Labels
    offset: int
    classes: list[str]  # where it takes numbered classes in text order
    names: list[str]


def _readings(study: Study[InitSettings]) -> list[_Reading]:
    """The labels may need an offset or an order that is not known yet. The plainest come first, and win a tie."""
    data, offset, readings, errors = study.data, study.settings.label_offset, [], []
    others = list(study.task.label_readings(data, study.names)) if data.labels is not None else []
    for shift, classes in [(0, []), *(each for each in others if not (offset and each[0]))]:
        try:
            labels, names = read_labels(
                replace(study, names=classes or study.names), data, -offset if classes else shift
            )
        except DataError as error:
            errors.append(error)
            continue
        if labels:
            readings.append(_Reading(labels, 0 if classes else offset + shift, classes, names))
        if classes and (doubt := text_order_doubt(data, len(classes))):  # this command settles it
            data.warnings = [warning for warning in data.warnings if not warning.startswith(doubt)]
    if errors and not readings:
        raise errors[0]
    return readings


def _try_all(study: Study[InitSettings], readings: list[_Reading]) -> tuple[list[Trial], _Reading]:
    """Every recipe on a few inputs, then the best on many. Those come first. Also the reading that won."""
    sample = keyed.shuffled(study.settings.seed, "init", np.flatnonzero(readings[0].labels.known))
    feeds = dict(_feeds(study))
    first = [_try(study, name, feed, readings, sample[:FIRST_SAMPLE]) for name, feed in feeds.items()]
    ranked = sorted(first, key=lambda pair: -pair[0].accuracy)
    if len(sample) > FIRST_SAMPLE:
        finalists = {trial.recipe for trial, _ in ranked[:FINALISTS]}
        second = [
            _try(study, name, feed, readings, sample[:SAMPLE]) for name, feed in feeds.items() if name in finalists
        ]
        ranked[:FINALISTS] = sorted(second, key=lambda pair: -pair[0].accuracy)
    best, reading = ranked[0]
    replace(study, labels=reading.labels).run(_tally, _sources(study, feeds[best.recipe]), np.sort(sample[:SAMPLE]))
    return [trial for trial, _ in ranked], reading


def _feeds(study: Study[InitSettings]) -> Iterator[tuple[str, Feed]]:
    """Each distinct recipe that the input can take. What the user has given stays fixed."""
    subject, settings, seen = study.subject, study.settings, set()
    frame, model = subject.feed.frame, subject.graph.model if subject.graph else None
    fits: dict[str, dict[str, Any]] = {"": {}}
    if not (settings.fit or frame.resize or study.data.shape[:2] == frame.shape[:2]):
        fits = {
            ", stretch": {},
            ", resize and crop": {"resize": round(min(frame.shape[:2]) * 256 / 224)},
            ", crop": {"fit": "crop"},
        }
    given = {name: value for name in NORMALISATION if (value := getattr(settings, name)) is not None}
    if settings.preprocess:  # only the fit is left open
        for words, fit in fits.items():
            yield f"preprocess{words}", make_feed(model, subject.feed.image, frame.shape, replace(settings, **fit))
        return
    for name, (scale, mean, std) in RECIPES.items():
        for bgr in (False, True) if frame.channels == 3 else (False,):
            order = slice(None, None, -1 if given.get("bgr", bgr) else 1)
            numbers: dict[str, Any] = (
                {} if settings.preset else {"scale": scale, "mean": mean[order], "std": std[order]}
            )
            for words, fit in fits.items():
                options: dict[str, Any] = numbers | {"bgr": bgr} | fit | given
                try:
                    feed = make_feed(model, subject.feed.image, frame.shape, replace(settings, **options))
                except SettingsError:
                    continue
                if (key := (feed.normalisation, feed.frame)) not in seen:
                    seen.add(key)
                    yield (
                        ("as given" if given.keys() - {"bgr"} and name == "0-1" else name)
                        + ", BGR" * feed.normalisation.bgr
                        + words,
                        feed,
                    )


def _sources(study: Study[InitSettings], feed: Feed) -> dict[str, Source]:
    return {MODEL: Source(study.subject.untouched.with_program(feed=feed), study.data)}


def _try(
    study: Study[InitSettings], name: str, feed: Feed, readings: list[_Reading], sample: np.ndarray
) -> tuple[Trial, _Reading]:
    metric = next(iter(study.task.metrics.values()))
    given = {str(number): reading.labels.values[sample] for number, reading in enumerate(readings)}
    rows = study.executor.run(
        partial(_measure, metric), _sources(study, feed), sample, given=given, step="Trying recipes"
    )
    scores = [metric.compute(each) or 0.0 for each in rows.values()]
    reading = readings[int(np.argmax(scores))]
    return Trial(name, _as_result(feed), reading.offset, max(scores)), reading


def _measure(metric: Metric, batch: Batch) -> dict[str, np.ndarray]:
    clean = batch.model.predict()
    return {name: metric.update(clean, labels) for name, labels in batch.given.items()}


def _tally(batch: Batch) -> Tallied:
    return Tallied(tally=tally(batch, batch.model.predict()))


def _as_result(feed: Feed) -> Preprocessing:
    numbers = feed.normalisation
    return Preprocessing(
        numbers.scale, list(numbers.mean), list(numbers.std), numbers.bgr, feed.frame.fit, feed.frame.resize
    )


def _toml(
    study: Study[InitSettings], best: Trial | None, chosen: Preprocessing, offset: int, classes: list[str]
) -> str:
    found = (
        f"The recipe '{best.recipe}' scored best: {best.accuracy:.1%}." if best else "No labels, so these are guesses."
    )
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
        "# How an image meets the input: stretch, crop or letterbox. `resize` sets the shorter side before a crop.",
        f'fit = "{chosen.fit}"',
        f"resize = {chosen.resize}" if chosen.resize else "# resize = 256",
        "",
        "# Added to each label, to give the index of its output.",
        f"label_offset = {offset}",
    ]
    kept = {
        name: getattr(study.settings, name)
        for name in (
            "size",
            "task",
            "output",
            "threshold",
            "tolerance",
            "pad_value",
            "bit_depth",
            "interpolation",
            "channels",
        )
    }
    lines += [f"{name} = {json.dumps(value)}" for name, value in kept.items() if value]
    if classes:
        lines += ["", "# The classes in the order of the model's outputs.", f"classes = {json.dumps(classes)}"]
    lines += ["", "# What dfonnx gate requires.", "# [gate]", "# min_accuracy = 0.9", "# max_flip_rate = 0.05"]
    return "\n".join(lines) + "\n"
