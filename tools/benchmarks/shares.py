"""Where a scan's time goes, over the time of ONNX Runtime's runs in the same scan. A noisy machine moves both alike."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime

from benchmarks.common import SCALE, input_shape, photos, processor, timed
from dfonnx.commands.scan.options import ScanSettings
from dfonnx.commands.scan.vulnerability import measure_vulnerability
from dfonnx.mutations import mutants
from dfonnx.runtime import buffers
from dfonnx.runtime.runners import onnx_runner
from dfonnx.study.opening import open_study
from experiments.common import table

MAP_BYTES = 450 << 20  # of the clean images' maps in each round
PARTS = {
    "inference": (onnxruntime.InferenceSession, "run_with_iobinding"),
    "Reduction": (buffers, "reduce_maps"),
    "Mutation": (mutants, "mutate"),
    "Normalisation": (onnx_runner, "normalise"),
}


def run(models: list[str], rounds: int) -> None:
    rows = [[Path(model).stem, *(f"{share:.2f}" for share in _shares(model, rounds))] for model in models]
    header = ["Model", *list(PARTS)[1:], "Python, and idle cores"]
    table(f"Time over inference's, on {processor()}", header, rows)


def _shares(model: str, rounds: int) -> np.ndarray:
    settings, shape, seconds, rows = ScanSettings(scale=SCALE, device="cpu"), input_shape(model), defaultdict(list), []
    with open_study("scan", model, photos(2, shape), settings) as study:
        count = max(16, MAP_BYTES // study.subject.untouched.program.weight)
    with open_study("scan", model, photos(count, shape), settings) as study, ExitStack() as patches:
        study.subject.exposing(study.subject.layers, blocked=True)
        for name, (owner, function) in PARTS.items():
            patches.enter_context(mock.patch.object(owner, function, _clocked(getattr(owner, function), seconds[name])))
        for _ in range(rounds + 1):
            for each in seconds.values():
                each.clear()
            whole = timed(lambda: measure_vulnerability(study, study.subject.layers))() * study.executor.threads
            inference, *parts = (sum(seconds[name]) for name in PARTS)
            rows.append(np.array([*parts, whole - inference - sum(parts)]) / inference)
    return np.median(rows[1:], axis=0)


def _clocked(function: Callable[..., object], seconds: list[float]) -> Callable[..., object]:
    def clocked(*arguments: object) -> object:
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
        return result

    return clocked
