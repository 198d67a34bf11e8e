"""What a gate's check measures, and what a check is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from dfonnx.analyses.common.next_steps import Advice
from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.results.base import NextStep, Rate
from dfonnx.tasks.metrics.metric import Estimate


@dataclass(frozen=True)
class Reading:
    value: float | None  # None where there is nothing to measure
    words: str  # the value in plain words, such as "accuracy is 88.8%"
    detail: str = ""  # what it is about, such as the worst class
    rate: Rate | None = None
    interval_at: Callable[[float], tuple[float, float]] | None = None  # for another number of inputs
    is_estimate: bool = False  # its range comes from experience, so more images would not close it

    def interval_for(self, images: int) -> Callable[[float], tuple[float, float]] | None:
        """Its interval for any number of images in all, of which there are now `images`. It may count only some."""
        rate, interval_at = self.rate, self.interval_at
        if rate is None:
            return None
        return (
            (lambda size: interval_at(size * rate.count / images)) if interval_at else lambda _: (rate.low, rate.high)
        )


def percent(share: float) -> str:
    return f"{_trimmed(share)}%"


def points(share: float) -> str:
    return f"{_trimmed(share)} point{'s' * (_trimmed(share) != '1')}"


@dataclass(frozen=True)
class Rule:
    """`measure` also gets the key of the limit, for an option that holds a table of them."""

    measure: Callable[[Evidence, str], Reading]
    advise: Callable[[Advice], NextStep]  # what to do after a failure
    at_least: bool  # the limit is a floor, and not a ceiling
    unit: Callable[[float], str] = percent
    extreme: float | None = 1.0  # the highest value that it can take, if it has one
    needs_labels: bool = False
    needs_classes: bool = False
    needs_baseline: bool = False
    needs_reference: bool = False
    metric: str | None = None  # the one of the task's that it reads
    likeness: str | None = None  # the same for those against a baseline
    reads_answers: bool = True  # it depends on what the task takes the outputs for
    is_relative: bool = False  # no model comes near its best value, so a limit on it is no allowed loss


@dataclass(frozen=True)
class Limit:
    """One that the user has set."""

    name: str  # its option
    key: str  # in that option's table, such as an operator, or "all"
    rule: Rule
    value: float

    @property
    def title(self) -> str:
        return self.name if self.key == "all" else f"{self.name}[{self.key}]"

    @property
    def measure(self) -> str:
        """The name of what it limits."""
        return self.title.removeprefix("min_").removeprefix("max_")

    def holds(self, value: float | None) -> bool:
        slack = 1e-12  # 0.93 - 0.92 is not 0.01 in floating point
        return value is not None and (
            value >= self.value - slack if self.rule.at_least else value <= self.value + slack
        )


def level(estimate: Estimate | None, subject: str, detail: str = "") -> Reading:
    if estimate is None:
        return Reading(None, f"{subject} cannot be measured on this data", detail)
    rate = estimate.rate
    return Reading(rate.value, f"{subject} is {percent(rate.value)}", detail, rate, estimate.interval_at)


def fall(estimate: Estimate | None, before: float, subject: str, detail: str = "") -> Reading:
    if estimate is None:
        return level(None, subject, detail)
    rate = estimate.rate
    verb = "fell" if rate.value >= 0 else "rose"
    words = f"{subject} {verb} {points(abs(rate.value))}, from {percent(before)} to {percent(before - rate.value)}"
    return Reading(rate.value, words, detail, rate, estimate.interval_at)


def worst(readings: Mapping[str, Reading], pick: Callable[..., float]) -> Reading:
    """The reading that `pick` (min or max) chooses. Its interval is that of the worst of them all."""
    rates = {key: reading.rate for key, reading in readings.items() if reading.rate}
    value = pick(rate.value for rate in rates.values())
    key = next(key for key, rate in rates.items() if rate.value == value)
    low, high = pick(rate.low for rate in rates.values()), pick(rate.high for rate in rates.values())
    count = rates[key].count

    def interval_at(size: float) -> tuple[float, float]:
        """With more images of every class, in today's proportions."""
        ends = [each.interval_at(size * rates[k].count / count) for k, each in readings.items() if each.interval_at]
        return pick(low for low, _ in ends), pick(high for _, high in ends)

    return replace(readings[key], rate=Rate(value, low, high, count), interval_at=interval_at)


def _trimmed(share: float) -> str:
    """With a second or third decimal only where one would round to 0 or 100."""
    for decimals in (1, 2, 3):
        text = f"{100 * share:.{decimals}f}"
        if float(text) not in (0, 100) or share in (0, 1):
            break
    return text.rstrip("0").rstrip(".")
