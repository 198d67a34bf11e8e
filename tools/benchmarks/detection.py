"""What a gate costs on a detector or a segmenter. The arguments are the model and its data."""

import tempfile
from pathlib import Path

import numpy as np

import dfonnx
from benchmarks.common import rounds_of, timed
from benchmarks.scaling import peak_of
from benchmarks.scan import PEERS, as_floats, ratio, tuned
from dfonnx.options.shared import Settings
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import take_snapshot
from experiments.common import table

COPIES = 2


def speed(arguments: list[str], rounds: int) -> None:
    """A gate of a model against itself, on decoded images, beside plain inference for as many passes."""
    model, data = arguments
    with open_study("scan", model, data, Settings(device="cpu")) as study:
        pixels = take_snapshot(study, study.subject, np.arange(len(study.data))).images.pixels
    copies = np.concatenate([np.roll(pixels, shift, axis=2) for shift in range(COPIES)])
    timers = {
        "gate": timed(lambda: dfonnx.gate(model, copies, baseline=model, min_agreement=0.9, device="cpu")),
        "start": timed(lambda: dfonnx.gate(model, pixels[:8], baseline=model, min_agreement=0.9, device="cpu")),
        "plain": tuned(PEERS["plain ONNX Runtime"], model, as_floats(pixels)),
    }
    gate, start, plain = rounds_of(timers, rounds).values()
    row = [
        f"{len(copies):,}",
        f"{np.median(start):.1f}",
        ratio(gate, COPIES * plain),
        ratio(gate - start, COPIES * plain),
    ]
    table("Time over plain ONNX Runtime's", ["Images", "Start-up, s", "Whole gate", "Without start-up"], [row])


def memory(arguments: list[str], rounds: int) -> None:
    """A gate of a model against itself on a folder of photos, and on so many links to them. Options may follow."""
    model, photos = (Path(each).absolute() for each in arguments[:2])
    rows = []
    for copies in (1, 5):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "photos").mkdir()
            for number, photo in enumerate(paths := sorted(photos.iterdir()) * copies):
                Path(folder, f"photos/{number}{photo.suffix}").symlink_to(photo)
            words = ["gate", model, "photos", "--baseline", model, "--min-agreement", "0.9", *arguments[2:]]
            rows.append([f"{len(paths):,}", f"{peak_of(folder, *map(str, words))[1]:.0f}"])
    table(model.stem, ["Images", "Peak, MB"], rows)
