"""The options of fuzz."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dfonnx.options import values as v
from dfonnx.options.declaring import one_of, option, switch
from dfonnx.options.shared import PairSettings, second_model
from dfonnx.options.techniques import STRATEGIES


@dataclass(frozen=True, kw_only=True)
class FuzzSettings(PairSettings):
    example = "model.onnx test/ --queries 5000"
    usual = ("queries", "time", "strategy", "operators", "bounds", "baseline", "resume", "labels", "sample", "out")

    strategy: str = one_of("guided", STRATEGIES, "How mutants are chosen.")
    queries: int | None = option(
        None,
        v.count,
        "N",
        "Mutants to try in all. Default 5 for each seed image, and more for most gradient strategies.",
    )
    time: float | None = option(None, v.number(0, strictly=True), "SECONDS", "Stop searching after this long.")
    shrink: bool = switch(True, "Reduce each failure to its fewest and weakest operators.")
    resume: bool = switch(False, "Carry on the partial run in --out.")
    baseline: Any = second_model("Search for inputs on which this model disagrees.")
    top: int = option(5, v.count, "K", "For fvs, pgd and dlfuzz: how many of the last layer's maps to drive.")
    epsilon: float = option(
        0.1, v.number(1 / 255, 1), "E", "For the gradient strategies: the radius, as a share of the pixel range."
    )
    conditions: Sequence[str] | None = option(
        None,
        v.several(v.text),
        "A,B",
        "For hyperion: its grid's two axes. Each is an operator's parameter, or the image's lightness or variation.",
    )
