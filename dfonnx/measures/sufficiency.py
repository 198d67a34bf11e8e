"""Whether there are enough images for a value within its limit to pass (docs/gate.md, "Enough evidence")."""

from collections.abc import Callable
from dataclasses import dataclass

from dfonnx.errors import DataError
from dfonnx.measures import intervals
from dfonnx.measures.intervals import Estimate

FEWEST = 20  # distinct images
WORSE = 0.2  # for a measure whose best possible value says nothing of what a loss is

ALLOWED_LOSS = 0.01  # for a command that has no such limit of its own


def bar_for(limit: float, at_least: bool, *, relative: bool = False) -> float:
    """What the interval must exclude: twice the allowed loss, or with `relative` a value a fifth worse."""
    if relative:
        return limit + abs(limit) * (-WORSE if at_least else WORSE)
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
    interval_at: Callable[[float], tuple[float, float]] | None, images: int, bar: float, at_least: bool, most: float = 1
) -> Shortfall | None:
    """None if these distinct `images` suffice. `interval_at` gives the interval for any number of them."""
    ends = interval_at(images) if interval_at else None
    # No share lies beyond 0 or 1, whatever an interval's end is cut to.
    if interval_at and ends and (0 < bar >= ends[0] if at_least else most > bar <= ends[1]):
        needed = intervals.needed(interval_at, bar, images)
        return Shortfall(needed and max(needed, FEWEST), ends)
    return Shortfall(FEWEST, None) if images < FEWEST else None


def require_evidence(drop: Estimate, limit: float, share: float, remedy: str) -> None:
    """`drop` is within the `limit`, and was measured on this `share` of the data."""
    count = drop.rate.count
    if not (found := shortfall(drop.interval_at if limit else None, count, bar_for(limit, False), at_least=False)):
        return
    why = f"a loss of {bar_for(limit, False):.1%} cannot be ruled out" if found.interval else "that is too few to tell"
    needed = f" About {found.needed:,} would settle it" if found.needed else ""
    needed += f", which takes about {round(found.needed / share):,} in all" if found.needed and share < 1 else ""
    raise DataError(
        f"There is too little evidence to write a model: it is judged on {count:,} distinct images, and {why}."
        f"{needed}{'.' * bool(needed)} {remedy}"
    )
