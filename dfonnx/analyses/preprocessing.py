"""Which preprocessing does a model need? Try the common recipes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.analyses.study import Study
from dfonnx.analyses.tallies import tally_only
from dfonnx.data.labels import Labels
from dfonnx.errors import DataError, SettingsError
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
        trials = _try_all(study) if study.offsets else []
        best = trials[0] if trials else None
        preprocessing = best.preprocessing if best else _as_result(study.subject.feed)
        offset = best.label_offset if best else settings.label_offset
        if not best:
            study.warnings.append(
                "Without labels, dfonnx cannot tell which preprocessing is right. These are defaults."
            )
        text = _toml(study, best, preprocessing, offset)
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


class _Trying(Study[InitSettings]):
    """A study whose labels may need an offset that is not known yet."""

    offsets: dict[int, Labels]

    def read_labels(self, data: Any) -> Labels | None:
        self.offsets, given, errors = {}, self.shared, []
        shifts = (0, -1, 1) if not given.label_offset and self.subject.task.kind == "classification" else (0,)
        for shift in shifts:
            self.shared = replace(given, label_offset=given.label_offset + shift)
            try:
                if labels := super().read_labels(data):
                    self.offsets[self.shared.label_offset] = labels
            except DataError as error:
                errors.append(error)
        self.shared = given
        if errors and not self.offsets:
            raise errors[0]
        return next(iter(self.offsets.values()), None)


def _try_all(study: _Trying) -> list[Trial]:
    """Every recipe on a few inputs, then the best on many. Those come first in the list."""
    assert study.labels
    sample = keyed.shuffled(study.settings.seed, "init", np.flatnonzero(study.labels.known))
    feeds = dict(_feeds(study))
    first = [_try(study, name, feed, sample[:FIRST_SAMPLE]) for name, feed in feeds.items()]
    ranked = sorted(first, key=lambda trial: -trial.accuracy)
    if len(sample) > FIRST_SAMPLE:
        finalists = {trial.recipe for trial in ranked[:FINALISTS]}
        second = [_try(study, name, feed, sample[:SAMPLE]) for name, feed in feeds.items() if name in finalists]
        ranked[:FINALISTS] = sorted(second, key=lambda trial: -trial.accuracy)
    study.labels = study.offsets[ranked[0].label_offset]
    study.run(partial(tally_only, study.task), [_lane(study, feeds[ranked[0].recipe])], np.sort(sample[:SAMPLE]))
    return ranked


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


def _try(study: _Trying, name: str, feed: Feed, sample: np.ndarray) -> Trial:
    given = {str(offset): labels.values[sample] for offset, labels in study.offsets.items()}
    record = study.pipeline.run(
        partial(_correct, study.task), [_lane(study, feed)], sample, given=given, step="Trying recipes"
    )
    offset = max(study.offsets, key=lambda offset: record[str(offset)].mean())
    return Trial(name, _as_result(feed), offset, float(record[str(offset)].mean()))


def _correct(task: Task, unit: Unit) -> Record:
    outputs = unit.engine.observe(unit.pixels).outputs[0]
    return {name: task.correct(outputs, labels) for name, labels in unit.given.items()}


def _as_result(feed: Feed) -> Preprocessing:
    numbers = feed.normalisation
    return Preprocessing(
        numbers.scale, list(numbers.mean), list(numbers.std), numbers.bgr, feed.frame.fit, feed.frame.resize
    )


def _toml(study: _Trying, best: Trial | None, chosen: Preprocessing, offset: int) -> str:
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
        for name in ("size", "task", "output", "threshold", "tolerance", "pad_value")
    }
    lines += [f"{name} = {json.dumps(value)}" for name, value in kept.items() if value]
    lines += ["", "# What dfonnx gate requires.", "# [gate]", "# min_accuracy = 0.9", "# max_flip_rate = 0.05"]
    return "\n".join(lines) + "\n"
