"""The measurements behind a gate's checks. Each is taken when a check first asks for it, and only once."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from dfonnx.commands.coverage.run import measure_coverage
from dfonnx.commands.gate.limits import Limit
from dfonnx.commands.gate.options import GateSettings
from dfonnx.commands.gate.own_metrics import OwnMetric, Taken
from dfonnx.commands.gate.reading import Reading
from dfonnx.measures.table import METRIC
from dfonnx.measures.tally import agreement_of
from dfonnx.mutations.space import Space
from dfonnx.notes import Note
from dfonnx.study import outcomes
from dfonnx.study.outputs.findings import OutputJudge
from dfonnx.study.outputs.measuring import compare_outputs
from dfonnx.study.seeds import Seeds
from dfonnx.study.speed import CAREFUL_SECONDS, SECONDS, Speed, measure_speed
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import HasClasses
from dfonnx.tasks.classes.classifier import Classifier, as_classifier


class Evidence:
    def __init__(self, study: Study[GateSettings], limits: Sequence[Limit]) -> None:
        self.study, self.settings, self.baseline, self.limits = study, study.settings, study.baseline, limits
        on_mutants = (each.key for each in limits if each.of in ("mutated_accuracy", "flip_rate"))
        self._mutated = list(dict.fromkeys(on_mutants))
        spaces, named = map(self.space, self._mutated), [each.of for each in limits if each.measure.kind == METRIC]
        self.outcomes = outcomes.measure(study, self.baseline, list(spaces), named=named)
        self.digests = self.outcomes.digests
        self.readings: dict[Hashable, Reading] = {}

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
    def outputs(self) -> OutputJudge | None:
        return OutputJudge(self.study, compare_outputs(self.study, self.outcomes.raw)) if self.baseline else None

    @cached_property
    def speed(self) -> Speed | None:
        is_asked = any(each.of == "latency_ratio" for each in self.limits)
        return measure_speed(self.study, CAREFUL_SECONDS if is_asked else SECONDS)

    @cached_property
    def taken(self) -> dict[str, Taken]:
        """By the limits on the user's own metrics."""
        own = (each for each in self.limits if isinstance(each.subject, OwnMetric))
        return {each.name: each.subject.take(self.study, self.outcomes.index) for each in own}

    def output_findings(self, limits: Sequence[Limit]) -> list[Note]:
        """NaN is a fault of its own, and would only be named twice."""
        if not (self.outputs and self.outcomes.candidate.finite.all()):
            return []
        read = {name for each in self.taken.values() for name in each.read}
        return self.outputs.findings(labelled_classes(self.study, limits), read)

    @property
    def measures(self) -> dict[str, float | None]:
        """Those against a baseline, which are taken whichever limits are set."""
        if not (self.outputs and self.outcomes.comparison):
            return {}
        agreement = agreement_of(self.study.task).compute(self.outcomes.comparison.agreement[0])
        return {"agreement": agreement, "noise_ratio": self.outputs.comparison.ratio}

    @property
    def classifier(self) -> Classifier:
        return as_classifier(self.study.task, "A check by class")

    @property
    def labels(self) -> np.ndarray:
        assert self.study.labels
        return np.asarray(self.study.labels.values[self.outcomes.index])

    @cached_property
    def truth(self) -> np.ndarray:
        """The labels, for a check of every class."""
        truth, count = self.labels, self.study.task.class_count
        if absent := count - len(self.classifier.members(truth)):
            self.study.narrow(f"{absent:,} of the {count:,} classes have no image in the data, so no check covers them")
        return truth

    @cached_property
    def seeds(self) -> Seeds:
        return Seeds(self.study, features=True)

    @cached_property
    def coverage(self) -> dict[str, float]:
        return measure_coverage(self.study, [each.key for each in self.limits if each.measure.by == "criterion"])[0]


def labelled_classes(study: Study[GateSettings], limits: Sequence[Limit]) -> set[int] | None:
    """Those of the labels by which a check judges the task's answers, if one does."""
    if not (study.labels and any(limit.measure.needs_labels for limit in limits)):
        return None
    known = study.labels.values[study.labels.known]
    return study.task.labelled_classes(known) if isinstance(study.task, HasClasses) else set()
