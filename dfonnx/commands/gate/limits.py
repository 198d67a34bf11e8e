"""The limits that a gate is given, and what to do after each has failed."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dfonnx.commands.advice import Advice
from dfonnx.commands.gate.options import BOUNDS, GateSettings, short_form
from dfonnx.commands.gate.own_metrics import OwnMetric
from dfonnx.errors import SettingsError, suggest
from dfonnx.measures.table import MEASURES, READING, Measure
from dfonnx.options.code import name_of
from dfonnx.options.declaring import flag
from dfonnx.runs.result import NextStep
from dfonnx.study.failures import Saved

_COUNTED: dict[str, Any] = {"kind": READING, "is_share": False, "most": None, "reads_answers": False}


@dataclass(frozen=True)
class Limit:
    name: str  # such as min_accuracy
    of: str  # the measure's name
    measure: Measure
    value: float
    key: str = "all"  # or the class, operator or criterion that it names
    is_drop: bool = False  # it holds what is lost against the baseline
    subject: Any = None  # a check or a metric of the user's own, or a run's saved failures
    clear: float | None = None  # of a default limit: a model fails only where its whole interval is beyond this

    @property
    def at_least(self) -> bool:
        return self.measure.higher_is_better and not self.is_drop

    @property
    def needs_baseline(self) -> bool:
        return self.measure.needs_baseline or self.is_drop

    @property
    def title(self) -> str:
        return self.name if self.key == "all" else f"{self.name}[{self.key}]"

    @property
    def option(self) -> str:
        """As the user may have typed it."""
        bound = "max_drop" if self.is_drop else "min" if self.at_least else "max"
        return flag(self.name) if bound in self.measure.flags else f"{flag(bound)} {self.of}"

    def unit(self, value: float) -> str:
        if not self.measure.is_share:
            return f"{value:g}" if value == round(value, 0) else f"{value:.4g}"
        return points(value) if self.is_drop else percent(value)

    def holds(self, value: float | None) -> bool:
        slack = 1e-12  # 0.93 - 0.92 is not 0.01 in floating point
        return value is not None and (value >= self.value - slack if self.at_least else value <= self.value + slack)

    def advise(self, advice: Advice) -> NextStep:
        study, after = advice.study, "compare" if self.is_drop else self.measure.after
        match "slices" if after == "compare" and study.is_retrained and study.subject.layers else after:
            case "compare":
                return advice.find_the_cause()
            case "select":
                return advice.on_data("To see the images that it gets wrong", "select")
            case "slices":
                return advice.find_slices()
            case "drift":
                return advice.with_reference("To see what changed", "drift")
            case "scan" if study.subject.layers:
                return advice.on_data("To see which changes hurt it, and where", "scan", bounds=study.space.bounds)
            case "scan" | "fuzz":
                return advice.on_data("To see the changes that break it", "fuzz")
            case "replay":
                return advice.replay("To see them", self.subject.folder)
            case "cost":
                return NextStep("Make the model smaller or faster, or raise the limit.")
            case "images":
                return NextStep(f"Add test images that are unlike those in {study.data.name}.")
        return NextStep("That is a check of your own.")


def limits_of(settings: GateSettings, saved: Sequence[Saved]) -> list[Limit]:
    """In the table's order, with drops before the agreement. Then the user's own checks, and saved failures."""
    limits = []
    for name, measure in MEASURES.items():
        for bound in BOUNDS:
            short = getattr(settings, short_form(bound, name), None)
            given: list[tuple[str, Any]] = (
                list(short.items()) if isinstance(short, Mapping) else [("all", short)] * (short is not None)
            )
            general = (getattr(settings, bound) or {}).items()
            given += [(key[len(name) + 1 : -1] or "all", each) for key, each in general if key.split("[")[0] == name]
            limits += [
                Limit(short_form(bound, name), name, measure, each, key, bound == "max_drop") for key, each in given
            ]
    order = list(MEASURES)
    limits.sort(key=lambda each: order.index("agreement") - 0.5 if each.is_drop else order.index(each.of))
    checks = settings.checks if isinstance(settings.checks, list | tuple) else filter(None, [settings.checks])
    still_failing = Measure("commands.gate.readings:regressions", higher_is_better=False, after="replay", **_COUNTED)
    return [
        *limits,
        *_on_own_metrics(settings),
        *map(_own, checks),
        *(Limit("regressions", "regressions", still_failing, 0, subject=run) for run in saved),
    ]


def _on_own_metrics(settings: GateSettings) -> Iterator[Limit]:
    known = [name for name, each in MEASURES.items() if each.meaning]
    own = {name_of(each): each for each in settings.metric or ()}
    if len(own) < len(settings.metric or ()) or set(own) & set(MEASURES):
        raise SettingsError("--metric: each function needs a name that no other measure has. Rename it.")
    for name in own.keys() - {key for bound in BOUNDS for key in getattr(settings, bound) or ()}:
        raise SettingsError(
            f"--metric: {name} has no limit. Add --min {name}=X, --max {name}=X or --max-drop {name}=X."
        )
    for bound in BOUNDS:
        for name, value in (getattr(settings, bound) or {}).items():
            if name in own:
                metric = OwnMetric.of(own[name], settings.baseline is not None, is_drop=bound == "max_drop")
                measure = Measure(
                    "commands.gate.readings:own_metric",
                    higher_is_better=bound != "max",
                    needs_baseline=not metric.takes_label,
                    after="" if metric.takes_label else "compare",
                    **_COUNTED,
                )
                yield Limit(short_form(bound, name), name, measure, value, is_drop=bound == "max_drop", subject=metric)
            elif name.partition("[")[0] not in known:
                remedy = suggest(name, [*known, *own])
                raise SettingsError(
                    f"{flag(bound)}: there is no measure '{name}'. {remedy} Add your own with --metric."
                )


def _own(check: Any) -> Limit:
    name, limit, at_least = (getattr(check, each, None) for each in ("name", "limit", "at_least"))
    complete = isinstance(name, str) and isinstance(at_least, bool) and callable(getattr(check, "measure", None))
    if not (complete and isinstance(limit, numbers.Real) and math.isfinite(limit)):
        raise SettingsError(f"checks: {check!r} needs a name, a finite limit, at_least and the method measure.")
    measure = Measure("commands.gate.readings:own", higher_is_better=bool(at_least), after="", **_COUNTED)
    return Limit(str(name), str(name), measure, float(limit), subject=check)


def percent(share: float) -> str:
    return f"{_trimmed(share)}%"


def points(share: float) -> str:
    return f"{_trimmed(share)} point{'s' * (_trimmed(share) != '1')}"


def _trimmed(share: float) -> str:
    """With a second or third decimal only where one would round to 0 or 100."""
    for decimals in (1, 2, 3):
        text = f"{100 * share:.{decimals}f}"
        if float(text) not in (0, 100) or share in (0, 1):
            break
    return text.rstrip("0").rstrip(".")
