"""Writing a model to disk, with external weights if it came with them."""

import hashlib
import io
import os
import re
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import onnx

from dfonnx.files import replacing
from dfonnx.graph.external import entries_of
from dfonnx.graph.model import Model, external_tensors
from dfonnx.interrupts import uninterrupted

MARK = "dfonnx.written"  # the last entry of a written model's metadata: the command, and a digest of all before it
_RETRAINING = ("repair", "adapt")
_MOST_MARK_BYTES = 128


def was_written(path: Path) -> bool:
    """Whether dfonnx wrote this model, and no tool has changed it since."""
    with suppress(OSError), path.open("rb") if path.is_file() else io.BytesIO() as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _MOST_MARK_BYTES, 0))
        if found := re.search(rb"([a-z]+) [0-9a-f]{64}$", file.read()):
            file.seek(0)
            content, command = file.read(), found[1].decode()
            body = content[: -len(_mark(b"", command))]
            return content == body + _mark(body, command)
    return False


def retraining_of(model: Model) -> str | None:
    """What names the last run that gave this model other weights. A later conversion of it keeps that."""
    mark = model.metadata.get(MARK, "")
    return mark if mark.startswith(_RETRAINING) else None


def _mark(body: bytes, command: str) -> bytes:
    """Protobuf reads joined messages as one, so this is an ordinary entry of the metadata."""
    entry = onnx.StringStringEntryProto(key=MARK, value=f"{command} {hashlib.sha256(body).hexdigest()}")
    return bytes(onnx.ModelProto(metadata_props=[entry]).SerializeToString())


def weights_path(path: Path) -> Path:
    return path.with_name(path.name + ".data")


def save_model(proto: onnx.ModelProto, source: Model, path: Path, command: str) -> None:
    """Write `proto`, a rewrite of `source`. Its references to external weights are changed to the new file."""
    with uninterrupted(), ExitStack() as stack:
        scratch = stack.enter_context(replacing(path))
        external = external_tensors(proto)
        if external and (folder := source.folder):
            starts = {}
            with stack.enter_context(replacing(weights_path(path))).open("wb") as joined:
                for file in dict.fromkeys(each.resolve() for each in source.weight_files):
                    starts[file] = joined.seek(-(-joined.tell() // 65536) * 65536)  # aligned, so that it can be mapped
                    with file.open("rb") as stream:
                        shutil.copyfileobj(stream, joined)
            for tensor in external:
                entries = entries_of(tensor)
                file = Path(folder, entries["location"])
                offset = int(entries.get("offset", 0))
                length = entries.get("length", file.stat().st_size - offset)
                del tensor.external_data[:]
                moved = {"location": weights_path(path).name, "offset": starts[file] + offset, "length": length}
                for key, value in moved.items():
                    tensor.external_data.add(key=key, value=str(value))
        for entry in [entry for entry in proto.metadata_props if entry.key == MARK]:
            proto.metadata_props.remove(entry)
        body = proto.SerializeToString()
        scratch.write_bytes(body + _mark(body, command))
