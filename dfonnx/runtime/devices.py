"""What this machine can really run on."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import io
import math
import os
import platform
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

from dfonnx.errors import PlatformError, install_hint
from dfonnx.runtime.runners.sessions import CUDA, Provider, open_session

RUNTIME_VERSION = ort.__version__
LARGE_MODEL_BYTES = 8 << 20  # from here on, `return_freed_memory` is worth its time


def usable_cores() -> int:
    """The cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", file).read_text() for file in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0].strip("\t :")
    return platform.processor() or platform.machine()


def return_freed_memory() -> None:
    """Rewriting and opening a model frees several copies of its weights, which glibc would keep."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return "cpu"
    problem = driver_problem() or provider_problem()
    if problem and wanted == "cuda":
        raise PlatformError(f"--device cuda: {problem} Run dfonnx doctor for more, or use --device cpu.")
    return "cpu" if problem else "cuda"


@functools.cache
def driver_problem() -> str | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver was found. Install it; in a container, pass the GPU in with --gpus all."
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        return f"the NVIDIA driver finds no GPU (status {status}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    return None


@functools.cache
def provider_problem() -> str | None:
    """The GPU wheel lists CUDA on any machine, so the only test is to run a convolution on it."""
    if CUDA not in ort.get_available_providers():
        return "this ONNX Runtime has no CUDA provider. Uninstall onnxruntime, then reinstall onnxruntime-gpu."
    value = functools.partial(helper.make_tensor_value_info, elem_type=TensorProto.FLOAT, shape=[1, 1, 1, 1])
    graph = helper.make_graph([helper.make_node("Conv", ["x", "x"], ["y"])], "probe", [value("x")], [value("y")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    ort.set_default_logger_severity(4)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints its failures, and stdout may be JSON
            ort.preload_dlls()
            open_session(model.SerializeToString(), provider=Provider(CUDA)).run(
                None, {"x": np.ones((1, 1, 1, 1), np.float32)}
            )
    except Exception as cause:
        reason = str(cause).strip().split(". Run dfonnx")[0][-300:]
        return f"CUDA or cuDNN does not work ({reason}). {install_hint('cuda')}"
    return None


@functools.cache
def kernel_problem() -> str | None:
    if importlib.util.find_spec("numba_cuda") is None:
        return f"numba-cuda is not installed. {install_hint('cuda')}"
    try:
        importlib.import_module("dfonnx_kernels")  # it shields Numba from a folder named coverage
        from numba import cuda

        if cuda.is_available():
            return None
        return "numba-cuda finds no usable GPU. Check the driver's version against the CUDA libraries'."
    except Exception as cause:
        return f"numba-cuda does not load ({cause}). {install_hint('cuda')}"
