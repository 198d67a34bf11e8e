"""Hugging Face folders with no options: a classifier against transformers, and an embedder's int8 copies in a gate."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from PIL import Image, ImageOps

import dfonnx
from dfonnx.data.images.decode import decode
from dfonnx.options.shared import Settings
from dfonnx.runtime.devices import processor
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import predict
from experiments.common import Subject, table

GATED, MIN_COSINE = 40, 0.98
NOISE = 1.0  # of the damaged matrix's own standard deviation


def run(subjects: list[Subject], args: argparse.Namespace) -> None:
    for subject in subjects:
        photos = sorted(path for path in Path(subject.data).iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
        config = json.loads(Path(subject.model, "config.json").read_text(encoding="utf-8"))
        if "id2label" in config:
            header = ["Model", "Photos", "Largest difference of an input", "Equal answers", "Of a logit"]
            table("Against transformers", header, [_against_transformers(subject, photos)])
        else:
            header = ["Copy", "Gate", "Cosine", "Plain ONNX Runtime", "With transformers' inputs", "Overlap"]
            table(f"{subject.name}, on {processor()}", header, _gates(subject, photos[:: len(photos) // GATED][:GATED]))


def _their_inputs(folder: str, photos: list[Path]) -> np.ndarray:
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    preprocess = AutoImageProcessor.from_pretrained(folder, backend="pil")
    images = (ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in photos)
    return np.concatenate([preprocess(image, return_tensors="np")["pixel_values"] for image in images])


def _against_transformers(subject: Subject, photos: list[Path]) -> list[object]:
    import torch
    from transformers import AutoModelForImageClassification

    inputs = _their_inputs(subject.model, photos)
    network = AutoModelForImageClassification.from_pretrained(subject.options["weights"]).eval()
    with torch.inference_mode():
        theirs = np.concatenate([network(torch.from_numpy(each[None])).logits.numpy() for each in inputs])
    with open_study("scan", subject.model, photos, Settings()) as study:
        feed, ours = study.subject.feed, study.executor.run(predict, study.sources()).rows
    gap = np.abs(feed.image_input(decode(study.data.take(np.arange(len(photos))), feed.frame)[0].pixels) - inputs).max()
    equal = int((ours.argmax(axis=1) == theirs.argmax(axis=1)).sum())
    return [subject.name, len(photos), f"{gap:.1g}", equal, f"{np.abs(ours - theirs).max():.1g}"]


def _gates(subject: Subject, photos: list[Path]) -> list[list[object]]:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    source, rows = Path(subject.model, "model.onnx"), []
    with open_study("scan", subject.model, photos, Settings()) as study:
        feed, output = study.subject.feed, study.task.outputs[0].name
    ours = feed.image_input(decode(study.data.take(np.arange(len(photos))), feed.frame)[0].pixels)
    inputs = ours, _their_inputs(subject.model, photos)
    wanted = [_embed(source, output, each) for each in inputs]
    print(f"The float model's lowest cosine between the two inputs: {(wanted[0] * wanted[1]).sum(axis=1).min():.4f}")
    for name, model in (("int8", onnx.load(source)), ("int8, damaged", _damaged(onnx.load(source)))):
        with tempfile.TemporaryDirectory() as folder:
            # Without VNNI, products of uint8 and full-range int8 saturate. Unsigned weights do not.
            copy = Path(folder, "int8.onnx")
            quantize_dynamic(model, copy, ["MatMul"], per_channel=True, weight_type=QuantType.QUInt8)
            # With min_sqnr, a failure's cause comes from the maps alone, and not from slow trials.
            limits = {"min_cosine": MIN_COSINE, "min_neighbour_overlap": 0.5, "min_sqnr": 0}
            result = dfonnx.gate(copy, photos, baseline=subject.model, **limits)
            cosines = [(_embed(copy, output, each) * old).sum(axis=1) for each, old in zip(inputs, wanted, strict=True)]
        values = [result.checks[0].value, *(np.percentile(each, 1) for each in cosines), result.checks[1].value]
        rows.append([name, "passed" if result.passed else "failed", *(f"{value:.4f}" for value in values)])
        print(result.reason, *result.warnings, sep="\n", flush=True)
    return rows


def _damaged(model: onnx.ModelProto) -> onnx.ModelProto:
    """With noise in the middle one of its matrices."""
    stored = {each.name: each for each in model.graph.initializer}
    names = [node.input[1] for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in stored]
    tensor = stored[names[len(names) // 2]]
    values = numpy_helper.to_array(tensor)
    noise = np.random.default_rng(0).normal(0, NOISE * values.std(), values.shape)
    tensor.CopyFrom(numpy_helper.from_array((values + noise).astype(values.dtype), tensor.name))
    return model


def _embed(model: Path, output: str, inputs: np.ndarray) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    vectors = np.concatenate([session.run([output], {"pixel_values": each[None]})[0] for each in inputs])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
