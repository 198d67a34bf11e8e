"""How time and memory grow with the cores, the images and the model. Linux only."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from PIL import Image

import dfonnx
from benchmarks.common import SCALE, input_shape, medians, photos, timed
from dfonnx.runtime.runners import onnx_runner
from experiments.common import table

PEAK = "import atexit, dfonnx.cli; atexit.register(lambda: open('peak', 'w').write(open('/proc/self/status').read()))"


def jpeg(models: list[str], rounds: int) -> None:
    cores, rows = sorted(os.sched_getaffinity(0)), []

    def scan(model: str, folder: str, count: int) -> float:
        os.sched_setaffinity(0, cores[:count])
        marks = []
        dfonnx.scan(
            model, folder, scale=SCALE, progress=lambda _, done, total: marks.append((time.perf_counter(), done))
        )
        first = marks[count - 1]  # from when each thread has started up
        return (marks[-1][0] - first[0]) / (marks[-1][1] - first[1])

    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            images = photos(64, (375, 500, 3))
            for number in range(128 if input_shape(model)[0] > 100 else 4096):
                Image.fromarray(images[number % 64]).save(f"{folder}/{number}.jpg", quality=90)
            one, two = medians({str(n): partial(scan, model, folder, n) for n in (1, 2)}, rounds).values()
        rows.append([Path(model).stem, f"{1 / one:.1f}", f"{1 / two:.1f}", f"{one / two:.2f}"])
    table("Images a second, from 500x375 JPEGs", ["Model", "One core", "Two cores", "Ratio"], rows)


def memory(models: list[str], rounds: int) -> None:
    _grow("scan", models, lambda side: 100 if side > 100 else 5000)


def select(models: list[str], rounds: int) -> None:
    _grow("select", models, lambda side: 10_000)


def fuzz(models: list[str], rounds: int) -> None:
    _grow("fuzz", models, lambda side: 2000, "--queries", "4000", "--no-shrink")
    table(
        "The share of a guided search's time", ["Model", "In ONNX Runtime"], ([Path(m).stem, _share(m)] for m in models)
    )


def startup(models: list[str], rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        times = medians({words: timed(partial(peak_of, folder, words)) for words in ("--help", "demo")}, rounds)
    table("With the kernels cached", ["Command", "Seconds"], ([name, f"{each:.2f}"] for name, each in times.items()))


def huge(models: list[str], rounds: int) -> None:
    """A generated model with 2.4 GB of external weights."""
    shapes = {"w0": (8192, 3, 8, 8), **{f"w{n}": (8192, 8192, 1, 1) for n in range(1, 10)}, "w10": (10, 8192, 1, 1)}
    nodes, weights, tensor = [], [], "image"
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/weights.bin", "wb") as file:
        for name, shape in shapes.items():
            values = np.random.default_rng(0).standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
            weights.append(onnx.TensorProto(name=name, dims=shape, data_type=1, data_location=1))
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": values.nbytes}.items():
                weights[-1].external_data.add(key=key, value=str(value))
            values.tofile(file)
            nodes += [
                helper.make_node("Conv", [tensor, name], [f"c{name}"]),
                helper.make_node("Elu", [f"c{name}"], [tensor := f"e{name}"]),
            ]
        ends = [[helper.make_tensor_value_info(*port)] for port in (("image", 1, ["N", 3, 8, 8]), (tensor, 1, None))]
        graph = helper.make_graph(nodes, "huge", *ends, weights)
        onnx.save(
            helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), f"{folder}/huge.onnx"
        )
        np.save(f"{folder}/images.npy", photos(8, (8, 8, 3)))
        rows = []
        for words in (
            "expose huge.onnx -o exposed.onnx",
            "inspect exposed.onnx --task tensor",
            "scan huge.onnx images.npy --scale 1/255",
        ):
            output, peak = peak_of(folder, *words.split(), "--json")
            result = json.loads(output)
            rows.append(
                [words, result.get("feature_maps") or len(result["maps"]), f"{result['seconds']:.0f}", f"{peak:.0f}"]
            )
        table(f"A model of {file.tell() / 1e9:.1f} GB", ["Command", "Maps", "Seconds", "Peak, MB"], rows)


def peak_of(folder: str, *words: str) -> tuple[str, float]:
    """Its output, and its peak of resident memory in MB."""
    command = [sys.executable, "-c", f"{PEAK}; dfonnx.cli.main()", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout, int(Path(folder, "peak").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def _grow(command: str, models: list[str], fewest: object, *options: str) -> None:
    """One command on some images, and on ten times as many."""
    rows = []
    for model in models:
        shape, figures = input_shape(model), []
        for count in (fewest(shape[0]), 10 * fewest(shape[0])):
            with tempfile.TemporaryDirectory() as folder:
                np.save(f"{folder}/images.npy", images := photos(count, shape))
                words = [command, str(Path(model).absolute()), "images.npy", "--scale", "1/255", "--json"]
                output, peak = peak_of(folder, *words, *options)
                page = next(Path(folder).glob("runs/*/report.html")).stat().st_size / 1e6
            figures.append([json.loads(output)["seconds"], peak - images.nbytes / 1e6])
            ratios = np.divide(figures[-1], figures[0])
            cells = [f"{value:.1f} (×{ratio:.2f})" for value, ratio in zip(figures[-1], ratios, strict=True)]
            rows.append([Path(model).stem, f"{count:,}", cells[0], f"{peak:.0f}", cells[1], f"{page:.1f}"])
    table(command, ["Model", "Images", "Seconds", "Peak, MB", "Without the images", "Report, MB"], rows)


def _share(model: str) -> str:
    """On one thread, so that the times add up."""
    inside, marks, opener = [], {}, onnx_runner.open_session

    def watched(*arguments: object) -> object:
        session = opener(*arguments)
        forward = session.run_with_iobinding
        session.run_with_iobinding = lambda binding: inside.append(timed(lambda: forward(binding))())
        return session

    def mark(step: str, done: int, total: int) -> None:
        marks[step] = np.array([sum(inside), time.perf_counter()])

    onnx_runner.open_session = watched
    for count in (64, 500):  # the first loads the kernels
        dfonnx.fuzz(model, photos(count, input_shape(model)), scale=SCALE, threads=1, shrink=False, progress=mark)
    onnx_runner.open_session = opener
    return f"{np.divide(*(marks['Fuzzing'] - marks['Finding seeds'])):.0%}"
