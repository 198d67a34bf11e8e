"""What a pass needs beyond values within their limits: evidence that a worse model would not have passed too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfonnx.commands.gate.evidence import Evidence
from dfonnx.commands.gate.limits import Limit
from dfonnx.commands.gate.reading import Reading
from dfonnx.errors import DataError, ModelError, SettingsError
from dfonnx.measures.sufficiency import bar_for, shortfall
from dfonnx.measures.table import METRIC, title_of
from dfonnx.measures.tally import metric_of
from dfonnx.study.outputs.findings import CLOSE, RUINED
from dfonnx.tasks.abilities import distinct


def require_evidence(evidence: Evidence, readings: Sequence[tuple[Limit, Reading]]) -> None:
    """Raise where these values, which are all within their limits, settle nothing."""
    images, is_same = len(np.unique(evidence.digests)), bool(evidence.outputs and evidence.outputs.comparison.is_same)
    lacking = []
    for limit, reading in readings:
        _require_room(evidence, limit)
        if limit.needs_baseline and is_same:
            continue
        _require_variety(evidence, limit)
        if limit.value == (limit.measure.most if limit.at_least else 0):  # it allows no loss, so the count decides
            continue
        is_relative = not limit.is_drop and (limit.measure.is_relative or not limit.measure.most)
        bar = bar_for(limit.value, limit.at_least, relative=is_relative)
        if found := shortfall(reading.interval_for(images), images, bar, limit.at_least):
            span = " to ".join(map(limit.unit, found.interval or ()))
            why = (
                f"its 95% interval, {span}, does not rule out {limit.unit(bar)}" if span else "that is too few to tell"
            )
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
    study = evidence.study
    if not limit.measure.reads_answers or limit.key != "all":
        return
    if limit.measure.needs_labels and study.labels:
        is_uniform, words = (
            len(distinct(study.task, study.labels.values[study.labels.known])) == 1,
            "have the same label",
        )
    else:
        is_uniform, words = len(distinct(study.task, evidence.answers())) == 1, "get the same answer"
    if is_uniform and len(evidence.digests) > 1 and not study.data.final_labels:
        raise DataError(
            f"There is too little evidence for a verdict: all the images of {study.data.name} {words}, so a model "
            f"that gives no other would pass {limit.option}. Add at least 20 images of other classes."
        )


def _require_room(evidence: Evidence, limit: Limit) -> None:
    """A drop cannot fail where the baseline has less than that to lose."""
    if limit.is_drop and limit.measure.kind == METRIC and limit.measure.higher_is_better:
        metric = metric_of(evidence.study.task, limit.of)
        before = metric.compute(evidence.outcomes.of(baseline=True).measured[limit.of][0]) or 0.0
        if before <= limit.value and not evidence.is_picked_for_errors:
            raise ModelError(
                f"{limit.option} {limit.value:g} cannot fail, because the baseline's {title_of(limit.of)} is only "
                f"{replace(limit, is_drop=False).unit(before)}. Lower the limit, or check the baseline and the labels."
            )
