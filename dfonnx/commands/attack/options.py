"""The options of attack."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dfonnx.options import values as v
from dfonnx.options.declaring import one_of, option
from dfonnx.options.shared import PairSettings, second_model
from dfonnx.options.techniques import ATTACKS


@dataclass(frozen=True, kw_only=True)
class AttackSettings(PairSettings):
    example = "model.onnx test/ --top 3"
    usual = ("method", "top", "maps", "epsilon", "steps", "seeds", "baseline", "labels", "out")

    method: str = one_of("square", ATTACKS, "square is black-box. pgd follows one map's gradients, and fia a layer's.")
    top: int = option(5, v.count, "K", "Attack the K most vulnerable maps.")
    maps: Sequence[str] | None = option(
        None, v.several(v.map_name), "LAYER:CHANNEL", "Attack these maps instead.", repeatable=True
    )
    epsilon: float = option(0.15, v.number(1 / 255, 1), "E", "The radius, as a share of the pixel range.")
    steps: int | None = option(
        None, v.count, "N", "For each input and map. Default 200 for square, 20 for pgd, 10 for fia."
    )
    seeds: int = option(100, v.count, "N", "How many seed images to attack. The random seed is --seed.")
    baseline: Any = second_model("For fia: craft on this float model, and replay on the other.")
