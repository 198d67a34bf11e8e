"""The options of requantize."""

from __future__ import annotations

from dataclasses import dataclass

from dfonnx.commands.compare.options import CompareSettings
from dfonnx.options import values as v
from dfonnx.options.declaring import option
from dfonnx.options.shared import DEVICE, MUTATIONS, PathLike, written_file


@dataclass(frozen=True, kw_only=True)
class RequantizeSettings(CompareSettings):
    example = "model.onnx int8.onnx photos/ -o mended.onnx"
    usual = ("to", "min_agreement", "holdout", "labels", "sample", "scale", "mean", "std", "size", "out")
    needs_graph = True
    decides = True
    unused = (*MUTATIONS, *DEVICE, "other_sizes")

    to: PathLike | None = written_file("OUT.onnx", "Where to write the mended model.")
    min_agreement: float = option(0.99, v.share, "X", "Stop mending at this agreement with the baseline.")
    holdout: float = option(0.5, v.number(0, 0.9, strictly=True), "X", "The share of the data kept for measuring.")
