"""What a pass needs beyond values within their limits: evidence that a worse model would not have passed too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.readings import Limit, Reading, percent
from dfonnx.analyses.outputs.findings import CLOSE, RUINED
from dfonnx.errors import DataError, ModelError, SettingsError
from dfonnx.settings.options import flag
from dfonnx.tasks.metrics.sufficiency import bar_for, shortfall


def require_evidence(evidence: Evidence, readings: Sequence[tuple[Limit, Reading]]) -> None:
    """Raise where these values, which are all within their limits, settle nothing."""
    images, is_same = len(np.unique(evidence.digests)), bool(evidence.outputs and evidence.outputs.comparison.is_same)
    lacking = []
    for limit, reading in readings:
        rule = limit.rule
        _require_room(evidence, limit)
        if rule.needs_baseline and is_same:
            continue
        _require_variety(evidence, limit)
        if limit.value == (rule.extreme if rule.at_least else 0):  # it allows no loss, so the count decides
            continue
        bar = bar_for(limit.value, rule.at_least, relative=rule.is_relative)
        if found := shortfall(reading.interval_for(images), images, bar, rule.at_least):
            span = " to ".join(map(rule.unit, found.interval or ()))
            why = f"its 95% interval, {span}, does not rule out {rule.unit(bar)}" if span else "that is too few to tell"
            remedy = "Label more of them at random." if reading.is_estimate else found.remedy
            counted = f"{images:,} distinct image{'s' * (images > 1)}"
            lacking.append(
                (found.needed or np.inf, f"on {counted} {reading.words} ({limit.title}), but {why}. {remedy}")
            )
    if lacking:
        raise DataError(f"There is too little evidence for a verdict: {max(lacking)[1]}")


def require_meaning(evidence: Evidence, answers_hold: bool) -> None:
    """Where it is a guess what counts as a changed answer, the outputs' values must give the same verdict."""
    assert evidence.outputs
    distance = evidence.outputs.distance
    if distance > CLOSE if answers_hold else distance < RUINED:
        raise SettingsError(f"The verdict depends on what the outputs mean. {evidence.study.doubt}")


def _require_variety(evidence: Evidence, limit: Limit) -> None:
    """A model that always gives one answer would pass on data of one class."""
    study, rule = evidence.study, limit.rule
    if not rule.reads_answers or limit.key != "all":
        return
    if rule.needs_labels and study.labels:
        is_uniform, words = (
            len(study.task.distinct(study.labels.values[study.labels.known])) == 1,
            "have the same label",
        )
    else:
        is_uniform, words = len(study.task.distinct(evidence.answers())) == 1, "get the same answer"
    if is_uniform and len(evidence.digests) > 1 and not study.data.final_labels:
        raise DataError(
            f"There is too little evidence for a verdict: all the images of {study.data.name} {words}, so a model "
            f"that gives no other would pass {flag(limit.name)}. Add at least 20 images of other classes."
        )


def _require_room(evidence: Evidence, limit: Limit) -> None:
    """A drop cannot fail where the baseline has less than that to lose."""
    rule = limit.rule
    if rule.metric and rule.needs_baseline:
        metric = evidence.study.task.metrics[rule.metric]
        before = metric.compute(evidence.outcomes.of(baseline=True).measured[rule.metric][0]) or 0.0
        if before <= limit.value and not evidence.is_picked_for_errors:
            raise ModelError(
                f"{flag(limit.name)} {limit.value:g} cannot fail, because the baseline's {metric.title} is only "
                f"{percent(before)}. Lower the limit, or check the baseline and the labels."
            )
