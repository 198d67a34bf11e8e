"""The preprocessing that a model declares in ONNX's `Image.*` metadata, in Ultralytics', or in a Hugging Face file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from dfonnx.errors import ModelError
from dfonnx.graph.hugging_face import CONFIG, PREPROCESSOR
from dfonnx.graph.model import Model, config_of
from dfonnx.graph.signature import ImageInput, inputs_of
from dfonnx.runtime.feeding import Feed, make_feed
from dfonnx.runtime.preprocessor import preprocessor_size, read_preprocessor
from dfonnx.settings.shared import ModelSettings, gives_preprocessing
from dfonnx.tasks.decoders import ultralytics

ULTRALYTICS_PAD = 114
HUGGING_FACE_INPUT = "pixel_values"

# The standard makes both keys and values case-insensitive.
_RANGE, _FORMAT = "image.nominalpixelrange", "image.bitmappixelformat"
_MEANINGS: dict[str, dict[str, dict[str, Any]]] = {
    _FORMAT: {"gray8": {}, "rgb8": {"bgr": False}, "bgr8": {"bgr": True}},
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
    if _has_only_a_preprocessor(model):
        return _feed_with_preprocessor(model, image, shape, settings)
    given, (settings, warnings) = settings, _with_letterbox(model, settings)
    plain = make_feed(model, image, shape, settings)
    if model.preprocessor:
        warnings.append(f"{model.preprocessor.path} is not followed, because {model.name} has metadata of its own.")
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
    if not gives_preprocessing(given):
        warnings.append(f"The {described} sets the default preprocessing. Any preprocessing option replaces it.")
        return make_feed(model, image, shape, replace(settings, **options)), warnings
    if _contradicts(plain, options):
        warnings.append(
            f"The {described} is not followed, because preprocessing options are given. "
            f"To follow it, use {_as_flags(options)}."
        )
    return plain, warnings


def declared_size(model: Model, settings: ModelSettings) -> tuple[int, int] | None:
    if follows_preprocessor(model, settings):
        return preprocessor_size(model)
    return None if settings.size else ultralytics.input_size(_entries(model))


def follows_preprocessor(model: Model, settings: ModelSettings) -> bool:
    return _has_only_a_preprocessor(model) and not gives_preprocessing(settings)


def borrowing(model: Model, other: object) -> Model:
    """With the files of the model that it is compared with, where it has none and takes what they describe.

    A quantized copy is often saved elsewhere, and would fail any comparison if it were fed differently.
    """
    takes_it = any(port.name == HUGGING_FACE_INPUT and "float" in port.dtype for port in inputs_of(model.proto))
    lacks_one = not (model.preprocessor or _has_metadata(model))
    if not takes_it:
        return model
    preprocessor = config_of(other, PREPROCESSOR) if lacks_one else model.preprocessor
    return replace(model, preprocessor=preprocessor, config=model.config or config_of(other, CONFIG))


def _has_only_a_preprocessor(model: Model) -> bool:
    """What a model says itself is surer to be about it than a file in its folder is."""
    return model.preprocessor is not None and not _has_metadata(model)


def _has_metadata(model: Model) -> bool:
    entries = _entries(model)
    return entries.get("task") in ultralytics.BOX_TASKS or any(key.lower() in (_RANGE, _FORMAT) for key in entries)


def _feed_with_preprocessor(
    model: Model, image: ImageInput, shape: tuple[int, int, int], settings: ModelSettings
) -> tuple[Feed, list[str]]:
    assert model.preprocessor
    path = model.preprocessor.path
    if not gives_preprocessing(settings):
        declared = read_preprocessor(model, image, shape)
        warnings = [
            f"{path} sets the preprocessing of {model.name}: {_as_flags(declared.options)}. "
            "Any preprocessing option replaces all of it."
        ]
        if declared.unusable:
            words = "; ".join(declared.unusable)
            warnings.append(f"dfonnx cannot apply this of {path}: {words}. Check the preprocessing with dfonnx init.")
        return make_feed(model, image, shape, replace(settings, **declared.options)), warnings
    plain, ignored = (
        make_feed(model, image, shape, settings),
        f"{path} is not followed, because preprocessing is given.",
    )
    try:
        options = read_preprocessor(model, image, shape).options
    except ModelError:  # a damaged file stops nobody who does without it
        return plain, [ignored]
    fit: dict[str, Any] = {name: options.get(name) for name in ("fit", "resize", "interpolation")}
    numbers = {name: value for name, value in options.items() if name not in fit}
    if (
        settings.preprocess
        or replace(plain.frame, **fit) != plain.frame
        or _contradicts(plain, {"bgr": False} | numbers)
    ):
        return plain, [f"{ignored} To follow it, drop those options, or use {_as_flags(options)}."]
    return plain, []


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


def _contradicts(feed: Feed, options: dict[str, Any]) -> bool:
    used, channels = feed.normalisation, feed.frame.channels
    declared = replace(used, mean=(0.0,), std=(1.0,)) if "scale" in options else used
    declared = replace(declared, **options)
    return declared.bgr != used.bgr or not np.allclose(declared.levels(channels), used.levels(channels), atol=1e-4)


def _as_flags(options: dict[str, Any]) -> str:
    flags = [f"--{name} {options[name]}" for name in ("fit", "resize", "interpolation") if name in options]
    for name in ("scale", "mean", "std"):
        if name in options:
            flags.append(f"--{name} " + ",".join(f"{value:.8g}" for value in np.ravel(options[name])))
    if "bgr" in options:
        flags.append("--bgr" if options["bgr"] else "--no-bgr")
    return " ".join(flags)
