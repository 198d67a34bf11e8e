"""The options of select."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dfonnx.commands.coverage.options import ReferenceSettings
from dfonnx.options import values as v
from dfonnx.options.declaring import one_of, option, switch
from dfonnx.options.shared import PathLike, saved_runs
from dfonnx.options.techniques import SELECTORS

if TYPE_CHECKING:
    from dfonnx.protocols import Selector


@dataclass(frozen=True, kw_only=True)
class SelectSettings(ReferenceSettings):
    example = "model.onnx pool/ --budget 200"
    usual = ("budget", "method", "audit", "diverse", "reference", "export", "copy_to", "exclude", "labels", "out")

    method: str | Selector | None = option(
        None,
        v.name_or_object(SELECTORS, "score"),
        "NAME",
        "How inputs are ranked. Default ensemble, or learned with a labelled --reference. "
        f"One of: {', '.join(SELECTORS)}.",
    )
    budget: int | str = option("10%", v.budget, "N|P%", "How many inputs to select.")
    diverse: bool = switch(False, "Spread the budget over kinds of fault.")
    audit: int = option(0, v.integer(0), "N", "Spend N of the budget on random inputs, to estimate accuracy.")
    exclude: Sequence[PathLike] | None = saved_runs("Skip this run's picks.")
    copy_to: PathLike | None = option(None, v.path, "DIR", "Copy the selected images here.")
    export: str | None = one_of(
        None, ("label-studio", "coco", "yolo"), "Also write the picks with the model's answers, for correcting."
    )
    originals: Any = option(
        None, v.source, "DATA", "For fvs on a pool of mutants: their originals, in order.", accepts="DataSource"
    )
    top: int = option(5, v.count, "K", "For fvs: how many of the last layer's maps to use.")
