"""The one place that decides whether a gate's checks can be judged.

A broken candidate gives failed checks, which is exit 1. A broken baseline, and data or a budget that cannot support a
verdict, raise an error, which is exit 2. What only narrows the verdict is a caveat, which its sentence repeats.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from dfonnx.analyses.common.study import Study
from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.misfit import misfit
from dfonnx.analyses.gating.readings import Fault, Rule, percent
from dfonnx.analyses.health.exam import spread
from dfonnx.errors import DataError, ModelError, SettingsError, some
from dfonnx.mutations.space import Space
from dfonnx.results.base import Finding
from dfonnx.runtime.pipeline import Lane
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.units import Record, Unit
from dfonnx.settings.commands import GateSettings
from dfonnx.settings.options import flag
from dfonnx.tasks.metrics.intervals import wilson
from dfonnx.tasks.task import finite

MOST_TIED = 0.2  # healthy int8 models tie on a few percent of their inputs
FEW_IMAGES = 10
MUTANT_SAMPLE = 8


def require_answerable(study: Study[GateSettings], rules: Mapping[str, Rule]) -> None:
    """Refuse, before any work, the checks that this model and data cannot serve."""
    settings, task, data = study.settings, study.subject.task, study.data
    if not task.classes and not settings.tolerance:
        raise SettingsError(
            f"A gate for a {task.kind} task needs --tolerance: how far may an output move? Or set --task."
        )
    for name, rule in rules.items():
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
    if data.uncut_labels > 1 and _label_count(study) == 1:
        cut = "--sample" if settings.sample and not settings.limit else "--limit"
        remedy = "Raise it." if cut == "--sample" else "Use --sample N, which spreads over the classes."
        raise DataError(
            f"{cut} leaves images of a single class of {data.name}, on which a model that always says that class "
            f"would pass. {remedy}"
        )
    _require_the_images(study)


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
            study.warnings.append(f"{words}.")
    elif distinct < FEW_IMAGES:
        yield f"the data has only {distinct} image{'s' * (distinct > 1)}"
    if _label_count(study) == 1:
        yield "all the images have the same label"
    elif (
        study.task.classes
        and not study.labels
        and (evidence.outcomes["answer"] == evidence.outcomes["answer"][0]).all()
    ):
        yield "all the images get the same answer"


def limit_caveats(name: str, rule: Rule, limit: float) -> Iterator[str]:
    if (limit <= 0) if rule.at_least else (rule.extreme is not None and limit >= rule.extreme):
        hint = "" if rule.at_least else ": it is a fraction, so 1% is 0.01"
        yield f"{name} cannot fail with the limit {limit:g}{hint}"


def require_sound_baseline(evidence: Evidence, findings: Sequence[Finding], rules: Mapping[str, Rule]) -> None:
    baseline = evidence.baseline
    if baseline is None:
        return
    faults = [*_faults(evidence, baseline, findings), *_label_faults(evidence, baseline, rules)]
    for fault in faults:
        raise ModelError(
            f"The baseline {baseline.model.name} is broken, so nothing can be judged against it: {fault.words}. "
            f"{fault.remedy or 'Mend it, or give another --baseline.'}"
        )


def candidate_faults(evidence: Evidence, findings: Sequence[Finding], rules: Mapping[str, Rule]) -> list[Fault]:
    """Ask after the checks have run, so that every pass which they made is seen."""
    subject = evidence.study.subject
    return [*_faults(evidence, subject, findings), *_label_faults(evidence, subject, rules)]


def _require_the_images(study: Study[GateSettings]) -> int:
    """How many are left out."""
    data = study.data
    count = len(data.skipped) + len(data.missing)
    if count <= study.settings.allow_skipped:
        return count
    causes = [f"{len(data.missing):,} rows of {data.label_source} have no image, such as {some(data.missing, 2)}"]
    causes = causes if data.missing else []
    if data.skipped:
        index, reason = min(data.skipped.items())
        causes.append(f"{len(data.skipped):,} images of {data.name} cannot be read, such as {data.id(index)}: {reason}")
    raise DataError(f"{', and '.join(causes)}. Mend them, or allow that with --allow-skipped {count}.")


def _label_count(study: Study[GateSettings]) -> int:
    if not study.labels or not study.subject.task.classes:
        return 0
    return len(np.unique(study.labels.values[study.labels.known], axis=0))


def _faults(evidence: Evidence, subject: Subject, findings: Sequence[Finding]) -> Iterator[Fault]:
    study, is_baseline = evidence.study, subject is evidence.baseline
    broken = sum(study.pipeline.non_finite[station] for station in subject.stations) or _non_finite_mutants(
        evidence, subject
    )
    if broken:
        clean = int((~evidence.column("base_finite" if is_baseline else "finite")).sum())
        where = f"{clean:,} of {len(evidence.digests):,} clean images" if clean else f"{broken:,} mutants"
        remedy = "Look in the model for weights that are NaN, a division by zero or the log of zero."
        yield Fault("non_finite_outputs", clean or broken, 0, f"the outputs hold NaN or infinity on {where}", remedy)
    for finding in findings:
        if finding.fails and (finding.model == "baseline") == is_baseline:
            if finding.kind in (evidence.settings.allow or ()):
                evidence.caveats.append(f"the {finding.model}'s finding {finding.kind} is allowed")
            else:
                effect, _, remedy = finding.message.partition(". ")
                yield Fault(finding.kind, 1, 0, effect[0].lower() + effect[1:], remedy)
    tied = evidence.outcomes.get("base_tied" if is_baseline else "tied")
    constant = any(each.kind == "constant" and (each.model == "baseline") == is_baseline for each in findings)
    if tied is not None and not constant and wilson(tied.mean(), len(tied))[0] > MOST_TIED:
        words = f"the top score is tied on {percent(tied.mean())} of the images, so the classes' order picks the answer"
        remedy = "The scores are clipped or too coarse. Widen the output's quantizer, or leave the output in float."
        yield Fault("tied_scores", float(tied.mean()), MOST_TIED, words, remedy)


def _non_finite_mutants(evidence: Evidence, subject: Subject) -> int:
    """A few mutants, for a model that no check has given any. Like the health checks' probes, they are not counted."""
    study, passes = evidence.study, evidence.study.pipeline.passes
    indices = spread(evidence.outcomes["index"], MUTANT_SAMPLE)
    record = study.pipeline.run(partial(_finite_mutants, study.space), [Lane(subject.station(), study.data)], indices)
    study.pipeline.passes = passes
    return int((~record["finite"]).sum())


def _finite_mutants(space: Space, unit: Unit) -> Record:
    return {"finite": finite(unit.engine.observe(unit.pixels, [space.random(unit.indices)]).outputs[0])}


def _label_faults(evidence: Evidence, subject: Subject, rules: Mapping[str, Rule]) -> Iterator[Fault]:
    """A model that does not fit the labels. Where no check reads them and no model fits them, they may be at fault."""
    study, is_baseline = evidence.study, subject is evidence.baseline
    # Saved failures and selections were picked for being answered wrongly.
    if not study.labels or _label_count(study) == 1 or study.data.final_labels or study.data.audit is not None:
        return
    fault = misfit(evidence, "base_answer" if is_baseline else "answer")
    if fault is None:
        return
    other_fits = evidence.baseline is not None and not misfit(evidence, "answer" if is_baseline else "base_answer")
    if other_fits or any(rule.needs_labels for rule in rules.values()):
        yield fault
    elif not is_baseline:
        evidence.caveats.append(fault.words)
