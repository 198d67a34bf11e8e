"""Which exact inputs should my device run?"""

import io
import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import msgspec
import numpy as np

from dfonnx.commands.advice import Advice
from dfonnx.commands.dump.options import DumpSettings
from dfonnx.commands.dump.result import DumpedImage, DumpedOutput, DumpResult
from dfonnx.errors import SettingsError
from dfonnx.files import write_file, writing
from dfonnx.graph.model import ModelSource
from dfonnx.runs.result import plain
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.dumps import manifest as parts
from dfonnx.runtime.dumps.manifest import Dump, Entry, Expected, Manifest, digest_of, is_dump
from dfonnx.runtime.subject import Subject
from dfonnx.study.concluding import conclude
from dfonnx.study.opening import open_study

AT_ONCE = 64  # images in memory
LONGEST_STEM = 40


def dump(model: ModelSource, data: Any, settings: DumpSettings) -> DumpResult:
    folder = _folder(settings)
    earlier = {each.name: each.written for each in Dump.open(folder).manifest.images} if is_dump(folder) else {}
    with open_study("dump", model, data, settings) as study:
        subject, entries, known = study.subject, list[Entry](), list[np.ndarray]()
        subject.require_graph("dump")
        for start in range(0, len(study.data), AT_ONCE):
            seen = study.executor.run(_pixels, study.sources(), np.arange(len(study.data))[start : start + AT_ONCE])
            for index, pixels in zip(seen["index"].tolist(), seen["pixels"], strict=True):
                entry = _write_input(folder, subject, study.data.id(index), index, pixels)
                entries.append(replace(entry, written=earlier.get(entry.name, entry.written)))
                known += [pixels] * (len(known) < parts.KNOWN)
        outputs = _write_samples(folder, subject, known)
        write_file(
            folder / parts.MANIFEST, msgspec.json.format(msgspec.json.encode(_manifest(subject, outputs, entries)))
        )
        with writing(folder):
            (folder / parts.OUTPUTS).mkdir(exist_ok=True)
            for name in earlier.keys() - {each.name for each in entries}:
                (folder / parts.INPUTS / f"{name}.npy").unlink(missing_ok=True)
        advice = Advice(study)
        return conclude(
            study,
            DumpResult,
            written=str(folder),
            images=[DumpedImage(each.id, each.name) for each in entries],
            outputs=[DumpedOutput(each.output.name, list(each.shape), each.dtype) for each in outputs],
            other_inputs=list(subject.feed.extras(1)),
            next_steps=[advice.on_data("When the outputs are back", "gate", model=folder, baseline=advice.model)],
        )


def _folder(settings: DumpSettings) -> Path:
    if not settings.to:
        raise SettingsError("Name the folder to write with -o DIR.")
    folder = Path(settings.to)
    if os.path.lexists(folder) and not folder.is_dir():
        raise SettingsError(f"{folder} is a file. Give the name of a folder.")
    # A dump that was cut short has inputs and no manifest yet.
    is_ours = is_dump(folder) or all(
        re.search(r"-[0-9a-f]{8}\.npy$", each.name) for each in folder.rglob("*") if not each.is_dir()
    )
    if not (is_ours or settings.force):
        raise SettingsError(f"{folder} holds other files. Choose an empty folder, or write into it with --force.")
    return folder


def _pixels(batch: Batch) -> dict[str, np.ndarray]:
    return {"index": batch.indices, "pixels": batch.model.pixels}


def _write_input(folder: Path, subject: Subject, image: str, index: int, pixels: np.ndarray) -> Entry:
    values = subject.feed.image_input(subject.feed.alone(pixels))
    stem = re.sub(r"[^A-Za-z0-9]+", "_", PurePath(image).stem)[:LONGEST_STEM]
    name = f"{index:05}-{stem}-{digest_of(subject.file.sha256, values)[:8]}"
    write_file(folder / parts.INPUTS / f"{name}.npy", _saved(partial(np.save, arr=values)))
    return Entry(image, name, digest_of(pixels), time.time())


def _write_samples(folder: Path, subject: Subject, known: list[np.ndarray]) -> list[Expected]:
    """With them, the folder says what the outputs mean, wherever the model is."""
    feed, clues, runner = subject.feed, subject.clues, subject.as_saved()
    runs = [runner.run(feed.inputs(feed.alone(each))) for each in known]
    arrays: dict[str, Any] = {"pixels": clues.pixels}
    for at, output in enumerate(clues.outputs):
        arrays |= {f"made_up_{at}_{number}": each for number, each in enumerate(clues.samples[output.name])}
        arrays |= {f"image_{number}_{at}": run[output.tensor] for number, run in enumerate(runs)}
    write_file(folder / parts.SAMPLES, _saved(partial(np.savez_compressed, **arrays)))
    extras: dict[str, Any] = feed.extras(feed.image.batch or 1)
    if extras:
        write_file(folder / parts.OTHER_INPUTS, _saved(partial(np.savez, **extras)))
    return [Expected(each, runs[0][each.tensor].shape, runs[0][each.tensor].dtype.name) for each in clues.outputs]


def _manifest(subject: Subject, outputs: list[Expected], entries: list[Entry]) -> Manifest:
    feed, clues = subject.feed, subject.clues
    given = {name: getattr(subject.settings, name) for name in parts.CARRIED}
    return Manifest(
        parts.FORMAT,
        subject.name,
        feed.image,
        feed.frame.shape,
        dict(plain(feed.options)),
        {name: each for name, each in given.items() if each is not None and not callable(each)},
        dict(clues.metadata),
        dict(clues.config),
        outputs,
        entries,
    )


def _saved(save: Callable[[io.BytesIO], None]) -> bytes:
    save(buffer := io.BytesIO())
    return buffer.getvalue()
