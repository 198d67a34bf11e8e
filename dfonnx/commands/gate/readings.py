"""Taking the measure that a limit is on. measures/table.py names the public functions."""

import math
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np

from dfonnx.commands.advice import Advice, draw_an_audit
from dfonnx.commands.drift.assessment import Assessment
from dfonnx.commands.drift.auditing import best_estimate
from dfonnx.commands.drift.opinions import gather_opinions
from dfonnx.commands.fuzz.options import FuzzSettings
from dfonnx.commands.fuzz.search import Search
from dfonnx.commands.gate.evidence import Evidence
from dfonnx.commands.gate.limits import Limit, percent
from dfonnx.commands.gate.options import GateSettings
from dfonnx.commands.gate.reading import Reading, fall, level, worst
from dfonnx.commands.replay.run import judge_saved
from dfonnx.commands.scan.vulnerability import measure_vulnerability
from dfonnx.commands.slices.groups import group_rows
from dfonnx.data.labels.matching import find_names
from dfonnx.errors import DataError, SettingsError, suggest, users_code
from dfonnx.feeding.feed import as_array
from dfonnx.measures.intervals import bootstrap, drop_of, share_of
from dfonnx.measures.sufficiency import FEWEST
from dfonnx.measures.table import LIKENESS, READING, title_of
from dfonnx.measures.tally import agreement_of, metric_of
from dfonnx.options.declaring import pick
from dfonnx.options.shared import Settings
from dfonnx.protocols import Answers
from dfonnx.runs.result import Rate
from dfonnx.study.outcomes import likeness
from dfonnx.study.profile import Profile
from dfonnx.study.speed import Speed
from dfonnx.study.study import Study
from dfonnx.tasks.misfit import class_title


def read(evidence: Evidence, limit: Limit) -> Reading:
    if (key := (limit.title, limit.value, id(limit.subject))) not in evidence.readings:
        evidence.readings[key] = _read(evidence, limit)
    return evidence.readings[key]


def _read(evidence: Evidence, limit: Limit) -> Reading:
    measure, study, subject = limit.measure, evidence.study, title_of(limit.of)
    if measure.kind == READING:
        reading: Reading = measure.load()(evidence, limit)
        return reading
    if measure.kind == LIKENESS:
        if not (estimate := likeness(study, evidence.outcomes, limit.of)):
            raise DataError(f"{limit.option} needs at least {FEWEST} distinct images. Add more to {study.data.name}.")
        return level(estimate, subject, unit=limit.unit)
    metric, rows = metric_of(study.task, limit.of), evidence.outcomes.candidate.measured[limit.of][0]
    if not limit.is_drop:
        return level(metric.estimate(rows, evidence.digests), subject, unit=limit.unit)
    old = evidence.outcomes.of(baseline=True).measured[limit.of][0]
    loss = (
        metric.drop(old, rows, evidence.digests)
        if measure.higher_is_better
        else metric.drop(rows, old, evidence.digests)
    )
    return fall(loss, metric.compute(old) or 0.0, subject, limit)


def noise_ratio(evidence: Evidence, limit: Limit) -> Reading:
    ratio = evidence.measures["noise_ratio"]
    return level(None, "the noise ratio") if ratio is None else Reading(ratio, f"the noise ratio is {ratio:.2g}")


def distance(evidence: Evidence, limit: Limit) -> Reading:
    assert evidence.outputs
    value = evidence.outputs.distance
    return Reading(value, f"the outputs differ from the baseline's by {value:.2g} of their spread between images")


def latency_ratio(evidence: Evidence, limit: Limit) -> Reading:
    speed = _speed(evidence, limit)
    rate = Rate(speed.latency_ratio, speed.interval[0], speed.interval[1], speed.rounds)
    about = f"{speed.milliseconds[1]:.3g} ms against {speed.milliseconds[0]:.3g}"
    return Reading(rate.value, f"it takes {rate.value:.3g} times the baseline's time", about, rate)


def size_ratio(evidence: Evidence, limit: Limit) -> Reading:
    ratio = _speed(evidence, limit).size_ratio
    return Reading(ratio, f"its size is {ratio:.3g} times the baseline's")


def _speed(evidence: Evidence, limit: Limit) -> Speed:
    if evidence.speed is None:
        raise SettingsError(f"{limit.option} needs two ONNX files. Drop it, or give the model itself.")
    return evidence.speed


def regressions(evidence: Evidence, limit: Limit) -> Reading:
    failing, folder = judge_saved(evidence.study, limit.subject).failing, limit.subject.folder
    if not len(failing):
        evidence.study.narrow(f"the run {folder} has no saved failures, so --regressions cannot fail")
    count, about = int(np.sum(failing)), f"of the {len(failing):,} failures saved in {folder}"
    return Reading(float(count), f"{count:,} {about} still fail", about)


