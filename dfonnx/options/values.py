"""Parsers that turn a flag's text, a TOML value or a Python argument into one checked form.

Each raises ValueError with what it expected. Parsing a parsed value changes nothing.
"""

import math
import numbers
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from dfonnx.errors import suggest

Parser = Callable[[Any], Any]


def number(low: float = -math.inf, high: float = math.inf, *, strictly: bool = False) -> Parser:
    """A finite number, which text may give as a fraction such as 1/255. `strictly` excludes `low`."""
    wanted = "a number"
    if high < math.inf:
        wanted += f" {'above' if strictly else 'from'} {low:g} {'and up ' if strictly else ''}to {high:g}"
    elif low > -math.inf:
        wanted += f" {'above' if strictly else 'of at least'} {low:g}"

    def parse(value: Any) -> float:
        try:
            top, _, bottom = value.partition("/") if isinstance(value, str) else (value, "", "")
            parsed = float(top) / float(bottom or 1)
        except (TypeError, ValueError, ZeroDivisionError, OverflowError):
            parsed = math.nan
        inside = math.isfinite(parsed) and low <= parsed <= high and not (strictly and parsed == low)
        if isinstance(value, bool) or not inside:
            raise ValueError(f"expected {wanted}, got {value!r}.")
        return parsed

    return parse


def integer(low: int, high: int = 2**62) -> Parser:
    def parse(value: Any) -> int:
        if isinstance(value, str) and re.fullmatch(r"\s*[-+]?\d+(_\d+)*\s*", value):
            value = int(value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
            span = f"of at least {low}" if high == 2**62 else f"from {low} to {high}"
            raise ValueError(f"expected a whole number {span}, got {value!r}.")
        return int(value)

    return parse


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, got {value!r}.")
    return value


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral) or value == "":
        raise ValueError(f"expected a name, got {value!r}.")
    return str(value)


def choice(names: Collection[str]) -> Parser:
    def parse(value: Any) -> str:
        name = text(value).strip().lower().replace("-", "_")
        spelt = {each.lower().replace("-", "_"): each for each in names}
        if name not in spelt:
            raise ValueError(f"{value!r} is unknown. {suggest(name, names)}")
        return spelt[name]

    return parse


def name_or_object(names: Collection[str], method: str) -> Parser:
    """One of the names, or a user's own technique: an object with a `name` and this method."""

    def parse(value: Any) -> Any:
        if isinstance(value, str):
            return choice(names)(value)
        name = getattr(value, "name", None)
        if not (isinstance(name, str) and name and callable(getattr(value, method, None))) or isinstance(value, type):
            raise ValueError(f"expected a name, or an object with a name and the method {method}, got {value!r}.")
        if name in names:
            raise ValueError(f"the name '{name}' belongs to one of dfonnx's own. Choose another.")
        return value

    return parse


def names_code(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r".+\.py:\w+", value))


def code(value: Any) -> Any:
    if not (callable(value) or names_code(value)):
        raise ValueError(f"expected FILE.py:FUNCTION, got {value!r}.")
    return value


def decoder(names: Collection[str]) -> Parser:
    """One of the names, FILE.py:FUNCTION, or the function itself."""
    return lambda value: value if callable(value) or names_code(value) else choice(names)(value)


def channels(value: Any) -> int:
    if isinstance(value, bool) or value not in (1, 3, "1", "3"):
        raise ValueError(f"expected 1 for grey or 3 for colour, got {value!r}.")
    return int(value)


def setting(value: Any) -> str:
    """A value for ONNX Runtime, which takes all of them as text."""
    return str(int(value) if isinstance(value, bool) else value)


def several(item: Parser) -> Parser:
    """A comma-separated list, a sequence or a single value, as a tuple."""

    def parse(value: Any) -> tuple[Any, ...]:
        value = value.tolist() if hasattr(value, "tolist") else value
        parts: list[Any] = []
        for entry in value if isinstance(value, list | tuple | range) else [value]:
            parts += [part.strip() for part in entry.split(",")] if isinstance(entry, str) else [entry]
        if not parts:
            raise ValueError("expected at least one value, got an empty list.")
        return tuple(item(part) for part in parts)

    return parse


def table(key: Parser, item: Parser, bare: str | None = None) -> Parser:
    """A mapping, or NAME=VALUE entries. A value with no name is filed under `bare`."""

    def parse(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            entries, value = value if isinstance(value, list | tuple) else [value], {}
            for entry in entries:
                if isinstance(entry, str) and "=" in entry:
                    name, _, content = entry.rpartition("=")
                    value[name] = content
                elif bare:
                    value[bare] = entry
                else:
                    raise ValueError(f"expected NAME=VALUE, got {entry!r}.")
        return {name if name == bare else key(name): item(content) for name, content in value.items()}

    return parse


def path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError(f"expected a path, got {value!r}.")
    return Path(value)


def paths(value: Any) -> tuple[Path, ...]:
    return tuple(path(entry) for entry in (value if isinstance(value, list | tuple) else [value]))


def source(value: Any) -> Any:
    """A path, or an object in memory that its reader will check."""
    return path(value) if isinstance(value, str | os.PathLike) else value


def size(value: Any) -> tuple[int, int]:
    try:
        sides = several(integer(1, 16384))(value.lower().replace("x", ",") if isinstance(value, str) else value)
    except ValueError:
        sides = ()
    if len(sides) not in (1, 2):
        raise ValueError(f"expected HEIGHTxWIDTH with sides up to 16384, such as 224x224, got {value!r}.")
    return sides[0], sides[-1]


def sizes(value: Any) -> Any:
    """One size, or a tuple of several."""
    is_list = isinstance(value, list | tuple) and value and all(isinstance(each, str | list | tuple) for each in value)
    found = tuple(dict.fromkeys(map(size, value if is_list else [value])))
    return found if len(found) > 1 else found[0]


def span(value: Any) -> tuple[float, float]:
    ends = several(number())(value)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"expected the lowest and the highest value, such as [0.9, 1.1], got {value!r}.")
    return ends[0], ends[1]


def budget(value: Any) -> int | str:
    """A count as an int, or a percentage as text that ends in %."""
    try:
        if isinstance(value, str) and value.strip().endswith("%"):
            return f"{number(0, 100, strictly=True)(value.strip()[:-1]):.10g}%"
        return int(integer(1)(value))
    except ValueError:
        raise ValueError(f"expected a count such as 500 or a percentage such as 10%, got {value!r}.") from None


def budget_count(budget: int | str, pool: int) -> int:
    """What a parsed `budget` comes to for a pool of that size."""
    return budget if isinstance(budget, int) else max(1, math.floor(float(budget[:-1]) * pool / 100 + 0.5))


def memory(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match or float(match[1]) == 0:
        raise ValueError(f"expected an amount such as 512MB or 2GB, got {value!r}.")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def map_name(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r".+:\d+", value):
        raise ValueError(f"expected LAYER:CHANNEL, such as 3:12, got {value!r}.")
    return value


count, share = integer(1), number(0, 1)
