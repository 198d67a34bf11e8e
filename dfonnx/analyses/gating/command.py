"""May this model ship?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dfonnx import runs
from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.failures import Saved, load_failures
from dfonnx.analyses.common.opening import AnyModel, open_baseline, open_study
from dfonnx.analyses.comparison.breakdown import break_down
from dfonnx.analyses.comparison.noise import sample_size
from dfonnx.analyses.comparison.origin import Divergence
from dfonnx.analyses.gating import validity
from dfonnx.analyses.gating.auditing import on_audit
from dfonnx.analyses.gating.checks import RULES
from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.own import own_rules
from dfonnx.analyses.gating.readings import Reading, Rule
from dfonnx.analyses.gating.verdict import judge, reason
from dfonnx.analyses.health.exam import examine
from dfonnx.analyses.replaying import judge_saved
from dfonnx.errors import SettingsError
from dfonnx.results.shipping import Check, GateResult
from dfonnx.settings.commands import GateSettings
from dfonnx.settings.options import flag, pick

# Options that do nothing without another.
_SERVING = {
    "queries": ("max_fuzz_rate",),
    "reference": ("min_coverage", "min_estimated_accuracy"),
    "min_sqnr": ("baseline",),
}


def gate(model: AnyModel, data: Any, settings: GateSettings) -> GateResult:
    limits = [*_limits(settings), *((name, "all", rule, limit) for name, rule, limit in own_rules(settings.checks))]
    rules = {name: rule for name, _, rule, _ in limits}
    if not rules and not settings.regressions:
        raise SettingsError("The gate has no thresholds. Give one such as --min-accuracy 0.9, or set it under [gate].")
    saved = [load_failures(run) for run in settings.regressions or ()]
    with open_study("gate", model, data, settings, bounds="mild", baseline=settings.baseline) as opened:
        study, narrowed = on_audit(opened, rules)
        study.protect([run.folder for run in saved], [runs.JUNIT, runs.SUMMARY])
        validity.require_answerable(study, rules)
        baseline = (
            None if settings.baseline is None else open_baseline(study, settings.baseline, settings.baseline_options)
        )
        subjects = [study.subject, *([baseline] if baseline else [])]
        evidence = Evidence(study, baseline)
        evidence.caveats += [*narrowed, *validity.data_caveats(evidence), *validity.model_caveats(subjects)]
        findings = [finding for subject in subjects for finding in examine(study, subject, evidence.outcomes)]
        validity.require_sound_baseline(evidence, findings, rules)
        checks = [_check(evidence, *each) for each in limits]
        checks += [_regressions(evidence, run) for run in saved]
        for fault in validity.candidate_faults(evidence, findings, rules):
            checks.insert(0 if fault.name == "non_finite_outputs" else len(checks), validity.as_check(fault))
        passed = all(check.passed for check in checks)
        origin = None
        if baseline and not passed:
            lost = any(not check.passed and rules[check.name].needs_baseline for check in checks if check.name in rules)
            origin = Divergence(study, baseline, evidence.outcomes, sample_size(study.subject)).origin(findings, lost)
        breakdown = break_down(study, evidence.outcomes) if not passed else None
        causes = [each.explanation for each in (breakdown, origin) if each and each.explanation]
        evidence.caveats += _idle_options(settings, rules)
        study.recorder.warnings += [f"{caveat[0].upper()}{caveat[1:]}." for caveat in evidence.caveats]
        return conclude(
            study,
            GateResult,
            passed=passed,
            reason=reason(checks, evidence.caveats, causes),
            checks=checks,
            baseline=baseline.file if baseline else None,
            origin=origin,
            findings=findings,
            breakdown=breakdown,
        )


def _limits(settings: GateSettings) -> Iterator[tuple[str, str, Rule, float]]:
    """Each limit that is set: its option, its key in that option's table, its rule and its value."""
    given = pick(settings, GateSettings)
    for name, rule in RULES.items():
        limits = given[name] if isinstance(given[name], Mapping) else {"all": given[name]}
        yield from ((name, key, rule, limit) for key, limit in limits.items() if limit is not None)


def _check(evidence: Evidence, name: str, key: str, rule: Rule, limit: float) -> Check:
    title = name if key == "all" else f"{name}[{key}]"
    evidence.caveats += validity.limit_caveats(evidence, title, rule, limit)
    return judge(evidence, title, rule, limit, rule.measure(evidence, key))


def _regressions(evidence: Evidence, run: Saved) -> Check:
    failing = judge_saved(evidence.study, run).failing
    if not len(failing):
        evidence.caveats.append(f"the run {run.folder} has no saved failures, so --regressions cannot fail")
    count, about = int(np.sum(failing)), f"of the {len(failing):,} failures saved in {run.folder}"
    reading = Reading(float(count), f"{count:,} {about} still fail", about)
    remedy = f"To see them, run: dfonnx replay {{model}} {run.folder}"
    return judge(evidence, "regressions", Rule(lambda *_: reading, remedy, False, "{:g}".format), 0, reading)


def _idle_options(settings: GateSettings, rules: Mapping[str, Rule]) -> Iterator[str]:
    if (
        settings.baseline is not None
        and not settings.checks
        and not any(rule.needs_baseline for rule in rules.values())
    ):
        yield "no check uses the --baseline: add --max-accuracy-drop or --min-agreement"
    for name, served in _SERVING.items():
        if getattr(settings, name) is not None and all(getattr(settings, each) is None for each in served):
            yield f"{flag(name)} has no effect without {' or '.join(map(flag, served))}"
