"""The JSON Schema of result.json."""

from __future__ import annotations

import json
from typing import Any

import msgspec

from dfonnx.api.saving import result_of
from dfonnx.commands.table import COMMANDS
from dfonnx.runs.result import Result, key_of, stored_fields
from dfonnx.version import FORMAT

RESULTS = {name: result_of(name) for name in COMMANDS}


def schema() -> dict[str, Any]:
    kinds: list[type[Result]] = [Result, *RESULTS.values()]
    # The hook meets only the types of fields that are not stored, and those are dropped below.
    references, definitions = msgspec.json.schema_components(kinds, schema_hook=lambda kind: {"type": "string"})
    for kind in dict.fromkeys(kinds):
        _keep_own_fields(definitions[kind.__name__], kind)
    cases = [
        {"if": {"properties": {"command": {"const": command}}}, "then": reference}
        for command, reference in zip(RESULTS, references[1:], strict=True)
    ]
    # A default would put this release's version in the schema.
    del definitions["Result"]["properties"]["version"]["default"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "dfonnx result.json",
        "description": "A number that was not finite is written as null.",
        "properties": {"format": {"const": FORMAT}, "command": {"enum": list(RESULTS)}},
        "allOf": [references[0], *cases],
        "$defs": _as_published(definitions),
    }


def schema_text() -> str:
    """One line for each definition, so that a change makes a small diff."""
    document = schema()
    definitions = ",\n".join(
        f"  {json.dumps(name)}: {json.dumps(body)}" for name, body in document.pop("$defs").items()
    )
    head = "".join(f" {json.dumps(name)}: {json.dumps(body)},\n" for name, body in document.items())
    return f'{{\n{head} "$defs": {{\n{definitions}\n }}\n}}'


def _keep_own_fields(definition: dict[str, Any], kind: type[Result]) -> None:
    """Drop from the definition what is not stored, and what the definition of Result already says."""
    own = {entry.name for entry in stored_fields(kind)}
    if kind is not Result:
        own -= {entry.name for entry in stored_fields(Result)}
    definition["properties"] = {name: body for name, body in definition["properties"].items() if name in own}
    definition["required"] = [name for name in definition["required"] if name in own]


def _as_published(part: Any) -> Any:
    """With null allowed for every number, and without descriptions."""
    if isinstance(part, list):
        return [_as_published(entry) for entry in part]
    if not isinstance(part, dict):
        return part
    if "required" in part:
        names = {key_of(name): body for name, body in part["properties"].items()}
        part = part | {"properties": names, "required": list(map(key_of, part["required"]))}
    if part.get("type") == "number":
        return part | {"type": ["number", "null"]}
    # msgspec takes descriptions from docstrings, whose indentation varies with the version of Python.
    kept = {key: entry for key, entry in part.items() if not (key == "description" and isinstance(entry, str))}
    return {key: _as_published(entry) for key, entry in kept.items()}
