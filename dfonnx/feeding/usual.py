"""The usual ways to preprocess an image. In each table the likeliest come first, and win a tie."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.errors import SettingsError
from dfonnx.feeding import usual
from dfonnx.feeding.feed import Feed, Normalisation
from dfonnx.feeding.recipe import GIVEN, NUMBERS, ORDER, SIZE, usual_resize
from dfonnx.options.shared import IMAGENET_MEAN, IMAGENET_STD, USUAL_FILE, ModelSettings
from dfonnx.options.spelling import as_flags, as_toml

Choices = dict[str, dict[str, Any]]  # options, by a name for the reader
Numbers = tuple[float, Sequence[float], Sequence[float]]  # scale, mean and std, with channels in RGB order

SCALINGS: dict[str, Numbers] = {
    "0-1": (1 / 255, (0.0,), (1.0,)),
    "ImageNet": (1 / 255, IMAGENET_MEAN, IMAGENET_STD),
    "±1": (1 / 255, (0.5,), (0.5,)),
    "0-255": (1.0, (0.0,), (1.0,)),
    "Caffe": (1.0, (123.0, 117.0, 104.0), (1.0,)),
    "±128": (1.0, (128.0,), (1.0,)),
    "±0.5": (1 / 255, (0.5,), (1.0,)),
    "MNIST": (1 / 255, (0.1307,), (0.3081,)),
}
# These are so like ImageNet's that they are tried only where that has won, and only on images of CIFAR's size.
VARIANTS: dict[str, Numbers] = {
    "CIFAR": (1 / 255, (0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),
    "CIFAR, narrow std": (1 / 255, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)),
}
SMALL = 64  # pixels on a side
# How far the neighbours of a normalisation lie: a factor on its values, and a shift as a share of their range.
GAIN, SHIFT = 1.7, 0.12
ALIKE = 0.6  # the overlap from which two ranges of values count as one
GREY = 114  # what the YOLOs pad with
SIDES = (224, 256, 299, 384, 160, 128, 96, 64, 32)
SCENE_SIDES = (640, 512, 416, 320, 224)  # for models whose answers have a place in the image

_LIKELY = ("0-1", "ImageNet", "±1", "0-255", "Caffe, BGR", "MNIST")
_LIKELY_SIDES = (224, 320, 640)
_WORDS = {NUMBERS: "how its pixels are scaled", SIZE: "which image size it was trained on"}


def scalings(feed: Feed, table: Mapping[str, Numbers] = SCALINGS) -> Choices:
    """Each normalisation and channel order that is still open, or else one choice that sets nothing."""
    recipe, channels = feed.recipe, feed.frame.channels
    source = recipe.source_of(NUMBERS)
    # Whoever gives the numbers gives them for RGB, unless they say otherwise.
    order_is_open = channels == 3 and not recipe.source_of(ORDER) and source != GIVEN
    choices: Choices = {}
    for bgr in (False, True) if order_is_open else (feed.normalisation.bgr,):
        order, suffix = {"bgr": bgr} if order_is_open else {}, ", BGR" * bgr
        if source:
            choices[f"as {'given' if source == GIVEN else 'declared'}{suffix}"] = order
        for name, (scale, mean, std) in () if source else table.items():
            step = -1 if bgr else 1
            if len(mean) in (1, channels) and (name != "MNIST" or channels == 1):
                choices[name + suffix] = {"scale": scale, "mean": mean[::step], "std": std[::step], **order}
    return choices


def likeliest_first(choices: Choices, feed: Feed, for_scenes: bool) -> Choices:
    """A classifier of colour photos most often starts from ImageNet's weights, and keeps their normalisation."""
    takes_photos = not for_scenes and min(feed.frame.shape[:2]) > SMALL
    return dict(sorted(choices.items(), key=lambda pair: not (takes_photos and pair[0] == "ImageNet")))


def variants(feed: Feed, winner: str) -> Choices:
    """What may still beat the `winner` among the `scalings` of this feed."""
    if not winner.startswith("ImageNet") or max(feed.frame.shape[:2]) > SMALL:
        return {}
    return {name: each for name, each in scalings(feed, VARIANTS).items() if ("BGR" in name) == ("BGR" in winner)}


