"""What select says and shows."""

from dfonnx.commands.select.result import Selected, SelectResult
from dfonnx.report.formats import percent
from dfonnx.report.kinds import Card, Cards, Facts, Figure, Picture, Words
from dfonnx.report.summary import Summary, Table, class_of, name
from dfonnx.tasks.inference import is_drawn

_REASONS = (
    "Confidence is the probability that the model gives its own answer. Weak mutations are slight changes to the "
    "image, which a sure answer survives. Neighbours are the images with the most similar feature maps."
)


def summary(result: SelectResult) -> Summary:
    headline, details = (
        f"Label these {len(result.selected):,} of {result.data.count:,} inputs first.",
        [f"The inputs were ranked by the {result.method} method.", _REASONS],
    )
    judged = result.evaluation
    picks = "the ranked ones" if any(each.audit for each in result.selected) else "them"
    others = "the audit's random picks" if result.ranked_accuracy and result.pool_accuracy else "all labelled inputs"
    if judged and judged.mistakes is not None and judged.pool_mistakes != judged.pool_error_rate:
        headline += (
            f" The model makes {judged.mistakes:.1f} mistakes an image on {picks}, "
            f"against {judged.pool_mistakes:.1f} on {others}."
        )
        details.append("The labels played no part in the ranking.")
    elif judged:
        headline += (
            f" The model gets {percent(judged.fault_detection_rate)} of {picks} wrong, "
            f"against {percent(judged.pool_error_rate)} of {others}."
        )
        kinds = f" of {judged.fault_types} fault types" if judged.fault_types else ""
        details.append(f"The picks hold {judged.faults:,} errors{kinds}. The labels played no part in the ranking.")
    if pool := result.pool_accuracy:
        details.append(
            f"{pool.count:,} random inputs put the pool's accuracy at {percent(pool.value)} "
            f"(95% interval {percent(pool.low)} to {percent(pool.high)})."
        )
    if ranked := result.ranked_accuracy:
        details.append(f"On the {ranked.count:,} ranked picks that have labels, accuracy is {percent(ranked.value)}.")
    rows = [(rank, each.id, each.predicted_name, each.reason) for rank, each in enumerate(result.selected, 1)]
    return Summary(
        headline,
        details,
        [Table("Selected", ("Rank", "Input", "Predicted", "Why"), rows, 5, charted=True), *_suspects(result)],
    )


def _suspects(result: SelectResult) -> list[Table]:
    rows = [(each.id, each.label_name, each.predicted_name, each.reason) for each in result.suspects]
    return [Table("Labels to check", ("Input", "Label", "Predicted", "Why"), rows, 5, charted=True)] if rows else []


def figures(result: SelectResult, brief: bool) -> list[Figure]:
    cards = [_selected(result, rank, each) for rank, each in enumerate(result.selected, 1)]
    layout = "pairs" if is_drawn(result.task) else "singles"
    suspects = [
        Card(
            [Picture(each.picture, each.id)] if each.picture else [],
            [Words(f"labelled {each.label_name},", "bad"), Words(f"but looks like {each.predicted_name}", "strong")],
            f"input {each.id}: {each.reason}",
            {"id": each.id, "score": each.score},
        )
        for each in ([] if brief else result.suspects)
    ]
    note = "The model contradicts these labels most firmly. Either may be wrong."
    return [
        Cards(title="The inputs to label", note="Each has the model's answer.", layout=layout, cards=cards),
        Cards(title="Labels to check", note=note, layout=layout, cards=suspects),
    ]


def _selected(result: SelectResult, rank: int, entry: Selected) -> Card:
    # Masks are too large to keep, so only the picture has that answer.
    answer = f"Rank {rank}" if entry.predicted is None and is_drawn(result.task) else entry.predicted_name
    caption, outcome = [Words(answer, "strong")], None
    if isinstance(entry.label, dict) or (entry.label is not None and entry.predicted is None):
        caption.append(Words(f"· labelled {name(result, entry.label)}"))
    elif entry.label is not None:
        is_right = entry.label == entry.predicted
        caption.append(Words("is right", "good") if is_right else Words(f"but is {name(result, entry.label)}", "bad"))
        if isinstance(entry.label, int):
            outcome = "right" if is_right else "wrong"
    note = f"input {entry.id}: {entry.reason}"
    if entry.error_probability is not None:
        note += f"; {percent(entry.error_probability)} likely to be wrong"
    facts: Facts = {
        "rank": rank,
        "id": entry.id,
        "answer": class_of(result, entry.predicted),
        "label": class_of(result, entry.label),
        "outcome": outcome,
        "picked": "at random" if entry.audit else "by rank",
        "score": entry.score,
        "error_probability": entry.error_probability,
    }
    return Card([Picture(entry.picture, entry.id)] if entry.picture else [], caption, note, facts)
