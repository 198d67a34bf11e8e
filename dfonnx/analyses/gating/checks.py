"""The table of a gate's checks. Each is named for its option, and measures one thing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from dfonnx.analyses.covering import measure_coverage
from dfonnx.analyses.fuzzing.search import Search
from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.intervals import paired_drop, rate
from dfonnx.analyses.scanning.vulnerability import measure_vulnerability
from dfonnx.errors import DataError
from dfonnx.results.base import Rate
from dfonnx.settings.commands import FuzzSettings
from dfonnx.settings.options import pick
from dfonnx.settings.shared import Settings

Reading = tuple[Rate | float | None, str]  # the value, or None where there is none, and what it is about


@dataclass(frozen=True)
class Rule:
    """`measure` also gets the key of the limit, for an option that holds a table of them."""

    measure: Callable[[Evidence, str], Reading]
    needs_labels: bool = False
    needs_classes: bool = False
    needs_baseline: bool = False


def _worst(evidence: Evidence, rates: Mapping[int, Rate], pick_worst: Callable[..., float] = min) -> Reading:
    if not rates:
        raise DataError(f"{evidence.study.data.name} has no image of the class that a check is about. Add some.")
    value = pick_worst(each.value for each in rates.values())
    number = next(number for number, each in rates.items() if each.value == value)
    ends = (pick_worst(getattr(each, end) for each in rates.values()) for end in ("low", "high"))
    return Rate(
        value, next(ends), next(ends), rates[number].count
    ), f"class {evidence.study.names[number] if evidence.study.names else number}"


def _class_accuracy(evidence: Evidence, _: str) -> Reading:
    return _worst(evidence, {number: rate(evidence.says(number)[rows]) for number, rows in evidence.classes.items()})


def _recall(evidence: Evidence, _: str) -> Reading:
    positive = [number for number in evidence.classes if number or evidence.study.task.kind != "binary"]
    return _worst(evidence, {number: rate(evidence.says(number)[evidence.classes[number]]) for number in positive})


def _specificity(evidence: Evidence, _: str) -> Reading:
    task, usable = evidence.study.task, evidence.column("finite")
    negatives = {
        n: ~evidence.classes.get(n, np.zeros(len(usable), bool)) for n in range(task.kind == "binary", task.classes)
    }
    return _worst(
        evidence, {n: rate((~evidence.says(n) & usable)[rows]) for n, rows in negatives.items() if rows.any()}
    )


def _class_drop(evidence: Evidence, _: str) -> Reading:
    says = evidence.says
    drops = {n: paired_drop(says(n, "base_answer")[rows], says(n)[rows]) for n, rows in evidence.classes.items()}
    return _worst(evidence, drops, max)


def _fuzz_rate(evidence: Evidence, operator: str) -> Reading:
    if not len(evidence.seeds):
        return None, "the model answers no input rightly"
    settings = FuzzSettings(**pick(evidence.settings, Settings), queries=evidence.settings.queries, shrink=False)
    search = Search(evidence.seeds, evidence.space(operator), settings)
    search.run()
    return rate(search.broken), f"{int(search.spent):,} queries"


def _relative_fvs(evidence: Evidence, operator: str) -> Reading:
    layers = evidence.study.subject.require_layers("--max-relative-fvs")
    found = measure_vulnerability(evidence.study, layers, space=evidence.space(operator), by_operator=False)
    if found.unmeasured:
        return None, f"{found.unmeasured:,} maps hold NaN or infinity"
    layer, channel = found.maps[int(found.relative.argmax())]
    return float(found.relative.max()), f"layer {layer.index}, channel {channel}"


def _coverage(evidence: Evidence, criterion: str) -> Reading:
    if not evidence.coverage:
        evidence.coverage = measure_coverage(evidence.study, list(evidence.settings.min_coverage or ()))
    return evidence.coverage[criterion], ""


RULES = {
    "min_accuracy": Rule(lambda evidence, _: (rate(evidence.column("right")), ""), needs_labels=True),
    "min_class_accuracy": Rule(_class_accuracy, needs_labels=True, needs_classes=True),
    "min_recall": Rule(_recall, needs_labels=True, needs_classes=True),
    "min_specificity": Rule(_specificity, needs_labels=True, needs_classes=True),
    "min_mutated_accuracy": Rule(lambda evidence, key: (rate(evidence.column("right", key)), ""), needs_labels=True),
    "max_flip_rate": Rule(lambda evidence, key: (rate(evidence.column("flipped", key)), "")),
    "max_accuracy_drop": Rule(
        lambda evidence, _: (paired_drop(evidence.column("base_right"), evidence.column("right")), ""),
        needs_labels=True,
        needs_baseline=True,
    ),
    "max_class_accuracy_drop": Rule(_class_drop, needs_labels=True, needs_classes=True, needs_baseline=True),
    "min_agreement": Rule(lambda evidence, _: (rate(evidence.column("agree")), ""), needs_baseline=True),
    "max_fuzz_rate": Rule(_fuzz_rate),
    "max_relative_fvs": Rule(_relative_fvs),
    "min_coverage": Rule(_coverage),
}
