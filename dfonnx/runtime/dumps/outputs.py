"""Reading the files that a device wrote, as the model's own outputs."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dfonnx.data.formats.arrays import read_arrays, read_npy, reading
from dfonnx.errors import DataError, SettingsError, some
from dfonnx.options.shared import DeviceSettings
from dfonnx.runtime.dumps.manifest import OUTPUTS, Dump, Entry, Expected

SUFFIXES = (".npy", ".npz", ".bin")
CLOCKS = 2.0  # seconds by which a file system may round a time
LAYOUTS = {"channels-last": (-1, 1), "channels-first": (1, -1)}  # the axis to move, and where to
FAR_BETTER = 0.3  # of the error, the most that another reading leaves where it is the right one
_TYPES = {1: "uint8 or int8", 2: "float16 or int16", 4: "float32 or int32", 8: "float64 or int64"}


def find_files(dump: Dump, entries: Sequence[Entry]) -> dict[str, Path]:
    """By each image's digest. Raises where any is missing or stale."""
    folder, found, stale = dump.folder / OUTPUTS, dict[str, Path](), []
    present = set(os.listdir(folder)) if folder.is_dir() else set()
    for entry in entries:
        files = [folder / (entry.name + suffix) for suffix in SUFFIXES if entry.name + suffix in present]
        if len(files) > 1:
            raise DataError(f"{folder} has both {files[0].name} and {files[1].name}. Keep the device's latest.")
        found |= dict(zip([entry.name], files, strict=False))
        stale += [each.name for each in files if each.stat().st_mtime < entry.written - CLOCKS]
    if missing := [each.name for each in entries if each.name not in found]:
        names = {each.name for each in dump.manifest.images}
        others = sorted(each for each in present if each.endswith(SUFFIXES) and each[:-4] not in names)
        cause = f" It has stale files of another dump, or renamed ones, such as {others[0]}." if others else ""
        raise DataError(
            f"{folder} lacks the outputs of {len(missing):,} images: {some(missing, 3)}.{cause} Run each file of "
            "inputs/ on the device, and save the result under the same name, as .npy, .npz or .bin."
        )
    if stale:
        raise DataError(
            f"{len(stale):,} files of {folder} are stale, being older than their inputs: {some(stale, 3)}. Run the "
            "device again. If only its clock is wrong, touch them."
        )
    return {each.pixels: found[each.name] for each in entries}


