"""The evidence that a model needs before it is written: that of a gate (docs/gate.md, "Enough evidence")."""

from __future__ import annotations

from dfonnx.errors import DataError
from dfonnx.tasks.metrics.metric import Estimate
from dfonnx.tasks.metrics.sufficiency import bar_for, shortfall

ALLOWED_LOSS = 0.01  # for a command that has no such limit of its own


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
