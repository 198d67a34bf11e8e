from dataclasses import dataclass

from dfonnx.options import values
from dfonnx.options.declaring import option
from dfonnx.options.shared import Settings


@dataclass(frozen=True, kw_only=True)
class CensusSettings(Settings):
    example = "model.onnx photos/ --top 3"
    usual = ("top", "out")

    top: int = option(1, values.count, "K", "How many answers to list.")
