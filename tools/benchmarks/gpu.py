"""A whole scan on a GPU, beside plain ONNX Runtime on CUDA with its inputs already on the device.

Only dfonnx pays for uploads, mutation, normalisation, statistics and downloads. Both have TF32 off.
"""

import contextlib
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.common import SCALE, Timer, input_shape, medians, photos, rounds_of, timed
from benchmarks.scan import as_floats, ratio
from dfonnx.commands.scan.options import ScanSettings
from dfonnx.commands.scan.vulnerability import measure_vulnerability
from dfonnx.runtime import devices
from dfonnx.runtime.runners.sessions import CUDA, OutOfMemory, running
from dfonnx.study.opening import open_study
from experiments.common import table

TARGET = 1.10
SECONDS = 3  # of plain inference in each round, so that filling and emptying the pipeline counts for little
MOST_PIXELS = 2 << 30
BATCHES = (16, 32, 64, 128, 256, 512, 1024, 2048)


def run(models: list[str], rounds: int) -> None:
    if problem := devices.driver_problem() or devices.provider_problem() or devices.kernel_problem():
        raise SystemExit(f"This benchmark needs a GPU: {problem}")
    from numba import cuda

    rows = [_measure(model, rounds) for model in models]
    name = cuda.get_current_device().name
    table(
        f"Time over plain ONNX Runtime's on {name.decode() if isinstance(name, bytes) else name}, with "
        f"{devices.usable_cores()} cores of {devices.processor()}. The target is {TARGET:.2f}",
        ["Model", "Images", "Plain, batch", "Plain, passes a second", "dfonnx, batch", "dfonnx"],
        rows,
    )


def _measure(model: str, rounds: int) -> list[object]:
    shape = input_shape(model)
    batch, pace = _best_batch(model, shape)
    count = max(1, round(min(SECONDS / (2 * pace), MOST_PIXELS / np.prod(shape)) / batch)) * batch
    plain = _plain(model, as_floats(photos(batch, shape)), 2 * count // batch)
    plain()  # it takes its memory before dfonnx sees how much is free
    with open_study("scan", model, photos(count, shape), ScanSettings(scale=SCALE, device="cuda")) as study:
        scan = timed(lambda: measure_vulnerability(study, study.subject.layers))
        times = rounds_of({"dfonnx": scan, "plain": plain}, rounds)
        if study.executor.passes != 2 * count * (rounds + 1):
            raise SystemExit(f"The scan of {model} did not take two passes an image, so the times do not compare.")
    speed = f"{2 * count / np.median(times['plain']):,.0f}"
    return [Path(model).stem, f"{count:,}", batch, speed, study.executor.batch, ratio(times["dfonnx"], times["plain"])]


def _best_batch(model: str, shape: tuple[int, int, int]) -> tuple[int, float]:
    """And the seconds that a pass takes at that size."""
    fixed = _session(model).get_inputs()[0].shape[0]
    paces = {}
    with contextlib.suppress(OutOfMemory), running(model):
        for batch in [fixed] if isinstance(fixed, int) else BATCHES:
            paces[batch] = medians({"plain": _plain(model, as_floats(photos(batch, shape)), 8)}, 3)["plain"] / (
                8 * batch
            )
    if not paces:
        raise SystemExit(f"{model} does not fit the GPU.")
    best = min(paces, key=paces.get)
    return best, paces[best]


def _plain(model: str, floats: np.ndarray, runs: int) -> Timer:
    """The runs are queued without waiting, and their outputs stay on the device."""
    session, options = _session(model), onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    binding = session.io_binding()
    binding.bind_ortvalue_input(session.get_inputs()[0].name, onnxruntime.OrtValue.ortvalue_from_numpy(floats, "cuda"))
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")

    def work() -> None:
        for _ in range(runs):
            session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()

    return timed(work)


def _session(model: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, providers=[(CUDA, {"use_tf32": "0"})], enable_fallback=False)
