"""May this model ship?"""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dfonnx.commands.advice import Advice
from dfonnx.commands.compare.breakdown import break_down
from dfonnx.commands.compare.noise import sample_size
from dfonnx.commands.compare.origin import Divergence
from dfonnx.commands.compare.result import Origin, blamed
from dfonnx.commands.gate import defaults, validity, verdict
from dfonnx.commands.gate.evidence import Evidence, labelled_classes
from dfonnx.commands.gate.limits import Limit, limits_of
from dfonnx.commands.gate.options import GateSettings
from dfonnx.commands.gate.readings import read
from dfonnx.commands.gate.result import Check, GateResult
from dfonnx.commands.gate.validity import on_audit
from dfonnx.commands.gate.verdict import judge, reason
from dfonnx.commands.gate.weak_spots import heavy_losses, weaknesses
from dfonnx.commands.slices.groups import group_names
from dfonnx.commands.slices.leaks import without_seen
from dfonnx.commands.slices.result import Weaknesses
from dfonnx.errors import ModelError
from dfonnx.notes import Note, Weight
from dfonnx.runs import folders
from dfonnx.runs.result import Finding, NextStep
from dfonnx.runtime.executor import OutOfTime
from dfonnx.study.concluding import conclude
from dfonnx.study.failures import load_failures
from dfonnx.study.health.checking import examine
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.outputs.findings import OutputJudge
from dfonnx.study.outputs.invariance import FEW, SAMPLE, SCENES, under_any_recipe
from dfonnx.study.outputs.measuring import compare_outputs
from dfonnx.study.speed import ratios, slowness
from dfonnx.study.study import Study

BUDGET, LEAST_SECONDS = 5, 120.0  # for the diagnosis: so many times what the verdict took, or so long
_WHATEVER_THE_INPUT = ("training_mode", "random", "batch", "output_order")  # findings


def gate(model: AnyModel, data: Any, settings: GateSettings) -> GateResult:
    result = _at_one_size(model, data, settings)
    for size in settings.other_sizes or () if result.passed else ():
        other = _at_one_size(model, data, replace(settings, size=size, other_sizes=[], diagnose=False))
        at = f"{size[0]}x{size[1]}"
        result.checks += [
            replace(each, name=f"{each.name} at {at}", sentence=f"at {at} {each.sentence}") for each in other.checks
        ]
        if not other.passed:
            return replace(result, passed=False, reason=f"at {at} {other.reason}", next_steps=other.next_steps)
        result.reason = f"{result.reason.removesuffix('.')}, and at {at} too."
    return result


def _at_one_size(model: AnyModel, data: Any, settings: GateSettings) -> GateResult:
    saved = [load_failures(run) for run in settings.regressions or ()]
    given = limits_of(settings, saved)
    validity.require_limits(settings, given)
    with open_study(
        "gate", model, data, settings, bounds="mild", baseline=settings.baseline, may_stay_open=True
    ) as opened:
        study = on_audit(opened, given)
        group_names(study)  # it refuses an unknown column before any work is done
        study.protect([run.folder for run in saved], [folders.JUNIT, folders.SUMMARY])
        validity.require_answerable(study, given)
        invariance = under_any_recipe(study, partial(_on_sample, given))
        study, leaked = without_seen(invariance.study, settings.seen)
        if leaked:
            study.narrow(f"{len(leaked):,} copies of training images were left out")
        evidence = Evidence(study, given)
        chosen = _chosen(evidence)
        limits = [*given, *chosen]
        for caveat in validity.caveats(evidence, limits):
            study.narrow(caveat)
        findings = [each for subject in study.subjects for each in examine(study, subject, evidence.outcomes)]
        validity.require_sound_baseline(evidence, findings, limits)
        findings += [*evidence.output_findings(limits), *slowness(study, evidence.speed)]
        weak = weaknesses(evidence, leaked)
        findings += heavy_losses(weak)
        readings = [(limit, read(evidence, limit)) for limit in limits]
        checks = [judge(evidence, limit, reading) for limit, reading in readings]
        faults = [validity.as_check(each) for each in validity.candidate_faults(evidence, findings, limits)]
        passed = all(check.passed for check in (*checks, *faults))
        if not any(fault.name in _WHATEVER_THE_INPUT for fault in faults):
            invariance.require(passed)
        if study.doubt and not faults and any(limit.measure.reads_answers for limit in limits):
            verdict.require_meaning(
                evidence, all(c.passed for c, each in zip(checks, limits, strict=True) if each.measure.reads_answers)
            )
        if passed:
            verdict.require_evidence(evidence, readings)
        elif chosen and not faults and all(check.passed for check in checks[: len(given)]):
            defaults.require_clear(evidence, chosen)
        return _conclude(evidence, limits, checks, faults, findings, weak)


