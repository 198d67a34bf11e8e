"""The options of gate."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, make_dataclass
from typing import TYPE_CHECKING, Any

from dfonnx.commands.compare.options import CompareSettings
from dfonnx.commands.coverage.options import ReferenceSettings
from dfonnx.measures.table import MEASURES, Measure, title_of
from dfonnx.options import values as v
from dfonnx.options.declaring import flag, option, python_only, switch
from dfonnx.options.operators import operator_name
from dfonnx.options.shared import PathLike, grouping, saved_runs, second_model, training_data
from dfonnx.options.techniques import CRITERIA, FINDINGS

if TYPE_CHECKING:
    from dfonnx.protocols import GateCheck


BOUNDS = ("min", "max", "max_drop")
_KEYS = {"class": v.text, "operator": operator_name, "criterion": v.choice(CRITERIA)}


def short_form(bound: str, measure: str) -> str:
    return f"max_{measure}_drop" if bound == "max_drop" else f"{bound}_{measure}"


def _number(measure: Measure) -> v.Parser:
    return v.share if measure.most else v.number(0)


def _short_option(bound: str, name: str, measure: Measure) -> tuple[str, str, Any]:
    words = (
        measure.meaning
        if bound != "max_drop"
        else f"How much {title_of(name)} may be lost against the baseline, absolute."
    )
    if not measure.by:
        return short_form(bound, name), "float | None", option(None, _number(measure), "X", words.replace("_", " "))
    bare, key = None if measure.by == "criterion" else "all", f"{measure.by.upper()}="
    parse = v.table(_KEYS[measure.by], _number(measure), bare=bare)
    declared = option(None, parse, f"[{key}]X" if bare else f"{key}X", words, repeatable=True)
    return short_form(bound, name), f"{'float | ' if bare else ''}Mapping[str, float] | None", declared


def _general_option(bound: str, words: str) -> Any:
    """Its keys are measures, such as accuracy, or flip_rate[blur] for one that names a class, operator or criterion."""

    def parse(given: Any) -> dict[str, float]:
        limits = {}
        for key, value in v.table(v.text, lambda each: each)(given).items():
            name, _, part = key.removesuffix("]").partition("[")
            if name not in MEASURES or not MEASURES[name].meaning:  # it may be that of a --metric
                limits[key] = v.number(-math.inf)(value)
                continue
            measure = MEASURES[name]
            fitting = "min" if measure.higher_is_better else "max"
            if bound != fitting and not (bound == "max_drop" and measure.has_drop):
                raise ValueError(f"{name} has no such limit. Give it with {flag(fitting)}.")
            if (part and not measure.by) or (not part and measure.by == "criterion"):
                raise ValueError(f"give it as {name}{f'[{measure.by.upper()}]' * bool(measure.by)}=X.")
            limits[f"{name}[{_KEYS[measure.by](part)}]" if part else name] = _number(measure)(value)
        return limits

    return option(None, parse, "MEASURE=X", words, repeatable=True)


# A limit's own option, such as --min-accuracy, is the short form of --min accuracy=X.
_SHORT_FORMS = [_short_option(bound, name, each) for name, each in MEASURES.items() for bound in each.flags]
_Limits: Any = make_dataclass("Limits", _SHORT_FORMS, bases=(CompareSettings,), frozen=True, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class GateSettings(_Limits, CompareSettings, ReferenceSettings):
    example = "int8.onnx test/ --baseline model.onnx"
    arguments = ("model", "data")
    usual = (
        "baseline",
        "min",
        "max",
        "max_drop",
        "min_accuracy",
        "max_accuracy_drop",
        "labels",
        "scale",
        "mean",
        "std",
        "out",
    )
    decides = True

    baseline: Any = second_model("The model to compare with.")
    min: Mapping[str, float] | None = _general_option("min", "The least that a measure may be, such as accuracy=0.9.")
    max: Mapping[str, float] | None = _general_option("max", "The most that it may be, such as flip_rate=0.1.")
    max_drop: Mapping[str, float] | None = _general_option("max_drop", "How much worse than the baseline's it may be.")
    metric: Sequence[str | Callable[..., Any]] | None = option(
        None,
        v.several(v.code),
        "FILE.py:FUNCTION",
        "A measure of your own, named after the function, for --min, --max or --max-drop.",
        repeatable=True,
        accepts="str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None",
    )
    group_by: str | None = grouping()
    seen: Any = training_data()
    regressions: Sequence[PathLike] | None = saved_runs("None of this run's saved failures may still fail.")
    queries: int | None = option(
        None, v.count, "N", "For --max-fuzz-rate: mutants to try. Default 5 for each seed image."
    )
    diagnose: bool = switch(True, "After a failure, look for its cause.")
    on_verdict: Callable[[Any], object] | None = python_only(
        "Called with a failing result, once that is saved and before its cause is looked for."
    )
    confident: bool = switch(False, "Require each whole 95% interval to pass.")
    checks: Sequence[GateCheck] | None = python_only(
        "Your own thresholds, each an object that fits `dfonnx.GateCheck`."
    )
    allow_skipped: int = option(0, v.integer(0), "N", "How many unreadable or missing images to tolerate.")
    allow: Sequence[str] | None = option(
        None,
        v.several(v.choice(FINDINGS)),
        "KIND",
        f"Pass despite this kind of finding: {', '.join(FINDINGS)}.",
        repeatable=True,
    )
