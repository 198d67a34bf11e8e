"""The options of dump."""

from __future__ import annotations

from dataclasses import dataclass

from dfonnx.options.shared import MAPS, MUTATIONS, PathLike, Settings, written_file


@dataclass(frozen=True, kw_only=True)
class DumpSettings(Settings):
    example = "model.onnx photos/ -o device/"
    usual = ("to", "sample", "labels", "scale", "mean", "std", "size", "fit", "interpolation")
    needs_graph = True
    writes_folder = True
    always_saved = False
    decides = True
    unused = (*MUTATIONS, *MAPS)

    to: PathLike | None = written_file("DIR", "The folder to write the inputs to.")
