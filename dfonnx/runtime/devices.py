"""What this machine can really run on."""

import contextlib
import ctypes
import functools
import importlib.metadata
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
RUNTIME_CUDA = int(str(getattr(ort, "cuda_version", None) or 0).split(".")[0])  # 0 for a build without CUDA
OLDEST_DRIVER = {12: 525, 13: 580}  # for each version of CUDA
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


def choose_device(wanted: str, gpu: int = 0) -> str:
    if wanted == "cpu":
        return "cpu"
    problem = driver_problem() or provider_problem(gpu)
    if problem and wanted == "cuda":
        raise PlatformError(f"--device cuda: {problem} Run dfonnx doctor for more, or use --device cpu.")
    return "cpu" if problem else "cuda"


@functools.cache
def driver_problem() -> str | None:
    try:
        driver = _driver()
    except OSError:
        return "no NVIDIA driver was found. Install it; in a container, pass the GPU in with --gpus all."
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        return f"the NVIDIA driver finds no GPU (status {status}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    major, minor = _driver_cuda()
    if major >= RUNTIME_CUDA:
        return None
    oldest = OLDEST_DRIVER.get(RUNTIME_CUDA)
    return (
        f"the NVIDIA driver goes up to CUDA {major}.{minor}, and this ONNX Runtime is built for CUDA {RUNTIME_CUDA}. "
        f"Update the driver{f' to {oldest} or newer' if oldest else ''}."
        + (f" Or keep it, and start a new environment. {install_hint('cuda12')}" if major == 12 else "")
    )


def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def _driver_cuda() -> tuple[int, int]:
    """The newest CUDA that the driver supports."""
    version = ctypes.c_int()
    _driver().cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def _extra_hint() -> str:
    if (platform.system(), platform.machine()) not in (("Linux", "x86_64"), ("Windows", "AMD64")):
        return "The CUDA extras cover only Linux x86-64 and Windows. Install numba-cuda and onnxruntime-gpu by hand."
    return install_hint("cuda12" if RUNTIME_CUDA == 12 else "cuda")


def _has_cudnn() -> bool:
    return any(importlib.metadata.distributions(name=f"nvidia-cudnn-cu{RUNTIME_CUDA}"))


@functools.cache
def provider_problem(gpu: int = 0) -> str | None:
    """The GPU wheel lists CUDA on any machine, so the only test is to run a convolution on it."""
    if CUDA not in ort.get_available_providers():
        return "this ONNX Runtime has no CUDA provider. Uninstall it, then install onnxruntime-gpu."
    if not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info"):
        return f"ONNX Runtime {RUNTIME_VERSION} is older than 1.24, and cannot say where nodes run. {_extra_hint()}"
    value = functools.partial(helper.make_tensor_value_info, elem_type=TensorProto.FLOAT, shape=[1, 1, 1, 1])
    graph = helper.make_graph([helper.make_node("Conv", ["x", "x"], ["y"])], "probe", [value("x")], [value("y")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    ort.set_default_logger_severity(4)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints its failures, and stdout may be JSON
            ort.preload_dlls()
            open_session(model.SerializeToString(), provider=Provider(CUDA, {"device_id": str(gpu)})).run(
                None, {"x": np.ones((1, 1, 1, 1), np.float32)}
            )
    except Exception as cause:
        reason = str(cause).strip().split(". Run dfonnx")[0][-300:]
        if not _has_cudnn():
            return f"CUDA or cuDNN does not work ({reason}). {_extra_hint()}"
        return (
            f"CUDA or cuDNN does not work ({reason}), though cuDNN is installed. Check that the GPU has free memory, "
            "and that no other CUDA or cuDNN is on the library path. Otherwise install dfonnx in a new environment, "
            "with the cuda extra or, for a GPU under compute capability 7.5, with cuda12."
        )
    return None


@functools.cache
def kernel_problem() -> str | None:
    if importlib.util.find_spec("numba_cuda") is None:
        return f"numba-cuda is not installed. {_extra_hint()}"
    try:
        importlib.import_module("dfonnx_kernels")  # it shields Numba from a folder named coverage
        from numba import cuda

        if not cuda.is_available():
            return f"numba-cuda finds no GPU, or no CUDA compiler. {_extra_hint()}"
        compiler, supported = cuda.runtime.get_version()[0], _driver_cuda()[0]
    except Exception as cause:
        return f"numba-cuda does not load ({cause}). Start a new environment. {_extra_hint()}"
    if compiler > supported:
        return (
            f"numba-cuda compiles for CUDA {compiler}, and the driver goes up to CUDA {supported}. Start a new "
            f"environment. {_extra_hint()}"
        )
    return None
