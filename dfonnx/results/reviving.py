"""From result.json back to its dataclass."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from contextlib import suppress
from typing import Any

from dfonnx.results.base import Result, is_required, stored_fields
from dfonnx.results.schema import RESULTS

_hints = functools.cache(typing.get_type_hints)


def revive(document: dict[str, Any]) -> Result:
    """Raises ValueError, naming the field, if the document is not what dfonnx writes."""
    if not isinstance(document["command"], str) or document["command"] not in RESULTS:
        raise ValueError("its command is unknown")
    result: Result = _build(RESULTS[document["command"]], document, "the result")
    return result


def _build(kind: Any, value: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        for argument in arguments:
            with suppress(ValueError):
                return _build(argument, value, name)
    elif dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        # A field with a default may be younger than the run.
        names = [entry.name for entry in stored_fields(kind) if entry.name in value or is_required(entry)]
        return kind(**{field: _build(_hints(kind)[field], value.get(field), f"'{field}'") for field in names})
    elif origin is list and isinstance(value, list):
        return [_build(arguments[0], entry, name) for entry in value]
    elif origin is dict and isinstance(value, dict):
        return {key: _build(arguments[1], entry, name) for key, entry in value.items()}
    elif kind is Any or type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"{name} is missing or of the wrong type")
