"""The options of expose."""

from __future__ import annotations

from dataclasses import dataclass

from dfonnx.options.shared import ModelSettings, PathLike, written_file


@dataclass(frozen=True, kw_only=True)
class ExposeSettings(ModelSettings):
    example = "model.onnx -o maps.onnx"
    usual = ("to", "layers", "tap", "tap_tensor", "size", "input", "force")
    arguments = ("model",)
    needs_graph = True
    always_saved = False

    to: PathLike | None = written_file("OUT.onnx", "Where to write the model.")
