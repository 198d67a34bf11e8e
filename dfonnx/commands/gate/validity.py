"""The one place that decides whether a gate's checks can be judged.

A broken candidate gives failed checks, which is exit 1. A broken baseline, and data or a budget that cannot support a
verdict, raise an error, which is exit 2. What only narrows the verdict is a caveat, which its sentence repeats.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dfonnx import notes
from dfonnx.commands.gate.evidence import Evidence
from dfonnx.commands.gate.limits import Limit, percent
from dfonnx.commands.gate.options import GateSettings
from dfonnx.commands.gate.result import Check
from dfonnx.commands.slices.operating import ranks_well
from dfonnx.errors import DataError, ModelError, SettingsError, some
from dfonnx.measures.intervals import wilson
from dfonnx.measures.metric import Measurement
from dfonnx.measures.table import METRIC, names_for, serves, title_of
from dfonnx.measures.tally import Tally, metric_of
from dfonnx.mutations.space import Space
from dfonnx.notes import Note
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.study.health.exam import spread
from dfonnx.study.pairing import unread_outputs
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import Labelled, finds_nothing
from dfonnx.tasks.classes.classifier import as_classifier
from dfonnx.tasks.task import Task
from dfonnx.tasks.tolerant import unset_tolerance

MOST_TIED = 0.2  # healthy int8 models tie on a few percent of their inputs
MUTANT_SAMPLE = 8


def require_limits(settings: GateSettings, limits: Sequence[Limit]) -> None:
    """Refuse what the options alone show to be no gate."""
    if not limits and settings.baseline is None:
        raise SettingsError(
            "The gate has no thresholds and no baseline. Add --baseline MODEL, or a limit such as --min-accuracy 0.9."
        )
    for limit in limits:
        option = limit.option
        if limit.needs_baseline and settings.baseline is None:
            raise SettingsError(f"{option} needs a model to compare with. Add --baseline MODEL.")
        if limit.of == "worst_group_accuracy" and not settings.group_by:
            raise SettingsError(f"{option} needs groups. Add --group-by COLUMN, or --group-by folder.")
        if limit.measure.needs_reference and settings.reference is None:
            raise SettingsError(f"{option} needs labelled images like the training set's. Add --reference DATA.")
        if not limit.at_least and limit.measure.is_share and limit.value == limit.measure.most:
            raise SettingsError(f"{option} 1 cannot fail: a limit is a fraction, so 1 is 100%. For 1%, give 0.01.")


def require_answerable(study: Study[GateSettings], limits: Sequence[Limit]) -> None:
    """Refuse, before any work, the checks that this model and data cannot serve."""
    task, data = study.task, study.data
    if unmatched := study.recorder.unmatched:
        raise DataError(
            f"The model has no class for these labels of {data.name}: {some(unmatched, 12)}. Name the model's "
            "classes with --classes FILE, match or ignore these with --class-map FILE, or use --unlabelled."
        )
    for limit in limits:
        if study.doubt and limit.measure.reads_answers and not limit.needs_baseline and not limit.measure.needs_labels:
            raise SettingsError(f"{limit.option} depends on what the outputs mean. {study.doubt}")
        if limit.measure.needs_classes:
            as_classifier(task, limit.option)
        _require_the_measure(task, limit)
        if limit.measure.needs_labels and not study.labels:
            raise DataError(f"{limit.option} needs labels, and {data.name} has none that fit. Add --labels FILE.")
        if limit.measure.needs_labels and study.labels and not study.labels.known.all():
            bare = [data.id(index) for index in np.flatnonzero(~study.labels.known).tolist()]
            raise DataError(
                f"{limit.option} needs a label for every image, and {some(bare)} have none. Label or remove them."
            )
    if unset_tolerance(task) and any(
        (each.measure.needs_labels and each.measure.reads_answers) or each.name == "regressions" for each in limits
    ):
        raise SettingsError(f"The verdict depends on what counts as a right answer. {unset_tolerance(task)}")
    _require_the_images(study)


def _require_the_measure(task: Task, limit: Limit) -> None:
    measure, usual = limit.measure, names_for(task, METRIC)
    if measure.part and measure.part != task.labelled_part:
        raise SettingsError(
            f"{limit.option} needs a detector and labels that both have the same {measure.part}. Check them."
        )
    if not serves(measure, limit.of, task):
        raise SettingsError(
            f"{limit.option} does not apply to the {task.kind} task, which has {some(map(title_of, usual))}. Drop it, "
            f"or set --task{f' {measure.tasks[0]}' if measure.tasks else ''}, and for a detector --decoder."
        )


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
        if limit.at_least and limit.measure.most and limit.value <= 0:
            yield f"the check {limit.title} cannot fail with the limit 0"


def as_check(fault: Note) -> Check:
    at_least = fault.value < fault.limit
    return Check(fault.kind, fault.value, fault.limit, False, at_least, None, None, "", fault.words, fault.remedy)


def require_sound_baseline(evidence: Evidence, findings: Sequence[Note], limits: Sequence[Limit]) -> None:
    baseline = evidence.baseline
    if baseline is None:
        return
    faults = [*_faults(evidence, baseline, findings), *_label_faults(evidence, baseline, limits)]
    for fault in faults:
        raise ModelError(
            f"The baseline {baseline.name} is broken, so nothing can be judged against it: {fault.words}. "
            f"{fault.remedy or 'Mend it, or give another --baseline.'}"
        )


def candidate_faults(evidence: Evidence, findings: Sequence[Note], limits: Sequence[Limit]) -> list[Note]:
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


def _faults(evidence: Evidence, subject: Subject, findings: Sequence[Note]) -> Iterator[Note]:
    is_baseline = subject is evidence.baseline
    responses = evidence.outcomes.of(is_baseline)
    remedy = "Look in the model for weights that are NaN, a division by zero or the log of zero."
    broken = evidence.study.executor.non_finite[subject.key] or _non_finite_mutants(evidence, subject)
    stops = subject.feed.probes is not None and any(each.kind == "empty_input" for each in findings)  # and says why
    if broken and not (stops and "empty_input" not in (evidence.settings.allow or ()) and not is_baseline):
        clean = int((~responses.finite).sum())
        where = f"{clean:,} of {len(evidence.digests):,} clean images" if clean else f"{broken:,} mutants"
        yield notes.fault(
            "non_finite_outputs", clean or broken, 0, f"the outputs hold NaN or infinity on {where}", remedy
        )
    if not broken and (fault := finds_nothing(subject.task, responses.counts)):
        yield fault if is_baseline or not evidence.baseline else replace(fault, remedy="")
    for output in unread_outputs(subject):
        if not broken and not any(np.isfinite(sample).all() for sample in subject.clues.samples[output.name]):
            yield notes.fault("non_finite_outputs", 1, 0, f"the output '{output.name}' holds NaN or infinity", remedy)
    for finding in findings:
        if finding.fails and (finding.model == "baseline") == is_baseline:
            if finding.kind in (evidence.settings.allow or ()):
                evidence.study.narrow(f"the {finding.model}'s finding {finding.kind} is allowed")
            else:
                yield finding
    tied = responses.tied
    constant = any(each.kind == "constant" and (each.model == "baseline") == is_baseline for each in findings)
    if not constant and wilson(tied.mean(), len(tied))[0] > MOST_TIED:
        words = f"the top score is tied on {percent(tied.mean())} of the images, so the classes' order picks the answer"
        remedy = "The scores are clipped or too coarse. Widen the output's quantizer, or leave the output in float."
        yield notes.fault("tied_scores", float(tied.mean()), MOST_TIED, words, remedy)


def _non_finite_mutants(evidence: Evidence, subject: Subject) -> int:
    """A few mutants, for a model that no check has given any. Like the health checks' probes, they are not counted."""
    if subject.is_recorded or subject.feed.probes is not None:
        return 0
    study, indices = evidence.study, spread(evidence.outcomes.index, MUTANT_SAMPLE)
    sources = {MODEL: Source(subject.untouched, study.data)}
    return int((~study.executor.run(partial(_finite_mutants, study.space), sources, indices, counted=False)).sum())


