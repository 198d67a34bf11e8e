"""The preprocessing that a model declares: in ONNX's `Image.*` metadata, in Ultralytics', or in a file beside it."""

from collections.abc import Callable
from typing import Any

from dfonnx.feeding import hugging_face, timm
from dfonnx.feeding.recipe import MODEL, NUMBERS, ORDER, SIZE, Declared, Recipe
from dfonnx.graph import ultralytics
from dfonnx.graph.model import Model
from dfonnx.graph.signature import ImageInput

Shape = tuple[int, int, int]  # the height, width and channels that the input will have
ULTRALYTICS_PAD = 114

# The standard makes both keys and values case-insensitive.
_MEANINGS: dict[str, dict[str, dict[str, Any]]] = {
    "image.bitmappixelformat": {"rgb8": {"bgr": False}, "bgr8": {"bgr": True}},
    "image.nominalpixelrange": {
        "nominalrange_0_255": {"scale": 1.0},
        "normalized_0_1": {"scale": 1 / 255},
        "normalized_1_1": {"scale": 2 / 255, "mean": (1.0,)},
        "nominalrange_16_235": {"scale": 219 / 255, "mean": (-16.0,)},
    },
}


def declared_by(model: Model, image: ImageInput, shape: Shape, known: Recipe) -> tuple[Recipe, list[str]]:
    """All that the model says, and a note on what of it can only be approximated, unless that part is `known`."""
    recipe, notes = Recipe(), []
    for read in _READERS:
        found = read(model, shape, known.completed(recipe))
        near = [words for part, words in found.approximations if not (known.source_of(part) or recipe.source_of(part))]
        if near:
            notes.append(f"dfonnx cannot do this of the preprocessing that {model.name} declares: {'; '.join(near)}.")
        recipe = recipe.completed(Recipe.of(found.options, MODEL))
    # An integer input takes the levels as they are, whatever a file says of the float model that it was made from.
    unusable = [SIZE, *[NUMBERS] * image.is_integer, *[ORDER] * (shape[2] != 3)]
    return recipe.without(*unusable), notes


def declared_size(model: Model) -> tuple[int, int] | None:
    return ultralytics.input_size(model.metadata) or hugging_face.size(model) or timm.size(model)


def _onnx(model: Model, shape: Shape, known: Recipe) -> Declared:
    """Where the pixels are not sRGB, the range does not say what the model takes."""
    entries = {key.lower(): value.strip().lower() for key, value in model.metadata.items()}
    if entries.get("image.colorspacegamma", "srgb") != "srgb":
        return Declared()
    options: dict[str, Any] = {}
    for key, meanings in _MEANINGS.items():
        options |= meanings.get(entries.get(key, ""), {})
    return Declared(options)


def _ultralytics(model: Model, shape: Shape, known: Recipe) -> Declared:
    if not (task := ultralytics.task_of(model.metadata)):
        return Declared()
    fit = {"fit": "crop"} if task == "classify" else {"fit": "letterbox", "pad_value": ULTRALYTICS_PAD}
    fit = {"fit": "stretch"} if ultralytics.is_rt_detr(model.metadata) else fit
    return Declared({"scale": 1 / 255, "bgr": False, **fit})


# What a model says itself is surer to be about it than a file in its folder is.
_READERS: tuple[Callable[[Model, Shape, Recipe], Declared], ...] = (_ultralytics, _onnx, hugging_face.read, timm.read)
