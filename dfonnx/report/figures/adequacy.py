"""The figure of adequacy."""

from __future__ import annotations

from dfonnx.report.figures.kinds import Figure, Grid, GridCell, GridRow
from dfonnx.report.summaries.parts import name
from dfonnx.results.adequacy import AdequacyResult, LayerKills

MOST_CLASSES = 12


def adequacy(result: AdequacyResult, brief: bool) -> list[Figure]:
    if not result.classes:
        return []
    tested = [each for each in result.classes if each.tests]
    shown = sorted(each.label for each in sorted(tested, key=lambda each: each.score)[:MOST_CLASSES])

    def row(layer: LayerKills) -> GridRow:
        counts = [layer.survivors_by_class[label] for label in shown]
        return GridRow(f"Layer {layer.layer_index}", [GridCell(n, n / layer.mutants, layer.mutants) for n in counts])

    note = "Each cell counts the layer's damaged models that no image of the class kills."
    if len(shown) < len(result.classes):
        note += f" These are the {len(shown)} weakest classes that have a test."
    columns = [name(result, label) for label in shown]
    rows = [row(layer) for layer in result.layers]
    return [
        Grid(title="Unnoticed damage by layer and class", note=note, columns=columns, rows=rows, format=",", fewest=1)
    ]
