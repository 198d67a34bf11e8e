"""The one place that decides whether a gate's checks can be judged.

A broken candidate gives failed checks, which is exit 1. A broken baseline, and data or a budget that cannot support a
verdict, raise an error, which is exit 2. What only narrows the verdict is a caveat, which its sentence repeats.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from dfonnx.analyses.common.pairing import unread_outputs
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.readings import Limit, percent
from dfonnx.analyses.health.exam import spread
from dfonnx.errors import DataError, ModelError, SettingsError, some
from dfonnx.mutations.space import Space
from dfonnx.results.base import Finding
from dfonnx.results.shipping import Check
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.settings.commands import GateSettings
from dfonnx.settings.options import flag
from dfonnx.tasks.metrics.intervals import wilson
from dfonnx.tasks.misfit import Fault

MOST_TIED = 0.2  # healthy int8 models tie on a few percent of their inputs
MUTANT_SAMPLE = 8


def require_limits(settings: GateSettings, limits: Sequence[Limit]) -> None:
    """Refuse what the options alone show to be no gate."""
    if not limits:
        raise SettingsError("The gate has no thresholds. Give one such as --min-accuracy 0.9, or set it under [gate].")
    for limit in limits:
        rule, option = limit.rule, flag(limit.name)
        if rule.needs_baseline and settings.baseline is None:
            raise SettingsError(f"{option} needs a model to compare with. Add --baseline MODEL.")
        if rule.needs_reference and settings.reference is None:
            raise SettingsError(f"{option} needs labelled images like the training set's. Add --reference DATA.")
        if not rule.at_least and limit.value == rule.extreme:
            raise SettingsError(f"{option} 1 cannot fail: a limit is a fraction, so 1 is 100%. For 1%, give 0.01.")


def require_answerable(study: Study[GateSettings], limits: Sequence[Limit]) -> None:
    """Refuse, before any work, the checks that this model and data cannot serve."""
    task, data = study.task, study.data
    if data.unmatched:
        raise DataError(
            f"The model has no class for these labels of {data.name}: {some(data.unmatched, 12)}. Name the model's "
            "classes with --classes FILE, match or ignore these with --class-map FILE, or use --unlabelled."
        )
    for name, rule in ((each.name, each.rule) for each in limits):
        if study.doubt and rule.reads_answers and not rule.needs_baseline and not rule.needs_labels:
            raise SettingsError(f"{flag(name)} depends on what the outputs mean. {study.doubt}")
        if rule.needs_classes:
            task.as_classifier(flag(name))
        if rule.likeness and rule.likeness not in task.likenesses:
            raise SettingsError(
                f"{flag(name)} compares embeddings, and this is the {task.kind} task. Drop it, or set --task embedding."
            )
        if rule.metric and rule.metric not in task.metrics:
            remedy = "Drop it, or set --task, and for a detector --decoder."
            measured = some(metric.title for metric in task.metrics.values())
            raise SettingsError(f"{flag(name)} does not apply to the {task.kind} task, which has {measured}. {remedy}")
        if rule.needs_labels and not study.labels:
            raise DataError(f"{flag(name)} needs labels, and {data.name} has none that fit. Add --labels FILE.")
        if rule.needs_labels and study.labels and not study.labels.known.all():
            bare = [data.id(index) for index in np.flatnonzero(~study.labels.known).tolist()]
            raise DataError(
                f"{flag(name)} needs a label for every image, and {some(bare)} have none. Label or remove them."
            )
    if task.unset() and any(each.rule.needs_labels or each.name == "regressions" for each in limits):
        raise SettingsError(f"The verdict depends on what counts as a right answer. {task.unset()}")
    _require_the_images(study)


def caveats(evidence: Evidence, limits: Sequence[Limit]) -> Iterator[str]:
    """Raises where too many images could not be read."""
    study = evidence.study
    if left_out := _require_the_images(study):
        yield f"{left_out:,} unreadable or missing images were left out"
    compared = [each.output for each in evidence.outputs.comparison.outputs] if evidence.outputs else []
    if unread := [output for output in unread_outputs(study.subject) if output not in compared]:
        yield f"no check covers the output {some(repr(output.name) for output in unread)}"
    yield from (each.graph.fallback.words for each in study.subjects if each.graph and each.graph.fallback)
    for limit in limits:
        if limit.rule.at_least and limit.rule.extreme and limit.value <= 0:
            yield f"the check {limit.title} cannot fail with the limit 0"


def as_check(fault: Fault) -> Check:
    at_least = fault.value < fault.limit
    return Check(fault.name, fault.value, fault.limit, False, at_least, None, None, "", fault.words, fault.remedy)


def require_a_query_a_seed(queries: int, seeds: int) -> None:
    if queries < seeds:
        raise SettingsError(
            f"--queries {queries:,} is fewer than the {seeds:,} images to fuzz, so most would pass untried. "
            f"Give at least {seeds:,}, or use fewer images with --sample."
        )


def require_sound_baseline(evidence: Evidence, findings: Sequence[Finding], limits: Sequence[Limit]) -> None:
    baseline = evidence.baseline
    if baseline is None:
        return
    faults = [*_faults(evidence, baseline, findings), *_label_faults(evidence, baseline, limits)]
    for fault in faults:
        raise ModelError(
            f"The baseline {baseline.name} is broken, so nothing can be judged against it: {fault.words}. "
            f"{fault.remedy or 'Mend it, or give another --baseline.'}"
        )


def candidate_faults(evidence: Evidence, findings: Sequence[Finding], limits: Sequence[Limit]) -> list[Fault]:
    """Ask after the checks have run, so that every pass which they made is seen."""
    subject = evidence.study.subject
    return [*_faults(evidence, subject, findings), *_label_faults(evidence, subject, limits)]


def _require_the_images(study: Study[GateSettings]) -> int:
    """How many are left out."""
    data, skipped = study.data, study.executor.skipped(study.data)
    count = len(skipped) + len(data.missing)
    if count <= study.settings.allow_skipped:
        return count
    causes = [f"{len(data.missing):,} rows of {data.label_source} have no image, such as {some(data.missing, 2)}"]
    causes = causes if data.missing else []
    if skipped:
        index, reason = min(skipped.items())
        causes.append(f"{len(skipped):,} images of {data.name} cannot be read, such as {data.id(index)}: {reason}")
    raise DataError(f"{', and '.join(causes)}. Mend them, or allow that with --allow-skipped {count}.")


def _faults(evidence: Evidence, subject: Subject, findings: Sequence[Finding]) -> Iterator[Fault]:
    is_baseline = subject is evidence.baseline
    responses = evidence.outcomes.of(is_baseline)
    remedy = "Look in the model for weights that are NaN, a division by zero or the log of zero."
    if broken := evidence.study.executor.non_finite[subject.key] or _non_finite_mutants(evidence, subject):
        clean = int((~responses.finite).sum())
        where = f"{clean:,} of {len(evidence.digests):,} clean images" if clean else f"{broken:,} mutants"
        yield Fault("non_finite_outputs", clean or broken, 0, f"the outputs hold NaN or infinity on {where}", remedy)
    if not broken and (fault := subject.task.barren(responses.votes)):
        yield fault
    for output in unread_outputs(subject):
        if not broken and not any(np.isfinite(sample).all() for sample in subject.clues.samples[output.name]):
            yield Fault("non_finite_outputs", 1, 0, f"the output '{output.name}' holds NaN or infinity", remedy)
    for finding in findings:
        if finding.fails and (finding.model == "baseline") == is_baseline:
            if finding.kind in (evidence.settings.allow or ()):
                evidence.caveats.append(f"the {finding.model}'s finding {finding.kind} is allowed")
            else:
                effect, _, remedy = finding.message.partition(". ")
                yield Fault(finding.kind, 1, 0, effect[0].lower() + effect[1:], remedy)
    tied = responses.tied
    constant = any(each.kind == "constant" and (each.model == "baseline") == is_baseline for each in findings)
    if not constant and wilson(tied.mean(), len(tied))[0] > MOST_TIED:
        words = f"the top score is tied on {percent(tied.mean())} of the images, so the classes' order picks the answer"
        remedy = "The scores are clipped or too coarse. Widen the output's quantizer, or leave the output in float."
        yield Fault("tied_scores", float(tied.mean()), MOST_TIED, words, remedy)


def _non_finite_mutants(evidence: Evidence, subject: Subject) -> int:
    """A few mutants, for a model that no check has given any. Like the health checks' probes, they are not counted."""
    study, indices = evidence.study, spread(evidence.outcomes.index, MUTANT_SAMPLE)
    sources = {MODEL: Source(subject.untouched, study.data)}
    return int((~study.executor.run(partial(_finite_mutants, study.space), sources, indices, counted=False)).sum())


