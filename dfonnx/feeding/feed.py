"""From pixels to a model's inputs."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.formats.arrays import read_npy
from dfonnx.data.images.fitting import Frame
from dfonnx.errors import ModelError, SettingsError, suggest, users_code
from dfonnx.feeding.recipe import FILTER, FIT, NUMBERS, SIZE, Recipe
from dfonnx.graph.model import Model
from dfonnx.graph.signature import ImageInput, Port, inputs_of
from dfonnx.options.shared import ModelSettings
from dfonnx.protocols import Preprocess

SIZE_INPUT = "orig_target_sizes"
MAX_INPUT_PIXELS = 8192 * 8192


@dataclass(frozen=True)
class Normalisation:
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool

    def levels(self, channels: int) -> np.ndarray:
        """[channel, 256]: the input value of each pixel level."""
        mean, std = (np.broadcast_to(values, channels)[:, None] for values in (self.mean, self.std))
        return np.asarray((np.arange(256) * self.scale - mean) / std)


@dataclass(frozen=True)
class Feed:
    image: ImageInput
    frame: Frame
    normalisation: Normalisation
    recipe: Recipe  # what is known of the two above. The rest of them is a guess
    fixed: tuple[tuple[Port, np.ndarray], ...] = ()
    declared: bool = True  # the model says which shape and type it takes, as a graph does and a function does not
    # Some images on which the model runs, if it stops on others. They take the place of the made-up ones.
    probes: np.ndarray | None = field(default=None, compare=False, repr=False)

    @property
    def preprocess(self) -> Preprocess | None:
        """The user's function, in the place of the normalisation."""
        return self.recipe.values.get("preprocess")

    @property
    def planar(self) -> bool:
        return self.image.planar

    @property
    def options(self) -> dict[str, Any]:
        """The preprocessing options that give this feed, whatever a model declares."""
        frame = self.frame
        fit = {"fit": frame.fit, "resize": frame.resize, "pad_value": frame.pad_value, "size": frame.shape[:2]}
        return fit | {"interpolation": frame.interpolation} | ({} if self.preprocess else asdict(self.normalisation))

    @property
    def table(self) -> np.ndarray:
        levels = self.normalisation.levels(self.frame.channels)
        return (np.rint(levels) if self.image.is_integer else levels).astype(self.image.dtype)

    @property
    def unknown(self) -> list[str]:
        """The parts that are a guess, and on which no result may rest."""
        return [part for part in (NUMBERS, SIZE) if not self.recipe.source_of(part)]

    def completed(self, other: Recipe) -> Feed:
        """At the same size, with the other's values for the parts that are still open."""
        recipe, shape = self.recipe.completed(other), self.frame.shape
        numbers = _normalisation(self.image, shape[2], recipe)
        return replace(self, frame=_frame(shape, recipe), normalisation=numbers, recipe=recipe)

    def gives_the_same(self, other: Feed) -> bool:
        """Whether both make one input of the same pixels."""
        return self.normalisation.bgr == other.normalisation.bgr and np.array_equal(self.table, other.table)

    def shape(self, count: int) -> tuple[int, ...]:
        if self.image.length:
            return count, self.image.length
        sides = {"N": count, "1": 1, "C": self.frame.channels, "H": self.frame.height, "W": self.frame.width}
        return tuple(sides[axis] for axis in self.image.layout)

    def extras(self, count: int) -> dict[str, np.ndarray]:
        """The other inputs, repeated along an open batch axis."""
        values = {}
        for port, value in self.fixed:
            sides = [side or (count if axis == 0 else 1) for axis, side in enumerate(port.shape or ())]
            with suppress(ValueError):
                value = np.broadcast_to(value, sides)
            values[port.name] = value.copy()
        return values

    def inputs(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """All inputs for a plain run."""
        return {self.image.name: self.image_input(pixels)} | self.extras(len(pixels))

    def alone(self, image: np.ndarray) -> np.ndarray:
        """A batch of this one image. A fixed batch is filled with copies of it."""
        return np.repeat(image[None], self.image.batch or 1, axis=0)

    def sample_inputs(self) -> dict[str, np.ndarray]:
        """All inputs for the smallest batch of made-up images."""
        return self.inputs(sample_images(self, self.image.batch or 1))

    def image_input(self, pixels: np.ndarray) -> np.ndarray:
        """For a graph without `preprocess`, the engine writes the same values with a kernel."""
        if self.preprocess:
            return self._preprocessed(self.preprocess, pixels)
        ordered = pixels[..., ::-1] if self.normalisation.bgr else pixels
        values = self.table[np.arange(self.frame.channels), ordered]
        values = values.transpose(0, 3, 1, 2) if self.planar else values
        return np.ascontiguousarray(values).reshape(self.shape(len(pixels)))

    def _preprocessed(self, preprocess: Preprocess, pixels: np.ndarray) -> np.ndarray:
        with users_code("the function given as preprocess"):
            result = preprocess(pixels.copy())  # it may work in place, and these may be the user's own images
        values, wanted = as_array(result), self.shape(len(pixels))
        if values is None:
            raise SettingsError(f"preprocess returned a {type(result).__name__}. Return the model's input as an array.")
        if not self.declared:
            return np.ascontiguousarray(values)
        loses_values = self.image.is_integer and not np.array_equal(values, values.astype(self.image.dtype))
        if values.shape != wanted or loses_values:
            raise SettingsError(
                f"preprocess returned {values.dtype} {list(values.shape)} for uint8 images {list(pixels.shape)}, "
                f"and the model takes {self.image.dtype} {list(wanted)}. Return that."
            )
        return np.ascontiguousarray(values, self.image.dtype)


def make_feed(
    model: Model | None, image: ImageInput, shape: tuple[int, int, int], settings: ModelSettings, recipe: Recipe
) -> Feed:
    """`shape` is the height, width and channels that the input will have. A function has no `model`."""
    if shape[0] * shape[1] > MAX_INPUT_PIXELS:
        raise ModelError(f"An input of {shape[0]}x{shape[1]} is over the limit of 8192x8192. Set a smaller --size.")
    fixed = _fixed_inputs(model, image, shape, settings) if model else ()
    return Feed(image, _frame(shape, recipe), _normalisation(image, shape[2], recipe), recipe, fixed, model is not None)


def can_take(image: ImageInput, channels: int, recipe: Recipe) -> bool:
    """Whether the input's type holds the values that the recipe gives."""
    with suppress(SettingsError):
        return bool(_normalisation(image, channels, recipe))
    return False


def _frame(shape: tuple[int, int, int], recipe: Recipe) -> Frame:
    given = recipe.only(FIT, FILTER).values
    if given.get("resize", max(shape)) < min(shape[:2]):
        raise SettingsError(
            f"--resize {given['resize']} is under the input's {shape[0]}x{shape[1]}. Raise it, or drop it."
        )
    return Frame(*shape, **given)


def _normalisation(image: ImageInput, channels: int, recipe: Recipe) -> Normalisation:
    integer, given = image.is_integer, recipe.values
    mean = tuple(map(float, given.get("mean") or [128 * (image.dtype == "int8")]))
    std = tuple(map(float, given.get("std") or [1]))
    for name, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, channels):
            raise SettingsError(
                f"The {name} has {len(values)} values, but the input has {channels} channel(s). "
                f"Give one each with --{name}, and no --preset."
            )
    normalisation = Normalisation(
        given.get("scale") or (1.0 if integer else 1 / 255), mean, std, bool(given.get("bgr"))
    )
    levels = normalisation.levels(channels)
    limits = np.iinfo(image.dtype) if integer else np.finfo(image.dtype)
    if levels.min() < limits.min or levels.max() > limits.max or (integer and not np.allclose(levels, np.rint(levels))):
        raise SettingsError(
            f"The model's input is {image.dtype}, which cannot hold the values that this --scale, "
            "--mean and --std give "
            f"({levels.min():g}, {levels[0, 1]:g}, ... {levels.max():g}). Drop them, in dfonnx.toml too."
        )
    return normalisation


