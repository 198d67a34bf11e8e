"""The options of coverage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dfonnx.options import values as v
from dfonnx.options.declaring import option
from dfonnx.options.shared import MUTATIONS, KnownSettings
from dfonnx.options.techniques import CRITERIA


@dataclass(frozen=True, kw_only=True)
class ReferenceSettings(KnownSettings):
    nac_threshold: float = option(0.75, v.share, "T", "NAC's activation threshold.")
    kmnc_bins: int = option(100, v.integer(1, 10_000), "K", "KMNC's bins for each unit.")
    tknc_top: int = option(3, v.count, "K", "TKNC's units for each layer.")


@dataclass(frozen=True, kw_only=True)
class CoverageSettings(ReferenceSettings):
    example = "model.onnx test/ --reference train/"
    usual = ("criteria", "reference", "layers", "sample", "labels", "scale", "mean", "std", "size", "out")
    unused = MUTATIONS

    criteria: Sequence[str] | None = option(
        None,
        v.several(v.choice(CRITERIA)),
        "LIST",
        f"What to measure, of {', '.join(CRITERIA)}. Default: all that can be measured, except "
        f"{', '.join(name for name, each in CRITERIA.items() if each.only_when_named)}.",
    )
