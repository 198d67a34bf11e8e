"""A device's outputs in the place of a model. It answers for the images that were dumped, and for no others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dfonnx.data.formats.arrays import read_arrays
from dfonnx.errors import DataError, ModelError, some
from dfonnx.runtime.buffers import MapBuffers
from dfonnx.runtime.dumps.manifest import KNOWN, SAMPLES, Dump, digest_of
from dfonnx.runtime.dumps.outputs import Reader, find_files
from dfonnx.runtime.engine import HostEngine
from dfonnx.runtime.program import Program
from dfonnx.runtime.runners.providers import Place


@dataclass(frozen=True, eq=False)
class DumpRunner:
    dump: Dump
    reader: Reader
    files: dict[str, Path] = field(default_factory=dict)  # by the image's digest
    gpu = None
    any_thread = True

    def admit(self, ids: Sequence[str], digests: Sequence[str]) -> None:
        """Find the outputs of these images, and refuse any that was not dumped."""
        entries = {each.pixels: each for each in reversed(self.dump.manifest.images)}
        if others := [name for name, digest in zip(ids, digests, strict=True) if digest not in entries]:
            raise DataError(
                f"{len(others):,} images are not among those dumped in {self.dump.folder}, or have changed since: "
                f"{some(others, 3)}. Give the same data, with the same --sample or --limit, or run dump again."
            )
        self.files.update(find_files(self.dump, [entries[each] for each in dict.fromkeys(digests)]))
        samples = read_arrays(self.dump.folder / SAMPLES)
        for number, entry in enumerate(self.dump.manifest.images[:KNOWN]):
            if path := self.files.get(entry.pixels):
                known = [samples[f"image_{number}_{at}"] for at in range(len(self.reader.expected))]
                self.reader.require_the_reading(path, known)

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        raise self.refusal()

    def refusal(self) -> ModelError:
        return ModelError(
            f"{self.dump.folder} holds outputs for the dumped images only, and this needs the model's answers on "
            "others, such as mutants. Give the model itself, or set limits on the clean images alone."
        )

    def engine(self, program: Program) -> HostEngine:
        return HostEngine(program, Place(("recorded",)), _Binding(self, program))


class _Binding:
    def __init__(self, runner: DumpRunner, program: Program) -> None:
        self.runner, self.maps = runner, MapBuffers((), 1)
        outputs = [each.output for each in runner.reader.expected]
        self.places = [outputs.index(each) for each in program.task.outputs]
        self.batch = runner.dump.manifest.input.batch or 1

    def run(self, pixels: np.ndarray, size: int, slot: int, feeds: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        if (path := self.runner.files.get(digest_of(pixels[0]))) is None:
            raise self.runner.refusal()
        values = self.runner.reader.read(path)
        return [values[at][:1] if self.batch > 1 else values[at] for at in self.places]
