"""The options of adapt."""

from __future__ import annotations

from dataclasses import dataclass

from dfonnx.options.shared import KnownSettings, PathLike, written_file


@dataclass(frozen=True, kw_only=True)
class AdaptSettings(KnownSettings):
    example = "model.onnx dark/ --reference test/ -o adapted.onnx"
    usual = ("to", "reference", "reference_labels", "labels", "sample", "scale", "mean", "std", "size", "out")
    needs_graph = True
    decides = True

    to: PathLike | None = written_file("OUT.onnx", "Where to write the realigned model.")
