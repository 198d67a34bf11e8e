"""The options of compare."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from dfonnx.options import values as v
from dfonnx.options.declaring import option
from dfonnx.options.shared import PairSettings


@dataclass(frozen=True, kw_only=True)
class CompareSettings(PairSettings):
    example = "model.onnx int8.onnx photos/"
    usual: ClassVar[tuple[str, ...]] = (
        "labels",
        "task",
        "sample",
        "min_agreement",
        "scale",
        "mean",
        "std",
        "size",
        "fit",
        "out",
    )
    arguments: ClassVar[tuple[str, ...]] = ("baseline", "candidate", "data")

    min_sqnr: float | None = option(
        None,
        v.number(),
        "DB",
        "A map under this is damaged. Default 40 for float models. A quantized one goes by agreement.",
    )
    min_agreement: float | None = option(
        None,
        v.share,
        "X",
        "A quantized candidate that clearly agrees less is damaged. Default 0.96, and for boxes 0.88.",
    )
