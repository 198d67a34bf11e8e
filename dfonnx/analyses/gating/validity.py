"""The one place that decides whether a gate's checks can be judged.

A broken candidate gives failed checks, which is exit 1. A broken baseline, and data or a budget that cannot support a
verdict, raise an error, which is exit 2. What only narrows the verdict is a caveat, which its sentence repeats.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from dfonnx.analyses.common.pairing import unread_outputs
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.readings import Rule, percent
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
FEW_IMAGES = 10
MUTANT_SAMPLE = 8


def require_answerable(study: Study[GateSettings], rules: Mapping[str, Rule]) -> None:
    """Refuse, before any work, the checks that this model and data cannot serve."""
    settings, task, data = study.settings, study.subject.task, study.data
    if data.unmatched:
        raise DataError(
            f"The model has no class for these labels of {data.name}: {some(data.unmatched, 12)}. Name the model's "
            "classes with --classes FILE, match or ignore these with --class-map FILE, or use --unlabelled."
        )
    for name, rule in rules.items():
        if rule.needs_baseline and settings.baseline is None:
            raise SettingsError(f"{flag(name)} needs a model to compare with. Add --baseline MODEL.")
        if rule.needs_reference and settings.reference is None:
            raise SettingsError(f"{flag(name)} needs labelled images like the training set's. Add --reference DATA.")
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
    task.require_gate()
    if data.uncut_labels > 1 and _label_count(study) == 1:
        cut = "--sample" if settings.sample and not settings.limit else "--limit"
        remedy = "Raise it." if cut == "--sample" else "Use --sample N, which spreads over the classes."
        raise DataError(
            f"{cut} leaves images of a single class of {data.name}, on which a model that always says that class "
            f"would pass. {remedy}"
        )
    _require_the_images(study)


def model_caveats(subjects: Sequence[Subject]) -> Iterator[str]:
    if unread := unread_outputs(subjects[0]):
        yield f"no check covers the output {some(repr(output.name) for output in unread)}"
    yield from (each.graph.fallback.words for each in subjects if each.graph and each.graph.fallback)


def as_check(fault: Fault) -> Check:
    at_least = fault.value < fault.limit
    return Check(fault.name, fault.value, fault.limit, False, at_least, None, None, "", fault.words, fault.remedy)


def require_a_query_a_seed(queries: int, seeds: int) -> None:
    if queries < seeds:
        raise SettingsError(
            f"--queries {queries:,} is fewer than the {seeds:,} images to fuzz, so most would pass untried. "
            f"Give at least {seeds:,}, or use fewer images with --sample."
        )


def data_caveats(evidence: Evidence) -> Iterator[str]:
    """Raises where too many images could not be read."""
    study, digests = evidence.study, evidence.digests
    if left_out := _require_the_images(study):
        yield f"{left_out:,} unreadable or missing images were left out"
    distinct = len(np.unique(digests))
    if distinct < len(digests):
        words = f"{len(digests) - distinct:,} of the {len(digests):,} images are duplicates"
        words += f", so the intervals count only the {distinct:,} distinct"
        if distinct < 0.9 * len(digests):
            yield words
        else:
            study.warn(f"{words}.")
    elif distinct < FEW_IMAGES:
        yield f"the data has only {distinct} image{'s' * (distinct > 1)}"
    if _label_count(study) == 1:
        yield "all the images have the same label"
    elif len(study.task.distinct(evidence.answers())) == 1:
        yield "all the images get the same answer"


def limit_caveats(evidence: Evidence, name: str, rule: Rule, limit: float) -> Iterator[str]:
    """Raises where a drop cannot fail because the baseline has nothing to lose."""
    if rule.extreme is None:
        return
    if limit <= 0 if rule.at_least else limit >= rule.extreme:
        hint = "" if rule.at_least else ": it is a fraction, so 1% is 0.01"
        yield f"the check {name} cannot fail with the limit {limit:g}{hint}"
    elif rule.metric and rule.needs_baseline and evidence.baseline:
        metric = evidence.study.task.metrics[rule.metric]
        before = metric.compute(evidence.outcomes.of(baseline=True).measured[rule.metric][0]) or 0.0
        words = f"the check {name} cannot fail, because the baseline's {metric.title} is only {percent(before)}"
        if before == 0 and not _picked_for_errors(evidence.study):
            raise ModelError(f"The baseline {evidence.baseline.name} is broken: {words}. Check it, and the labels.")
        if before <= limit:
            yield words


def require_sound_baseline(evidence: Evidence, findings: Sequence[Finding], rules: Mapping[str, Rule]) -> None:
    baseline = evidence.baseline
    if baseline is None:
        return
    faults = [*_faults(evidence, baseline, findings), *_label_faults(evidence, baseline, rules)]
    for fault in faults:
        raise ModelError(
            f"The baseline {baseline.name} is broken, so nothing can be judged against it: {fault.words}. "
            f"{fault.remedy or 'Mend it, or give another --baseline.'}"
        )


def candidate_faults(evidence: Evidence, findings: Sequence[Finding], rules: Mapping[str, Rule]) -> list[Fault]:
    """Ask after the checks have run, so that every pass which they made is seen."""
    subject = evidence.study.subject
    return [*_faults(evidence, subject, findings), *_label_faults(evidence, subject, rules)]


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


def _label_count(study: Study[GateSettings]) -> int:
    return len(study.task.distinct(study.labels.values[study.labels.known])) if study.labels else 0


def _picked_for_errors(study: Study[GateSettings]) -> bool:
    """Saved failures and ranked picks are answered wrongly by design."""
    return study.data.final_labels or (study.data.audit is not None and not study.data.audit.all())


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


def _label_faults(evidence: Evidence, subject: Subject, rules: Mapping[str, Rule]) -> Iterator[Fault]:
    """A model that does not fit the labels. Where no check reads them and no model fits them, they may be at fault."""
    is_baseline = subject is evidence.baseline
    fault = None if _picked_for_errors(evidence.study) else _misfit(evidence, is_baseline)
    if fault is None:
        return
    other_fits = evidence.baseline is not None and not _misfit(evidence, not is_baseline)
    if other_fits or any(rule.needs_labels for rule in rules.values()):
        yield fault
    elif not is_baseline:
        evidence.caveats.append(fault.words)


def _misfit(evidence: Evidence, baseline: bool) -> Fault | None:
    study, index = evidence.study, evidence.outcomes.index
    if not study.labels:
        return None
    responses = evidence.outcomes.of(baseline)
    usable = study.labels.known[index] & responses.finite
    if study.task.draws:
        return study.task.off_target({name: views[0][usable] for name, views in responses.measured.items()})
    return study.task.misfit(study.labels.values[index][usable], evidence.answers(baseline)[usable], study.names)
