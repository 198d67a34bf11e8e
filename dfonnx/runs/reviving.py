"""From result.json back to its dataclass."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import inspect

from dfonnx.runs.result import Result, key_of, stored_fields

_type_info: Callable[[Any], inspect.Type] = functools.cache(inspect.type_info)


def revive(document: dict[str, Any], kind: type[Result]) -> Result:
    """The result that a parsed result.json holds. The document is not changed.

    A missing field takes its default, if it has one. A null where only a number may stand comes back as NaN.
    Raises ValueError, naming the field, if the document is not what dfonnx writes.
    """
    stored = {entry.name: document[entry.name] for entry in stored_fields(kind) if entry.name in document}
    try:
        return msgspec.convert(_restore_nan(stored, _type_info(kind)), kind)
    except msgspec.ValidationError as cause:
        raise ValueError(f"'{_field_named(str(cause))}' is missing or of the wrong type ({cause})") from None


def _restore_nan(value: Any, expected: inspect.Type) -> Any:
    """Strict JSON has no NaN or infinity, so they were written as null, which msgspec refuses for a float."""
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    if value is None:
        kinds = {type(option) for option in options}
        return math.nan if inspect.FloatType in kinds and inspect.NoneType not in kinds else None
    for option in options:
        if isinstance(value, list) and isinstance(option, inspect.ListType):
            return [_restore_nan(entry, option.item_type) for entry in value]
        if isinstance(value, dict) and isinstance(option, inspect.DictType):
            return {key: _restore_nan(entry, option.value_type) for key, entry in value.items()}
        if isinstance(value, dict) and isinstance(option, inspect.DataclassType):
            present = [field for field in option.fields if key_of(field.name) in value]
            return {field.name: _restore_nan(value[key_of(field.name)], field.type) for field in present}
    return value


def _field_named(message: str) -> str:
    """msgspec names a missing field outright, and any other at the end of a path such as `$.maps[0].layer`."""
    names = re.findall(r"missing required field `(\w+)`", message) or re.findall(r"\.(\w+)", message)
    return str(names[-1]) if names else "the result"
