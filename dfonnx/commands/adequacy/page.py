"""What adequacy says and shows."""

from dfonnx.commands.adequacy.result import AdequacyResult, Damage, LayerKills
from dfonnx.errors import some
from dfonnx.options.techniques import MODEL_OPERATORS, MOST_MUTANT_ERROR
from dfonnx.report.formats import PERCENT, percent
from dfonnx.report.kinds import Figure, Grid, GridCell, GridRow
from dfonnx.report.summary import Column, Summary, Table, name

_SCORE = Column("Score", PERCENT)

MOST_CLASSES = 12
GOOD = 0.8


def summary(result: AdequacyResult) -> Summary:
    killed = result.mutants - len(result.survivors)
    headline = f"These {result.data.count:,} images notice {killed:,} of {result.mutants:,} damaged models."
    headline += f" The mutation score is {percent(result.score)}. {_judgement(result)}"
    details = [
        *["On average, a damaged model is noticed in that share of the classes."] * bool(result.classes),
        f"The damaged models were drawn from {result.possible_mutants:,}. Of the images, {result.tests:,} count as "
        "right on the original, and such an image kills a damaged model that gets it wrong.",
    ]
    if result.discarded:
        limit = f"{MOST_MUTANT_ERROR:.0%}"
        details.append(f"{len(result.discarded):,} more were discarded: they get over {limit} of the reference wrong.")
    if empty := sum(not each.tests for each in result.classes):
        details.append(
            f"{empty:,} of the {len(result.classes):,} classes have no such image, so the score cannot exceed "
            f"{percent(1 - empty / len(result.classes))}."
        )
    if result.subset:
        proof = "No fewer do." if result.subset_is_smallest else "The search for fewer ran out of time."
        details.append(f"A subset of {len(result.subset):,} reaches the same score. {proof}")
    return Summary(headline, details, [table for table in _tables(result) if table.rows])


def _judgement(result: AdequacyResult) -> str:
    if result.score >= GOOD:
        return "That is good: most damage would show on these images."
    weakest = [name(result, each.label) for each in sorted(result.classes, key=lambda each: each.score)[:3]]
    where = f", first of the classes {some(weakest)}" if weakest else ""
    return f"That is under {GOOD:.0%}, so damage could pass unseen. Add images{where}."


def _tables(result: AdequacyResult) -> list[Table]:
    classes = sorted(result.classes, key=lambda each: (not each.tests, each.score))
    counts = ("Damaged models", "Survivors", _SCORE)
    return [
        Table(
            "Classes, weakest first",
            ("Class", "Images", "Unnoticed", _SCORE),
            [(name(result, each.label), each.tests, each.survivors, each.score) for each in classes],
            5,
            note="A class leaves a damaged model unnoticed if none of its images kills it. Empty classes come last.",
        ),
        Table(
            "Kinds of damage",
            ("Damage", "What it does", *counts),
            [
                (key, MODEL_OPERATORS[key], each.mutants, each.survivors, each.score)
                for key, each in result.operators.items()
            ],
            None,
        ),
        Table(
            "Layers",
            ("Layer", "Name", *counts),
            [(each.layer_index, each.layer, each.mutants, each.survivors, each.score) for each in result.layers],
            0,
        ),
        _damages("Survivors", result.survivors, 5, "Some damage changes nothing, such as silencing a dead map."),
        Table(
            "Images that reach the same score",
            ("Input", "Class", "Kills"),
            [(each.id, None if each.label is None else name(result, each.label), each.kills) for each in result.subset],
            0,
            note="They were chosen for these damaged models, and will notice other damage less well than all do.",
        ),
        _damages("Discarded", result.discarded, 0, "Almost any test set would kill these."),
    ]


def _damages(title: str, damages: list[Damage], glance: int, note: str) -> Table:
    columns = ("Damage", "Layer", "Channel", "Swapped with", Column("Error on the reference", PERCENT))
    rows = [(each.operator, each.layer_index, each.channel, each.partner, each.reference_error) for each in damages]
    width = len(columns) - all(each.reference_error is None for each in damages)
    return Table(title, columns[:width], [row[:width] for row in rows], glance, note=note)


def figures(result: AdequacyResult, brief: bool) -> list[Figure]:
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
