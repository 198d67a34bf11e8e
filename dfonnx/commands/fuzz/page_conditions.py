"""Figures of a fuzz run's failures by two conditions."""

import itertools
from collections.abc import Callable

from dfonnx.commands.fuzz.result import Condition, ConditionCell, FailureMap, Occupant
from dfonnx.report.formats import formatted
from dfonnx.report.kinds import Card, Cards, Facts, Figure, Grid, GridCell, GridRow, Picture, Words

BLANK = GridCell(None, 0, 0)


def failure_map(found: FailureMap) -> list[Figure]:
    rates = [_rates(found)] if any(cell.samples for cell in found.cells) else []
    return [*rates, _margins(found), _worst(found)]


def _rates(found: FailureMap) -> Grid:
    def drawn(cell: ConditionCell) -> GridCell:
        return GridCell(cell.failure_rate, cell.failure_rate or 0, cell.samples, cell.failed_samples)

    note = (
        f"The share that fail of {sum(cell.samples for cell in found.cells):,} random mutants. They were drawn apart "
        "from the search, whose own are no fair sample. The other changes vary within each cell."
    )
    return _grid(found, "Failure rate", note, drawn, ".0%")


def _margins(found: FailureMap) -> Grid:
    def drawn(cell: ConditionCell) -> GridCell:
        return GridCell(cell.worst.margin, 0.6 * cell.worst.failing) if cell.worst else BLANK

    note = "The search found a failure in each coloured cell. It breaks an image only once, so it can miss others."
    return _grid(found, "Lowest margin", note, drawn, ".2f")


def _grid(found: FailureMap, measure: str, note: str, drawn: Callable[[ConditionCell], GridCell], format: str) -> Grid:
    down, across = found.conditions
    cells, columns = {(cell.row, cell.column): drawn(cell) for cell in found.cells}, _spans(across)
    return Grid(
        title=f"{measure}, by {down.name} (rows) and {across.name} (columns)",
        note=note,
        columns=columns,
        rows=[
            GridRow(label, [cells.get((row, column), BLANK) for column in range(len(columns))])
            for row, label in enumerate(_spans(down))
        ],
        format=format,
        counted="mutants",
    )


def _worst(found: FailureMap) -> Cards:
    occupied = sorted(((cell, cell.worst) for cell in found.cells if cell.worst), key=lambda pair: pair[1].margin)
    return Cards(
        title="Each cell's worst image",
        note="The mutant with the lowest margin, as the search found it.",
        cards=[_card(found, cell, worst) for cell, worst in occupied],
    )


def _card(found: FailureMap, cell: ConditionCell, worst: Occupant) -> Card:
    place = {each.name: _spans(each)[at] for each, at in zip(found.conditions, (cell.row, cell.column), strict=True)}
    outcome = Words("fails", "bad") if worst.failing else Words("holds", "good")
    caption = [outcome, Words("at " + ", ".join(f"{name} {span}" for name, span in place.items()))]
    facts: Facts = {"id": worst.id, **place, "outcome": outcome.text, "margin": worst.margin}
    note = f"input {worst.id}, margin {formatted(worst.margin, '.2f')}"
    return Card([Picture(worst.picture, worst.description)], caption, note, facts)


def _spans(condition: Condition) -> list[str]:
    """With as many digits as tell the edges apart."""
    edges = [round(edge, 9) + 0.0 for edge in condition.edges]
    digits = next((count for count in range(3, 9) if len({f"{edge:.{count}g}" for edge in edges}) == len(edges)), 9)
    return [f"{low:.{digits}g} to {high:.{digits}g}" for low, high in itertools.pairwise(edges)]
