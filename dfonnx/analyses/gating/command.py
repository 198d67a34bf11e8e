"""May this model ship?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dfonnx import runs
from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.failures import Saved, load_failures
from dfonnx.analyses.common.next_steps import Advice
from dfonnx.analyses.common.opening import AnyModel, open_study
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.comparison.breakdown import break_down
from dfonnx.analyses.comparison.noise import sample_size
from dfonnx.analyses.comparison.origin import Divergence
from dfonnx.analyses.gating import passing, validity
from dfonnx.analyses.gating.auditing import on_audit
from dfonnx.analyses.gating.checks import RULES
from dfonnx.analyses.gating.evidence import Evidence, judge_outputs
from dfonnx.analyses.gating.own import own_rules
from dfonnx.analyses.gating.readings import Limit, Reading, Rule
from dfonnx.analyses.gating.verdict import judge, reason
from dfonnx.analyses.health.exam import examine
from dfonnx.analyses.outputs.invariance import FEW, SAMPLE, SCENES, under_any_recipe
from dfonnx.analyses.replaying import judge_saved
from dfonnx.errors import ModelError
from dfonnx.results.base import Finding, NextStep
from dfonnx.results.shipping import Check, GateResult
from dfonnx.settings.commands import GateSettings
from dfonnx.settings.options import flag, pick

# Options that do nothing without another.
_SERVING = {"queries": "max_fuzz_rate", "min_sqnr": "baseline"}
_WHATEVER_THE_INPUT = ("training_mode", "random", "batch", "output_order")  # findings


def gate(model: AnyModel, data: Any, settings: GateSettings) -> GateResult:
    saved = [load_failures(run) for run in settings.regressions or ()]
    limits = [*_limits(settings), *own_rules(settings.checks), *map(_regressions, saved)]
    validity.require_limits(settings, limits)
    with open_study(
        "gate", model, data, settings, bounds="mild", baseline=settings.baseline, may_stay_open=True
    ) as opened:
        study, narrowed = on_audit(opened, limits)
        study.protect([run.folder for run in saved], [runs.JUNIT, runs.SUMMARY])
        validity.require_answerable(study, limits)
        invariance = under_any_recipe(study, partial(_on_sample, limits))
        study = invariance.study
        evidence = Evidence(study, limits)
        evidence.caveats += [*narrowed, *validity.caveats(evidence, limits)]
        findings = [each for subject in study.subjects for each in examine(study, subject, evidence.outcomes)]
        validity.require_sound_baseline(evidence, findings, limits)
        findings += evidence.output_findings
        readings = [(limit, limit.rule.measure(evidence, limit.key)) for limit in limits]
        checks = [judge(evidence, limit, reading) for limit, reading in readings]
        faults = [validity.as_check(each) for each in validity.candidate_faults(evidence, findings, limits)]
        passed = all(check.passed for check in (*checks, *faults))
        if not any(fault.name in _WHATEVER_THE_INPUT for fault in faults):
            invariance.require(passed)
        if study.doubt and not faults and any(limit.rule.reads_answers for limit in limits):
            passing.require_meaning(
                evidence, all(c.passed for c, each in zip(checks, limits, strict=True) if each.rule.reads_answers)
            )
        if passed:
            passing.require_evidence(evidence, readings)
        return _conclude(evidence, limits, checks, faults, findings)


def _conclude(
    evidence: Evidence, limits: Sequence[Limit], checks: list[Check], faults: list[Check], findings: list[Finding]
) -> GateResult:
    study, baseline = evidence.study, evidence.baseline
    broken = [limit for limit, check in zip(limits, checks, strict=True) if not check.passed]
    passed, origin = not (broken or faults), None
    if baseline and not passed:
        lost = any(limit.rule.needs_baseline for limit in broken)
        origin = Divergence(study, baseline, evidence.outcomes, sample_size(study.subject)).origin(findings, lost)
    breakdown = None if passed else break_down(study, evidence.outcomes)
    causes = [each.explanation for each in (breakdown, origin) if each and each.explanation]
    study.recorder.warnings += _idle_options(study.settings)
    return conclude(
        study,
        GateResult,
        passed=passed,
        reason=reason(checks, faults, evidence.caveats, causes),
        checks=[*checks, *faults],
        baseline=baseline.file if baseline else None,
        origin=origin,
        findings=findings,
        breakdown=breakdown,
        outputs=evidence.outputs.comparison.table() if evidence.outputs else [],
        measures=evidence.measures | {each.measure: check.value for each, check in zip(limits, checks, strict=True)},
        next_steps=_next_steps(Advice(study), broken, bool(faults)),
    )


def _next_steps(advice: Advice, broken: Sequence[Limit], has_faults: bool) -> list[NextStep]:
    steps = [limit.rule.advise(advice) for limit in broken]
    steps += [advice.find_the_cause()] if has_faults and advice.study.baseline else []
    if not (broken or has_faults):
        steps = [
            NextStep("Run this gate in CI on every export. The run folder's junit.xml and summary.md are for that.")
        ]
    return list({step.why: step for step in steps}.values())


def _on_sample(limits: Sequence[Limit], study: Study[GateSettings]) -> bool | None:
    """Whether the limits hold on a few images. None where the baseline does not work."""
    if study.baseline:
        outputs = judge_outputs(study.sampled(FEW), limits)
        if any(each.fails and each.kind not in (study.settings.allow or ()) for each in outputs.findings()):
            return False
        if outputs.comparison.is_same and all(limit.rule.needs_baseline for limit in limits):
            return True
    try:
        evidence = Evidence(study.sampled(SCENES if study.task.draws else SAMPLE), limits)
        validity.require_sound_baseline(evidence, [], limits)
        hold = [limit.holds(limit.rule.measure(evidence, limit.key).value) for limit in limits]
    except ModelError:  # fed so wrongly, the outputs may make no sense to the task
        return None
    if validity.candidate_faults(evidence, [], limits):
        return False if study.baseline else None
    return all(hold)


def _limits(settings: GateSettings) -> Iterator[Limit]:
    given = pick(settings, GateSettings)
    for name, rule in RULES.items():
        values = given[name] if isinstance(given[name], Mapping) else {"all": given[name]}
        yield from (Limit(name, key, rule, value) for key, value in values.items() if value is not None)


def _regressions(run: Saved) -> Limit:
    def measure(evidence: Evidence, _: str) -> Reading:
        failing = judge_saved(evidence.study, run).failing
        if not len(failing):
            evidence.caveats.append(f"the run {run.folder} has no saved failures, so --regressions cannot fail")
        count, about = int(np.sum(failing)), f"of the {len(failing):,} failures saved in {run.folder}"
        return Reading(float(count), f"{count:,} {about} still fail", about)

    def advise(advice: Advice) -> NextStep:
        return advice.replay("To see them", run.folder)

    return Limit("regressions", "all", Rule(measure, advise, False, "{:g}".format, None, reads_answers=False), 0)


def _idle_options(settings: GateSettings) -> Iterator[str]:
    for name, served in _SERVING.items():
        if getattr(settings, name) is not None and getattr(settings, served) is None:
            yield f"{flag(name)} has no effect without {flag(served)}."
