"""The options of adequacy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dfonnx.options import values as v
from dfonnx.options.declaring import option
from dfonnx.options.shared import MUTATIONS, KnownSettings
from dfonnx.options.techniques import MODEL_OPERATORS


@dataclass(frozen=True, kw_only=True)
class AdequacySettings(KnownSettings):
    example = "model.onnx test/"
    usual = ("mutants", "model_operators", "reference", "labels", "sample", "scale", "mean", "std", "size", "out")
    needs_graph = True
    unused = MUTATIONS

    mutants: int = option(200, v.integer(1, 100_000), "N", "How many damaged copies of the model to try.")
    model_operators: Sequence[str] | None = option(
        None,
        v.several(v.choice(MODEL_OPERATORS)),
        "LIST",
        f"The kinds of damage, of {', '.join(MODEL_OPERATORS)}. Default: all that the graph allows.",
    )
