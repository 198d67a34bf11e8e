"""The options of drift."""

from __future__ import annotations

from dataclasses import dataclass

from dfonnx.options import values as v
from dfonnx.options.declaring import option
from dfonnx.options.shared import KnownSettings, PathLike


@dataclass(frozen=True, kw_only=True)
class DriftSettings(KnownSettings):
    example = "model.onnx today/ --reference test/"
    usual = ("reference", "reference_labels", "save_profile", "labels", "sample", "scale", "mean", "std", "size", "out")
    needs_graph = True

    save_profile: PathLike | None = option(
        None, v.path, "FILE", "Save the reference as a small file, which --reference then takes in its place."
    )