def own(evidence: Evidence, limit: Limit) -> Reading:
    study, index, check = evidence.study, evidence.outcomes.index, limit.subject
    labelled = study.labels is not None and study.labels.known[index].all()
    answers = Answers(
        [study.data.id(each) for each in index.tolist()],
        evidence.answers().copy(),
        evidence.answers(baseline=True).copy() if evidence.baseline else None,
        study.labels.values[index] if study.labels and labelled else None,
    )
    with users_code(f"the check {check.name}"):
        given = as_array(check.measure(answers))
    if given is None or given.size != 1:
        raise SettingsError(f"checks: the method measure of {check.name} must return one number.")
    value = float(given.item())
    return Reading(value if math.isfinite(value) else None, f"{check.name} is {value:g}")


def own_metric(evidence: Evidence, limit: Limit) -> Reading:
    values = evidence.taken[limit.name].values
    if limit.is_drop and not np.isfinite(values[:, 1]).all():
        raise SettingsError(f"--metric: {limit.of} returned NaN or infinity for the baseline. Return a number.")
    if not np.isfinite(values).all():
        return Reading(None, f"{limit.of} is NaN or infinite on some images")
    each = values[:, 1] - values[:, 0] if limit.is_drop else values[:, 0]
    estimate = bootstrap(lambda weights: float(each @ weights / weights.sum()), evidence.digests, -np.inf, np.inf)
    if limit.is_drop:
        return fall(estimate, float(values[:, 1].mean()), limit.of, limit)
    return level(estimate, limit.of, unit=limit.unit)


def estimated_accuracy(evidence: Evidence, limit: Limit) -> Reading:
    study, option = evidence.study, limit.option
    if not evidence.outcomes.candidate.finite.all():
        return level(None, "the estimated accuracy")
    found = Assessment(Profile(study))
    if found.lacks_estimate:
        raise SettingsError(f"{option} cannot be judged, because {found.lacks_estimate}.")
    opinions = gather_opinions(study, found.judge)
    estimate = best_estimate(found, opinions)
    assert estimate and opinions.verdicts
    if not estimate.audited and estimate.value >= limit.value and (doubt := _doubt(found)):
        if (opinions.verdicts.right < 0).any() or study.data.audit is not None:
            _ask_for_an_audit(study, f"{option} cannot pass on an estimate alone, because {doubt}")
        return level(share_of(opinions.verdicts.right > 0, evidence.digests), "by the labels, the accuracy")
    span = f"{percent(estimate.low)} to {percent(estimate.high)}"
    basis = f"from {estimate.audited:,} labels ({span})" if estimate.audited else f"without labels (likely {span})"
    evidence.study.narrow(f"the verdict rests on an estimate of the accuracy {basis}")
    rate = Rate(estimate.value, estimate.low, estimate.high, len(evidence.digests))
    words = f"the accuracy is estimated at {percent(estimate.value)}"
    return Reading(rate.value, words, f"an estimate {basis}", rate, is_estimate=True)


def _doubt(found: Assessment) -> str | None:
    """Why an estimate without labels may be too high. Under drift the model can be sure and wrong, as in a mirror."""
    if found.drifted or found.groups:
        return "the images have drifted from the reference"
    return found.doubt_of_estimate or ("the images are too few to show that nothing drifted" if found.is_thin else None)


def _ask_for_an_audit(study: Study[GateSettings], why: str) -> None:
    step = draw_an_audit(Advice(study), "To draw them")
    words = f"{why}. Label an audit of some random images, and give its selected.csv as --labels."
    if step.command:
        raise DataError(f"{words} To draw them, run:", [shlex.join(step.command)])
    raise DataError(f"{words} {step}")


def mutated_accuracy(evidence: Evidence, limit: Limit) -> Reading:
    rows = evidence.outcomes.candidate.measured["accuracy"][evidence.view(limit.key)]
    estimate = metric_of(evidence.study.task, "accuracy").estimate(rows, evidence.digests)
    return level(estimate, f"accuracy on {_mutants(limit.key)}")


def flip_rate(evidence: Evidence, limit: Limit) -> Reading:
    flipped = evidence.outcomes.candidate.flipped[evidence.view(limit.key)]
    return level(share_of(flipped, evidence.digests), f"the share of {_mutants(limit.key)} that change the answer")


def agreement(evidence: Evidence, limit: Limit) -> Reading:
    assert evidence.outcomes.comparison
    metric = agreement_of(evidence.study.task)
    estimate = metric.estimate(evidence.outcomes.comparison.agreement[0], evidence.digests)
    title = title_of(evidence.study.task.agrees_by)
    return level(estimate, "agreement with the baseline" + f" ({title})" * (title != "accuracy"))


def class_accuracy(evidence: Evidence, limit: Limit) -> Reading:
    if limit.is_drop:
        return _class_drop(evidence, limit)
    return _by_class(evidence, evidence.classifier.groups(evidence.truth), "accuracy on")


