"""A result's tables, as flat rows for pandas."""

import dataclasses
import functools
import json
import typing
from collections.abc import Callable
from typing import Any

from dfonnx.errors import SettingsError

MOST_COLUMNS = 16  # that one list is spread over; a longer one stays in one cell

_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def tables_of(record: Any) -> dict[str, Any]:
    """The tables in a result, by name. They are found by their fields' types, so an empty one counts too."""
    found = {}
    for entry in dataclasses.fields(record):
        if not entry.metadata.get("stored", True):
            continue
        value = getattr(record, entry.name)
        if _is_table(_hints(type(record))[entry.name]):
            found[entry.name] = value
        elif dataclasses.is_dataclass(value):
            found |= {f"{entry.name}.{name}": table for name, table in tables_of(value).items()}
    return found


def find(result: Any, name: str) -> Any:
    tables = tables_of(result)
    if name in tables:
        return tables[name]
    wanted = f"table {name!r}" if name else "main table"
    remedy = f"Give rows() one of: {', '.join(sorted(tables))}."
    if getattr(result, "parts", None):
        remedy += " Each of its .parts has tables of its own."
    raise SettingsError(f"This {result.command} result has no {wanted}. {remedy}")


def flatten(table: list[dict[str, Any]] | dict[str, Any]) -> list[dict[str, Any]]:
    """Rows that all have the same columns, from a table as result.json holds it. A dict's keys become `name`."""
    if isinstance(table, dict):
        table = [_named(name, entry) for name, entry in table.items()]
    rows = [_spread(record, "") for record in table]
    columns = dict.fromkeys(column for row in rows for column in row)
    # A nested field that is None in one row must not add an empty column beside its parts from the other rows.
    parents = {column.rpartition(".")[0] for column in columns}
    empty = {column for column in parents if all(row.get(column) is None for row in rows)}
    return [{column: row.get(column) for column in columns if column not in empty} for row in rows]


def _is_table(kind: Any) -> bool:
    container, arguments = typing.get_origin(kind), typing.get_args(kind)
    if container is list:
        return dataclasses.is_dataclass(arguments[0])
    return container is dict and (arguments[1] is float or dataclasses.is_dataclass(arguments[1]))


def _named(name: str, entry: Any) -> dict[str, Any]:
    return {"name": name} | (entry if isinstance(entry, dict) else {"value": entry})


def _spread(record: dict[Any, Any], prefix: str) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in record.items():
        column = f"{prefix}{key}"
        if isinstance(value, dict):
            cells |= _spread(value, f"{column}.")
        elif not isinstance(value, list):
            cells[column] = value
        elif all(isinstance(entry, str | int) for entry in value):
            cells[column] = ";".join(map(str, value)) or None
        elif len(value) <= MOST_COLUMNS and not any(isinstance(entry, list) for entry in value):
            cells |= _spread(dict(enumerate(value)), f"{column}.")
        else:
            cells[column] = json.dumps(value)
    return cells
