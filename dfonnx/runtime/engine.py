"""One thread's way through a model: mutate, normalise, run and reduce, in buffers that are bound once."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfonnx.errors import ModelError
from dfonnx.mutations.mutants import Mutants
from dfonnx.runtime import devices
from dfonnx.runtime.backends import Array, Backend, Cuda, Host
from dfonnx.runtime.blocked import open_blocked, unblock
from dfonnx.runtime.feeding import Feed
from dfonnx.runtime.program import Bound, Program
from dfonnx.runtime.sessions import Session, open_session, running

View = Mutants | np.ndarray | None  # mutants of the images, other pixels in their place, or the images themselves


@dataclass(frozen=True)
class Observation:
    outputs: np.ndarray  # [view, input, value]
    # [view after the first, input, MEAN | VARIANCE | DISTANCE, map]: the first view's mean and variance, and its
    # distance from this view. A lone view is measured against itself.
    statistics: np.ndarray
    maps: list[np.ndarray]  # if they were asked for: each tap as [view, input, channel, ...]


class Engine:
    def __init__(
        self, program: Program, session: Session, taps: Sequence[Bound], backend: Backend, device: str
    ) -> None:
        self.program, self.session, self.taps, self.backend, self.device = program, session, taps, backend, device
        self.capacity = program.gpu_batch if device == "cuda" else program.batch
        self.passes = self._non_finite = 0
        self.width = sum(answer.size for answer in program.answers)
        table = program.feed.table
        bits = np.dtype(f"u{table.itemsize}")
        self.table = backend.upload(table.view(bits))
        self.input = backend.zeros(math.prod(program.feed.shape(self.capacity)), bits)
        self.offsets = np.cumsum([0, *(-(-tap.size * self.capacity // 16) * 16 for tap in taps)]).tolist()
        firsts = np.cumsum([0, *(tap.shape[0] for tap in taps)]).tolist()
        rows = [
            (offset, tap.shape[0], math.prod(tap.shape[1:]), tap.block, first)
            for tap, offset, first in zip(taps, self.offsets, firsts, strict=False)
        ]
        self.map_count, self.layout = firsts[-1], backend.upload(np.array(rows)) if taps else None
        self.slots = [backend.zeros(self.offsets[-1], np.dtype(np.float32)) for _ in range(2)]
        self.bindings: dict[tuple[int, int], tuple[Any, object]] = {}

    def observe(
        self,
        pixels: np.ndarray,
        views: Sequence[View] = (None,),
        *,
        keep_maps: bool = False,
        feeds: Mapping[str, np.ndarray] | None = None,
    ) -> Observation:
        """Run each view of the uint8 NHWC `pixels`. `feeds` are further inputs with a row for each image."""
        count, backend = len(pixels), self.backend
        seen = Observation(
            np.zeros((len(views), count, self.width), np.float32),
            np.empty((max(len(views) - 1, 1), count, 3, self.map_count), np.float32),
            [np.empty((len(views), count, *tap.shape), np.float32) for tap in self.taps if keep_maps],
        )
        views = [v.render(pixels) if isinstance(v, Mutants) and not backend.mutates(v) else v for v in views]
        for start in range(0, count, self.capacity):
            part = slice(start, start + self.capacity)
            sources = backend.upload(pixels[part])
            for number, view in enumerate(views):
                if isinstance(view, Mutants):
                    images = backend.mutate(sources, view[part])
                else:
                    images = sources if view is None else backend.upload(view[part])
                slot = min(number, 1)
                self._run(
                    images, slot, {name: rows[part] for name, rows in (feeds or {}).items()}, seen.outputs[number, part]
                )
                if self.taps and (number or len(views) == 1):
                    backend.reduce(self.slots[0], self.slots[slot], self.layout, seen.statistics[number - slot, part])
                for maps, tap, offset in zip(seen.maps, self.taps, self.offsets, strict=False):
                    stored = self.slots[slot][offset : offset + images.shape[0] * tap.size]
                    maps[number, part] = unblock(backend.download(stored), tap)
        self.passes += count * len(views)
        self._non_finite += int((~np.isfinite(seen.outputs).all(axis=2)).sum())
        return seen

    def take_non_finite(self) -> int:
        """How many outputs held NaN or infinity since the last call."""
        count, self._non_finite = self._non_finite, 0
        return count

    def render(self, pixels: np.ndarray, mutants: Mutants) -> np.ndarray:
        """The very pixels that `observe` runs. A GPU may round one differently from the host."""
        if not self.backend.mutates(mutants):
            return mutants.render(pixels)
        return self.backend.download(self.backend.mutate(self.backend.upload(pixels), mutants))

    def _run(self, images: Array, slot: int, feeds: Mapping[str, np.ndarray], out: np.ndarray) -> None:
        feed, size = self.program.feed, self.program.step or len(out)  # a fixed batch is padded with earlier images
        self.backend.normalise(images, self.table, feed.planar, feed.normalisation.bgr, self.input)
        with running(self.program.name):
            if (slot, size) not in self.bindings:
                self.bindings[slot, size] = self._bind(slot, size)
            binding = self.bindings[slot, size][0]
            padded = {name: np.resize(rows, (size, *rows.shape[1:])) for name, rows in feeds.items()}
            for name, rows in padded.items():
                binding.bind_cpu_input(name, rows)
            if self.device != self.backend.memory:  # ONNX Runtime copies a host input to the GPU as it is bound
                self._bind_image(binding, size)
                binding.synchronize_inputs()
            if self.program.ragged:
                for answer in self.program.answers:
                    binding.bind_output(answer.name)
            self.session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            results = binding.get_outputs_as_ortvaluevector()
            values = [results[number].numpy() for number in range(len(self.program.answers))]
        start = 0
        for answer, value in zip(self.program.answers, values, strict=True):
            rows = value.reshape(size, value.size // size)[: len(out)]
            if value.size != size * answer.size and not self.program.ragged:
                raise ModelError(f"The output '{answer.name}' changes its size. Choose another with --output.")
            for first in range(0, rows.shape[1], answer.size):  # rows past the buffer wrap round, so that they count
                part = rows[:, first : first + answer.size]
                out[:, start : start + part.shape[1]] += part
            start += answer.size

    def _bind(self, slot: int, size: int) -> tuple[Any, object]:
        """A binding, and the arrays that must live as long as it does."""
        binding, extras = self.session.io_binding(), self.program.feed.extras(size)
        self._bind_image(binding, size)
        for name, value in extras.items():
            binding.bind_cpu_input(name, value)
        for answer in self.program.answers:
            binding.bind_output(answer.name)
        for tap, offset in zip(self.taps, self.offsets, strict=False):
            address = self.backend.address(self.slots[slot]) + 4 * offset
            binding.bind_output(tap.name, self.backend.memory, 0, np.float32, (size, *tap.stored_shape), address)
        return binding, extras

    def _bind_image(self, binding: Any, size: int) -> None:
        feed, address = self.program.feed, self.backend.address(self.input)
        binding.bind_input(
            feed.image.name, self.backend.memory, 0, np.dtype(feed.image.dtype).type, feed.shape(size), address
        )


class Station:
    """A program in one process: its one session, opened on first use, and an engine for each thread."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._lock, self._local = threading.Lock(), threading.local()
        self._opened: list[tuple[Session, Sequence[Bound]]] = []

    def __reduce__(self) -> tuple[type, tuple[Program]]:
        return Station, (self.program,)

    def fed_by(self, feed: Feed) -> Station:
        """The same session under other preprocessing."""
        other = Station(replace(self.program, feed=feed))
        other._opened, other._lock = self._opened, self._lock
        return other

    def engine(self) -> Engine:
        if not hasattr(self._local, "engine"):
            program = self.program
            with self._lock, running(program.name):
                device = devices.choose_device(program.device)
                if not self._opened:
                    devices.return_freed_memory()
                    blocked = open_blocked(program) if program.blocked and device == "cpu" else None
                    self._opened.append(blocked or (open_session(program.model, program.folder, device), program.taps))
                    devices.return_freed_memory()
                backend = Cuda() if device == "cuda" and not devices.kernel_problem() else Host()
                self._local.engine = Engine(program, *self._opened[0], backend, device)
        engine: Engine = self._local.engine
        return engine