def worst_group_accuracy(evidence: Evidence, limit: Limit) -> Reading:
    seen, metric, readings = evidence.outcomes, metric_of(evidence.study.task, "accuracy"), {}
    for name, rows in group_rows(evidence.study, seen).items():
        about, new, digests = f"group {name}", seen.candidate.measured["accuracy"][0][rows], seen.digests[rows]
        if limit.is_drop:
            old = seen.of(baseline=True).measured["accuracy"][0][rows]
            before = metric.compute(old) or 0.0
            readings[about] = fall(metric.drop(old, new, digests), before, f"accuracy on {about}", limit, about)
        else:
            readings[about] = level(metric.estimate(new, digests), f"accuracy on {about}", about)
    return worst(readings, max if limit.is_drop else min)


def recall(evidence: Evidence, limit: Limit) -> Reading:
    members = evidence.classifier.members(evidence.truth if limit.key == "all" else evidence.labels)
    groups = [(number, True, rows) for number, rows in members.items() if number in _positives(evidence, limit.key)]
    return _by_class(evidence, groups, "recall of")


def specificity(evidence: Evidence, limit: Limit) -> Reading:
    task, truth = evidence.classifier, evidence.truth if limit.key == "all" else evidence.labels
    groups = [(number, False, task.says(truth, number, yes=False)) for number in _positives(evidence, limit.key)]
    return _by_class(evidence, [group for group in groups if group[2].any()], "specificity on")


def _positives(evidence: Evidence, name: str) -> Collection[int]:
    """The class that a limit names, or else all that may be the one to find."""
    task, names = evidence.classifier, evidence.study.names
    if name == "all":
        return task.positives(names)
    numbers = [str(number) for number in range(task.class_count)]
    if found := find_names([name], names)[name] or find_names([name], numbers)[name]:
        return found
    raise SettingsError(f"The model has no class '{name}' to set a limit on. {suggest(name, names or numbers)}")


def _by_class(evidence: Evidence, groups: Iterable[tuple[int, bool, np.ndarray]], measure: str) -> Reading:
    task, readings = evidence.classifier, {}
    for number, yes, rows in groups:
        about, hits = _group_name(evidence, number, yes), task.says(evidence.answers()[rows], number, yes)
        readings[about] = level(share_of(hits, evidence.digests[rows]), f"{measure} {about}", about)
    return _worst(evidence, readings, min)


def _class_drop(evidence: Evidence, limit: Limit) -> Reading:
    task, readings = evidence.classifier, {}
    for number, yes, rows in task.groups(evidence.truth):
        about = _group_name(evidence, number, yes)
        before, after = (task.says(evidence.answers(baseline)[rows], number, yes) for baseline in (True, False))
        estimate = drop_of(before, after, evidence.digests[rows])
        readings[about] = fall(estimate, float(before.mean()), f"accuracy on {about}", limit, about)
    return _worst(evidence, readings, max)


def _group_name(evidence: Evidence, number: int, yes: bool) -> str:
    return "images without " * (not yes) + class_title(number, evidence.study.names)


def _worst(evidence: Evidence, readings: Mapping[str, Reading], choose: Callable[..., float]) -> Reading:
    if not readings:
        raise DataError(f"{evidence.study.data.name} has no image of the class that a check is about. Add some.")
    return worst(readings, choose)


def fuzz_rate(evidence: Evidence, limit: Limit) -> Reading:
    seeds = evidence.seeds
    if not len(seeds):
        return Reading(None, "there is nothing to fuzz, because no image is answered rightly", "no seeds")
    settings = FuzzSettings(**pick(evidence.settings, Settings), queries=evidence.settings.queries, shrink=False)
    search = Search(seeds, evidence.space(limit.key), settings)
    if search.budget < len(seeds):
        raise SettingsError(
            f"--queries {search.budget:,} is fewer than the {len(seeds):,} images to fuzz, so most would pass untried. "
            f"Give at least {len(seeds):,}, or use fewer images with --sample."
        )
    search.run()
    digests = evidence.digests[np.searchsorted(evidence.outcomes.index, seeds.index)]
    subject = f"the share of images that a search among {_mutants(limit.key)} breaks"
    return level(share_of(search.flipped, digests), subject, f"{int(search.spent):,} queries")


def relative_fvs(evidence: Evidence, limit: Limit) -> Reading:
    layers = evidence.study.subject.require_layers("--max-relative-fvs")
    found = measure_vulnerability(evidence.study, layers, space=evidence.space(limit.key), by_operator=False)
    if found.unmeasured:
        about = f"{found.unmeasured:,} maps hold NaN or infinity"
        return Reading(None, about, about)
    (layer, channel), value = found.maps[int(found.relative.argmax())], float(found.relative.max())
    about = f"layer {layer.index}, channel {channel}"
    return Reading(value, f"{_mutants(limit.key)} move the map of {about} by {value:.3g} times its variance", about)


def coverage(evidence: Evidence, limit: Limit) -> Reading:
    return Reading(evidence.coverage[limit.key], f"{limit.key} coverage is {percent(evidence.coverage[limit.key])}")


def _mutants(operator: str) -> str:
    return "mutants" if operator == "all" else f"{operator} mutants"
