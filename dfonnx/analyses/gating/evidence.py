"""The measurements behind a gate's checks. Each is taken when a check first asks for it, and only once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dfonnx.analyses.common import outcomes
from dfonnx.analyses.common.seeds import Seeds
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.covering.command import measure_coverage
from dfonnx.analyses.outputs.findings import Judge
from dfonnx.analyses.outputs.measuring import compare_outputs
from dfonnx.mutations.space import Space
from dfonnx.results.base import Finding
from dfonnx.settings.commands import GateSettings

if TYPE_CHECKING:
    from dfonnx.analyses.gating.readings import Limit


class Evidence:
    def __init__(self, study: Study[GateSettings], limits: Sequence[Limit]) -> None:
        self.study, self.settings, self.baseline, self.limits = study, study.settings, study.baseline, limits
        self.caveats: list[str] = []  # what the verdict does not cover, which its own sentence must say
        on_mutants = (each.key for each in limits if each.name in ("min_mutated_accuracy", "max_flip_rate"))
        self._mutated = list(dict.fromkeys(on_mutants))
        self.outcomes = outcomes.measure(study, self.baseline, [self.space(name) for name in self._mutated])
        self.digests = self.outcomes.digests

    def space(self, operator: str) -> Space:
        return self.study.space if operator == "all" else self.study.space.only([operator])

    def view(self, operator: str) -> int:
        """Where this operator's mutants stand in the lists of `outcomes`."""
        return 1 + self._mutated.index(operator)

    def answers(self, baseline: bool = False) -> np.ndarray:
        answers = self.outcomes.of(baseline).answers
        return np.zeros((len(self.digests), 0)) if answers is None else answers

    @property
    def is_picked_for_errors(self) -> bool:
        """Saved failures and ranked picks are answered wrongly by design."""
        data = self.study.data
        return data.final_labels or (data.audit is not None and not data.audit.all())

    @cached_property
    def outputs(self) -> Judge | None:
        return judge_outputs(self.study, self.limits) if self.baseline else None

    @property
    def output_findings(self) -> list[Finding]:
        """NaN is a fault of its own, and would only be named twice."""
        return self.outputs.findings() if self.outputs and self.outcomes.candidate.finite.all() else []

    @property
    def measures(self) -> dict[str, float | None]:
        """Those against a baseline, which are taken whichever limits are set."""
        if not (self.outputs and self.outcomes.comparison):
            return {}
        agreement = self.study.task.agreement.compute(self.outcomes.comparison.agreement[0])
        return {"agreement": agreement, "noise_ratio": self.outputs.comparison.ratio}

    @property
    def labels(self) -> np.ndarray:
        assert self.study.labels
        return np.asarray(self.study.labels.values[self.outcomes.index])

    @cached_property
    def truth(self) -> np.ndarray:
        """The labels, for a check of every class."""
        truth, count = self.labels, self.study.task.class_count
        if absent := count - len(self.study.task.members(truth)):
            self.caveats.append(
                f"{absent:,} of the {count:,} classes have no image in the data, so no check covers them"
            )
        return truth

    @cached_property
    def seeds(self) -> Seeds:
        return Seeds(self.study, features=True)

    @cached_property
    def coverage(self) -> dict[str, float]:
        return measure_coverage(self.study, list(self.settings.min_coverage or ()))[0]


def judge_outputs(study: Study[GateSettings], limits: Sequence[Limit]) -> Judge:
    labels = study.labels if any(limit.rule.needs_labels for limit in limits) else None
    classes = study.task.labelled_classes(labels.values[labels.known]) if labels else None
    return Judge(study, compare_outputs(study), classes)