def _fixed_inputs(
    model: Model, image: ImageInput, shape: tuple[int, ...], settings: ModelSettings
) -> tuple[tuple[Port, np.ndarray], ...]:
    ports = {port.name: port for port in inputs_of(model.proto) if port.name != image.name}
    # RT-DETR and DEIM scale their boxes to this width and height. Given the input's own, they give boxes in its pixels,
    # which each image's own geometry then takes back to the photo, whatever the fit or the mutation.
    given: dict[str, Any] = {SIZE_INPUT: [[shape[1], shape[0]]]} if SIZE_INPUT in ports else {}
    given |= settings.input or {}
    for name in given.keys() - ports.keys():
        raise SettingsError(f"--input: {model.name} has no extra input '{name}'. {suggest(name, ports or ['none'])}")
    for name in sorted(ports.keys() - given.keys()):
        raise ModelError(f"{model.name} has a second input, {ports[name]}. Fix it with --input {name}=VALUE.")
    return tuple((port, _value(port, given[name])) for name, port in ports.items())


def _value(port: Port, given: Any) -> np.ndarray:
    if isinstance(given, str | Path) and str(given).endswith(".npy"):
        given = read_npy(Path(given))
    try:
        if isinstance(given, str):
            given = json.loads(f"[{given}]" if "," in given and not given.startswith("[") else given.lower())
        value = np.array(given).astype(port.dtype)
        if value.dtype.kind == "f" or np.array_equal(value, given):
            return value
    except (ValueError, TypeError, RecursionError):
        pass
    raise SettingsError(f"--input: {given!r} is no value for {port}. Give a number, a list or a .npy file.")


def sample_images(feed: Feed, count: int) -> np.ndarray:
    """Blocks and grain that span all levels, each image at another brightness."""
    if feed.probes is not None:
        return np.asarray(feed.probes[np.arange(count) % len(feed.probes)])
    height, width, channels = feed.frame.shape
    images = []
    for number in range(count):
        chance = np.random.default_rng(number)
        blocks = chance.integers(0, 200 - 90 * (number % 2), (7, 7, channels), np.uint8)
        coarse = blocks[np.arange(height) * 7 // height][:, np.arange(width) * 7 // width]
        images.append(coarse + chance.integers(0, 57, feed.frame.shape, np.uint8))
    return np.stack(images)


def as_array(value: Any) -> np.ndarray | None:
    """The numbers in what a user's function returned, which may be a PyTorch tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    with suppress(ValueError, TypeError):
        array = np.asarray(value)
        return array if array.dtype.kind in "buif" else None
    return None
