"""Writing a model to disk, with external weights if it came with them."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import onnx

from dfonnx.files import check_output, replacing
from dfonnx.graph.external import entries_of
from dfonnx.graph.model import Model, external_tensors
from dfonnx.interrupts import uninterrupted


def weights_path(path: Path) -> Path:
    return path.with_name(path.name + ".data")


def check_target(path: Path, source: Model, inputs: Iterable[Path] = ()) -> None:
    for target in (path, weights_path(path)) if source.weight_files else (path,):
        check_output(target, (*source.files, *inputs))


def save_model(proto: onnx.ModelProto, source: Model, path: Path) -> None:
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
        scratch.write_bytes(proto.SerializeToString())
