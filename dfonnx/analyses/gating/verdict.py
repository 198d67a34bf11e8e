"""From readings to a verdict in plain sentences."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.readings import Reading, Rule
from dfonnx.results.shipping import Check
from dfonnx.tasks.metrics import intervals

_LABEL = "Label some random images, and use --min-accuracy."
_SLACK = 1e-12  # 0.93 - 0.92 is not 0.01 in floating point


def judge(evidence: Evidence, name: str, rule: Rule, limit: float, reading: Reading) -> Check:
    def holds(value: float | None) -> bool:
        return value is not None and (value >= limit - _SLACK if rule.at_least else value <= limit + _SLACK)

    passed, rate, remedy = holds(reading.value), reading.rate, _with_files(rule.remedy, evidence)
    sentence = f"{reading.words}, and the limit is {rule.unit(limit)}"
    if not passed and reading.value is not None and rule.unit(reading.value) == rule.unit(limit):
        sentence += f" (exactly: {reading.value:.6g} against {limit:.6g})"
    if rate and holds(rate.low) != holds(rate.high):
        kind = "likely range" if reading.is_estimate else "95% interval"
        span = f"its {kind}, {rule.unit(rate.low)} to {rule.unit(rate.high)}, holds the limit"
        more = _LABEL if reading.is_estimate else _how_many_more(reading, limit, len(evidence.digests))
        cause = "an estimate cannot" if reading.is_estimate else f"{rate.count:,} images are too few to"
        evidence.study.warn(f"{name}: {cause} tell, because {span}. {more}")
        if passed and evidence.settings.confident:
            passed, sentence, remedy = False, f"{sentence}, but {span}", more
    ends = [rate.low, rate.high] if rate else None
    count = rate.count if rate else None
    remedy = "" if passed else remedy
    return Check(name, reading.value, limit, passed, rule.at_least, ends, count, reading.detail, sentence, remedy)


def reason(checks: Sequence[Check], caveats: Sequence[str], causes: Sequence[str]) -> str:
    failed = [check for check in checks if not check.passed]
    caveat = "; ".join(dict.fromkeys(caveats))
    if not failed:
        return f"{len(checks)} of {len(checks)} checks hold" + (f", but {caveat}." if caveat else ".")
    # Advice that ends in a command comes last, and only one piece of it, so that the command can be copied.
    commands = [check.remedy for check in failed if not check.remedy.endswith(".")]
    sentences: list[str] = []
    for check in failed:
        sentence = f"{check.sentence} ({check.name})."
        sentences.append(sentence[0].upper() + sentence[1:] if sentences else sentence)
        if check.remedy not in (*commands, *sentences):
            sentences.append(check.remedy)
    sentences += causes
    sentences += [f"Besides, {caveat}."] if caveat else []
    return " ".join([*sentences, *commands[:1]])


def _how_many_more(reading: Reading, limit: float, images: int) -> str:
    assert reading.rate
    needed = intervals.needed(reading.interval_at, limit, reading.rate.count) if reading.interval_at else None
    if needed is None:
        return "The value lies so near the limit that no number of images would settle it."
    kind = (
        f" of {reading.detail}"
        if reading.rate.count < images and reading.detail.startswith(("class", "images"))
        else ""
    )
    return f"About {needed:,} distinct images{kind} like these would settle it."


def _with_files(remedy: str, evidence: Evidence) -> str:
    study, baseline = evidence.study, evidence.baseline
    labels = study.shared.labels
    data = shlex.quote(study.data.name) if study.data.files else "DATA"
    if isinstance(labels, Path) and not remedy.endswith("."):
        data += f" --labels {shlex.quote(str(labels))}"
    files = {
        "model": shlex.quote(str(study.subject.file.path or "MODEL")),
        "baseline": shlex.quote(str((baseline and baseline.file.path) or "BASELINE")),
        "data": data,
    }
    return re.sub(r"\{(model|baseline|data)\}", lambda match: files[match[1]], remedy)
