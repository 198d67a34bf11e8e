"""Images and labels from NumPy arrays and their files. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from dfonnx.data.dataset import RawLabels
from dfonnx.data.formats.draft import Draft
from dfonnx.data.images.depth import ValueRange, check_not_black, to_eight_bit
from dfonnx.errors import DataError, some

MAX_ARRAY_BYTES = 32 << 30
IMAGE_KEYS = ("images", "image", "x", "x_test", "test_images", "test_x", "data", "imgs", "inputs", "pixels", "arr_0")
LABEL_KEYS = ("labels", "label", "y", "y_test", "test_labels", "test_y", "targets", "target", "arr_1")
_PARTNERS = (("x", "y"), ("images", "labels"), ("data", "labels"))


def read_npz(path: Path, bit_depth: int | None = None, group: str | None = None) -> Draft:
    with reading(path), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist() if name.endswith(".npy")}
        others = [key for key in members if key not in LABEL_KEYS and "label" not in key and not key.startswith("y_")]
        key = next((key for key in IMAGE_KEYS if key in members), others[0] if len(others) == 1 else None)
        if key is None:
            found = some(members) or "no array"
            raise DataError(f"{path} holds {found}, and the images are not among them. Save them as 'images'.")
        partners = [key.replace(*pair) for pair in _PARTNERS if pair[0] in key] + list(LABEL_KEYS)
        label_key = next((name for name in partners if name in members and name != key), None)
        images = _member(archive, members[key], path)
        labels = _member(archive, members[label_key], path) if label_key else None
        columns = {name: _member(archive, members[name], path) for name in members.keys() & {(group or "").lower()}}
    dataset = from_arrays(str(path), images, labels, bit_depth=bit_depth)
    dataset.columns = {
        name: each.astype(str).tolist() for name, each in columns.items() if each.shape == (len(dataset),)
    }
    if unused := sorted(members.keys() - {key, label_key, *dataset.columns}):
        dataset.warnings.append(f"{path}: '{key}' is read as the images, and {some(unused)} not at all.")
    return dataset


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """All those of an .npz file."""
    with reading(path), zipfile.ZipFile(path) as archive:
        return {name[:-4]: _member(archive, name, path) for name in archive.namelist() if name.endswith(".npy")}


def read_npy(path: Path) -> np.ndarray:
    """Mapped, not loaded, so its size has no limit."""
    with reading(path):
        with path.open("rb") as stream:
            shape, _ = _header(stream, str(path))
        return np.load(path, mmap_mode="r" if math.prod(shape) else None, allow_pickle=False)


def from_arrays(name: str, images: Any, labels: Any = None, *, bit_depth: int | None = None) -> Draft:
    dataset = Draft(name, _eight_bit(name, _as_stack(name, images), bit_depth))
    if labels is not None:
        dataset.labels, dataset.label_source = as_labels(name, labels, len(dataset)), name
    return dataset


def _as_stack(name: str, images: Any) -> np.ndarray:
    """NHWC, which is a view of `images` where that is possible."""
    try:
        array = np.asarray(images)
    except (ValueError, TypeError) as cause:
        raise DataError(f"{name} is no array of equally sized images ({cause}). Save them as files.") from None
    if array.dtype.kind not in "buif" or array.ndim == 0:
        raise DataError(f"{name} holds {array.dtype} values, not pixels. Give a path, or an array of numbers.")
    if not array.size:
        raise DataError(f"{name} is empty: its shape is {list(array.shape)}. Give at least one image.")
    if array.ndim == 3 and array.shape[2] > 4:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[3] > 4 and array.shape[1] in (1, 3, 4):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] not in (1, 3, 4):
        raise DataError(
            f"{name} has the shape {list(array.shape)}, which is no stack of images. "
            "Reshape it to [N, H, W], [N, H, W, C] or [N, C, H, W], with 1 or 3 channels."
        )
    return array


def _eight_bit(name: str, array: np.ndarray, bit_depth: int | None) -> np.ndarray:
    """The pixels on one scale."""
    if array.dtype == np.uint8:
        return array
    values = ValueRange.of(name, array)
    white = values.white(name, bit_depth)
    if bit_depth:
        check_not_black(name, values.high, bit_depth)
    pixels, step = np.empty(array.shape, np.uint8), max(1, (1 << 22) // array[0].size)
    for start in range(0, len(array), step):
        pixels[start : start + step] = to_eight_bit(array[start : start + step], white)
    return pixels


def as_labels(name: str, labels: Any, count: int) -> RawLabels:
    try:
        array = np.asarray(labels)
    except ValueError:
        array = np.empty(())
    if array.ndim not in (1, 2):
        raise DataError(f"The labels in {name} are not one value or one row for each image. Check their shape.")
    if len(array) != count:
        raise DataError(f"There are {count:,} images, but {name} has {len(array):,} labels. Give one for each image.")
    if array.dtype.kind in "buif":
        return array.astype(np.float64)
    texts: Sequence[Any] = array.tolist() if array.ndim == 1 else array[:, 0].tolist()
    return [
        None if t is None else (t.decode(errors="replace") if isinstance(t, bytes) else str(t)) or None for t in texts
    ]


def check_array_size(name: str, shape: Sequence[int], itemsize: int) -> None:
    if math.prod(shape) * itemsize > MAX_ARRAY_BYTES:
        raise DataError(
            f"{name} declares the shape {list(shape)}, over the limit of {MAX_ARRAY_BYTES >> 30} GiB for an array in "
            "memory. Save it as a uint8 .npy file, which is read as needed."
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise DataError(f"{path} does not fit in memory. Save the images as a uint8 .npy file.") from None
    except PermissionError as cause:
        raise DataError(f"{path} cannot be read: {cause.strerror}. Check its permissions.") from None
    except (
        OSError,
        ValueError,
        EOFError,
        SyntaxError,
        TokenError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as cause:
        raise DataError(f"{path} is truncated or damaged ({cause}). Save or copy it again.") from None


def _header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], np.dtype]:
    formats = np.lib.format
    read = formats.read_array_header_1_0 if formats.read_magic(stream) == (1, 0) else formats.read_array_header_2_0
    shape, _, dtype = read(stream)
    if dtype.hasobject:
        raise DataError(f"{name} holds pickled Python objects, which could run code. Save plain numeric arrays.")
    return shape, dtype


def _member(archive: zipfile.ZipFile, member: str, path: Path) -> np.ndarray:
    with archive.open(member) as stream:
        shape, dtype = _header(stream, f"{member} in {path}")
    check_array_size(str(path), shape, dtype.itemsize)
    if math.prod(shape) * dtype.itemsize > archive.getinfo(member).file_size:
        raise ValueError(f"{member} is shorter than its shape")
    with archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)
