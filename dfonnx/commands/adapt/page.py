"""What adapt says and shows."""

from dfonnx.commands.adapt.result import AdaptResult, ReferenceCost
from dfonnx.report.formats import PERCENT, percent
from dfonnx.report.summary import Column, Summary, Table


def summary(result: AdaptResult) -> Summary:
    before, after = result.before, result.after
    if not result.helped:
        reason = "No realignment is clearly better than the model as it is."
        if not result.drifted:
            reason = f"The images have not drifted (p = {result.p_value:.2g})."
        return Summary(f"No model was written. {reason}")
    change = ""
    if before.accuracy is not None:
        change = f" Accuracy goes from {percent(before.accuracy)} to {percent(after.accuracy)}."
    elif before.estimated_accuracy is not None:
        old, new = percent(before.estimated_accuracy), percent(after.estimated_accuracy)
        change = f" By an estimate without labels, accuracy goes from {old} to {new}."
    rows = [
        ("estimated without labels", before.estimated_accuracy, after.estimated_accuracy),
        ("by the data's labels", before.accuracy, after.accuracy),
    ]
    columns = ("Accuracy", Column("Before", PERCENT), Column("After", PERCENT))
    layers = [(each.index, each.name, each.gain) for each in result.layers]
    return Summary(
        f"{change} Realigned {len(result.layers):,} layer{'s' * (len(result.layers) > 1)}.".strip(),
        [f"Wrote {result.written}, with the same nodes and new weights.", _cost(result.reference_cost)],
        [
            Table("Before and after", columns, [row for row in rows if row[1] is not None], None),
            Table("Realigned layers", ("Layer", "Name", Column("Median gain", ".2f")), layers, 0),
        ],
    )


def _cost(cost: ReferenceCost | None) -> str:
    if cost is None:
        return "A profile holds no images, so what this costs on images like the reference's is not measured."
    if cost.accuracy_before is None:
        return f"On the reference's {cost.images:,} images, it keeps {percent(cost.agreement)} of the old answers."
    old, new = percent(cost.accuracy_before), percent(cost.accuracy_after)
    return f"On the reference's {cost.images:,} images, accuracy goes from {old} to {new}."
