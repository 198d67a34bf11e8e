"""The common ways to preprocess an image."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from dfonnx.analyses.common.study import Study
from dfonnx.errors import SettingsError
from dfonnx.graph.hugging_face import PREPROCESSOR
from dfonnx.runtime.feeding import Feed, make_feed
from dfonnx.runtime.metadata import follows_preprocessor
from dfonnx.settings.commands import InitSettings
from dfonnx.settings.shared import IMAGENET_MEAN, IMAGENET_STD, NORMALISATION

# Scale, mean and std, with channels in RGB order. The plainest come first, and win a tie.
NUMBERS: dict[str, tuple[float, tuple[float, ...], tuple[float, ...]]] = {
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
GREY = 114  # what the YOLOs pad with


@dataclass(frozen=True, eq=False)
class Recipe:
    numbers: str  # the name of its scale, mean, std and channel order
    fit: str  # the name of its fit, or nothing where that was not open
    feed: Feed

    @property
    def name(self) -> str:
        return f"{self.numbers}, {self.fit}" if self.fit else self.numbers


def recipes(study: Study[InitSettings]) -> Iterator[Recipe]:
    """Each distinct one that the input can take. What the user has given stays fixed."""
    subject, seen = study.subject, set()
    model, image, shape = subject.graph.model if subject.graph else None, subject.feed.image, subject.feed.frame.shape
    if model and follows_preprocessor(model, study.settings):
        seen.add((subject.feed.normalisation, subject.feed.frame))
        # Where answers have a place in the image, the first round takes only the recipes of the first fit.
        yield Recipe(PREPROCESSOR, next(iter(_fits(study))) if study.task.draws else "", subject.feed)
    for name, numbers in _numbers(study):
        for fit, options in _fits(study).items():
            try:
                feed = make_feed(model, image, shape, replace(study.settings, **numbers | options))
            except SettingsError:
                continue
            if (key := (feed.normalisation, feed.frame)) not in seen:
                seen.add(key)
                yield Recipe(name + ", BGR" * feed.normalisation.bgr, fit, feed)


def _numbers(study: Study[InitSettings]) -> Iterator[tuple[str, dict[str, Any]]]:
    settings = study.settings
    if settings.preprocess:
        yield "preprocess", {}
        return
    given = {name: value for name in NORMALISATION if (value := getattr(settings, name)) is not None}
    for name, (scale, mean, std) in NUMBERS.items():
        for bgr in (False, True) if study.subject.feed.frame.channels == 3 else (False,):
            order = slice(None, None, -1 if given.get("bgr", bgr) else 1)
            numbers = {} if settings.preset else {"scale": scale, "mean": mean[order], "std": std[order]}
            yield "as given" if given.keys() - {"bgr"} and name == "0-1" else name, numbers | {"bgr": bgr} | given


def _fits(study: Study[InitSettings]) -> dict[str, dict[str, Any]]:
    settings, frame = study.settings, study.subject.feed.frame
    if settings.fit or settings.resize or settings.preset or study.data.shape[:2] == frame.shape[:2]:
        return {"": {}}
    if not study.task.draws:
        return {
            "stretch": {},
            "resize and crop": {"resize": round(min(frame.shape[:2]) * 256 / 224)},
            "crop": {"fit": "crop"},
        }
    # A crop would cut objects off.
    pads = [settings.pad_value] if settings.pad_value else [GREY, 0]
    padded = {
        f"{fit} on {pad}": {"fit": fit, "pad_value": pad} for pad in pads for fit in ("letterbox", "letterbox-corner")
    }
    return {"stretch": {}} | padded
