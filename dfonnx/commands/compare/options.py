"""The options of compare."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from dfonnx.options import values as v
from dfonnx.options.declaring import option, python_only
from dfonnx.options.shared import DeviceSettings, PairSettings


@dataclass(frozen=True, kw_only=True)
class CompareSettings(PairSettings, DeviceSettings):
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
    size: Sequence[int] | None = option(
        None,
        v.sizes,
        "HxW",
        "The input size, where the model leaves it open. Give it again to test more sizes.",
        repeatable=True,
        accepts="int | str | Sequence[int] | Sequence[str] | Sequence[Sequence[int]]",
    )
    other_sizes: Sequence[Sequence[int]] | None = python_only("The same as the sizes after the first.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size and isinstance(self.size[0], tuple):
            object.__setattr__(self, "other_sizes", self.size[1:])
            object.__setattr__(self, "size", self.size[0])
