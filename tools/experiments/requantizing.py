"""`requantize` beside NNCF's accuracy control, on classifiers. Plain ONNX Runtime measures both on unseen images.

Each mends by the first half of the data. `candidate=FILE` names the quantized model, which is otherwise made with
ONNX Runtime's default settings. NNCF starts again from the float model.
"""

import os
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import dfonnx
from dfonnx.graph.integer_share import integer_multiplications
from dfonnx.options.shared import Settings
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import take_snapshot
from experiments.common import Data, Subject, part, table

Inputs = list[dict[str, np.ndarray]]


def run(subjects: list[Subject], args: Namespace) -> None:
    header = ["Model", "File", "Agreement, %", "Accuracy, %", "Integer multiplications, %", "Size, MB", "Seconds"]
    for subject in subjects:
        with tempfile.TemporaryDirectory() as folder:
            table(subject.name, header, _rows(subject, folder))


def int8_copy(subject: Subject, folder: str) -> str:
    """A healthy one, calibrated on the last 100 images."""
    calibration, path = inputs_of(subject, part(subject.data, slice(-100, None)))[0], f"{folder}/int8.onnx"
    quantize(subject.model, path, calibration, per_channel=True, reduce_range=True)
    return path


def inputs_of(subject: Subject, data: Data | str) -> tuple[Inputs, Data]:
    """Each image as the model's input, and the fitted images with their labels."""
    with open_study("scan", subject.model, data, Settings(**subject.options)) as study:
        pixels = take_snapshot(study, study.subject, np.arange(len(study.data))).images.pixels
        return [study.subject.feed.inputs(image[None]) for image in pixels], (
            pixels,
            study.labels and study.labels.values,
        )


def quantize(source: str, target: str, inputs: Inputs, **settings: object) -> None:
    left = iter(inputs)
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(left, None)})()
    quantization.quantize_static(source, target, reader, **settings)


def _rows(subject: Subject, folder: str) -> list[list[str]]:
    candidate = subject.options.pop("candidate", None)
    inputs, (pixels, labels) = inputs_of(subject, subject.data)
    order = np.random.default_rng(0).permutation(len(inputs))
    seen, unseen = order[: len(order) // 2], order[len(order) // 2 :]
    known, tested = [inputs[row] for row in seen], [inputs[row] for row in unseen]
    if candidate is None:
        quantize(subject.model, candidate := f"{folder}/int8.onnx", known[:64])
    options = {name: value for name, value in subject.options.items() if name in ("scale", "mean", "std", "bgr")}
    menders = {
        "candidate": lambda path: onnx.save(onnx.load(candidate), path),
        "requantize": lambda path: dfonnx.requantize(
            subject.model, candidate, pixels[seen], to=path, holdout=0.25, **options
        ),
        "NNCF": lambda path: _nncf(subject.model, known, path),
    }
    wanted, rows = _answers(subject.model, tested), []
    for name, mend in menders.items():
        start, path = time.perf_counter(), f"{folder}/{name}.onnx"
        mend(path)
        seconds, answers = time.perf_counter() - start, _answers(path, tested)
        share = np.divide(*integer_multiplications(onnx.load(path), None, tested[0]))
        shares = (np.mean(answers == wanted), np.mean(answers == labels[unseen]), share)
        size = Path(path).stat().st_size / 1e6
        rows.append([subject.name, name, *(f"{100 * each:.1f}" for each in shares), f"{size:.2f}", f"{seconds:.0f}"])
    return rows


def _answers(model: str | bytes, inputs: Inputs) -> np.ndarray:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return np.array([session.run(None, each)[0].argmax() for each in inputs])


def _nncf(model: str, inputs: Inputs, path: str) -> None:
    os.environ["NNCF_CI"] = "1"  # or it sends telemetry
    import nncf

    def agreement(proto: onnx.ModelProto, items) -> float:
        feeds, wanted = zip(*items, strict=True)
        return float(np.mean(_answers(proto.SerializeToString(), feeds) == wanted))

    data = nncf.Dataset(list(zip(inputs, _answers(model, inputs), strict=True)), lambda item: item[0])
    onnx.save(nncf.quantize_with_accuracy_control(onnx.load(model), data, data, agreement, max_drop=0.01), path)
