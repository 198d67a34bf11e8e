"""A model under test: how it is fed, what its outputs mean, and the forms in which it can run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import onnx

from dfonnx.errors import ModelError, SettingsError
from dfonnx.graph import signature
from dfonnx.graph.conversion import conversion_advice
from dfonnx.graph.editor import with_outputs
from dfonnx.graph.flat_input import unflatten
from dfonnx.graph.layers import Layer, find_layers, pick_layers
from dfonnx.graph.model import Model
from dfonnx.graph.passes import rebatch
from dfonnx.graph.passes.expose import expose
from dfonnx.graph.passes.flatten import flatten
from dfonnx.graph.taps import Tap
from dfonnx.runtime.engine import Station
from dfonnx.runtime.feeding import Feed
from dfonnx.runtime.metadata import feed_with_metadata
from dfonnx.runtime.program import Bound, Program
from dfonnx.runtime.sessions import Session, open_session, running
from dfonnx.settings.shared import ModelSettings
from dfonnx.tasks.inference import Output, choose_outputs, infer_task

CACHE_BYTES = 3 << 20  # a CPU batch's feature maps should stay near the core
GPU_BYTES = 512 << 20
RAGGED_ROWS = 1000
DEFAULT_SIDE = 224


class Subject:
    def __init__(
        self, model: Model, settings: ModelSettings, data_shape: Sequence[int] = (), yes_no_labels: bool = False
    ) -> None:
        """`data_shape` is the data's height, width and channels, which settle what the model leaves open."""
        self.model, self.settings = model, settings
        self.warnings: list[str] = []
        self.image = self._find_image(data_shape)
        self._advice = conversion_advice(model.proto)
        self._native = self.image.batch or 1
        tensors = signature.score_tensors(model.proto)
        declared = [value.name for value in model.proto.graph.output]
        self._base = model.proto if list(tensors.values()) == declared else with_outputs(model.proto, tensors.values())
        self._ragged = rebatch.ragged_outputs(self._base)
        with running(model.name, self._advice):
            session = open_session(self._base.SerializeToString(), model.folder)
        self.feed = self._find_feed(session, data_shape)
        outputs = self._sample_outputs(session, tensors)
        self.outputs, notes = choose_outputs(outputs, settings)
        self.task, more_notes = infer_task(self.outputs, settings, yes_no_labels)
        self.warnings += notes + more_notes
        self.step, self.rebatched = self._find_step(session)
        self._stations: dict[tuple[int, ...], Station] = {}

    @cached_property
    def flat(self) -> onnx.ModelProto:
        """The model with every convolution that can be reached in its main graph."""
        with running(self.model.name, self._advice):
            return flatten(self._base, self.probe)

    @cached_property
    def all_layers(self) -> list[Layer]:
        raw, extra = self.settings.tap == "conv", self.settings.tap_tensor or ()
        with running(self.model.name, self._advice):
            layers, warnings = find_layers(self.flat, self.image.name, self._native, self.probe, raw=raw, extra=extra)
        self.warnings += warnings
        return layers

    @cached_property
    def layers(self) -> list[Layer]:
        """Those that --layers picks, and those that --tap-tensor adds."""
        picked = pick_layers(self.all_layers, self.settings.layers)
        return [layer for layer in self.all_layers if layer in picked or layer.op == "tensor"]

    def require_layers(self, purpose: str) -> list[Layer]:
        if not self.layers:
            raise ModelError(
                f"{self.model.name} has no convolution that can be exposed, "
                f"so there are no feature maps for {purpose}. "
                "Name another tensor with --tap-tensor, or use what needs no maps: select, fuzz, compare or gate. "
                + " ".join(warning for warning in self.warnings if "not exposed" in warning)
            )
        return self.layers

    def station(self, layers: Sequence[Layer] = (), *, blocked: bool = False) -> Station:
        """With no layers, the untouched model."""
        key = tuple(layer.index for layer in layers)
        if key not in self._stations:
            proto = self.flat if layers else self._base
            self._stations[key] = self.custom(proto, [layer.tap for layer in layers], blocked=blocked)
        return self._stations[key]

    @property
    def stations(self) -> list[Station]:
        """Those of the untouched model, with and without maps, that have been asked for."""
        return list(self._stations.values())

    def custom(self, proto: onnx.ModelProto, taps: Sequence[Tap], *, blocked: bool = False) -> Station:
        """A station for any rewrite of this model."""
        proto, names = expose(proto, taps) if taps else (proto, [])
        if self.rebatched:
            proto = rebatch.rebatch(proto, self.image.name, self._native)
        maps = 4 * sum(math.prod(layer.tap.shape) for layer in self.all_layers)
        weight = maps + 4 * (math.prod(self.feed.frame.shape) + sum(output.size for output in self.outputs))
        most = max(1, int(self.settings.max_memory or 2**62) // (2 * weight))
        batch, gpu_batch = (
            self.step or min(self.settings.batch_size or min(max(1, room // weight), cap), most)
            for room, cap in ((CACHE_BYTES, 128), (GPU_BYTES, 1024))
        )
        program = Program(
            self.model.name,
            proto.SerializeToString(),
            self.model.folder,
            self.feed,
            tuple(Bound(output.tensor, output.shape) for output in self.outputs),
            tuple(Bound(name, tap.shape) for name, tap in zip(names, taps, strict=True)),
            self.step,
            batch,
            gpu_batch,
            weight,
            self.settings.device,
            blocked and not self.model.folder,
            bool(self._ragged),
        )
        return Station(program)

    def probe(self, proto: onnx.ModelProto, names: list[str]) -> list[np.ndarray]:
        session = open_session(proto.SerializeToString(), self.model.folder, optimise=False)
        return list(session.run(names, self.feed.inputs(sample_images(self.feed, self._native))))

    def _find_image(self, data_shape: Sequence[int]) -> signature.ImageInput:
        image = signature.find_image(self.model, self.settings.input or ())
        if image.length:
            image, notes = unflatten(self.model, image, self.settings.size, data_shape)
            self.warnings += notes
        if "1" in image.layout:
            self.warnings.append(
                f"The input '{image.name}' has five axes, so each image is fed as a lone frame or view."
            )
        return image

    def _find_feed(self, session: Session, data_shape: Sequence[int]) -> Feed:
        image, size = self.image, self.settings.size
        if size and (image.height or size[0], image.width or size[1]) != tuple(size):
            raise SettingsError(f"--size: {self.model.name} takes only {image.height}x{image.width}. Drop --size.")
        natural = tuple(data_shape[:2]) if data_shape and not self.settings.preset else (DEFAULT_SIDE,) * 2
        sizes = [size] if size else [natural, tuple(-(-side // 32) * 32 for side in natural), (DEFAULT_SIDE,) * 2]
        depths = [image.channels] if image.channels else [1, 3] if tuple(data_shape[2:]) == (1,) else [3, 1]
        shapes = [(image.height or height, image.width or width, depth) for height, width in sizes for depth in depths]
        is_open, failures = not (image.height and image.width), []
        remedy = "Try another --size, such as a multiple of 32." if is_open else "Check its inputs, or export it again."
        for shape in dict.fromkeys(shapes):
            feed, notes = feed_with_metadata(self.model, image, shape, self.settings)
            try:
                with running(f"{self.model.name} at {shape[0]}x{shape[1]}", self._advice or remedy):
                    session.run(None, feed.inputs(sample_images(feed, self._native)))
            except ModelError as failure:
                failures.append(failure)
                continue
            if is_open and not size:
                self.warnings.append(
                    f"The input size is open, so {shape[0]}x{shape[1]} is used. Set it with --size HxW."
                )
            self.warnings += notes
            return feed
        raise failures[0]

    def _sample_outputs(self, session: Session, tensors: dict[str, str]) -> list[Output]:
        native, pixels = self._native, sample_images(self.feed, 2 * self._native)
        with running(self.model.name):
            runs = [session.run(list(tensors.values()), self.feed.inputs(half)) for half in np.split(pixels, 2)]
        outputs = []
        for (name, tensor), value, second in zip(tensors.items(), *runs, strict=True):
            if value.dtype.kind not in "buif" or (native > 1 and value.shape[:1] != (native,)):
                continue
            shape = value.shape[1:] if value.shape[:1] == (native,) else value.shape
            if name in self._ragged or value.shape != second.shape:
                self._ragged.setdefault(name, value.shape[-1] if value.shape[-1] == second.shape[-1] else 1)
                shape = (max(RAGGED_ROWS, 2 * value.size // self._ragged[name]), self._ragged[name])
                samples = np.zeros((1, 1))
            else:
                samples = np.stack([value, second]).reshape(2 * native, -1).astype(np.float32)
            operator = "ragged" if name in self._ragged else signature.last_operator(self._base, tensor)
            outputs.append(Output(name, tensor, shape, value.dtype.kind == "f", operator, samples))
        return outputs

    def _find_step(self, session: Session) -> tuple[int | None, bool]:
        """The only batch size that gives the right answers, if there is one, and whether the graph needs rebatching."""
        if "N" not in self.image.layout or self._ragged or rebatch.mixes_batch_mates(self._base, self.image.name):
            return self._native, False
        if not self.image.batch and self._agrees(session):
            return None, False
        with suppress(ModelError), running(self.model.name):
            freed = rebatch.rebatch(self._base, self.image.name, self._native)
            if self._agrees(open_session(freed.SerializeToString(), self.model.folder)):
                return None, True
        return self._native, False

    def _agrees(self, session: Session) -> bool:
        """Whether a larger batch gives what its parts gave alone."""
        pixels = sample_images(self.feed, 2 * self._native)
        order = [*range(len(pixels)), 0]
        try:
            values = session.run([output.tensor for output in self.outputs], self.feed.inputs(pixels[order]))
        except Exception:  # whatever is baked in, the native batch still works
            return False
        slack = 1e-2 if self.image.dtype == "float16" else 1e-4
        for value, output in zip(values, self.outputs, strict=True):
            expected = output.samples[order]
            floor = slack * float(np.abs(np.nan_to_num(expected)).max())
            if len(value) != len(order) or value.size != expected.size:
                return False
            if not np.allclose(value.reshape(expected.shape), expected, rtol=0, atol=floor, equal_nan=True):
                return False
        return True


def sample_images(feed: Feed, count: int) -> np.ndarray:
    """Blocks and grain that span all levels, each image at another brightness."""
    height, width, channels = feed.frame.shape
    images = []
    for number in range(count):
        chance = np.random.default_rng(number)
        blocks = chance.integers(0, 200 - 90 * (number % 2), (7, 7, channels), np.uint8)
        coarse = blocks[np.arange(height) * 7 // height][:, np.arange(width) * 7 // width]
        images.append(coarse + chance.integers(0, 57, feed.frame.shape, np.uint8))
    return np.stack(images)
