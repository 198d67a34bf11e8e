"""An ONNX graph in ONNX Runtime, with buffers that are bound once."""

import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from dfonnx.errors import PlatformError
from dfonnx.runtime import devices
from dfonnx.runtime.buffers import MapBuffers, aligned_zeros
from dfonnx.runtime.engine import Engine, HostEngine
from dfonnx.runtime.gpu.engine import FedEngine
from dfonnx.runtime.gpu.feeder import Feeder, feeder_of
from dfonnx.runtime.gpu.inference import Inference
from dfonnx.runtime.gpu.passes import FedModel
from dfonnx.runtime.gpu.sizes import Gpu
from dfonnx.runtime.program import MapOutput, Program
from dfonnx.runtime.runners.blocked import open_blocked
from dfonnx.runtime.runners.providers import Place, Placement, cuda_place
from dfonnx.runtime.runners.sessions import STREAM, OutOfMemory, Session, open_session, running
from dfonnx_kernels.normalise import normalise


@dataclass(frozen=True)
class _Opened:
    session: Session
    device: str
    taps: Sequence[MapOutput] | None = None  # where they are not stored as the program says
    feeder: Feeder | None = None


@dataclass(frozen=True, eq=False)
class OnnxRunner:
    name: str
    model: bytes
    folder: str | None  # of the external weights
    placement: Placement
    advice: str | None = None  # for a model that does not load
    blocked: bool = False  # worth a slower start, to read maps in the CPU's own layout
    any_thread: bool = True
    _opened: list[_Opened] = field(default_factory=list, init=False, repr=False)
    _fed: WeakValueDictionary[int, FedModel] = field(default_factory=WeakValueDictionary, init=False, repr=False)
    _lock: Any = field(default_factory=threading.Lock, init=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return OnnxRunner, tuple(getattr(self, each.name) for each in fields(self) if each.init)

    @property
    def gpu(self) -> int | None:
        return self.placement.gpu

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        session = self.open().session
        with running(self.name, self.advice):
            return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))

    def engine(self, program: Program) -> Engine:
        opened = self.open(program)
        on_gpu = opened.device == "cuda"
        place = cuda_place(self.name, opened.session) if on_gpu else Place((opened.device,))
        if opened.feeder:
            return FedEngine(self._fed_model(opened.session, program, opened.feeder), place)
        maps = MapBuffers(opened.taps or program.taps, Gpu().largest_batch(program) if on_gpu else program.batch)
        return HostEngine(program, place, _OnnxBinding(self.name, program, opened, maps))

    def open(self, program: Program | None = None) -> _Opened:
        with self._lock:
            if not self._opened:
                self._opened.append(self._open(program))
        return self._opened[0]

    def _open(self, program: Program | None) -> _Opened:
        device, is_large = self.placement.device(), len(self.model) > devices.LARGE_MODEL_BYTES
        if is_large:
            devices.return_freed_memory()
        may_block = self.blocked and device == "cpu" and not self.placement.options
        if may_block and program and (stripped := open_blocked(self.model, program)):
            opened = _Opened(stripped[0], device, stripped[1])
        elif device == "cuda" and not devices.kernel_problem():
            opened = self._open_fed(feeder_of(self.gpu or 0))
        else:
            with running(self.name, self.advice):
                opened = _Opened(open_session(self.model, self.folder, self.placement.provider_choice()), device)
        if is_large:
            devices.return_freed_memory()
        return opened

    def _open_fed(self, feeder: Feeder) -> _Opened:
        provider = self.placement.provider_choice()
        provider = replace(provider, options={**provider.options, STREAM: str(feeder.stream_handle)})
        for _ in range(2):
            with suppress(OutOfMemory), running(self.name, self.advice):
                return _Opened(open_session(self.model, self.folder, provider), "cuda", feeder=feeder)
            feeder.submit(feeder.release).result()  # other models' batches may be in the way
        raise PlatformError(
            f"The GPU has too little free memory to load {self.name}. Stop whatever else uses the GPU (nvidia-smi "
            "lists it), or use --device cpu."
        )

    def _fed_model(self, session: Session, program: Program, feeder: Feeder) -> FedModel:
        """The same for all threads."""
        with self._lock:
            if (model := self._fed.get(id(program))) is None:
                inference = Inference(self.name, session, program, feeder)
                model = self._fed[id(program)] = FedModel(inference, program, feeder)
        return model


class _OnnxBinding:
    def __init__(self, name: str, program: Program, opened: _Opened, maps: MapBuffers) -> None:
        self.name, self.feed, self.outputs = name, program.feed, program.task.outputs
        self.session, self.maps = opened.session, maps
        self.ragged = any(output.ragged for output in self.outputs)
        # ONNX Runtime copies a host input to another device as it is bound, so there it is bound before each run.
        self.copies_input = opened.device != "cpu"
        table = self.feed.table
        bits = np.dtype(f"u{table.itemsize}")
        self.table, self.planar = table.view(bits), self.feed.planar
        self.input = aligned_zeros(0 if self.feed.preprocess else math.prod(self.feed.shape(maps.capacity)), bits)
        self.bindings: dict[tuple[int, int], tuple[Any, object]] = {}

    def run(self, pixels: np.ndarray, size: int, slot: int, feeds: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        feed = self.feed
        if feed.preprocess:
            padded = np.resize(pixels, (size, *feed.frame.shape))
            feeds = {**feeds, feed.image.name: feed.image_input(padded)}
        else:  # a fixed batch is padded with earlier images
            normalise(pixels, self.table, self.planar, feed.normalisation.bgr, self.input)
        with running(self.name):
            if (slot, size) not in self.bindings:
                self.bindings[slot, size] = self._bind(slot, size)
            binding = self.bindings[slot, size][0]
            for name, rows in feeds.items():
                binding.bind_cpu_input(name, rows)
            if self.copies_input:
                self._bind_image(binding, size)
                binding.synchronize_inputs()
            for output in self.outputs if self.ragged else ():
                binding.bind_output(output.tensor)
            self.session.run_with_iobinding(binding)
            if self.copies_input:
                binding.synchronize_outputs()
            results = binding.get_outputs_as_ortvaluevector()
            if any(output.is_huge for output in self.outputs):  # a binding holds on to its last outputs
                del self.bindings[slot, size]
                devices.return_freed_memory()
                return [results[number].numpy().copy() for number in range(len(self.outputs))]
            return [results[number].numpy() for number in range(len(self.outputs))]

    def _bind(self, slot: int, size: int) -> tuple[Any, object]:
        """A binding, and the arrays that must live as long as it does."""
        binding, extras = self.session.io_binding(), self.feed.extras(size)
        self._bind_image(binding, size)
        for name, value in extras.items():
            binding.bind_cpu_input(name, value)
        for output in self.outputs:
            binding.bind_output(output.tensor)
        for number, tap in enumerate(self.maps.taps):
            address = self.maps.address(slot, number)
            binding.bind_output(tap.name, "cpu", 0, np.float32, (size, *tap.stored_shape), address)
        return binding, extras

    def _bind_image(self, binding: Any, size: int) -> None:
        image, address = self.feed.image, self.input.ctypes.data
        if not self.feed.preprocess:
            dtype = np.dtype(image.dtype).type
            binding.bind_input(image.name, "cpu", 0, dtype, self.feed.shape(size), address)
