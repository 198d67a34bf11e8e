"""What to tell a user whose preprocessing is unknown: the likely lines to paste."""

from __future__ import annotations

import shlex
from pathlib import Path

from dfonnx.errors import SettingsError
from dfonnx.feeding import usual
from dfonnx.feeding.feed import Feed
from dfonnx.feeding.recipe import NUMBERS, SIZE
from dfonnx.options.shared import USUAL_FILE, ModelSettings
from dfonnx.options.spelling import as_flags, as_toml

_LIKELY = ("0-1", "ImageNet", "±1", "0-255", "Caffe, BGR", "MNIST")
_LIKELY_SIDES = (224, 320, 640)
_WORDS = {NUMBERS: "how its pixels are scaled", SIZE: "which image size it was trained on"}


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