def _finite_mutants(space: Space, batch: Batch) -> np.ndarray:
    return batch.model.predict(space.random(batch.indices)).finite


def _label_faults(evidence: Evidence, subject: Subject, limits: Sequence[Limit]) -> Iterator[Fault]:
    """A model that does not fit the labels. Where no check reads them and no model fits them, they may be at fault."""
    is_baseline = subject is evidence.baseline
    fault = None if evidence.is_picked_for_errors else _misfit(evidence, is_baseline)
    if fault is None:
        return
    other_fits = evidence.baseline is not None and not _misfit(evidence, not is_baseline)
    if other_fits or any(limit.rule.needs_labels for limit in limits):
        yield fault
    elif not is_baseline:
        raise DataError(
            f"No check reads the labels of {evidence.study.data.name}, but they show that something is wrong: "
            f"{fault.words}. {fault.remedy} If the labels are not this model's, add --unlabelled."
        )


def _misfit(evidence: Evidence, baseline: bool) -> Fault | None:
    study, index = evidence.study, evidence.outcomes.index
    if not study.labels:
        return None
    responses = evidence.outcomes.of(baseline)
    usable = study.labels.known[index] & responses.finite
    if study.task.draws:
        return study.task.off_target({name: views[0][usable] for name, views in responses.measured.items()})
    return study.task.misfit(study.labels.values[index][usable], evidence.answers(baseline)[usable], study.names)
