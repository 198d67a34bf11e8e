"""One thread's way through a model: mutate, run, decode and reduce, a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from dfonnx.errors import ModelError
from dfonnx.geometry import Fitted, Transform
from dfonnx.mutations.mutants import Mutants
from dfonnx.runtime.buffers import MapBuffers, MapLayout
from dfonnx.runtime.program import Program
from dfonnx.runtime.runners.providers import Place
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task

WAITING_VALUES = 1 << 16
# What the model sees in the place of some images: their mutants, other pixels of their size, or the images themselves.
View = Mutants | np.ndarray | None
Pass = tuple[int, list[np.ndarray]]  # a view's number, and the outputs for the next few of its images


@dataclass(frozen=True)
class Observation:
    predictions: list[Predictions]  # for each view, unless the model is run for its maps only
    # [view after the first, input, MEAN | VARIANCE | DISTANCE, map]: the first view's mean and variance, and its
    # distance from this view. A lone view is measured against itself.
    statistics: np.ndarray
    maps: list[np.ndarray]  # if they were asked for: each tap as [view, input, channel, ...]
    second: Predictions | None = None  # of another task


class Binding(Protocol):
    """One thread's connection to a runner that reads and writes host memory."""

    maps: MapBuffers

    def run(self, pixels: np.ndarray, size: int, slot: int, feeds: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        """The outputs that the task reads, for a batch padded to `size`. They may be overwritten by the next call.

        The maps go to `slot`. `feeds` are further inputs, with `size` rows.
        """


class Engine(ABC):
    can_render = False  # whether a GPU could render its mutants
    renders_on_host = True

    def __init__(self, program: Program, place: Place) -> None:
        self.program, self.place = program, place
        self._passes = self._non_finite = 0

    @property
    @abstractmethod
    def maps(self) -> MapLayout: ...

    def observe(
        self,
        images: Fitted,
        views: Sequence[View] = (None,),
        *,
        keep_maps: bool = False,
        feeds: Mapping[str, np.ndarray] | None = None,
        also: Task | None = None,
    ) -> Observation:
        """Run each view of the images. `feeds` are further inputs with a row for each image.

        `also` is a second task for the same outputs, which reads those of the first view.
        """
        second = also and _Decoding(also, images, views[0])
        count, buffers = len(images), self.maps
        statistics = np.empty((max(len(views) - 1, 1), count, 3, buffers.map_count), np.float32)
        kept = [np.empty((len(views), count, *tap.shape), np.float32) for tap in buffers.taps if keep_maps]
        decoders = [_Decoding(self.program.task, images, view) for view in views if self.program.task.outputs]
        with closing(self._run_views(images.pixels, views, feeds or {}, statistics, kept)) as passes:
            for number, outputs in passes:
                if decoders:
                    decoders[number].add(outputs)
                if second and not number:
                    second.add(outputs)
        predictions = [decoding.finish() for decoding in decoders]
        self._passes += count * len(views)
        self._non_finite += sum(int((~each.finite).sum()) for each in predictions)
        return Observation(predictions, statistics, kept, second.finish() if second else None)

    def render(self, pixels: np.ndarray, mutants: Mutants) -> np.ndarray:
        """The very pixels that `observe` runs. A GPU may round one differently from the host."""
        return mutants.render(pixels)

    def take_counts(self) -> tuple[int, int]:
        """The forward passes since the last call, and how many of them gave NaN or infinity."""
        counts, self._passes, self._non_finite = (self._passes, self._non_finite), 0, 0
        return counts

    @abstractmethod
    def _run_views(
        self,
        pixels: np.ndarray,
        views: Sequence[View],
        feeds: Mapping[str, np.ndarray],
        statistics: np.ndarray,
        kept: Sequence[np.ndarray],
    ) -> Generator[Pass]:
        """Fill `statistics` and `kept`, and give each view's outputs in the images' order."""


class HostEngine(Engine):
    """This thread does all the work, in buffers of its own."""

    def __init__(self, program: Program, place: Place, binding: Binding) -> None:
        super().__init__(program, place)
        self.binding = binding

    @property
    def maps(self) -> MapBuffers:
        return self.binding.maps

    def _run_views(
        self,
        pixels: np.ndarray,
        views: Sequence[View],
        feeds: Mapping[str, np.ndarray],
        statistics: np.ndarray,
        kept: Sequence[np.ndarray],
    ) -> Generator[Pass]:
        buffers = self.maps
        # All at once: between two forward passes, the kernel would start with cold caches.
        ready = [view.render(pixels) if isinstance(view, Mutants) else view for view in views]
        for start in range(0, len(pixels), buffers.capacity):
            part = slice(start, start + buffers.capacity)
            own_feeds = {name: rows[part] for name, rows in feeds.items()}
            for number, view in enumerate(ready):
                shown, slot = np.ascontiguousarray((pixels if view is None else view)[part]), min(number, 1)
                outputs = self._run(shown, slot, own_feeds)
                if buffers.taps and (number or len(views) == 1):
                    buffers.reduce(slot, statistics[number - slot, part])
                for tap, maps in enumerate(kept):
                    maps[number, part] = buffers.read(slot, tap, len(shown))
                yield number, outputs

    def _run(self, pixels: np.ndarray, slot: int, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        size = self.program.step or len(pixels)
        padded = {name: np.resize(rows, (size, *rows.shape[1:])) for name, rows in feeds.items()}
        try:
            values = self.binding.run(pixels, size, slot, padded)
        except ModelError:
            if self.program.feed.probes is None or size > 1 or self.program.taps:
                raise
            # It is known to stop on some images. Such a one counts as one that gives NaN.
            values = [np.full(each.shape, np.nan, np.float32) for each in self.program.task.outputs]
        return real_rows(self.program.task, values, size, len(pixels))


def real_rows(task: Task, values: Sequence[np.ndarray], size: int, count: int) -> list[np.ndarray]:
    """Copies of the outputs of a batch of `size`, for the `count` images that are no padding."""
    outputs = []
    for output, value in zip(task.outputs, values, strict=True):
        rows, rest = divmod(value.size, size * output.size)
        if rest or (rows != 1 and not output.ragged):
            raise ModelError(f"The output '{output.name}' changes its size. Choose another with --output.")
        shape = (size, rows, *output.shape) if output.ragged else (size, *output.shape)
        outputs.append(
            np.array(value.reshape(shape)[:count], copy=not (output.is_huge and value.flags.owndata) or None)
        )
    return outputs


class _Decoding:
    """One view's outputs on their way to predictions.

    A deep model's batches are a few images each, and a call to decode them would cost a share of their time. So small
    outputs wait for more, and large ones are decoded at once, to be rid of them.
    """

    def __init__(self, task: Task, images: Fitted, view: View) -> None:
        self.task, self.images, self.view = task, images, view
        is_ragged = any(output.ragged for output in task.outputs)
        self.most = 1 if is_ragged else WAITING_VALUES // sum(output.size for output in task.outputs)
        self.waiting: list[list[np.ndarray]] = []
        self.parts: list[Predictions] = []
        self.added = self.decoded = 0

    def add(self, outputs: list[np.ndarray]) -> None:
        self.waiting.append(outputs)
        self.added += len(outputs[0])
        if self.added - self.decoded >= self.most:
            self._decode()

    def finish(self) -> Predictions:
        if self.waiting:
            self._decode()
        return type(self.parts[0]).join(self.parts)

    def _decode(self) -> None:
        joined = (parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in zip(*self.waiting, strict=True))
        outputs = {output.name: values for output, values in zip(self.task.outputs, joined, strict=True)}
        self.parts.append(self.task.decode(outputs, partial(self._transform, self.decoded)))
        self.waiting, self.decoded = [], self.added

    def _transform(self, start: int, row: int) -> Transform:
        fit, view = self.images.transform(start + row), self.view
        return fit.then(view.transform(start + row, *fit.target)) if isinstance(view, Mutants) else fit
