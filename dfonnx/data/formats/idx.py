"""IDX files, as MNIST comes, plain or gzipped."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np

from dfonnx.data.formats.arrays import as_labels, check_array_size, from_arrays, reading
from dfonnx.data.formats.draft import Draft
from dfonnx.errors import DataError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP = b"\x1f\x8b"


def is_idx(start: bytes) -> bool:
    return start.startswith(_GZIP) or (len(start) > 3 and start[:2] == b"\0\0" and start[2] in _TYPES and start[3] > 0)


def read_idx(path: Path) -> np.ndarray:
    with reading(path), path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file
        magic = stream.read(4)
        if stream is not file and len(magic) == 4 and not magic.startswith(b"\0\0"):
            is_tar = (magic + stream.read(258)).endswith(b"ustar")
            content_kind = "a tar archive" if is_tar else "compressed, and holds no IDX data"
            raise DataError(f"{path} is {content_kind}. Unpack it, and give what it holds.")
        if magic.startswith(_GZIP) or not is_idx(magic):
            raise ValueError("it does not start as an IDX file does")
        sides = stream.read(4 * magic[3])
        if len(sides) < 4 * magic[3]:
            raise ValueError("its IDX header ends early")
        shape, dtype = struct.unpack(f">{magic[3]}I", sides), np.dtype(_TYPES[magic[2]])
        check_array_size(str(path), shape, dtype.itemsize)
        size, content = math.prod(shape) * dtype.itemsize, bytearray()
        while len(content) <= size and (block := stream.read(1 << 22)):
            content += block
        if len(content) != size:
            raise ValueError(f"its length does not fit the shape {list(shape)} that it declares")
        return np.frombuffer(content, dtype).reshape(shape)


def read_idx_images(path: Path, with_labels: bool, bit_depth: int | None = None) -> Draft:
    """Labels come from the file beside it that has the usual name."""
    dataset = from_arrays(str(path), read_idx(path), bit_depth=bit_depth)
    partner = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if with_labels and "images" in path.name and partner.is_file():
        dataset.labels, dataset.label_source = as_labels(str(partner), read_idx(partner), len(dataset)), str(partner)
        dataset.files.append(partner)
    return dataset
