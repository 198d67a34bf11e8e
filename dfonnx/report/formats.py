"""Numbers as text. A format is a specification that Python and static/text.js read alike, such as ".1%"."""

import math
from typing import Any

PERCENT = ".1%"
FIGURE = ".4g"
FEWEST = 20  # a rate that was measured on fewer is not shown as a finding

ARROW = " → "


def formatted(value: Any, format: str = "", separator: str = ", ") -> str:
    """A dash stands for a missing number. The entries of a list are formatted one by one."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return separator.join(formatted(entry, format) for entry in value)
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:{format}}"


def percent(share: float | None) -> str:
    return formatted(share, PERCENT)


def figure(value: float | None) -> str:
    return formatted(value, FIGURE)
