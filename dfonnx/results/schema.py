"""The JSON Schema of result.json. tools/make_docs.py publishes it."""

from __future__ import annotations

import dataclasses
import json
import types
import typing
from typing import Any

from dfonnx.results import inputs, maps, preparation, shipping
from dfonnx.results.base import Result, is_required, stored_fields
from dfonnx.version import FORMAT

RESULTS: dict[str, type[Result]] = {
    "inspect": preparation.InspectResult,
    "expose": preparation.InspectResult,
    "init": preparation.InitResult,
    "scan": maps.ScanResult,
    "coverage": maps.CoverageResult,
    "attack": maps.AttackResult,
    "select": inputs.SelectResult,
    "fuzz": inputs.FuzzResult,
    "replay": inputs.ReplayResult,
    "compare": shipping.CompareResult,
    "gate": shipping.GateResult,
    "repair": shipping.RepairResult,
    "demo": preparation.DemoResult,
}
_SCALARS = {int: "integer", float: "number", str: "string", bool: "boolean", type(None): "null"}


def schema() -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    cases = [
        {"if": {"properties": {"command": {"const": command}}}, "then": _describe(kind, definitions)}
        for command, kind in RESULTS.items()
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "dfonnx result.json",
        "properties": {"format": {"const": FORMAT}, "command": {"enum": list(RESULTS)}},
        "allOf": [_describe(Result, definitions), *cases],
        "$defs": definitions,
    }


def _describe(kind: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        shared = set() if kind is Result or not issubclass(kind, Result) else {f.name for f in stored_fields(Result)}
        hints = typing.get_type_hints(kind)
        own = {f.name: _describe(hints[f.name], definitions) for f in stored_fields(kind) if f.name not in shared}
        required = [f.name for f in stored_fields(kind) if f.name in own and is_required(f)]
        definitions[kind.__name__] = {"type": "object", "properties": own, "required": required}
        return {"$ref": f"#/$defs/{kind.__name__}"}
    if origin is types.UnionType and all(argument in _SCALARS for argument in arguments):
        return {"type": [_SCALARS[argument] for argument in arguments]}
    if origin is types.UnionType:
        return {"anyOf": [_describe(argument, definitions) for argument in arguments]}
    if origin is list:
        return {"type": "array", "items": _describe(arguments[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _describe(arguments[1], definitions)}
    return {} if kind is Any else {"type": _SCALARS[kind]}


def schema_text() -> str:
    """One line for each definition, so that a change makes a small diff."""
    document = schema()
    definitions = ",\n".join(
        f"  {json.dumps(name)}: {json.dumps(body)}" for name, body in document.pop("$defs").items()
    )
    head = "".join(f" {json.dumps(name)}: {json.dumps(body)},\n" for name, body in document.items())
    return f'{{\n{head} "$defs": {{\n{definitions}\n }}\n}}'
