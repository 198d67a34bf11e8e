"""The options of init."""

from __future__ import annotations

from dataclasses import dataclass

from dfonnx.options.shared import MAPS, MUTATIONS, PathLike, Settings, written_file


@dataclass(frozen=True, kw_only=True)
class InitSettings(Settings):
    example = "model.onnx test/"
    usual = ("to", "labels", "classes", "task", "size", "sample", "force")
    always_saved = False
    unused = (*MUTATIONS, *MAPS)

    to: PathLike | None = written_file("FILE", "Where to write the settings.")