def _chosen(evidence: Evidence) -> list[Limit]:
    """Limits on speed and size alone say nothing of the answers, so they get the default ones too."""
    return [] if any(each.measure.reads_images for each in evidence.limits) else defaults.default_limits(evidence)


def _conclude(
    evidence: Evidence,
    limits: Sequence[Limit],
    checks: list[Check],
    faults: list[Check],
    findings: list[Note],
    weak: Weaknesses,
) -> GateResult:
    study, baseline = evidence.study, evidence.baseline
    broken = [limit for limit, check in zip(limits, checks, strict=True) if not check.passed]
    passed = not (broken or faults)
    breakdown = None if passed else break_down(study, evidence.outcomes)
    if study.settings.queries and not any(limit.of == "fuzz_rate" for limit in limits):
        study.warn("--queries has no effect without --max-fuzz-rate.")
    if study.settings.min_sqnr is not None and not baseline:
        study.warn("--min-sqnr has no effect without --baseline.")

    def concluded(origin: Origin | None) -> GateResult:
        causes = [each.explanation for each in (breakdown, origin) if each and each.explanation]
        return conclude(
            study,
            GateResult,
            maps_named=[(each.layer_index, each.channel) for part in weak.slices for each in part.maps]
            + blamed(origin),
            grouped=group_names(study),
            **vars(weak),
            passed=passed,
            speed=evidence.speed,
            reason=reason(checks, faults, study.recorder.said(Weight.CAVEAT), causes),
            checks=[*checks, *faults],
            baseline=baseline.file if baseline else None,
            origin=origin,
            findings=list(map(Finding.of, findings)),
            breakdown=breakdown,
            outputs=evidence.outputs.comparison.table() if evidence.outputs else [],
            measures=evidence.measures
            | ratios(evidence.speed)
            | {
                each.title.removeprefix("min_").removeprefix("max_"): check.value
                for each, check in zip(limits, checks, strict=True)
            },
            next_steps=_next_steps(Advice(study), broken, bool(faults)),
        )

    on_answers = [limit for limit in broken if limit.measure.reads_images]
    if not (baseline and (faults or on_answers) and study.settings.diagnose) or study.is_retrained:
        return concluded(None)
    if study.settings.on_verdict:
        study.settings.on_verdict(concluded(None))
    return concluded(_diagnose(evidence, findings, any(limit.needs_baseline for limit in on_answers)))


def _diagnose(evidence: Evidence, findings: list[Note], lost: bool) -> Origin | None:
    """Whatever goes wrong here, the verdict stands."""
    study = evidence.study
    assert study.baseline
    budget = max(LEAST_SECONDS, BUDGET * (time.perf_counter() - study.recorder.started))
    study.executor.deadline, remedy = time.monotonic() + budget, "The command compare looks for it without a limit."
    try:
        return Divergence(study, study.baseline, evidence.outcomes, sample_size(study.subject)).origin(findings, lost)
    except OutOfTime:
        study.warn(f"The cause was not found within {budget:.0f} seconds. {remedy}")
    except (Exception, KeyboardInterrupt) as cause:
        study.warn(f"The cause could not be looked for. {str(cause) or type(cause).__name__}")
    finally:
        study.executor.deadline = math.inf
    return None


def _next_steps(advice: Advice, broken: Sequence[Limit], has_faults: bool) -> list[NextStep]:
    study, steps = advice.study, [limit.advise(advice) for limit in broken]
    if has_faults and study.baseline:
        steps.append(advice.find_slices() if study.is_retrained else advice.find_the_cause())
    if not (broken or has_faults):
        steps = [
            NextStep("Run this gate in CI on every export. The run folder's junit.xml and summary.md are for that.")
        ]
    return list({step.why: step for step in steps}.values())


def _on_sample(given: Sequence[Limit], study: Study[GateSettings]) -> bool | None:
    """Whether the limits hold on a few images. None where the baseline does not work."""
    if study.baseline:
        few = study.sampled(FEW)
        outputs = OutputJudge(few, compare_outputs(few))
        measured = [each.name for each in study.subject.clues.outputs] if study.settings.metric else []
        findings = outputs.findings(labelled_classes(few, given), measured)
        if any(each.fails and each.kind not in (study.settings.allow or ()) for each in findings):
            return False
        if outputs.comparison.is_same and all(limit.needs_baseline for limit in given):
            return True
    try:
        evidence = Evidence(study.sampled(SCENES if study.task.draws else SAMPLE), given)
        limits = [*(each for each in given if each.measure.reads_images), *_chosen(evidence)]
        validity.require_sound_baseline(evidence, [], limits)
        hold = [limit.holds(read(evidence, limit).value) for limit in limits]
    except ModelError:  # fed so wrongly, the outputs may make no sense to the task
        return None
    if validity.candidate_faults(evidence, [], limits):
        return False if study.baseline else None
    return all(hold)
