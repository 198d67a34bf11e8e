"""The options of slices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dfonnx.options import values as v
from dfonnx.options.declaring import option
from dfonnx.options.shared import MUTATIONS, PairSettings, grouping, second_model, training_data


@dataclass(frozen=True, kw_only=True)
class SlicesSettings(PairSettings):
    example = "model.onnx test/"
    usual = ("labels", "baseline", "group_by", "seen", "recall", "sample", "scale", "mean", "std", "out")
    unused = MUTATIONS
    needs_graph = True

    baseline: Any = second_model("An earlier model. The slices are then those on which this one got worse.")
    group_by: str | None = grouping()
    seen: Any = training_data()
    recall: float | None = option(None, v.share, "X", "For a binary or rare class: give the threshold for this recall.")
