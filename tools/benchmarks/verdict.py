"""The time to a verdict, as whole processes beside what a user would run instead. Each takes the folder ../shared."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from benchmarks.common import medians, processor, timed
from experiments.common import table

PLAIN = Path(__file__).with_name("plain")
BARE = """import sys, numpy, onnx, onnxruntime, PIL.Image
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
images = numpy.load(sys.argv[2])["images"].transpose(0, 3, 1, 2) / numpy.float32(255)
session.run(None, {session.get_inputs()[0].name: images})"""
PEAK = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss)"
VAL = """import sys, ultralytics
for model in sys.argv[2:]:
    ultralytics.YOLO(model, task="detect").val(data=sys.argv[1], imgsz=320, device="cpu", plots=False, workers=0)"""
POLYGRAPHY = """import sys
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator, DataLoader
runners = [OnnxrtRunner(SessionFromOnnx(model)) for model in sys.argv[2:]]
Comparator.compare_accuracy(Comparator.run(runners, data_loader=DataLoader(iterations=int(sys.argv[1]))))"""


def process(folder: str, code: int, *words: object) -> Callable[[], float]:
    def work() -> None:
        offline = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": folder}
        done = subprocess.run([sys.executable, *map(str, words)], cwd=folder, env=offline, capture_output=True)
        assert done.returncode == code, done.stderr.decode()[-2000:]

    return timed(work)


def run(arguments: Sequence[str], rounds: int) -> None:
    shared = Path(arguments[0]).resolve()
    yolo, lite = shared / "models/detection/yolov8n_320", shared / "models/quantized/efficientnet_lite0"
    coco, photos, small = (
        shared / "data/coco/instances.json",
        shared / "data/imagenet_sample",
        shared / "models/exports/ref.onnx",
    )
    pair, lites = (f"{yolo}.onnx", f"{yolo}_int8_best.onnx"), (f"{lite}.onnx", f"{lite}_int8_per_channel.onnx")
    recipe = ("--scale", 1, "--mean", 127, "--std", 128, "--resize", 256, "--labels", photos / "labels.csv")
    with tempfile.TemporaryDirectory() as folder:
        with np.load(shared / "data/fashion_test.npz") as file:
            np.savez(Path(folder, "small.npz"), images=file["images"][:200], labels=file["labels"][:200])

        def gate(code: int, *words: object) -> Callable[[], float]:
            return process(folder, code, "-m", "dfonnx", "gate", *words, "--out", "run")

        timers = {
            "YOLOv8n: a passing gate": gate(0, pair[1], coco, "--baseline", pair[0]),
            "YOLOv8n: a plain script": process(folder, 0, PLAIN / "detector.py", coco, *pair),
            "YOLOv8n: a failing gate, with its cause": gate(
                1, f"{yolo}_int8_concat_fault.onnx", coco, "--baseline", pair[0]
            ),
            "Lite0: a passing gate": gate(
                0, lites[1], photos, "--baseline", lites[0], *recipe, "--max-accuracy-drop", 0.1
            ),
            "Lite0: a plain script": process(folder, 0, PLAIN / "classifier.py", photos, *lites),
            "smallest: a gate": gate(0, small, "small.npz", "--min-accuracy", 0.8, "--scale", "1/255"),
            "smallest: imports and one run": process(folder, 0, "-c", BARE, small, "small.npz"),
        }
        if importlib.util.find_spec("polygraphy"):
            timers["YOLOv8n: Polygraphy, on random inputs"] = process(folder, 0, "-c", POLYGRAPHY, 153, *pair)
            timers["Lite0: Polygraphy, on random inputs"] = process(folder, 0, "-c", POLYGRAPHY, 200, *lites)
        if importlib.util.find_spec("ultralytics"):
            timers["YOLOv8n: Ultralytics' val"] = process(folder, 0, "-c", VAL, _as_yolo(coco, Path(folder)), *pair)
        seconds = medians(timers, rounds)
    gates = {name.partition(":")[0]: value for name, value in reversed(seconds.items()) if name.endswith("gate")}
    rows = [
        (name, f"{value:.1f}", f"{gates[name.partition(':')[0]] / value:.2f}")
        for name, value in sorted(seconds.items())
    ]
    table(f"Whole processes, on {processor()}", ("Process", "Seconds", "The passing gate's time over it"), rows)


def _as_yolo(labels: Path, folder: Path) -> Path:
    content = json.loads(labels.read_text())
    numbers = {each["id"]: at for at, each in enumerate(content["categories"])}
    for name in ("images", "labels", "Ultralytics"):
        (folder / name).mkdir()
    (folder / "Ultralytics/Arial.ttf").touch()  # or it would be downloaded
    for image in content["images"]:
        (folder / "images" / image["file_name"]).write_bytes(
            (labels.parent / "images" / image["file_name"]).read_bytes()
        )
        lines, sides = [], [image["width"], image["height"]] * 2
        for each in (each for each in content["annotations"] if each["image_id"] == image["id"]):
            left, top, width, height = np.divide(each["bbox"], sides)
            lines.append(f"{numbers[each['category_id']]} {left + width / 2} {top + height / 2} {width} {height}\n")
        (folder / "labels" / image["file_name"]).with_suffix(".txt").write_text("".join(lines))
    (file := folder / "data.yaml").write_text(json.dumps({"train": "images", "val": "images", "nc": len(numbers)}))
    return file


def segmenter(arguments: Sequence[str], _: int) -> None:
    """The peak memory of a failing gate of a 19-class segmenter at 768 x 1024."""
    rows, photos = [], sorted(Path(arguments[0], "data/coco/images").iterdir())[:24]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "photos").mkdir()
        for photo in photos:
            Image.open(photo).resize((2048, 1024)).save(Path(folder, "photos", photo.name))
        for name in ("sound", "damaged"):
            onnx.save(_segmenter(name == "damaged"), Path(folder, f"{name}.onnx"))
        gate = (
            "gate damaged.onnx photos --baseline sound.onnx --scale 1/255 --fit stretch --task segmentation --out run"
        )
        for more in ("", "--max-memory 512MB"):
            # A child's peak starts from its parent's, so a small process stands between.
            command = [sys.executable, "-c", PEAK, sys.executable, "-m", "dfonnx", *f"{gate} {more}".split()]
            peak = int(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.split()[-1])
            result = json.loads(Path(folder, "run/result.json").read_text())
            rows.append((more or "none", f"{peak / 2**20:.2f}", result["passed"], (result["origin"] or {}).get("node")))
    table("A failing gate of a large segmenter", ("Option", "Peak memory, GiB", "Passed", "Cause"), rows)


def _segmenter(is_damaged: bool) -> onnx.ModelProto:
    """Random weights. The damage is in the node conv2."""
    chance, nodes, weights, last = np.random.default_rng(0), [], [], "image"
    for at, (before, after, stride) in enumerate([(3, 32, 2), (32, 48, 2), (48, 64, 2), (64, 64, 1), (64, 19, 1)]):
        values = chance.normal(0, (2 / 9 / before) ** 0.5, (after, before, 3, 3))
        values = (values - values.mean(axis=(1, 2, 3), keepdims=True)).astype("f4")
        values[: 32 * (is_damaged and at == 2)] *= -1
        weights.append(numpy_helper.from_array(values, f"weight{at}"))
        nodes.append(
            helper.make_node(
                "Conv", [last, f"weight{at}"], [last := f"sum{at}"], f"conv{at}", strides=[stride] * 2, pads=[1] * 4
            )
        )
        nodes += [helper.make_node("Relu", [last], [last := f"relu{at}"])] if after != 19 else []
    weights.append(numpy_helper.from_array(np.array([1, 1, 8, 8], "f4"), "factors"))
    nodes.append(helper.make_node("Resize", [last, "", "factors"], ["logits"], mode="linear"))
    ends = [
        [helper.make_tensor_value_info(name, 1, [1, depth, 768, 1024])]
        for name, depth in (("image", 3), ("logits", 19))
    ]
    return helper.make_model(
        helper.make_graph(nodes, "segmenter", *ends, weights), ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
