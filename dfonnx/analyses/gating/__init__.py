"""May this model ship?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dfonnx import runs
from dfonnx.analyses.comparison.noise import SAMPLE
from dfonnx.analyses.comparison.origin import Divergence
from dfonnx.analyses.failures import load_failures
from dfonnx.analyses.gating.checks import RULES, Reading
from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.replaying import judge_saved
from dfonnx.analyses.study import Study, model_file
from dfonnx.errors import DataError, SettingsError, some
from dfonnx.graph.model import ModelSource
from dfonnx.results.base import Rate
from dfonnx.results.shipping import Check, GateResult
from dfonnx.settings.commands import GateSettings
from dfonnx.settings.options import flag


def gate(model: ModelSource, data: Any, settings: GateSettings) -> GateResult:
    limits = {name: limit for name in RULES if (limit := getattr(settings, name)) not in (None, {})}
    if not limits and not settings.regressions:
        raise SettingsError("The gate has no thresholds. Give one such as --min-accuracy 0.9, or set it under [gate].")
    saved = [load_failures(run) for run in settings.regressions or ()]
    with Study("gate", model, data, settings, bounds="mild") as study:
        study.protect([run.folder for run in saved], [runs.JUNIT, runs.SUMMARY])
        _refuse_the_unanswerable(study, limits)
        baseline = (
            None if settings.baseline is None else study.second_model(settings.baseline, settings.baseline_options)
        )
        evidence = Evidence(study, baseline)
        checks = [check for name, limit in limits.items() for check in _checks(evidence, name, limit)]
        for run in saved:
            failing = judge_saved(study, run)["failing"]
            detail = f"of the {len(failing):,} failures saved in {run.folder}"
            checks.append(_judge(study, "regressions", 0, (float(np.sum(failing)), detail)))
        evidence.check_skipped()
        broken = (
            (~evidence.outcomes["finite"]).sum()
            if "outcomes" in vars(evidence) or not limits
            else study.tally.non_finite
        )
        if broken:
            checks.insert(
                0, _judge(study, "non_finite_outputs", 0, (float(broken), "outputs that hold NaN or infinity"))
            )
        failed = [check for check in checks if not check.passed]
        origin = Divergence(study, baseline, evidence.outcomes, SAMPLE).origin() if baseline and failed else None
        reason = "; ".join(map(_complaint, failed)) + "." if failed else f"{len(checks)} of {len(checks)} checks hold."
        return study.result(
            GateResult,
            passed=not failed,
            reason=f"{reason} {origin.explanation}" if origin else reason,
            checks=checks,
            baseline=model_file(baseline.model) if baseline else None,
            origin=origin,
        )


def _refuse_the_unanswerable(study: Study[GateSettings], limits: Mapping[str, Any]) -> None:
    settings, task, data = study.settings, study.subject.task, study.data
    if not task.classes and not settings.tolerance:
        raise SettingsError(
            f"A gate for a {task.kind} task needs --tolerance: how far may an output move? Or set --task."
        )
    for name in limits:
        rule = RULES[name]
        if rule.needs_baseline and settings.baseline is None:
            raise SettingsError(f"{flag(name)} needs a model to compare with. Add --baseline MODEL.")
        if rule.needs_classes and not task.classes:
            raise SettingsError(f"{flag(name)} needs classes, and this is a {task.kind} task. Drop it, or set --task.")
        if rule.needs_labels and not study.labels:
            raise DataError(f"{flag(name)} needs labels, and {data.name} has none that fit. Add --labels FILE.")
        if rule.needs_labels and study.labels and not study.labels.known.all():
            bare = [data.id(index) for index in np.flatnonzero(~study.labels.known).tolist()]
            raise DataError(
                f"{flag(name)} needs a label for every image, and {some(bare)} have none. Label or remove them."
            )
    if settings.baseline is not None and not any(RULES[name].needs_baseline for name in limits):
        study.warnings.append("No check uses the --baseline. Add --max-accuracy-drop or --min-agreement.")


def _checks(evidence: Evidence, name: str, limits: float | Mapping[str, float]) -> Iterator[Check]:
    for key, limit in limits.items() if isinstance(limits, Mapping) else [("all", limits)]:
        yield _judge(
            evidence.study, name if key == "all" else f"{name}[{key}]", limit, RULES[name].measure(evidence, key)
        )


def _judge(study: Study[GateSettings], name: str, limit: float, reading: Reading) -> Check:
    (measured, detail), at_least = reading, name.startswith("min_")

    def holds(value: float | None) -> bool:
        return value is not None and (value >= limit - 1e-12 if at_least else value <= limit + 1e-12)

    if not isinstance(measured, Rate):
        return Check(name, measured, limit, holds(measured), at_least, None, None, detail)
    sure = holds(measured.low) == holds(measured.high)
    if not sure:
        study.warnings.append(
            f"{name}: {measured.count:,} inputs are too few to tell. Its 95% interval, {measured.low:.4g} to "
            f"{measured.high:.4g}, holds the limit {limit:g}."
        )
    passed = holds(measured.value) and (sure or not study.settings.confident)
    return Check(name, measured.value, limit, passed, at_least, [measured.low, measured.high], measured.count, detail)


def _complaint(check: Check) -> str:
    about = f" ({check.detail})" if check.detail else ""
    if check.value is None:
        return f"{check.name} cannot be measured{about}"
    side = "under" if check.at_least else "over"
    if (check.value >= check.limit) if check.at_least else (check.value <= check.limit):
        return f"{check.name} is {check.value:.4g}{about}, but its interval reaches {side} the limit {check.limit:g}"
    return f"{check.name} is {check.value:.4g}{about}, {side} the limit {check.limit:g}"
