"""What the `pretrained_cfg` in a timm model's config.json says, as dfonnx's own options."""

import math
from typing import Any

from dfonnx.errors import ModelError
from dfonnx.feeding.recipe import FILTER, FIT, Declared, Recipe
from dfonnx.graph.model import Model
from dfonnx.options import values as v
from dfonnx.options.shared import IMAGENET_MEAN, IMAGENET_STD

# Each entry's parser, and timm's default.
_ENTRIES: dict[str, tuple[v.Parser, Any]] = {
    "input_size": (lambda value: v.size(v.several(v.integer(1))(value)[1:]), (3, 224, 224)),
    "crop_pct": (v.number(0.01, 100), 0.875),
    "crop_mode": (v.text, "center"),
    "interpolation": (v.text, "bicubic"),
    "mean": (v.several(v.number()), IMAGENET_MEAN),
    "std": (v.several(v.number(0, strictly=True)), IMAGENET_STD),
}


def size(model: Model) -> tuple[int, int] | None:
    return _entries(model).get("input_size")


def read(model: Model, shape: tuple[int, int, int], known: Recipe) -> Declared:
    if not (entries := _entries(model)):
        return Declared()
    share, mode, interpolation = entries["crop_pct"], entries["crop_mode"], entries["interpolation"]
    options: dict[str, Any] = {"resize": math.floor(min(shape[:2]) / min(share, 1))}
    near = []
    if mode == "squash" and share == 1:
        options = {"fit": "stretch"}
    elif mode != "center" or share > 1:
        near.append((FIT, f"crop_mode {mode} with crop_pct {share:g} (the centre is cropped)"))
    if interpolation not in ("bilinear", "bicubic", "nearest"):
        near.append((FILTER, f"interpolation {interpolation} (bicubic is used)"))
        interpolation = "bicubic"
    if not {len(entries["mean"]), len(entries["std"])} - {1, shape[2]}:
        options |= {"scale": 1 / 255, "mean": entries["mean"], "std": entries["std"], "bgr": False}
    return Declared(options | {"interpolation": interpolation}, near)


def _entries(model: Model) -> dict[str, Any]:
    if not (model.config and isinstance(given := model.config.values.get("pretrained_cfg"), dict)):
        return {}
    entries = {}
    for key, (parse, default) in _ENTRIES.items():
        try:
            entries[key] = parse(given.get(key) or default)
        except ValueError as cause:
            raise ModelError(f"{model.config.path}: pretrained_cfg: {key}: {cause} Mend the file.") from None
    return entries