@dataclass(frozen=True)
class Reader:
    expected: Sequence[Expected]
    layout: str | None
    dtype: str | None
    scales: Mapping[str, float]
    zero_points: Mapping[str, float]

    @classmethod
    def of(cls, dump: Dump, given: DeviceSettings) -> Reader:
        scales, zero_points = given.outputs_scale or {}, given.outputs_zero_point or {}
        names = [each.output.name for each in dump.manifest.outputs]
        if unknown := {*scales, *zero_points} - {"all", *names}:
            raise SettingsError(f"--outputs-scale: there is no output {some(unknown)}. Choose from: {some(names)}.")
        return cls(dump.manifest.outputs, given.outputs_layout, given.outputs_type, scales, zero_points)

    def read(self, path: Path) -> list[np.ndarray]:
        """Each output, in the shape that the model gives it."""
        pairs = zip(self.expected, self._stored(path), strict=True)
        return [self._shaped(path, each, self._decoded(path, each, values)) for each, values in pairs]

    def require_the_reading(self, path: Path, known: Sequence[np.ndarray]) -> None:
        """Raw bytes, and sides of one length, fit any layout. So the model's own outputs for this image are asked."""
        for expected, values, wanted in zip(self.expected, self.read(path), known, strict=True):
            if values.shape != wanted.shape or values.ndim < 3:
                continue
            for layout in [None] if self.layout else LAYOUTS:
                stored = np.moveaxis(values, *LAYOUTS[self.layout][::-1]) if self.layout else values
                other = _arranged(stored.reshape(_sides(wanted.shape, layout)), layout)
                if np.linalg.norm(other - wanted) < FAR_BETTER * np.linalg.norm(values - wanted):
                    remedy = f"Add --outputs-layout {layout}." if layout else "Drop --outputs-layout."
                    raise DataError(f"'{expected.output.name}' of {path} is laid out in another way. {remedy}")

    def _stored(self, path: Path) -> list[np.ndarray]:
        names = [each.output.name for each in self.expected]
        if path.suffix == ".npz":
            arrays = read_arrays(path)
            keys = next(
                (each for each in (names, [f"arr_{at}" for at in range(len(names))]) if set(each) <= set(arrays)), None
            )
            if keys is None and not len(arrays) == len(names) == 1:
                raise DataError(f"{path} holds {some(arrays) or 'nothing'}. Save the outputs as {some(names, 12)}.")
            return [arrays[key] for key in keys or arrays]
        if path.suffix == ".bin":
            return self._raw(path)
        if len(names) > 1:
            raise DataError(f"{path} holds one array, and the model gives {some(names)}. Save an .npz file by name.")
        return [read_npy(path)]

    def _raw(self, path: Path) -> list[np.ndarray]:
        """One output after another, in the model's order. Only a lone one may have any number of rows."""
        types = [np.dtype(self.dtype if self.dtype and each.output.floating else each.dtype) for each in self.expected]
        counts, size = [math.prod(each.shape) for each in self.expected], path.stat().st_size
        if len(types) == 1 and self.expected[0].output.ragged:
            counts = [size // types[0].itemsize]
        if size != (wanted := sum(count * each.itemsize for count, each in zip(counts, types, strict=True))):
            width = _TYPES.get(size // max(sum(counts), 1)) if size % max(sum(counts), 1) == 0 else None
            remedy = f"If it holds {width}, say so with --outputs-type." if width else "Save it whole, or as .npz."
            raise DataError(f"{path} has {size:,} bytes, and the model's outputs take {wanted:,}. {remedy}")
        with reading(path), path.open("rb") as file:
            return [np.fromfile(file, each, count) for count, each in zip(counts, types, strict=True)]

    def _decoded(self, path: Path, expected: Expected, values: np.ndarray) -> np.ndarray:
        name = expected.output.name
        if values.dtype.kind not in "buif":
            raise DataError(f"'{name}' of {path} holds {values.dtype}, which are no numbers. Save the plain array.")
        if not expected.output.floating:
            return np.array(values, expected.dtype)
        scale = self.scales.get(name, self.scales.get("all") if values.dtype.kind != "f" else None)
        if scale is None and values.dtype.kind != "f":
            raise DataError(
                f"'{name}' of {path} holds {values.dtype} codes, and the model gives floats. Say how to read them, "
                f"with --outputs-scale {name}=SCALE --outputs-zero-point {name}=ZERO."
            )
        zero_point = self.zero_points.get(name, self.zero_points.get("all", 0))
        return np.array(values if scale is None else (values.astype(float) - zero_point) * scale, np.float32)

    def _shaped(self, path: Path, expected: Expected, values: np.ndarray) -> np.ndarray:
        output, shape = expected.output, expected.shape
        if (
            output.ragged
            and values.size % output.size == 0
            and (values.ndim < 2 or output.size in (1, values.shape[-1]))
        ):
            return values.reshape(-1, *output.shape)
        stored = _sides(shape, self.layout)
        if values.size == math.prod(shape) and _long(values.shape) in (_long(stored), (values.size,)):
            return _arranged(values.reshape(stored), self.layout)
        fitting = next((each for each in (None, *LAYOUTS) if _long(_sides(shape, each)) == _long(values.shape)), "")
        remedy = {"": "Run the model that was dumped.", None: "Drop --outputs-layout."}.get(
            fitting, f"Add --outputs-layout {fitting}."
        )
        raise DataError(f"'{output.name}' of {path} has the shape {list(values.shape)}, not {list(stored)}. {remedy}")


def _sides(shape: tuple[int, ...], layout: str | None) -> tuple[int, ...]:
    """As a device with this layout stores them."""
    return np.moveaxis(np.broadcast_to(0, shape), *LAYOUTS[layout][::-1]).shape if layout and len(shape) > 2 else shape


def _arranged(values: np.ndarray, layout: str | None) -> np.ndarray:
    return np.moveaxis(values, *LAYOUTS[layout]) if layout and values.ndim > 2 else values


def _long(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)