def _finite_mutants(space: Space, batch: Batch) -> np.ndarray:
    return batch.model.predict(space.random(batch.indices)).finite


def _label_faults(evidence: Evidence, subject: Subject, limits: Sequence[Limit]) -> Iterator[Note]:
    """A model that does not fit the labels. Where no check reads them and no model fits them, they may be at fault."""
    is_baseline = subject is evidence.baseline
    fault = None if evidence.is_picked_for_errors else _misfit(evidence, is_baseline)
    if fault is None or (
        fault.kind == "chance_accuracy" and ranks_well(evidence.study, evidence.outcomes, is_baseline)
    ):
        return
    other_fits = evidence.baseline is not None and not _misfit(evidence, not is_baseline)
    if other_fits or any(limit.measure.needs_labels for limit in limits):
        yield fault
    elif not is_baseline:
        raise DataError(
            f"No check reads the labels of {evidence.study.data.name}, but they show that something is wrong: "
            f"{fault.words}. {fault.remedy} If the labels are not this model's, add --unlabelled."
        )


def _misfit(evidence: Evidence, baseline: bool) -> Note | None:
    study, index = evidence.study, evidence.outcomes.index
    if not (study.labels and isinstance(study.task, Labelled)):
        return None
    responses = evidence.outcomes.of(baseline)
    usable = study.labels.known[index] & responses.finite
    measured = {
        name: Measurement(metric_of(study.task, name), views[0][usable]) for name, views in responses.measured.items()
    }
    figures = Tally(len(index), int(usable.sum()), measured=measured).figures
    return study.task.misfit(
        study.labels.values[index][usable], evidence.answers(baseline)[usable], study.names, figures
    )


def on_audit(study: Study[GateSettings], limits: Sequence[Limit]) -> Study[GateSettings]:
    """Where a check reads a selection's labels, only its audit counts: the ranked picks are wrong by design."""
    audit = study.data.audit
    if audit is None or audit.all() or not study.labels or not any(limit.measure.needs_labels for limit in limits):
        return study
    if not audit.any():
        study.narrow("select picked these images for being hard, so they say little about the others")
        return study
    rows = np.flatnonzero(audit)
    study.narrow(f"only the {len(rows):,} random picks of the selection's audit are judged, of {len(audit):,} images")
    return study.on_rows(rows)
