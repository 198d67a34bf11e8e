"""The table of a gate's checks. Each is named for its option, and measures one thing."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from dfonnx.analyses.covering.command import measure_coverage
from dfonnx.analyses.fuzzing.search import Search
from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.readings import Reading, Rule, drop, percent, points, share, worst
from dfonnx.analyses.gating.validity import require_a_query_a_seed
from dfonnx.analyses.scanning.vulnerability import measure_vulnerability
from dfonnx.errors import DataError
from dfonnx.settings.commands import FuzzSettings
from dfonnx.settings.options import pick
from dfonnx.settings.shared import Settings

_COMPARE = "To find the cause, run: dfonnx compare {baseline} {model} {data}"
_SELECT = "To see the images that it gets wrong, run: dfonnx select {model} {data}"
_SCAN = "To see which changes hurt it, and where, run: dfonnx scan {model} {data} --bounds mild"


def _accuracy(evidence: Evidence, _: str) -> Reading:
    return share(evidence.column("right"), evidence.digests, "accuracy")


def _mutated_accuracy(evidence: Evidence, operator: str) -> Reading:
    return share(evidence.column("right", operator), evidence.digests, f"accuracy on {_mutants(operator)}")


def _flip_rate(evidence: Evidence, operator: str) -> Reading:
    subject = f"the share of {_mutants(operator)} that change the answer"
    return share(evidence.column("flipped", operator), evidence.digests, subject)


def _accuracy_drop(evidence: Evidence, _: str) -> Reading:
    return drop(evidence.column("base_right"), evidence.column("right"), evidence.digests, "accuracy")


def _agreement(evidence: Evidence, _: str) -> Reading:
    return share(evidence.column("agree"), evidence.digests, "agreement with the baseline")


def _class_accuracy(evidence: Evidence, _: str) -> Reading:
    readings = {
        about: share(evidence.says(number, yes)[rows], evidence.digests[rows], f"accuracy on {about}", about)
        for about, (number, yes, rows) in _groups(evidence).items()
    }
    return _worst(evidence, readings, min)


def _class_drop(evidence: Evidence, _: str) -> Reading:
    readings = {}
    for about, (number, yes, rows) in _groups(evidence).items():
        before, after = (evidence.says(number, yes, field)[rows] for field in ("base_answer", "answer"))
        readings[about] = drop(before, after, evidence.digests[rows], f"accuracy on {about}", about)
    return _worst(evidence, readings, max)


def _groups(evidence: Evidence) -> dict[str, tuple[int, bool, np.ndarray]]:
    """For a check by class: each class, whether the model should say it, and the rows where it should."""
    groups = {evidence.class_name(number): (number, True, rows) for number, rows in evidence.classes.items()}
    if evidence.study.task.kind == "multilabel":  # or a model that says yes to everything would be perfect
        for number, rows in _negatives(evidence).items():
            groups[f"images without {evidence.class_name(number)}"] = (number, False, rows)
    return groups


def _recall(evidence: Evidence, _: str) -> Reading:
    readings = {}
    for number, rows in evidence.classes.items():
        if number or evidence.study.task.kind != "binary":
            about = evidence.class_name(number)
            readings[about] = share(evidence.says(number)[rows], evidence.digests[rows], f"recall of {about}", about)
    return _worst(evidence, readings, min)


def _specificity(evidence: Evidence, _: str) -> Reading:
    readings = {}
    for number, rows in _negatives(evidence).items():
        about, hits = evidence.class_name(number), evidence.says(number, yes=False)
        readings[about] = share(hits[rows], evidence.digests[rows], f"specificity for {about}", about)
    return _worst(evidence, readings, min)


def _negatives(evidence: Evidence) -> dict[int, np.ndarray]:
    task, nobody = evidence.study.task, np.zeros(len(evidence.digests), bool)
    rows = {number: ~evidence.classes.get(number, nobody) for number in range(task.kind == "binary", task.classes)}
    return {number: chosen for number, chosen in rows.items() if chosen.any()}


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
    digests = evidence.digests[np.searchsorted(evidence.outcomes["index"], seeds.index)]
    subject = f"the share of images that a search among {_mutants(operator)} breaks"
    return share(search.flipped, digests, subject, f"{int(search.spent):,} queries")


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
    if not evidence.coverage:
        evidence.coverage = measure_coverage(evidence.study, list(evidence.settings.min_coverage or ()))
    return Reading(evidence.coverage[criterion], f"{criterion} coverage is {percent(evidence.coverage[criterion])}")


def _mutants(operator: str) -> str:
    return "mutants" if operator == "all" else f"{operator} mutants"


RULES = {
    "min_accuracy": Rule(_accuracy, _SELECT, at_least=True, needs_labels=True),
    "min_class_accuracy": Rule(_class_accuracy, _SELECT, at_least=True, needs_labels=True, needs_classes=True),
    "min_recall": Rule(_recall, _SELECT, at_least=True, needs_labels=True, needs_classes=True),
    "min_specificity": Rule(_specificity, _SELECT, at_least=True, needs_labels=True, needs_classes=True),
    "min_mutated_accuracy": Rule(_mutated_accuracy, _SCAN, at_least=True, needs_labels=True),
    "max_flip_rate": Rule(_flip_rate, _SCAN, at_least=False),
    "max_accuracy_drop": Rule(_accuracy_drop, _COMPARE, False, points, needs_labels=True, needs_baseline=True),
    "max_class_accuracy_drop": Rule(
        _class_drop, _COMPARE, False, points, needs_labels=True, needs_classes=True, needs_baseline=True
    ),
    "min_agreement": Rule(_agreement, _COMPARE, at_least=True, needs_baseline=True),
    "max_fuzz_rate": Rule(_fuzz_rate, "To see the failures, run: dfonnx fuzz {model} {data}", at_least=False),
    "max_relative_fvs": Rule(_relative_fvs, _SCAN, at_least=False, unit="{:g}".format, extreme=None),
    "min_coverage": Rule(_coverage, "Add test images that are unlike those in {data}.", at_least=True),
}
