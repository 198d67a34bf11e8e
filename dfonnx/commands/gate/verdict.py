"""From readings to a verdict in plain sentences."""

from __future__ import annotations

from collections.abc import Sequence

from dfonnx.commands.advice import Advice
from dfonnx.commands.gate.evidence import Evidence
from dfonnx.commands.gate.limits import Limit
from dfonnx.commands.gate.reading import Reading
from dfonnx.commands.gate.result import Check
from dfonnx.measures import intervals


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
        limit.title, reading.value, limit.value, passed, limit.at_least, ends, count, reading.detail, sentence, remedy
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
