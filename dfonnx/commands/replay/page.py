"""What replay says and shows."""

from dfonnx.commands.replay.result import Replayed, ReplayResult
from dfonnx.report.kinds import Card, Cards, Figure, Picture, Words
from dfonnx.report.summary import Summary, Table, class_of, name
from dfonnx.tasks.inference import is_drawn


def summary(result: ReplayResult) -> Summary:
    rows = [
        (each.id, each.description, name(result, each.expected), name(result, each.predicted))
        for each in result.replayed
        if each.failing
    ]
    return Summary(
        f"{result.still_failing:,} of {result.total:,} saved failures still fail.",
        tables=[Table("Still failing", ("Input", "Mutation", "Expected", "Predicted"), rows, 5, charted=True)],
    )


def figures(result: ReplayResult, brief: bool) -> list[Figure]:
    cards = [_replayed(result, each) for each in result.replayed if each.failing]
    layout = "pairs" if is_drawn(result.task) else "singles"
    return [Cards(title="The mutants that still fail", layout=layout, cards=cards)]


def _replayed(result: ReplayResult, entry: Replayed) -> Card:
    caption = [Words(name(result, entry.predicted), "strong"), Words(f"but is {name(result, entry.expected)}", "bad")]
    facts = {"id": entry.id, "class": class_of(result, entry.expected), "answer": class_of(result, entry.predicted)}
    pictures = [Picture(entry.picture, entry.id)] if entry.picture else []
    return Card(pictures, caption, f"input {entry.id}: {entry.description}", facts)
