"""From pixels to a model's inputs."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.decode import Frame
from dfonnx.data.formats.arrays import read_npy
from dfonnx.errors import ModelError, SettingsError, suggest
from dfonnx.graph.model import Model
from dfonnx.graph.signature import ImageInput, Port, inputs_of
from dfonnx.settings.shared import IMAGENET_MEAN, IMAGENET_STD, ModelSettings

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
    fixed: tuple[tuple[Port, np.ndarray], ...] = ()

    @property
    def planar(self) -> bool:
        return self.image.planar

    @property
    def table(self) -> np.ndarray:
        levels = self.normalisation.levels(self.frame.channels)
        return (np.rint(levels) if "int" in self.image.dtype else levels).astype(self.image.dtype)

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
        """All inputs for a plain run. The engine writes the same values with a kernel."""
        ordered = pixels[..., ::-1] if self.normalisation.bgr else pixels
        values = self.table[np.arange(self.frame.channels), ordered]
        values = values.transpose(0, 3, 1, 2) if self.planar else values
        return {self.image.name: np.ascontiguousarray(values).reshape(self.shape(len(pixels)))} | self.extras(
            len(pixels)
        )


def make_feed(model: Model, image: ImageInput, shape: tuple[int, int, int], settings: ModelSettings) -> Feed:
    """`shape` is the height, width and channels that the input will have."""
    if shape[0] * shape[1] > MAX_INPUT_PIXELS:
        raise ModelError(f"An input of {shape[0]}x{shape[1]} is over the limit of 8192x8192. Set a smaller --size.")
    resize = settings.resize
    if settings.preset and not resize and settings.fit in (None, "crop"):
        resize = round(min(shape[:2]) * 256 / 224)
    if resize and resize < min(shape[:2]):
        raise SettingsError(f"--resize {resize} is under the input's {shape[0]}x{shape[1]}. Raise it, or drop it.")
    frame = Frame(*shape, settings.fit or ("crop" if resize else "stretch"), resize, settings.pad_value)
    return Feed(image, frame, _normalisation(image, shape[2], settings), _fixed_inputs(model, image, settings))


def _normalisation(image: ImageInput, channels: int, settings: ModelSettings) -> Normalisation:
    integer = "int" in image.dtype
    mean = tuple(
        settings.mean or (IMAGENET_MEAN if settings.preset else [-np.iinfo("int8").min * (image.dtype == "int8")])
    )
    std = tuple(settings.std or (IMAGENET_STD if settings.preset else [1.0]))
    for name, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, channels):
            given = f"--{name}" if getattr(settings, name) else f"--preset's {name}"
            raise SettingsError(
                f"{given} has {len(values)} values, but the input has {channels} channel(s). Give one each."
            )
    scale = settings.scale or (1.0 if integer else 1 / 255)
    normalisation = Normalisation(scale, tuple(map(float, mean)), std, bool(settings.bgr))
    levels = normalisation.levels(channels)
    limits = np.iinfo(image.dtype) if integer else np.finfo(image.dtype)
    if levels.min() < limits.min or levels.max() > limits.max or (integer and not np.allclose(levels, np.rint(levels))):
        raise SettingsError(
            f"The model's input is {image.dtype}, which cannot hold the values that this --scale, "
            "--mean and --std give "
            f"({levels.min():g}, {levels[0, 1]:g}, ... {levels.max():g}). Drop them, in dfonnx.toml too."
        )
    return normalisation


def _fixed_inputs(model: Model, image: ImageInput, settings: ModelSettings) -> tuple[tuple[Port, np.ndarray], ...]:
    ports = {port.name: port for port in inputs_of(model.proto) if port.name != image.name}
    given = settings.input or {}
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
    except (ValueError, TypeError):
        pass
    raise SettingsError(f"--input: {given!r} is no value for {port}. Give a number, a list or a .npy file.")
