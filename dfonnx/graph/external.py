"""Weights that lie in files beside the model."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from dfonnx.errors import ModelError, some

SMALL = 64  # values: enough for a quantizer's scale or a Reshape's shape


def entries_of(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def find_files(tensors: Sequence[onnx.TensorProto], path: Path | None) -> tuple[Path, ...]:
    """The files that hold these external tensors of the model at `path`."""
    needed: dict[str, int] = {}
    for entries in map(entries_of, tensors):
        end = sum(int(entries[key]) for key in ("offset", "length") if entries.get(key, "").isdecimal())
        location = entries.get("location", "")
        needed[location] = max(needed.get(location, 0), end)
    if not path:
        if needed:
            raise ModelError("The model's weights are in external files. Give its path, so that they can be found.")
        return ()
    for location, end in needed.items():
        _check_file(path, location, end)
    return tuple(path.parent / location for location in sorted(needed))


def real_folder(files: Sequence[Path]) -> Path:
    """The nearest folder that holds all of these files, once symbolic links are followed."""
    try:
        return Path(os.path.commonpath([file.resolve().parent for file in files]))
    except ValueError:
        raise ModelError(
            f"The weights {some(files)} are links that lead to two drives, and ONNX Runtime reads them from one "
            "folder. Copy the files themselves beside the model."
        ) from None


def settle(tensors: Sequence[onnx.TensorProto], path: Path, folder: Path) -> None:
    """Change the tensors in place: small ones take in their values, and the others name their file from `folder`.

    The graph passes read small constants, and know no folder. And ONNX Runtime follows no link for a model that it is
    given as bytes, as every rewritten model is.
    """
    for tensor in tensors:
        entry = next(entry for entry in tensor.external_data if entry.key == "location")
        file = (path.parent / entry.value).resolve()
        entry.value = file.relative_to(folder).as_posix()
        if math.prod(tensor.dims) <= SMALL:
            _take_in(tensor, file)


def _take_in(tensor: onnx.TensorProto, file: Path) -> None:
    entries = entries_of(tensor)
    offset, length = entries.get("offset", "0"), entries.get("length", "")
    if not offset.isdecimal() or tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        return  # ONNX Runtime will say what is wrong with it
    zeros = np.zeros(tuple(tensor.dims), onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
    size = len(onnx.numpy_helper.from_array(zeros).raw_data)  # types under 8 bits are packed
    if length not in ("", "0", str(size)):
        return
    with file.open("rb") as stream:
        stream.seek(int(offset))
        tensor.raw_data = stream.read(size)
    tensor.data_location = tensor.DEFAULT
    del tensor.external_data[:]


def _check_file(path: Path, location: str, end: int) -> None:
    file = path.parent / location
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise ModelError(
            f"{path} takes weights from {location}, outside its folder. "
            "Export the model to ONNX again, and give that file."
        )
    if not file.is_file() or not os.access(file, os.R_OK):
        raise ModelError(f"{path} keeps its weights in {file}, which is missing. Copy it beside the model.")
    # ONNX Runtime's own rule. It keeps a stranger's model from reading any file on this machine.
    homes = (path.parent.resolve(), path.resolve().parent)
    if not any(file.resolve().is_relative_to(home) for home in homes):
        raise ModelError(
            f"{file}, the weights of {path}, is a link to {file.resolve()}, outside the model's folder. "
            "ONNX Runtime refuses that too. Copy the file itself beside the model."
        )
    if file.stat().st_size < end:
        raise ModelError(f"{file}, the weights of {path}, is truncated. Copy it again.")


def read_tensor(tensor: onnx.TensorProto, folder: str | os.PathLike[str] | None = None) -> np.ndarray:
    """The one reader of stored values. External ones are read from `folder`. The tensor is not changed."""
    if tensor.data_location != tensor.EXTERNAL:
        return onnx.numpy_helper.to_array(tensor)
    if not folder:
        raise ModelError(
            f"The weight '{tensor.name}' is in an external file. Give the model's folder, so that it is found."
        )
    try:  # reading loads the values into the tensor, so it gets a copy
        return onnx.numpy_helper.to_array(onnx.TensorProto.FromString(tensor.SerializeToString()), os.fspath(folder))
    except (OSError, ValueError, onnx.checker.ValidationError) as cause:
        raise ModelError(
            f"The weight '{tensor.name}' cannot be read from {folder}: {cause} Copy the model's weights there again."
        ) from cause
