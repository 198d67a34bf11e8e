"""Which preprocessing does a model need? Try the common recipes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.analyses.common.study import Study
from dfonnx.analyses.common.tallies import tally_only
from dfonnx.data.labels import Labels, class_labels, text_order, text_order_doubt
from dfonnx.errors import DataError, SettingsError, some
from dfonnx.files import check_output, write_file
from dfonnx.graph.model import ModelSource
from dfonnx.mutations import keyed
from dfonnx.results.preparation import InitResult, Preprocessing, Trial
from dfonnx.runtime.feeding import Feed, make_feed
from dfonnx.runtime.pipeline import Lane
from dfonnx.runtime.units import Record, Unit
from dfonnx.settings.commands import InitSettings
from dfonnx.settings.shared import IMAGENET_MEAN, IMAGENET_STD, NORMALISATION
from dfonnx.tasks.task import Task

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


def init(model: ModelSource, data: Any, settings: InitSettings) -> InitResult:
    target = Path(settings.to) if settings.to else None
    if target and target.exists() and not settings.force:
        raise SettingsError(f"{target} exists. Replace it with --force, or name another file with -o.")
    with _Trying("init", model, data, settings) as study:
        if target:
            inputs = [value for value in (settings.classes, settings.labels) if isinstance(value, Path)]
            check_output(target, [*study.subject.model.files, *study.data.files, *inputs])
        trials, classes = _try_all(study) if study.readings else ([], [])
        best = trials[0] if trials else None
        preprocessing = best.preprocessing if best else _as_result(study.subject.feed)
        offset = best.label_offset if best else settings.label_offset
        if not best:
            study.warnings.append(
                "Without labels, dfonnx cannot tell which preprocessing is right. These are defaults."
            )
        if classes:
            study.names = study.resolved["classes"] = classes
            study.warnings.append(
                f"The model has its classes in text order ({some(classes, 4)}). The settings list them as classes."
            )
        text = _toml(study, best, preprocessing, offset, classes)
        if target:
            write_file(target, text.encode())
        study.resolved |= vars(preprocessing) | {"label_offset": offset}
        return study.result(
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


class _Trying(Study[InitSettings]):
    """A study whose labels may need an offset or an order that is not known yet."""

    readings: list[_Reading]  # the plainest come first, and win a tie

    def read_labels(self, data: Any) -> Labels | None:
        self.readings, given, errors = [], self.shared, []
        task = self.subject.task
        is_open = task.kind == "classification"
        for shift in (0, -1, 1) if is_open and not given.label_offset else (0,):
            self.shared = replace(given, label_offset=given.label_offset + shift)
            try:
                if labels := super().read_labels(data):
                    self.readings.append(_Reading(labels, self.shared.label_offset, []))
            except DataError as error:
                errors.append(error)
        self.shared = given
        if is_open and not self.names and (classes := text_order(data, task.classes)):
            labels, _ = class_labels(data, task.classes, classes, 0, several=False)
            self.readings.append(_Reading(labels, 0, classes))
            if doubt := text_order_doubt(data, task.classes):  # this command settles it
                data.warnings = [warning for warning in data.warnings if not warning.startswith(doubt)]
        if errors and not self.readings:
            raise errors[0]
        return self.readings[0].labels if self.readings else None


def _try_all(study: _Trying) -> tuple[list[Trial], list[str]]:
    """Every recipe on a few inputs, then the best on many. Those come first. Also the class order that won, if any."""
    assert study.labels
    sample = keyed.shuffled(study.settings.seed, "init", np.flatnonzero(study.labels.known))
    feeds = dict(_feeds(study))
    first = [_try(study, name, feed, sample[:FIRST_SAMPLE]) for name, feed in feeds.items()]
    ranked = sorted(first, key=lambda pair: -pair[0].accuracy)
    if len(sample) > FIRST_SAMPLE:
        finalists = {trial.recipe for trial, _ in ranked[:FINALISTS]}
        second = [_try(study, name, feed, sample[:SAMPLE]) for name, feed in feeds.items() if name in finalists]
        ranked[:FINALISTS] = sorted(second, key=lambda pair: -pair[0].accuracy)
    best, reading = ranked[0]
    study.labels = reading.labels
    study.run(partial(tally_only, study.task), [_lane(study, feeds[best.recipe])], np.sort(sample[:SAMPLE]))
    return [trial for trial, _ in ranked], reading.classes


def _feeds(study: _Trying) -> Iterator[tuple[str, Feed]]:
    """Each distinct recipe that the input can take. What the user has given stays fixed."""
    subject, settings, seen = study.subject, study.settings, set()
    frame, images = subject.feed.frame, study.data.images
    fits: dict[str, dict[str, Any]] = {"": {}}
    if not (settings.fit or frame.resize or (isinstance(images, np.ndarray) and images.shape[1:3] == frame.shape[:2])):
        fits = {
            ", stretch": {},
            ", resize and crop": {"resize": round(min(frame.shape[:2]) * 256 / 224)},
            ", crop": {"fit": "crop"},
        }
    given = {name: value for name in NORMALISATION if (value := getattr(settings, name)) is not None}
    for name, (scale, mean, std) in RECIPES.items():
        for bgr in (False, True) if frame.channels == 3 else (False,):
            order = slice(None, None, -1 if given.get("bgr", bgr) else 1)
            numbers: dict[str, Any] = (
                {} if settings.preset else {"scale": scale, "mean": mean[order], "std": std[order]}
            )
            for words, fit in fits.items():
                options: dict[str, Any] = numbers | {"bgr": bgr} | fit | given
                try:
                    feed = make_feed(subject.model, subject.image, frame.shape, replace(settings, **options))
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


def _lane(study: _Trying, feed: Feed) -> Lane:
    return Lane(study.subject.station().fed_by(feed), study.data)


def _try(study: _Trying, name: str, feed: Feed, sample: np.ndarray) -> tuple[Trial, _Reading]:
    given = {str(number): reading.labels.values[sample] for number, reading in enumerate(study.readings)}
    record = study.pipeline.run(
        partial(_correct, study.task), [_lane(study, feed)], sample, given=given, step="Trying recipes"
    )
    accuracies = [float(record[number].mean()) for number in given]
    reading = study.readings[int(np.argmax(accuracies))]
    return Trial(name, _as_result(feed), reading.offset, max(accuracies)), reading


def _correct(task: Task, unit: Unit) -> Record:
    outputs = unit.engine.observe(unit.pixels).outputs[0]
    return {name: task.correct(outputs, labels) for name, labels in unit.given.items()}


def _as_result(feed: Feed) -> Preprocessing:
    numbers = feed.normalisation
    return Preprocessing(
        numbers.scale, list(numbers.mean), list(numbers.std), numbers.bgr, feed.frame.fit, feed.frame.resize
    )


def _toml(study: _Trying, best: Trial | None, chosen: Preprocessing, offset: int, classes: list[str]) -> str:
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
        for name in ("size", "task", "output", "threshold", "tolerance", "pad_value", "bit_depth")
    }
    lines += [f"{name} = {json.dumps(value)}" for name, value in kept.items() if value]
    if classes:
        lines += ["", "# The classes in the order of the model's outputs.", f"classes = {json.dumps(classes)}"]
    lines += ["", "# What dfonnx gate requires.", "# [gate]", "# min_accuracy = 0.9", "# max_flip_rate = 0.05"]
    return "\n".join(lines) + "\n"
