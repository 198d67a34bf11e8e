"""The preprocessing that a model declares in ONNX's `Image.*` metadata, or in Ultralytics'."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from dfonnx.graph.model import Model
from dfonnx.graph.signature import ImageInput
from dfonnx.runtime.feeding import Feed, make_feed
from dfonnx.settings.shared import PREPROCESSING, ModelSettings
from dfonnx.tasks.decoders import ultralytics

ULTRALYTICS_PAD = 114

# The standard makes both keys and values case-insensitive.
_RANGE = "image.nominalpixelrange"
_MEANINGS: dict[str, dict[str, dict[str, Any]]] = {
    "image.bitmappixelformat": {"gray8": {}, "rgb8": {"bgr": False}, "bgr8": {"bgr": True}},
    "image.colorspacegamma": {"srgb": {}},
    _RANGE: {
        "nominalrange_0_255": {"scale": 1.0},
        "normalized_0_1": {"scale": 1 / 255},
        "normalized_1_1": {"scale": 2 / 255, "mean": (1.0,)},
        "nominalrange_16_235": {"scale": 219 / 255, "mean": (-16.0,)},
    },
}


def feed_with_metadata(
    model: Model, image: ImageInput, shape: tuple[int, int, int], settings: ModelSettings
) -> tuple[Feed, list[str]]:
    """A feed that follows the model's metadata if the user gives no preprocessing at all, and warnings."""
    given, (settings, warnings) = settings, _with_letterbox(model, settings)
    plain = make_feed(model, image, shape, settings)
    if settings.preprocess:
        return plain, warnings
    options, understood, unusable = _read(model, image, shape[2])
    if unusable:
        warnings.append(
            f"dfonnx cannot apply this metadata of {model.name}: {', '.join(unusable)}. "
            "Check the preprocessing with dfonnx init."
        )
    if not options:
        return plain, warnings
    described = f"metadata of {model.name} ({', '.join(understood)})"
    if not _gives_preprocessing(given):
        warnings.append(f"The {described} sets the default preprocessing. Any preprocessing option replaces it.")
        return make_feed(model, image, shape, replace(settings, **options)), warnings
    if _contradicts(plain, options):
        warnings.append(
            f"The {described} is not followed, because preprocessing options are given. "
            f"To follow it, use {_as_flags(options)}."
        )
    return plain, warnings


def declared_size(model: Model, settings: ModelSettings) -> tuple[int, int] | None:
    return None if settings.size else ultralytics.input_size(_entries(model))


def _with_letterbox(model: Model, settings: ModelSettings) -> tuple[ModelSettings, list[str]]:
    """Ultralytics' detectors are trained on letterboxed images, whatever their size and scale."""
    entries = _entries(model)
    if entries.get("task") not in ultralytics.BOX_TASKS or "names" not in entries:
        return settings, []
    if not (settings.fit or settings.resize or settings.preset or settings.preprocess):
        return replace(settings, fit="letterbox", pad_value=settings.pad_value or ULTRALYTICS_PAD), []
    if settings.preprocess or (settings.fit, settings.pad_value) == ("letterbox", ULTRALYTICS_PAD):
        return settings, []
    flags = f"--fit letterbox --pad-value {ULTRALYTICS_PAD}"
    return settings, [f"{model.name} is an Ultralytics export, which expects {flags}, but other options are given."]


def _entries(model: Model) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.proto.metadata_props}


def _read(model: Model, image: ImageInput, channels: int) -> tuple[dict[str, Any], list[str], list[str]]:
    """The options that the metadata stands for, the entries that give them, and the entries that cannot be applied."""
    options: dict[str, Any] = {}
    understood, unusable = [], []
    for entry in model.proto.metadata_props:
        key, value = entry.key.lower(), entry.value.strip().lower()
        if key not in _MEANINGS:
            continue
        meaning = _MEANINGS[key].get(value)
        if key == _RANGE and "int" in image.dtype:  # an integer input takes the levels as they are
            meaning = {} if value == "nominalrange_0_255" else None
        if meaning is None or ("bgr" in meaning and channels != 3):
            unusable.append(f"{entry.key} {entry.value}")
        elif meaning:
            understood.append(f"{entry.key} {entry.value}")
            options |= meaning
    return options, understood, unusable


def _gives_preprocessing(settings: ModelSettings) -> bool:
    defaults = ModelSettings()
    return any(getattr(settings, name) != getattr(defaults, name) for name in PREPROCESSING)


def _contradicts(feed: Feed, options: dict[str, Any]) -> bool:
    used, channels = feed.normalisation, feed.frame.channels
    declared = replace(used, mean=(0.0,), std=(1.0,)) if "scale" in options else used
    declared = replace(declared, **options)
    return declared.bgr != used.bgr or not np.allclose(declared.levels(channels), used.levels(channels), atol=1e-4)


def _as_flags(options: dict[str, Any]) -> str:
    flags = [f"--{name} {np.ravel(options[name])[0]:.8g}" for name in ("scale", "mean") if name in options]
    if "bgr" in options:
        flags.append("--bgr" if options["bgr"] else "--no-bgr")
    return " ".join(flags)
