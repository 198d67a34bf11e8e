"""The options of expose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dfonnx.options import values as v
from dfonnx.options.declaring import option
from dfonnx.options.shared import ModelSettings, PathLike

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, kw_only=True)
class ExposeSettings(ModelSettings):
    example = "model.onnx -o maps.onnx"
    usual = ("to", "layers", "tap", "tap_tensor", "size", "input", "force")
    arguments = ("model",)
    needs_graph = True
    always_saved = False

    to: PathLike | None = option(None, v.path, "OUT.onnx", "Where to write the model.", short="-o")
