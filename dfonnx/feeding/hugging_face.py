"""What a Hugging Face preprocessor_config.json says, as dfonnx's own options."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfonnx.errors import ModelError
from dfonnx.feeding.recipe import FILTER, FIT, NUMBERS, Declared, Recipe
from dfonnx.graph.hugging_face import Config
from dfonnx.graph.model import Model
from dfonnx.options import values as v
from dfonnx.options.shared import IMAGENET_MEAN, IMAGENET_STD

Size = tuple[int, int]

# A file may leave out whatever its processor's class has as a default. `default_to_square` says whether a size that is
# one number stands for both sides, or for the shorter one.
_COMMON: dict[str, Any] = {
    "do_resize": True,
    "default_to_square": True,
    "resample": 2,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_IMAGENET = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
_CROPPING = {"size": 224, "default_to_square": False, "do_center_crop": True, "crop_size": 224, "resample": 3}
_CLIP = _CROPPING | {"image_mean": (0.48145466, 0.4578275, 0.40821073)}
_CLIP |= {"image_std": (0.26862954, 0.26130258, 0.27577711)}
_MOBILENET = _CROPPING | {"size": 256, "resample": 2}
_DETR = _IMAGENET | {"size": 800, "default_to_square": False}
PROCESSORS: dict[str, dict[str, Any]] = {
    "vit": {"size": 224},
    "beit": {"size": 224, "crop_size": 224, "resample": 3},
    "bit": _CLIP,
    "clip": _CLIP,
    "convnext": {"size": 384, "default_to_square": False, "crop_pct": 224 / 256, "resample": 3},
    "deit": _CROPPING | {"size": 256, "default_to_square": True},
    "detr": _DETR,
    "dinov3vit": _IMAGENET | {"size": 224},
    "efficientnet": {"size": 346, "crop_size": 289, "resample": 3, "include_top": True},
    "levit": _CROPPING | _IMAGENET,
    "mobilenetv1": _MOBILENET,
    "mobilenetv2": _MOBILENET,
    "mobilevit": _CROPPING | {"crop_size": 256, "do_flip_channel_order": True},
    "poolformer": _CROPPING | _IMAGENET | {"crop_pct": 0.9},
    "rtdetr": _IMAGENET | {"size": 640, "do_normalize": False},
    "segformer": _IMAGENET | {"size": 512},
    "siglip": {"size": 224, "resample": 3},
    "yolos": _DETR,
}
# The models that have no processor of their own name.
_BORROWED = {"dinov2": "bit", "resnet": "convnext", "regnet": "convnext", "convnextv2": "convnext", "swin": "vit"}
_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_LANCZOS = 1
# The steps that are applied here, or that do not touch the image. `do_pad` alone pads a batch to its largest image.
_STEPS = ("resize", "center_crop", "rescale", "normalize", "flip_channel_order", "convert_rgb")
_HARMLESS = (*_STEPS, "pad", "reduce_labels", "convert_annotations")
_UNSUPPORTED = ("pad_size", "keep_aspect_ratio")
CONVNEXT_STRETCHES_FROM = 384


@dataclass(frozen=True)
class _Geometry:
    size: Size | None  # of the result, if the file says it
    shorter: int | None = None  # the shorter side before a centre crop
    unusable: str = ""


def size(model: Model) -> Size | None:
    """A damaged file gives none, and `read` says what is wrong with it."""
    with suppress(ModelError):
        return _geometry(*_entries(model)).size if model.preprocessor else None
    return None


def read(model: Model, shape: tuple[int, int, int], known: Recipe) -> Declared:
    """`shape` is the height, width and channels that the input will have."""
    if not model.preprocessor:
        return Declared()
    try:
        kind, entries = _entries(model)
    except ModelError:
        if known.source_of(NUMBERS):  # a damaged file stops nobody who does without it
            return Declared()
        raise
    geometry, near = _geometry(kind, entries), []
    options: dict[str, Any] = {"fit": "stretch"}
    if geometry.size and geometry.shorter:
        # At another input size, the crop keeps its share of the image.
        resize = round(geometry.shorter * min(shape[:2]) / min(geometry.size))
        options = {"fit": "crop", "resize": max(resize, min(shape[:2]))}
    near += [(FIT, words) for words in (geometry.unusable, *_unknown_geometry(kind, entries)) if words]
    resample = entries["resample"]
    options["interpolation"] = _FILTERS.get(resample, "bicubic" if resample == _LANCZOS else "bilinear")
    if resample not in _FILTERS:
        near.append((FILTER, f"resample {resample} ({options['interpolation']} is used)"))
    numbers, flips = _numbers(kind, entries), bool(entries.get("do_flip_channel_order"))
    fits_input = not {len(numbers["mean"]), len(numbers["std"])} - {1, shape[2]}
    if fits_input and _says_its_numbers(kind, entries, model.preprocessor):
        order = slice(None, None, -1 if flips else 1)
        options |= numbers | {"mean": numbers["mean"][order], "std": numbers["std"][order], "bgr": flips}
    return Declared(options, near)


def _entries(model: Model) -> tuple[str, dict[str, Any]]:
    """The processor's kind, and its checked entries over that kind's defaults."""
    file = model.preprocessor
    assert file
    remedy = "Mend it, or give the preprocessing as options: --scale, --mean, --std and --fit."
    if file.problem:
        raise ModelError(f"{file.problem} {remedy}")
    kind = _kind(file, model.config)
    entries = _COMMON | PROCESSORS.get(kind, {})
    # As in transformers, a null switches a step off, and leaves any other entry at its default.
    entries |= {key: value for key, value in file.values.items() if value is not None or key.startswith("do_")}
    if kind not in PROCESSORS and entries.get("do_center_crop"):
        entries["default_to_square"] = file.values.get("default_to_square", False)
    positive = v.number(0, strictly=True)
    parsers = {
        "size": lambda value: _sides(value, entries["default_to_square"]),
        "crop_size": _crop_sides,
        "crop_pct": v.number(0.01, 100),
        "resample": v.integer(0, 5),
        "rescale_factor": positive,
        "image_mean": v.several(v.number()),
        "image_std": v.several(positive),
    }
    for key in parsers.keys() & entries.keys():
        try:
            entries[key] = parsers[key](entries[key])
        except ValueError as cause:
            raise ModelError(f"{file.path}: {key}: {cause} {remedy}") from None
    return kind, entries


def _kind(file: Config, config: Config | None) -> str:
    """Such as "vit", for ViTImageProcessorFast. Old files name no class, and go by the model's type."""
    named = file.values.get("image_processor_type") or file.values.get("feature_extractor_type")
    name = str(named or (config and config.values.get("model_type")) or "")
    kind = re.sub(r"(ImageProcessor|FeatureExtractor).*|_", "", name).lower()
    return _BORROWED.get(kind, kind)


