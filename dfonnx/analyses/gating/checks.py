"""The table of a gate's checks. Each is named for its option, and measures one thing."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

import numpy as np

from dfonnx.analyses.common.afterwards import draw_an_audit
from dfonnx.analyses.common.next_steps import Advice
from dfonnx.analyses.common.outcomes import likeness
from dfonnx.analyses.common.profile import Profile
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.drifting.assessment import Assessment
from dfonnx.analyses.drifting.auditing import best_estimate
from dfonnx.analyses.drifting.opinions import gather_opinions
from dfonnx.analyses.fuzzing.search import Search
from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.readings import Reading, Rule, fall, level, percent, points, worst
from dfonnx.analyses.gating.validity import require_a_query_a_seed
from dfonnx.analyses.scanning.vulnerability import measure_vulnerability
from dfonnx.data.labels import find_names
from dfonnx.errors import DataError, SettingsError, suggest
from dfonnx.results.base import NextStep, Rate
from dfonnx.settings.commands import FuzzSettings, GateSettings
from dfonnx.settings.options import flag, pick
from dfonnx.settings.shared import Settings
from dfonnx.tasks.classifier import Classifier
from dfonnx.tasks.metrics.accuracy import drop_of, share_of
from dfonnx.tasks.metrics.neighbours import FEWEST_FOR_OVERLAP, NEIGHBOURS
from dfonnx.tasks.wording import class_title

_COMPARE = Advice.find_the_cause


def _select(advice: Advice) -> NextStep:
    return advice.on_data("To see the images that it gets wrong", "select")


def _drift(advice: Advice) -> NextStep:
    return advice.with_reference("To see what changed", "drift")


def _fuzz(advice: Advice) -> NextStep:
    return advice.on_data("To see the changes that break it", "fuzz")


def _scan(advice: Advice) -> NextStep:
    if not advice.study.subject.layers:
        return _fuzz(advice)
    return advice.on_data("To see which changes hurt it, and where", "scan", bounds=advice.study.space.bounds)


def _add_images(advice: Advice) -> NextStep:
    return NextStep(f"Add test images that are unlike those in {advice.study.data.name}.")


def _floor(name: str, evidence: Evidence, _: str) -> Reading:
    metric = evidence.study.task.metrics[name]
    return level(metric.estimate(evidence.outcomes.candidate.measured[name][0], evidence.digests), metric.title)


def _drop(name: str, evidence: Evidence, _: str) -> Reading:
    metric = evidence.study.task.metrics[name]
    before, after = (evidence.outcomes.of(baseline).measured[name][0] for baseline in (True, False))
    return fall(metric.drop(before, after, evidence.digests), metric.compute(before) or 0.0, metric.title)


def _estimated_accuracy(evidence: Evidence, _: str) -> Reading:
    study, option = evidence.study, flag("min_estimated_accuracy")
    if not evidence.outcomes.candidate.finite.all():
        return level(None, "the estimated accuracy")
    found = Assessment(Profile(study))
    if found.lacks_estimate:
        raise SettingsError(f"{option} cannot be judged, because {found.lacks_estimate}.")
    opinions = gather_opinions(study, found.judge)
    estimate = best_estimate(found, opinions)
    assert estimate and opinions.verdicts
    if (
        not estimate.audited
        and estimate.value >= (study.settings.min_estimated_accuracy or 0)
        and (doubt := _doubt(found))
    ):
        if (opinions.verdicts.right < 0).any() or study.data.audit is not None:
            _ask_for_an_audit(study, f"{option} cannot pass on an estimate alone, because {doubt}")
        return level(share_of(opinions.verdicts.right > 0, evidence.digests), "by the labels, the accuracy")
    span = f"{percent(estimate.low)} to {percent(estimate.high)}"
    basis = f"from {estimate.audited:,} labels ({span})" if estimate.audited else f"without labels (likely {span})"
    evidence.caveats.append(f"the verdict rests on an estimate of the accuracy {basis}")
    rate = Rate(estimate.value, estimate.low, estimate.high, len(evidence.digests))
    words = f"the accuracy is estimated at {percent(estimate.value)}"
    return Reading(rate.value, words, f"an estimate {basis}", rate, is_estimate=True)


def _doubt(found: Assessment) -> str | None:
    """Why an estimate without labels may be too high. Under drift the model can be sure and wrong, as in a mirror."""
    if found.drifted:
        return "the images have drifted from the reference"
    return found.doubt_of_estimate or ("the images are too few to show that nothing drifted" if found.is_thin else None)


def _ask_for_an_audit(study: Study[GateSettings], why: str) -> None:
    step = draw_an_audit(Advice(study), "To draw them")
    words = f"{why}. Label an audit of some random images, and give its selected.csv as --labels."
    if step.command:
        raise DataError(f"{words} To draw them, run:", [shlex.join(step.command)])
    raise DataError(f"{words} {step}")


def _mutated_accuracy(evidence: Evidence, operator: str) -> Reading:
    rows = evidence.outcomes.candidate.measured["accuracy"][evidence.view(operator)]
    estimate = evidence.study.task.metrics["accuracy"].estimate(rows, evidence.digests)
    return level(estimate, f"accuracy on {_mutants(operator)}")


def _flip_rate(evidence: Evidence, operator: str) -> Reading:
    flipped = evidence.outcomes.candidate.flipped[evidence.view(operator)]
    return level(share_of(flipped, evidence.digests), f"the share of {_mutants(operator)} that change the answer")


def _agreement(evidence: Evidence, _: str) -> Reading:
    assert evidence.outcomes.comparison
    metric = evidence.study.task.agreement
    estimate = metric.estimate(evidence.outcomes.comparison.agreement[0], evidence.digests)
    return level(estimate, "agreement with the baseline" + f" ({metric.title})" * (metric.title != "accuracy"))


def _cosine(evidence: Evidence, _: str) -> Reading:
    estimate = likeness(evidence.study, evidence.outcomes, "cosine")
    assert estimate
    words = f"the first percentile of the cosine with the baseline is {estimate.rate.value:.4g}"
    return Reading(estimate.rate.value, words, "", estimate.rate, estimate.interval_at)


def _neighbour_overlap(evidence: Evidence, _: str) -> Reading:
    estimate = likeness(evidence.study, evidence.outcomes, "neighbour_overlap")
    if estimate is None:
        raise DataError(
            f"--min-neighbour-overlap compares each image's {NEIGHBOURS} nearest neighbours, so it needs at least "
            f"{FEWEST_FOR_OVERLAP} distinct images. Add more to {evidence.study.data.name}."
        )
    return level(estimate, "the overlap of nearest neighbours with the baseline's")


def _class_accuracy(evidence: Evidence, _: str) -> Reading:
    return _by_class(evidence, _classifier(evidence).groups(evidence.truth), "accuracy on")


def _recall(evidence: Evidence, name: str) -> Reading:
    members = _classifier(evidence).members(evidence.truth if name == "all" else evidence.labels)
    groups = [(number, True, rows) for number, rows in members.items() if number in _positives(evidence, name)]
    return _by_class(evidence, groups, "recall of")


def _specificity(evidence: Evidence, name: str) -> Reading:
    task, truth = _classifier(evidence), evidence.truth if name == "all" else evidence.labels
    groups = [(number, False, task.says(truth, number, yes=False)) for number in _positives(evidence, name)]
    return _by_class(evidence, [group for group in groups if group[2].any()], "specificity on")


def _positives(evidence: Evidence, name: str) -> Collection[int]:
    """The class that a limit names, or else all that may be the one to find."""
    task, names = _classifier(evidence), evidence.study.names
    if name == "all":
        return task.positives(names)
    numbers = [str(number) for number in range(task.class_count)]
    if found := find_names([name], names)[name] or find_names([name], numbers)[name]:
        return found
    raise SettingsError(f"The model has no class '{name}' to set a limit on. {suggest(name, names or numbers)}")


def _by_class(evidence: Evidence, groups: Iterable[tuple[int, bool, np.ndarray]], measure: str) -> Reading:
    task, readings = _classifier(evidence), {}
    for number, yes, rows in groups:
        about, hits = _group_name(evidence, number, yes), task.says(evidence.answers()[rows], number, yes)
        readings[about] = level(share_of(hits, evidence.digests[rows]), f"{measure} {about}", about)
    return _worst(evidence, readings, min)


def _class_drop(evidence: Evidence, _: str) -> Reading:
    task, readings = _classifier(evidence), {}
    for number, yes, rows in task.groups(evidence.truth):
        about = _group_name(evidence, number, yes)
        before, after = (task.says(evidence.answers(baseline)[rows], number, yes) for baseline in (True, False))
        estimate = drop_of(before, after, evidence.digests[rows])
        readings[about] = fall(estimate, float(before.mean()), f"accuracy on {about}", about)
    return _worst(evidence, readings, max)


def _classifier(evidence: Evidence) -> Classifier:
    return evidence.study.task.as_classifier("A check by class")


def _group_name(evidence: Evidence, number: int, yes: bool) -> str:
    return "images without " * (not yes) + class_title(number, evidence.study.names)


def _worst(evidence: Evidence, readings: Mapping[str, Reading], choose: Callable[..., float]) -> Reading:
    if not readings:
        raise DataError(f"{evidence.study.data.name} has no image of the class that a check is about. Add some.")
    return worst(readings, choose)


def _fuzz_rate(evidence: Evidence, operator: str) -> Reading:
    seeds = evidence.seeds
    if not len(seeds):
        return Reading(None, "there is nothing to fuzz, because no image is answered rightly", "no seeds")
    settings = FuzzSettings(**pick(evidence.settings, Settings), queries=evidence.settings.queries, shrink=False)
    search = Search(seeds, evidence.space(operator), settings)
    require_a_query_a_seed(search.budget, len(seeds))
    search.run()
    digests = evidence.digests[np.searchsorted(evidence.outcomes.index, seeds.index)]
    subject = f"the share of images that a search among {_mutants(operator)} breaks"
    return level(share_of(search.flipped, digests), subject, f"{int(search.spent):,} queries")


def _relative_fvs(evidence: Evidence, operator: str) -> Reading:
    layers = evidence.study.subject.require_layers("--max-relative-fvs")
    found = measure_vulnerability(evidence.study, layers, space=evidence.space(operator), by_operator=False)
    if found.unmeasured:
        about = f"{found.unmeasured:,} maps hold NaN or infinity"
        return Reading(None, about, about)
    (layer, channel), value = found.maps[int(found.relative.argmax())], float(found.relative.max())
    about = f"layer {layer.index}, channel {channel}"
    return Reading(value, f"{_mutants(operator)} move the map of {about} by {value:.3g} times its variance", about)


def _coverage(evidence: Evidence, criterion: str) -> Reading:
    return Reading(evidence.coverage[criterion], f"{criterion} coverage is {percent(evidence.coverage[criterion])}")


def _mutants(operator: str) -> str:
    return "mutants" if operator == "all" else f"{operator} mutants"


def _floor_of(metric: str) -> Rule:
    return Rule(
        partial(_floor, metric),
        _select,
        at_least=True,
        needs_labels=True,
        metric=metric,
        is_relative=metric != "accuracy",
    )


def _drop_of(metric: str) -> Rule:
    return Rule(partial(_drop, metric), _COMPARE, False, points, needs_labels=True, needs_baseline=True, metric=metric)


RULES = {
    "min_accuracy": _floor_of("accuracy"),
    "min_estimated_accuracy": Rule(_estimated_accuracy, _drift, at_least=True, needs_reference=True),
    "min_class_accuracy": Rule(_class_accuracy, _select, at_least=True, needs_labels=True, needs_classes=True),
    "min_recall": Rule(_recall, _select, at_least=True, needs_labels=True, needs_classes=True),
    "min_specificity": Rule(_specificity, _select, at_least=True, needs_labels=True, needs_classes=True),
    "min_mutated_accuracy": Rule(_mutated_accuracy, _scan, at_least=True, needs_labels=True, metric="accuracy"),
    "max_flip_rate": Rule(_flip_rate, _scan, at_least=False),
    "max_accuracy_drop": _drop_of("accuracy"),
    "max_class_accuracy_drop": Rule(
        _class_drop, _COMPARE, False, points, needs_labels=True, needs_classes=True, needs_baseline=True
    ),
    "min_ap": _floor_of("ap"),
    "min_ap50": _floor_of("ap50"),
    "max_ap_drop": _drop_of("ap"),
    "min_miou": _floor_of("miou"),
    "max_miou_drop": _drop_of("miou"),
    "min_agreement": Rule(_agreement, _COMPARE, at_least=True, needs_baseline=True),
    "min_cosine": Rule(_cosine, _COMPARE, True, "{:.4g}".format, needs_baseline=True, likeness="cosine"),
    "min_neighbour_overlap": Rule(
        _neighbour_overlap, _COMPARE, True, needs_baseline=True, likeness="neighbour_overlap"
    ),
    "max_fuzz_rate": Rule(_fuzz_rate, _fuzz, at_least=False),
    "max_relative_fvs": Rule(
        _relative_fvs, _scan, at_least=False, unit="{:g}".format, extreme=None, reads_answers=False, is_relative=True
    ),
    "min_coverage": Rule(_coverage, _add_images, at_least=True, reads_answers=False, is_relative=True),
}
