"""One output of two models, field by field: how far they differ, and what would explain that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_softmax, softmax

SAME, DIFFERENT = 0.5, 1.0  # noise ratios
LARGEST = 1e6  # stands for a ratio over zero, which JSON cannot hold
ROUNDING = 2.0**-10  # float16's step, as a share of the value
SMALLEST_HALF = 2.0**-24
EXPLAINED = 0.2  # of the difference, the most that an explanation may leave
FAR = 0.05  # of the spread between images, from which a gain and an offset are far from 1 and 0
FOLLOWS = 0.25  # of the candidate's own spread, the most that a gain and an offset may leave
SCREENED_VALUES, SCREENED_IMAGES = 1 << 19, 4  # of a large output, on which an explanation is tried first
FEW_NUMBERS = 8
FEWEST_TO_FIT = 8  # values, for a field to get a gain and an offset of its own

_SQUASHINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "softmax": lambda values: softmax(values, axis=-1),
    "log softmax": lambda values: log_softmax(values, axis=-1),
    "exponential": np.exp,
    "sigmoid": expit,
    "ReLU": lambda values: np.maximum(values, 0),
}
_BOUNDED = ("softmax", "sigmoid")


@dataclass(frozen=True)
class Rescaling:
    """The candidate gives `gain` times the baseline's value, plus `offset`."""

    field: int
    gain: float
    offset: float


@dataclass(frozen=True)
class Squashing:
    function: str
    is_added: bool  # the candidate has it and the baseline does not, rather than the reverse


