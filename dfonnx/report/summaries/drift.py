"""Summaries of drift and adapt."""

from __future__ import annotations

from dfonnx.report.formats import PERCENT, percent
from dfonnx.report.summaries.parts import Column, Summary, Table
from dfonnx.results.drift import AdaptResult, DriftResult, EstimatedAccuracy, ReferenceCost

_SHIFT = Column("Shift", "+.2f", "standard deviations")


def drift(result: DriftResult) -> Summary:
    details = [
        f"The test compared {min(result.data.count, 500):,} of the images with {result.reference.images:,} of "
        f"{result.reference.name}: p = {result.p_value:.2g}, and under 0.01 counts as drift."
    ]
    if result.drifted:
        worst = max(result.layers, key=lambda layer: layer.shift)
        moved = sum(layer.moved for layer in result.layers)
        counted = f"{moved:,} of {len(result.maps):,} feature maps moved, most of all in layer {worst.index}."
        details.append(counted if moved else "The maps moved together, and no single one stands out.")
    if estimate := result.estimated_accuracy:
        known = result.reference.accuracy
        details.insert(0, _estimate(estimate) + ("" if known is None else f" On the reference it is {percent(known)}."))
    if result.profile:
        details.append(f"Wrote the profile {result.profile}. Give it to --reference in place of the images.")
    return Summary(_headline(result), details, _tables(result))


def _headline(result: DriftResult) -> str:
    if not result.drifted:
        mix = ", but the mix of classes has changed" if result.class_mix_changed else ""
        return f"No change in the images is seen{mix}."
    like = ", in a way that is like none of the operators"
    if result.resembles:
        like = f", most like {result.resembles[0].operator}, severity {result.resembles[0].severity} of 5"
    return f"The images have drifted{like}." + " The mix of classes has changed too." * result.class_mix_changed


def _estimate(estimate: EstimatedAccuracy) -> str:
    span = f"{percent(estimate.low)} to {percent(estimate.high)}"
    if estimate.audited:
        return f"By {estimate.audited:,} labels, the accuracy is {percent(estimate.value)} (95% interval {span})."
    if not estimate.low:
        return f"The accuracy cannot be estimated well here. A rough guess is {percent(estimate.value)}."
    return f"Without labels, the accuracy is estimated at {percent(estimate.value)} (likely {span})."


def _tables(result: DriftResult) -> list[Table]:
    shown = 5 if result.drifted else 0
    alike = [(each.operator, each.severity, each.description, each.similarity) for each in result.resembles]
    layers = [(each.index, each.name, each.shift, each.moved, each.maps) for each in result.layers]
    maps = [(each.layer_index, each.channel, each.layer, each.shift) for each in result.maps]
    mix = [(each.name, each.reference, each.data) for each in result.class_mix]
    size = Column("Typical shift", ".2f", "standard deviations")
    return [
        Table(
            "Operators that it resembles", ("Operator", "Severity", "Mutation", Column("Similarity", ".2f")), alike, 3
        ),
        Table("Layers", ("Layer", "Name", size, "Maps moved", "Maps"), sorted(layers, key=lambda row: -row[2]), shown),
        Table("Maps", ("Layer", "Channel", "Name", _SHIFT), maps, shown),
        Table(
            "Classes, as the model sees them",
            ("Class", Column("Reference", PERCENT), Column("Data", PERCENT)),
            mix,
            5 if result.class_mix_changed else 0,
        ),
    ]


def adapt(result: AdaptResult) -> Summary:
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
        f"Realigned {len(result.layers):,} layer{'s' * (len(result.layers) > 1)}.{change}",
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
