"""A pretend GPU that computes with the CPU's kernels and provider, but as late as its streams allow.

Work waits in its stream until something waits for it. So a missing wait, or a buffer that is reused too early, gives
wrong numbers here, which neither the simulator nor the fake CUDA would show.
"""

import ctypes
import math
from collections import deque
from functools import partial
from types import SimpleNamespace

import numpy as np

from dfonnx.runtime.gpu.device import Device
from dfonnx.runtime.runners.sessions import CUDA, STREAM, open_session
from dfonnx_kernels.mutate import mutate
from dfonnx_kernels.normalise import normalise
from dfonnx_kernels.statistics import reduce_maps


class Stream:
    def __init__(self, eager):
        self.eager, self.waiting, self.done = eager, deque(), 0

    def add(self, work):
        self.waiting.append(work)
        if self.eager:
            self.synchronize()

    def run_to(self, position):
        while self.done < position:
            self.waiting.popleft()()
            self.done += 1

    def synchronize(self):
        self.run_to(self.done + len(self.waiting))


class Event:
    def record(self, stream):
        self.synchronize = partial(stream.run_to, stream.done + len(stream.waiting))

    def wait(self, stream):
        stream.add(self.synchronize)


class CpuKernels:
    """With the CUDA launchers' arguments."""

    PLAN_SIZE, group_maps = 1, staticmethod(np.array)

    def mutate(self, sources, rows, out, planes, plans, count, stream):
        mutate(sources[:count], rows[:count], out[:count])

    def normalise(self, pixels, table, planar, bgr, out, count, stream):
        normalise(pixels[np.arange(len(pixels)) % count], table, planar, bgr, out)

    def reduce_maps(self, maps, twins, layout, out, count, stream):
        reduce_maps(maps, twins, layout, out[:count])


class PretendDevice(Device):
    memory = "cpu"

    def __init__(self, eager=(), kernels=None, megabytes=1000, input_on_host=False):
        """`eager` lists the streams that run their work at once: 0 uploads, 1 computes and 2 downloads."""
        self.number, self.eager, self.megabytes, self.input_on_host = 0, eager, megabytes, input_on_host
        self.streams, self.blocks, self.sizes, self.moved = [], [], [], {"up": 0, "down": 0}
        self.before_run = lambda size: None
        kernels = kernels or CpuKernels()
        launchers = {name: _queued(getattr(kernels, name)) for name in ("mutate", "normalise", "reduce_maps")}
        self.kernels = SimpleNamespace(PLAN_SIZE=kernels.PLAN_SIZE, group_maps=kernels.group_maps, **launchers)

    def stream(self):
        self.streams.append(Stream(len(self.streams) in self.eager))
        return self.streams[-1]

    def handle(self, stream):
        return self.streams.index(stream)

    def event(self):
        return Event()

    def free_bytes(self):
        return int(self.megabytes * 2**20)

    def allocate(self, size):
        self.blocks.append(np.full(size, 255, np.uint8))  # NaN, as floats
        return self.blocks[-1]

    def pin(self, size):
        return np.full(size, 255, np.uint8)

    def free_dropped(self):
        assert not any(stream.waiting for stream in self.streams), "memory is freed while it is in use"
        self.blocks.clear()

    def address(self, array):
        return array.ctypes.data

    def copy_in(self, source, target, stream):
        self.moved["up"] += source.nbytes * (stream is self.streams[0])
        stream.add(partial(np.copyto, target, source))

    def copy_out(self, source, target, stream):
        self.moved["down"] += source.nbytes
        stream.add(partial(np.copyto, target, source))

    def open_session(self, model, folder, provider):
        session = open_session(model, folder)
        return PretendSession(self, session, provider.options.get(STREAM)) if provider.name == CUDA else session


def _queued(launcher):
    return lambda *arguments: arguments[-1].add(partial(launcher, *arguments[:-1], 0))


class PretendSession:
    def __init__(self, device, session, stream):
        self.device, self.session = device, session
        self.get_inputs, self.get_outputs, self.run = session.get_inputs, session.get_outputs, session.run
        self.stream = None if stream is None else device.streams[int(stream)]

    def get_provider_graph_assignment_info(self):
        return [SimpleNamespace(ep_name=CUDA, get_nodes=lambda: [SimpleNamespace(op_type="Conv")])]

    def get_input_memory_infos(self):
        return [SimpleNamespace(name="Cpu" if self.device.input_on_host else "Cuda") for _ in self.get_inputs()]

    def get_output_memory_infos(self):
        return [SimpleNamespace(name="Cuda") for _ in self.get_outputs()]

    def io_binding(self):
        return PretendBinding(self.device) if self.stream else self.session.io_binding()

    def run_with_iobinding(self, binding, options=None):
        if not self.stream:
            return self.session.run_with_iobinding(binding)
        inputs, outputs, results = dict(binding.inputs), dict(binding.outputs), []
        self.device.sizes.append(len(inputs[self.get_inputs()[0].name]))
        self.device.before_run(self.device.sizes[-1])
        binding.get_outputs_as_ortvaluevector = lambda: results

        def run():
            for target, value in zip(outputs.values(), self.session.run(list(outputs), inputs), strict=True):
                results.append(SimpleNamespace(numpy=value.copy))
                if target is not None:
                    assert (target.shape, target.dtype) == (value.shape, value.dtype)
                    target[...] = value

        return self.stream.add(run)


class PretendBinding:
    def __init__(self, device):
        self.device, self.inputs, self.outputs = device, {}, {}
        self.bind_cpu_input = self.inputs.__setitem__

    def bind_input(self, name, *place):
        self.inputs[name] = _at(*place).copy() if self.device.input_on_host else _at(*place)

    def bind_output(self, name, *place):
        self.outputs[name] = _at(*place) if place else None


def _at(memory, number, dtype, shape, address):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)