def _sides(value: Any, square: bool) -> dict[str, int]:
    """A size in the one form of today's files."""
    side = v.integer(1, 16384)
    if not isinstance(value, dict):
        sides = v.several(side)(value)
        if len(sides) > 2:
            raise ValueError(f"expected a height and a width, got {value!r}.")
        return {"height": sides[0], "width": sides[-1]} if square or len(sides) == 2 else {"shortest_edge": sides[0]}
    given = {key: side(entry) for key, entry in value.items() if entry is not None}
    if not given or ("height" in given) != ("width" in given):
        raise ValueError(f"expected a height and a width, or shortest_edge, got {value!r}.")
    return given


def _crop_sides(value: Any) -> Size:
    sides = _sides(value, True)
    if "height" not in sides:
        raise ValueError(f"expected a height and a width, got {value!r}.")
    return sides["height"], sides["width"]


def _geometry(kind: str, entries: Mapping[str, Any]) -> _Geometry:
    size = entries.get("size", {}) if entries["do_resize"] else {}
    crop = entries.get("crop_size") if entries.get("do_center_crop") else None
    shorter, both = size.get("shortest_edge"), (size["height"], size["width"]) if "height" in size else None
    if kind == "convnext" and shorter:
        if shorter >= CONVNEXT_STRETCHES_FROM:
            return _Geometry((shorter, shorter))
        return _Geometry((shorter, shorter), int(shorter / entries["crop_pct"]))
    if kind == "levit" and shorter:
        shorter = int(256 / 224 * shorter)
    if kind == "poolformer" and (shorter or (both and both[0] == both[1])):
        shorter, both = int((shorter or size["height"]) / entries["crop_pct"]), None
    if kind == "clip" and shorter and entries.get("use_square_size"):
        shorter, both = None, (shorter, shorter)
    if both and crop in (None, both):
        return _Geometry(both)
    if crop and both:
        words = f"a stretch to {both[0]}x{both[1]} before the crop (images keep their proportions)"
        return _Geometry(crop, min(both), words)
    if crop and shorter:
        padding = f"the padding of a crop that is larger than the shorter side, {shorter}"
        return _Geometry(crop, shorter, padding if shorter < max(crop) else "")
    if crop:
        return _Geometry(crop, min(crop), "a crop without a resize (images are resized to fit it)")
    if not size:
        return _Geometry(None)
    side = shorter or min(size.values())
    return _Geometry((side, side), None, "a size that follows each image's proportions (all are stretched to one size)")


def _numbers(kind: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    """Such that the input is (pixel * scale - mean) / std."""
    # MobileViT's processor never normalises, whatever its file says.
    normalises = entries["do_normalize"] and kind != "mobilevit"
    mean = np.array(entries["image_mean"] if normalises else [0.0])
    std = np.array(entries["image_std"] if normalises else [1.0])
    if kind == "efficientnet":
        mean = mean + bool(entries["do_rescale"] and entries.get("rescale_offset"))
        std = std * (entries["image_std"] if entries["include_top"] else 1)
    scale = entries["rescale_factor"] if entries["do_rescale"] else 1.0
    return {"scale": scale, "mean": tuple(mean.tolist()), "std": tuple(std.tolist())}


def _unknown_geometry(kind: str, entries: Mapping[str, Any]) -> list[str]:
    keys = [
        *_UNSUPPORTED,
        *["do_pad"] * (kind not in ("detr", "yolos", "rtdetr")),
        *["crop_pct"] * (kind not in PROCESSORS),
    ]
    return [key for key in keys if entries.get(key)]


def _says_its_numbers(kind: str, entries: Mapping[str, Any], file: Config) -> bool:
    """Not where a step is unknown, or where the file leaves them to the defaults of a processor that is."""
    if any(entries[key] for key in entries if key.startswith("do_") and key.removeprefix("do_") not in _HARMLESS):
        return False
    if kind in PROCESSORS:
        return True
    is_explicit = not entries["do_normalize"] or {"image_mean", "image_std"} <= file.values.keys()
    return is_explicit and not (entries.get("rescale_offset") or entries.get("include_top"))
