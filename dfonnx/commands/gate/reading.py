"""A measured value, with its interval and its words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from dfonnx.commands.gate.limits import Limit, percent
from dfonnx.measures.intervals import Estimate
from dfonnx.runs.result import Rate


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


def level(estimate: Estimate | None, subject: str, detail: str = "", unit: Callable[[float], str] = percent) -> Reading:
    if estimate is None:
        return Reading(None, f"{subject} cannot be measured on this data", detail)
    rate = estimate.rate
    return Reading(rate.value, f"{subject} is {unit(rate.value)}", detail, rate, estimate.interval_at)


def fall(estimate: Estimate | None, before: float, subject: str, limit: Limit, detail: str = "") -> Reading:
    if estimate is None:
        return level(None, subject, detail)
    rate = estimate.rate
    change = -rate.value if limit.measure.higher_is_better else rate.value
    ends = " to ".join(map(replace(limit, is_drop=False).unit, (before, before + change)))
    words = f"{subject} {'rose' if change > 0 else 'fell'} {limit.unit(abs(change))}, from {ends}"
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
