"""The options of repair."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dfonnx.commands.scan.options import SCORES
from dfonnx.options import values as v
from dfonnx.options.declaring import one_of, option
from dfonnx.options.shared import PathLike, Settings, grouping, saved_runs, written_file
from dfonnx.options.techniques import FAILURE_PICKS, STRENGTHS


@dataclass(frozen=True, kw_only=True)
class RepairSettings(Settings):
    example = "model.onnx train/ -o repaired.onnx"
    usual = (
        "to",
        "mend",
        "failures",
        "epochs",
        "max_accuracy_drop",
        "holdout",
        "train",
        "top",
        "labels",
        "sample",
        "out",
    )
    needs_graph = True
    decides = True

    to: PathLike | None = written_file("OUT.onnx", "Where to write the repaired model.")
    mend: str = one_of(
        "mutants",
        ("mutants", "slices"),
        "What to mend: mistakes on mutants, by training, or slices and shortcuts, by refitting the last layer.",
    )
    group_by: str | None = grouping()
    failures: Sequence[PathLike] | None = saved_runs("Also train on this run's saved failures.")
    pick_failures: str | None = one_of(
        None, FAILURE_PICKS, "Train on only some of the failures: random ones, or RobOT's choice by first-order loss."
    )
    failure_budget: int | str = option("10%", v.budget, "N|P%", "For --pick-failures: how many to pick.")
    strengths: str = one_of(
        "random",
        STRENGTHS,
        "How strong the mutants are. adaaugment also trains with ramp, and must beat it to be kept.",
    )
    train: str = one_of("all", ("all", "maps"), "Train every weight, or only the targeted maps' filters.")
    top: int = option(5, v.count, "K", "How many vulnerable maps to target.")
    rank: str = one_of("fvs", SCORES, "The score that picks them, as in scan.")
    stability: float = option(0.5, v.number(0), "W", "The weight of the targeted maps' stability term.")
    consistency: float = option(1.0, v.number(0), "W", "The weight of the clean and mutant outputs' agreement.")
    epochs: int = option(6, v.count, "N", "Passes over the training data.")
    learning_rate: float | None = option(
        None,
        v.number(0, 1, strictly=True),
        "X",
        "One fixed step size for Adam. Default: steps that suit each filter, and are taken back if they do harm.",
    )
    holdout: float = option(0.15, v.number(0, 0.9, strictly=True), "X", "The share of the data kept from training.")
    max_accuracy_drop: float | None = option(
        None, v.share, "X", "The clean accuracy that may be lost, absolute. Default 0.01, and for slices 0.02."
    )

    @property
    def allowed_drop(self) -> float:
        usual = 0.02 if self.mend == "slices" else 0.01
        return usual if self.max_accuracy_drop is None else self.max_accuracy_drop
