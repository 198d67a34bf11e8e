"""The cost of `slices` beside a plain pass, and as the data grows. It takes a model, an .npz file and options."""

import time
import tracemalloc
from collections.abc import Sequence

import numpy as np
import onnxruntime

import dfonnx
from benchmarks.common import medians, timed
from experiments.common import Subject, table


def run(arguments: Sequence[str], rounds: int) -> None:
    subject = Subject.parse(["", *arguments]).scaled()
    assert not isinstance(subject.data, str), "this benchmark needs an .npz file"
    (images, labels), session = (
        subject.data,
        onnxruntime.InferenceSession(subject.model, providers=["CPUExecutionProvider"]),
    )

    def plain() -> None:
        for start in range(0, len(images), 64):
            session.run(
                None, {session.get_inputs()[0].name: images[start : start + 64].transpose(0, 3, 1, 2) / np.float32(255)}
            )

    timers = {
        "plain": timed(plain),
        "slices": timed(lambda: dfonnx.slices(subject.model, subject.data, **subject.options)),
    }
    seconds, rows = medians(timers, rounds), []
    for copies in (1, 10):
        noise = np.random.default_rng(0).integers(0, 2, (copies, *images.shape), np.uint8)  # so that they are distinct
        data = (images ^ noise).reshape(-1, *images.shape[1:]), np.tile(labels, copies)
        tracemalloc.start()
        start = time.perf_counter()
        dfonnx.slices(subject.model, data, **subject.options)
        rows.append(
            (
                f"{len(data[1]):,}",
                f"{time.perf_counter() - start:.0f}",
                f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}",
            )
        )
        tracemalloc.stop()
    title = f"slices takes {seconds['slices'] / seconds['plain']:.2f} times a plain pass"
    table(title, ("Images", "Seconds, while memory is traced", "Peak of its arrays, MB"), rows)
