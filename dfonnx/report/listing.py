"""Tables and cards in one form, a listing, which the page sorts, filters and pages.

A listing has columns and rows. Cards have a row each, made of their facts. A column titled Layer, or Channel beside it,
holds a feature map's address, which the page links to all that it knows of that layer or map.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TypeGuard

from dfonnx.report.formats import FIGURE, PERCENT
from dfonnx.report.kinds import Cards
from dfonnx.report.summary import Column, Table

PHONE_WIDTH = 5  # in columns of numbers, of which text takes two. A wider table's rows become blocks on a phone

# A fact that is not here is titled by its name.
_FACTS = {
    "id": Column("Input"),
    "layer_index": Column("Layer"),
    "query": Column("Found at query", ","),
    "operators": Column("Operators needed"),
    "error_probability": Column("Chance of being wrong", PERCENT),
    "fvs": Column("fvs", FIGURE),
    "relative": Column("relative", FIGURE),
    "impact": Column("impact", PERCENT),
    "sqnr_db": Column("SQNR", ".1f", "dB"),
}


def of_table(table: Table, most: int) -> dict[str, Any]:
    columns, rows = table.described_columns(), table.rows[:most]
    has_layers = any(column.title == "Layer" for column in columns)
    described = []
    for position, column in enumerate(columns):
        values = [row[position] for row in rows]
        repeats_layer = has_layers and column.title == "Name"
        described.append(_described(column, values, 0 if repeats_layer else len(rows) // 2))
    is_wide = len(columns) > 3 and sum(1 if column["numeric"] else 2 for column in described) > PHONE_WIDTH
    return {"title": table.title, "columns": described, "rows": rows, "total": len(table.rows), "wide": is_wide}


def of_cards(figure: Cards, most: int) -> dict[str, Any]:
    cards = figure.cards[:most]
    names = list(dict.fromkeys(name for card in cards for name in card.facts))
    described = []
    for name in names:
        values = [card.facts.get(name) for card in cards]
        format = FIGURE if any(isinstance(value, float) for value in values) else ""
        column = _FACTS.get(name, Column(name.replace("_", " ").capitalize(), format))
        described.append(_described(column, values, 0 if name == "id" else 10 * len(cards)) | {"fact": name})
    return vars(figure) | {
        "columns": described,
        "rows": [[card.facts.get(name) for name in names] for card in cards],
        "cards": [{name: value for name, value in vars(card).items() if name != "facts"} for card in cards],
        "total": len(figure.cards),
    }


def _described(column: Column, values: Sequence[object], most_choices: int) -> dict[str, Any]:
    present = [each for value in values for each in (value if _are_names(value) else [value]) if each not in (None, "")]
    is_text = all(isinstance(value, str) for value in present)
    least = 1 if len(present) == len(values) else 0  # one name tells its rows from those that have none
    names_groups = (is_text or column.title == "Layer") and least < len(set(present)) <= most_choices
    return asdict(column) | {"numeric": not is_text, "filter": names_groups}


def _are_names(value: object) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)
