"""The options of scan."""

from __future__ import annotations

from dataclasses import dataclass

from dfonnx.options import values as v
from dfonnx.options.declaring import one_of, option, switch
from dfonnx.options.shared import Settings

SCORES = ("fvs", "relative", "aligned", "impact")


@dataclass(frozen=True, kw_only=True)
class ScanSettings(Settings):
    example = "model.onnx test/ --impact 5"
    usual = (
        "mutants",
        "impact",
        "rank",
        "operators",
        "bounds",
        "labels",
        "sample",
        "scale",
        "mean",
        "std",
        "size",
        "out",
    )

    mutants: int = option(1, v.integer(1, 1000), "N", "Mutants of each input.")
    impact: int = option(0, v.integer(0), "K", "Measure the causal impact of the K most vulnerable maps.")
    aligned: bool = switch(False, "Also score each map against the clean one moved with the image.")
    rank: str = one_of("fvs", SCORES, "The score that orders the maps.")
