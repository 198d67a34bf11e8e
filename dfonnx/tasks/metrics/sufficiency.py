"""Whether there are enough images for a value within its limit to pass (docs/gate.md, "Enough evidence")."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from dfonnx.tasks.metrics import intervals

FEWEST = 20  # distinct images
WORSE = 0.2  # for a measure whose best possible value says nothing of what a loss is


def bar_for(limit: float, at_least: bool, *, relative: bool = False) -> float:
    """What the interval must exclude: twice the allowed loss, or with `relative` a value a fifth worse."""
    if relative:
        return limit * (1 - WORSE if at_least else 1 + WORSE)
    return 2 * limit - 1 if at_least else 2 * limit


@dataclass(frozen=True)
class Shortfall:
    needed: int | None  # about how many distinct images like these would settle it, if any likely number does
    interval: tuple[float, float] | None  # unless it is narrow enough, and only the images are too few

    @property
    def remedy(self) -> str:
        if self.needed is None:
            return "No likely number of images would settle it."
        return f"About {self.needed:,} distinct images like these would settle it."


def shortfall(
    interval_at: Callable[[float], tuple[float, float]] | None, images: int, bar: float, at_least: bool
) -> Shortfall | None:
    """None if these distinct `images` suffice. `interval_at` gives the interval for any number of them."""
    ends = interval_at(images) if interval_at else None
    # No share lies beyond 0 or 1, whatever an interval's end is cut to.
    if interval_at and ends and (0 < bar >= ends[0] if at_least else 1 > bar <= ends[1]):
        needed = intervals.needed(interval_at, bar, images)
        return Shortfall(needed and max(needed, FEWEST), ends)
    return Shortfall(FEWEST, None) if images < FEWEST else None
