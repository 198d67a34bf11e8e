"""From readings to a verdict in plain sentences. A pass also needs evidence that a worse model would have failed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfonnx.commands.advice import Advice
from dfonnx.commands.gate.evidence import Evidence
from dfonnx.commands.gate.limits import Limit
from dfonnx.commands.gate.reading import Reading
from dfonnx.commands.gate.result import Check
from dfonnx.errors import DataError, ModelError, SettingsError
from dfonnx.measures import intervals
from dfonnx.measures.sufficiency import bar_for, shortfall
from dfonnx.measures.table import METRIC, title_of
from dfonnx.measures.tally import metric_of
from dfonnx.study.outputs.findings import CLOSE, RUINED
from dfonnx.tasks.abilities import distinct


def judge(evidence: Evidence, limit: Limit, reading: Reading) -> Check:
    rate, passed = reading.rate, limit.holds(reading.value)
    sentence, remedy = f"{reading.words}, and the limit is {limit.unit(limit.value)}", ""
    if not passed:
        remedy = str(limit.advise(Advice(evidence.study)))
        if reading.value is not None and limit.unit(reading.value) == limit.unit(limit.value):
            sentence += f" (exactly: {reading.value:.6g} against {limit.value:.6g})"
    elif evidence.settings.confident and rate and limit.holds(rate.low) != limit.holds(rate.high):
        kind = "likely range" if reading.is_estimate else "95% interval"
        sentence += f", but its {kind}, {limit.unit(rate.low)} to {limit.unit(rate.high)}, holds the limit"
        passed, remedy = False, _how_many_more(reading, limit.value, len(evidence.digests))
    ends, count = ([rate.low, rate.high], rate.count) if rate else (None, None)
    return Check(
        limit.title,
        reading.value,
        limit.value,
        passed,
        limit.at_least,
        ends,
        count,
        reading.detail,
        sentence,
        remedy,
        limit.clear is not None,
    )


def reason(checks: Sequence[Check], faults: Sequence[Check], caveats: Sequence[str], causes: Sequence[str]) -> str:
    """What to do after a broken limit is left to the next steps."""
    failed = [*faults, *(check for check in checks if not check.passed)]
    caveat = "; ".join(caveats)
    if not failed:
        return f"{len(checks)} of {len(checks)} checks hold" + (f", but {caveat}." if caveat else ".")
    sentences: list[str] = []
    for check in failed:
        sentence = f"{check.sentence} ({check.name})."
        sentences.append(sentence[0].upper() + sentence[1:] if sentences else sentence)
        if check in faults and check.remedy and check.remedy not in sentences:
            sentences.append(check.remedy)
    return " ".join([*sentences, *causes, *([f"Besides, {caveat}."] if caveat else [])])


def _how_many_more(reading: Reading, limit: float, images: int) -> str:
    if reading.is_estimate:
        return "Label some random images, and use --min-accuracy."
    interval_at = reading.interval_for(images)
    if needed := interval_at and intervals.needed(interval_at, limit, images):
        return f"About {needed:,} distinct images like these would settle it."
    return "The value lies so near the limit that no number of images would settle it."


def require_evidence(evidence: Evidence, readings: Sequence[tuple[Limit, Reading]]) -> None:
    """Raise where these values, which are all within their limits, settle nothing."""
    images, is_same = len(np.unique(evidence.digests)), bool(evidence.outputs and evidence.outputs.comparison.is_same)
    lacking = []
    for limit, reading in readings:
        _require_room(evidence, limit)
        if (limit.needs_baseline and is_same) or not limit.measure.reads_images:
            continue
        _require_variety(evidence, limit)
        if limit.value == (limit.measure.most if limit.at_least else 0):  # it allows no loss, so the count decides
            continue
        is_relative = not limit.is_drop and (limit.measure.is_relative or not limit.measure.most)
        bar = bar_for(limit.value, limit.at_least, relative=is_relative)
        if found := shortfall(reading.interval_for(images), images, bar, limit.at_least, limit.measure.most or np.inf):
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