@dataclass(frozen=True, eq=False)
class Fields:
    """Each array is [image, position, field]."""

    baseline: np.ndarray
    candidate: np.ndarray
    noise: np.ndarray  # what noise on the images adds to the baseline's values

    @classmethod
    def of(cls, baseline: np.ndarray, candidate: np.ndarray, noise: np.ndarray) -> Fields:
        """Where the baseline is not finite there is nothing to compare with. The candidate's NaN is simply far off."""
        known = np.isfinite(baseline)
        clipped = (np.clip(np.nan_to_num(each, nan=1e15), -1e15, 1e15) for each in (baseline, candidate))
        old, new = (np.where(known, each, 0) for each in clipped)
        return cls(old, new, np.clip(np.where(np.isfinite(noise), noise, 0), -1e15, 1e15))

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The fields of one kind: scores, and all the others. Coordinates in the hundreds would hide the first."""
        is_score = (self.baseline.min(axis=(0, 1)) >= 0) & (self.baseline.max(axis=(0, 1)) <= 1.001)
        return [group for group in (np.flatnonzero(is_score), np.flatnonzero(~is_score)) if len(group)]

    @cached_property
    def ratios(self) -> np.ndarray:
        power, typical = _mean_square(self.baseline), np.zeros(self.baseline.shape[2], np.float32)
        for group in self.groups:
            typical[group] = np.sqrt(np.median(power[group]))
        difference = np.abs(self.candidate - self.baseline)
        # A value that is a sum of others carries their rounding, however small it is itself.
        difference[difference <= ROUNDING * (np.abs(self.baseline) + typical) + SMALLEST_HALF] = 0
        ratios = np.sqrt(_mean_square(difference) / np.maximum(_mean_square(self.noise), 1e-60))
        return np.asarray(np.minimum(ratios, LARGEST))

    @property
    def differing(self) -> np.ndarray:
        return np.flatnonzero(self.ratios >= DIFFERENT)

    def distance(self, chosen: np.ndarray, where: np.ndarray | None = None) -> float:
        """On the worst kind of the `chosen` fields: the difference, as a share of the spread between images.

        `where` is [image, position], and says which count.
        """
        counted = True if where is None else where[..., None]
        errors = _mean_square((self.candidate - self.baseline) * counted) * (self.ratios > SAME)
        spreads = _mean_square((self.baseline - self.baseline.mean(axis=0)) * counted)
        kinds = (np.intersect1d(group, chosen) for group in self.groups)
        shares = []
        for each in kinds:
            shares.append(errors[each].sum() / max(spreads[each].sum(), 1e-60))
            if where is not None and len(each):  # one part of an object, such as a wrist, may be all that is wrong
                shares.append(errors[each].max() / max(spreads[each].mean(), 1e-60))
            elif self.baseline[0].size <= FEW_NUMBERS and self.baseline[..., each].size and not self._are_shares(each):
                shares += list(errors[each] / np.maximum(spreads[each], 1e-60))  # each has a unit of its own
        return float(min(np.sqrt(max(shares)), LARGEST))

    def _are_shares(self, fields: np.ndarray) -> bool:
        return bool(self.baseline[..., fields].min() >= 0 and np.allclose(self.baseline.sum(axis=2), 1, atol=0.02))

    def explanation(self) -> Rescaling | Squashing | None:
        """The one that leaves least, for some kind of field."""
        found: list[tuple[float, Rescaling | Squashing]] = []
        step = min(self.baseline.size // SCREENED_VALUES, len(self.baseline) // SCREENED_IMAGES)
        for group in (each for each in self.groups if np.isin(each, self.differing).any()):
            if step < 2 or self._explanations(group, step, 2 * EXPLAINED):
                found += self._explanations(group, 1, EXPLAINED)
        return min(found, key=lambda pair: round(pair[0], 3))[1] if found else None

    def _explanations(self, group: np.ndarray, step: int, most: float) -> list[tuple[float, Rescaling | Squashing]]:
        """On every `step`th image: those that leave no more than this share of the difference, each with its own."""
        old, new = (each[::step, :, group].astype(np.float64) for each in (self.baseline, self.candidate))
        if not 0 < (whole := _rms(new - old)) < 1e12:
            return []
        offers: list[tuple[float, Rescaling | Squashing]] = [*_squashings(old, new), *_rescalings(old, new, group)]
        return [(left / whole, each) for left, each in offers if left <= most * whole]


def _squashings(old: np.ndarray, new: np.ndarray) -> Iterator[tuple[float, Squashing]]:
    """Each with what it leaves unexplained."""
    for name, function in _SQUASHINGS.items():
        for is_added, (raw, squashed) in ((True, (old, new)), (False, (new, old))):
            if (name != "log softmax" and squashed.min() < 0) or (name in _BOUNDED and squashed.max() > 1.01):
                continue
            with np.errstate(over="ignore", invalid="ignore"):
                left = _mean_square(function(raw) - squashed)
            if name == "sigmoid":  # it may be on some of the fields alone
                left = np.minimum(left, _mean_square(raw - squashed))
            if name == "exponential" and squashed.min() > 0:  # it would magnify a quantizer's slight errors
                share = _mean_square(np.log(squashed) - raw) / max(_rms(raw - raw.mean(axis=0)), 1e-30) ** 2
                left = np.minimum(left, share * _rms(new - old) ** 2)
            is_of_its_kind = name != "log softmax" or np.allclose(np.exp(np.minimum(squashed, 9)).sum(axis=-1), 1, 0.05)
            follows = name not in _BOUNDED or np.sqrt(left.mean()) <= FOLLOWS * _rms(squashed - squashed.mean())
            if is_of_its_kind and follows and np.ptp(squashed) > 0:
                yield float(np.sqrt(left.mean())), Squashing(name, is_added)


def _rescalings(old: np.ndarray, new: np.ndarray, group: np.ndarray) -> Iterator[tuple[float, Rescaling]]:
    """One gain and offset for all the fields, and one for each."""
    spread = _rms(old - old.mean(axis=0))
    for axes in ((0, 1, 2), (0, 1)) if old[..., 0].size >= FEWEST_TO_FIT else ((0, 1, 2),):
        x, y = old - old.mean(axis=axes), new - new.mean(axis=axes)
        power = np.square(x).mean(axis=axes)
        gain = np.where(power > 0, (x * y).mean(axis=axes) / np.maximum(power, 1e-300), 1)
        offset = new.mean(axis=axes) - gain * old.mean(axis=axes)
        moved = _mean_square((gain - 1) * old + offset)
        # Two unrelated models may differ mostly by their means, so the candidate must also follow the baseline.
        if (left := _rms(y - gain * x)) <= FOLLOWS * _rms(y) + 1e-12 and np.sqrt(moved.mean()) >= FAR * spread:
            at = int(moved.argmax())
            gains, offsets = (np.broadcast_to(each, len(group)) for each in (gain, offset))
            yield left, Rescaling(int(group[at]), float(gains[at]), float(offsets[at]))


def _mean_square(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.square(values).sum(axis=(0, 1), dtype=np.float64) / max(values[..., 0].size, 1))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))
