"""The options of adapt."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dfonnx.options import values as v
from dfonnx.options.declaring import option
from dfonnx.options.shared import KnownSettings, PathLike

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, kw_only=True)
class AdaptSettings(KnownSettings):
    example = "model.onnx dark/ --reference test/ -o adapted.onnx"
    usual = ("to", "reference", "reference_labels", "labels", "sample", "scale", "mean", "std", "size", "out")
    needs_graph = True
    decides = True

    to: PathLike | None = option(None, v.path, "OUT.onnx", "Where to write the realigned model.", short="-o")
