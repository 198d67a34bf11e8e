"""The limits of a gate that is given none, which asks whether the candidate can replace the baseline.

docs/gate.md, "Default limits", has the rules, and docs/results.md the census by which the limits were set.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dfonnx.commands.gate import verdict
from dfonnx.commands.gate.evidence import Evidence
from dfonnx.commands.gate.limits import Limit
from dfonnx.commands.gate.options import short_form
from dfonnx.commands.gate.readings import read
from dfonnx.errors import DataError, ModelError, SettingsError
from dfonnx.measures.sufficiency import FEWEST
from dfonnx.measures.table import MEASURES, METRIC, names_for
from dfonnx.measures.tally import metric_of
from dfonnx.study.outputs import measuring
from dfonnx.study.outputs.fields import SAME
from dfonnx.study.outputs.findings import CLOSE, RUINED
from dfonnx.tasks.tolerant import unset_tolerance


def default_limits(evidence: Evidence) -> list[Limit]:
    """The most telling ones that these images settle. If none are settled, the most telling."""
    assert evidence.outputs
    comparison = evidence.outputs.comparison
    if comparison.is_same and comparison.ratio is not None:
        return [_limit("max", "noise_ratio", SAME, SAME)]
    first, *others = _offers(evidence)
    if _verdict(evidence, first) is not None:
        return first
    for limits in others:
        if (passes := _verdict(evidence, limits)) is None:
            continue
        if passes and not any(_is_beyond(evidence, replace(each, clear=_mildest(each))) for each in first):
            return limits
        if not passes and not all(each.holds(read(evidence, each).value) for each in first):
            return [*first, *(each for each in limits if each not in first)]
        break
    return first


def require_clear(evidence: Evidence, limits: Sequence[Limit]) -> None:
    """A limit that the user did not choose fails a model only where a healthy one would not do so badly by chance."""
    if _verdict(evidence, limits) is False:
        return
    limit = next(each for each in limits if not each.holds(read(evidence, each).value))
    reading = read(evidence, limit)
    if limit.of != "distance":
        raise DataError(
            f"There is too little evidence for a verdict: {reading.words}, and the default limit is "
            f"{limit.unit(limit.value)}, but on {_images(evidence):,} distinct images a healthy copy may do as badly. "
            f"Add images, or set a limit of your own with {limit.option}."
        )
    if _images(evidence) < measuring.FEWEST:
        raise DataError(f"There is too little evidence for a verdict. Give at least {FEWEST} distinct images.")
    raise SettingsError(
        f"The verdict depends on what the outputs mean: {reading.words}. Healthy copies stay under {CLOSE:g}, and "
        f"broken ones pass {RUINED:g}. Say what the model does with --task, measure it with --metric FILE.py:FUNCTION, "
        "or set a limit with --max distance=X."
    )


def _offers(evidence: Evidence) -> Iterator[list[Limit]]:
    """By the labels, by the baseline's answers, and by its values."""
    study, task = evidence.study, evidence.study.task
    agreement = [_limit("min", name, *values) for name, values in task.usual_limits.items()]
    if drops := list(_drops(evidence)):
        has_unlabelled_part = task.settings().get("part", "") != task.labelled_part
        yield drops + agreement * has_unlabelled_part
    if not study.doubt:
        yield agreement
    yield [_limit("max", "distance", CLOSE, RUINED)]


def _drops(evidence: Evidence) -> Iterator[Limit]:
    study, task = evidence.study, evidence.study.task
    if not (study.labels and study.labels.known.all()) or evidence.is_picked_for_errors:
        return
    for name in names_for(task, METRIC):
        measure = MEASURES[name]
        before = metric_of(task, name).compute(evidence.outcomes.of(baseline=True).measured[name][0])
        if measure.loss and before and not (measure.reads_answers and unset_tolerance(task)):
            value = float(f"{measure.loss * (before if measure.is_relative or not measure.most else 1):.2g}")
            yield _limit("max_drop", name, value, value / 2)


def _limit(bound: str, name: str, value: float, clear: float) -> Limit:
    return Limit(short_form(bound, name), name, MEASURES[name], value, is_drop=bound == "max_drop", clear=clear)


def _mildest(limit: Limit) -> float | None:
    """Any loss on labels that is more than chance forbids a pass by other means."""
    return 0.0 if limit.is_drop else limit.clear


def _verdict(evidence: Evidence, limits: Sequence[Limit]) -> bool | None:
    if any(_is_beyond(evidence, each) for each in limits):
        return False
    readings = [(each, read(evidence, each)) for each in limits]
    try:
        verdict.require_evidence(evidence, readings)
    except (DataError, ModelError):
        return None
    return all(limit.holds(reading.value) for limit, reading in readings) or None


def _is_beyond(evidence: Evidence, limit: Limit) -> bool:
    """Its value is beyond the limit, and its whole interval beyond `clear`."""
    assert limit.clear is not None
    reading = read(evidence, limit)
    if limit.holds(reading.value) or reading.value is None:
        return False
    if reading.rate is None:  # a few images have no spread to speak of
        return reading.value > limit.clear and _images(evidence) >= measuring.FEWEST
    return not replace(limit, value=limit.clear).holds(reading.rate.high if limit.at_least else reading.rate.low)


def _images(evidence: Evidence) -> int:
    return len(np.unique(evidence.digests))