def neighbours(feed: Feed) -> Choices:
    """Normalisations around the feed's. If one of them does clearly better, the model's own is no usual one."""
    numbers = feed.normalisation
    mean, std, shift = np.array(numbers.mean), np.array(numbers.std), SHIFT * 255 * numbers.scale
    changed = {
        "smaller values": (mean, std * GAIN),
        "larger values": (mean, std / GAIN),
        "a lower mean": (mean - shift, std),
        "a higher mean": (mean + shift, std),
    }
    return {
        name: {"scale": numbers.scale, "mean": tuple(mean.tolist()), "std": tuple(std.tolist())}
        for name, (mean, std) in changed.items()
    }


def restores_contrast(feed: Feed, darkest: int, brightest: int) -> bool:
    """Whether it makes of images with so few levels what another usual normalisation makes of ordinary ones."""
    levels = feed.normalisation.levels(feed.frame.channels).mean(axis=0)

    def overlap(low: float, high: float) -> float:
        starts, ends = (low, levels[darkest]), (high, levels[brightest])
        return float((min(ends) - max(starts)) / (max(ends) - min(starts)))

    others = (Normalisation(scale, tuple(mean), tuple(std), False) for scale, mean, std in SCALINGS.values())
    best = max(overlap(*each.levels(len(each.mean))[:, [0, -1]].mean(axis=0)) for each in others)
    return overlap(levels[0], levels[-1]) < ALIKE <= best


def fits(size: Sequence[int], likeliest: str) -> Choices:
    choices: Choices = {
        "stretch": {"fit": "stretch"},
        "resize and crop": {"fit": "crop", "resize": usual_resize(size)},
        "crop": {"fit": "crop"},
    }
    return _led_by(likeliest, choices)


def scene_fits(likeliest: str) -> Choices:
    """None crops, because that would cut objects off."""
    padded = ((fit, pad) for pad in (GREY, 0) for fit in ("letterbox", "letterbox-corner"))
    choices: Choices = {"stretch": {"fit": "stretch"}}
    choices |= {f"{fit} on {pad}": {"fit": fit, "pad_value": pad} for fit, pad in padded}
    return _led_by(likeliest, choices)


def _led_by(fit: str, choices: Choices) -> Choices:
    return dict(sorted(choices.items(), key=lambda pair: pair[1]["fit"] != fit))


def sizes(first: Sequence[int], for_scenes: bool) -> Choices:
    sides = [tuple(first), *((side, side) for side in (SCENE_SIDES if for_scenes else SIDES))]
    return {f"{height}x{width}": {"size": (height, width)} for height, width in sides}


def unknown_preprocessing(name: str, feed: Feed, why: str, settings: ModelSettings) -> SettingsError:
    """`why` says why this run could not find it out."""
    lacking = " or ".join(_WORDS[part] for part in feed.unknown)
    words = f"The preprocessing is unknown: {name} does not say {lacking}, and {why}. "
    if not settings.config and Path(USUAL_FILE).is_file():
        words += f'There is a {USUAL_FILE} here, which Python reads only if you pass config="{USUAL_FILE}". '
    groups = [_scalings(feed)] * (NUMBERS in feed.unknown)
    groups += [{f"{side} pixels": {"size": (side, side)} for side in _LIKELY_SIDES}] * (SIZE in feed.unknown)
    flags, tables = [], []
    for group in groups:
        flags += [f"{shlex.join(as_flags(options, ModelSettings))}  # {title}" for title, options in group.items()]
        tables += [line for title, options in group.items() for line in (f"# {title}", *as_toml(options))]
    one = "the scaling and the size" if len(groups) > 1 else "the line"
    return SettingsError(
        f"{words}Add {one} that your training code uses. The usual ones are:",
        [*flags, "", f"Or put the same in {USUAL_FILE}, which Python takes as config=.", *tables],
    )


def _scalings(feed: Feed) -> usual.Choices:
    """Without the values that are the default."""
    choices = usual.scalings(feed)
    likely = {name: choices[name] for name in _LIKELY if name in choices} or choices
    return {
        name: {key: value for key, value in options.items() if value is not False and value not in ((0.0,), (1.0,))}
        for name, options in likely.items()
    }
