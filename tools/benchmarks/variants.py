"""What a variant with one edited weight costs to make, and whether many of them in turn leave memory flat."""

import os
import resource
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.common import SCALE, input_shape, photos, rounds_of, timed
from dfonnx.graph.edits.weights import read_weight
from dfonnx.options.shared import Settings
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import predict_on, take_snapshot
from experiments.common import table

VARIANTS, MARKS = 500, (50, 250, 500)


def run(models: list[str], rounds: int) -> None:
    from distributed import Client, LocalCluster

    table(
        "Ready to run",
        ["Model", "Plain session, ms", "Variant, ms", "Ratio"],
        [_opening(each, rounds) for each in models],
    )
    rows = [[Path(each).stem, "threads", *_growth(each, None, _resident)] for each in models]
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **local) as cluster,
        Client(cluster) as client,
    ):

        def everywhere() -> float:
            return _resident() + sum(client.run(_resident).values())

        rows += [[Path(each).stem, "cluster", *_growth(each, cluster.scheduler_address, everywhere)] for each in models]
    table("Resident MB of all processes", ["Model", "Workers", *(f"After {mark}" for mark in MARKS)], rows)


def _weight(model: str) -> tuple[str, np.ndarray]:
    proto = onnx.load(model)
    name = next(node.input[1] for node in proto.graph.node if node.op_type == "Conv")
    return name, read_weight(proto, name, None)


def _opening(model: str, rounds: int) -> list[str]:
    (name, weight), content = _weight(model), Path(model).read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with open_study("scan", model, None, Settings(device="cpu")) as study:
        timers = {
            "plain": timed(lambda: onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])),
            "variant": timed(lambda: study.subject.with_weights({name: weight * 2}).engine()),
        }
        plain, variant = rounds_of(timers, 10 * rounds).values()
    return [
        Path(model).stem,
        *(f"{1000 * np.median(each):.1f}" for each in (plain, variant)),
        f"{np.median(variant / plain):.2f}",
    ]


def _growth(model: str, scheduler: str | None, measure) -> list[str]:
    (name, weight), marks = _weight(model), []
    with open_study(
        "scan", model, photos(16, input_shape(model)), Settings(scale=SCALE, device="cpu", scheduler=scheduler)
    ) as study:
        snapshot = take_snapshot(study, study.subject, np.arange(16))
        for number in range(1, VARIANTS + 1):
            predict_on(study, study.subject.with_weights({name: weight * (1 + number / VARIANTS)}), snapshot.images)
            if number in MARKS:
                marks.append(f"{measure():.0f}")
    return marks


def _resident() -> float:
    pages = int(Path(f"/proc/{os.getpid()}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6
