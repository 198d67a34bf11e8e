"""What drift says and shows."""

from dfonnx.commands.drift.result import DriftResult, EstimatedAccuracy, NewGroup
from dfonnx.errors import some
from dfonnx.report.formats import PERCENT, percent
from dfonnx.report.kinds import Card, Cards, Figure, Picture, Words
from dfonnx.report.summary import Column, Summary, Table

_SHIFT = Column("Shift", "+.2f", "standard deviations")


def summary(result: DriftResult) -> Summary:
    details = [
        f"The test of means compared {min(result.data.count, 500):,} of the images with {result.reference.images:,} of "
        f"{result.reference.name}: p = {result.p_value:.2g}, and under 0.01 counts as drift."
    ]
    details += [f"Group {at}: {_group(each)}" for at, each in enumerate(result.groups, 1)]
    if count := len(result.outliers):
        details.append(
            f"{count:,} image{'s are' if count > 1 else ' is'} like nothing in the reference: {some(result.outliers)}."
        )
    if result.drifted and not result.groups:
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
    share = sum(each.share for each in result.groups)
    subject = f"{percent(share)} of the images have" if result.groups else "The images have"
    return f"{subject} drifted{like}." + " The mix of classes has changed too." * result.class_mix_changed


def _group(group: NewGroup) -> str:
    return f"{len(group.ids):,} images of a kind that the reference hardly has. {group.description}".strip()


def _estimate(estimate: EstimatedAccuracy) -> str:
    span = f"{percent(estimate.low)} to {percent(estimate.high)}"
    if estimate.audited:
        return f"By {estimate.audited:,} labels, the accuracy is {percent(estimate.value)} (95% interval {span})."
    if not estimate.low:
        return f"The accuracy cannot be estimated well here. A rough guess is {percent(estimate.value)}."
    return f"Without labels, the accuracy is estimated at {percent(estimate.value)} (likely {span})."


def _tables(result: DriftResult) -> list[Table]:
    shown = 5 if result.drifted and not result.groups else 0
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
        Table("Images that are like nothing in the reference", ("Input",), [(each,) for each in result.outliers], 0),
        Table("Maps", ("Layer", "Channel", "Name", _SHIFT), maps, shown),
        Table(
            "Classes, as the model sees them",
            ("Class", Column("Reference", PERCENT), Column("Data", PERCENT)),
            mix,
            5 if result.class_mix_changed else 0,
        ),
    ]


def figures(result: DriftResult, brief: bool) -> list[Figure]:
    cards = [
        Card(
            [Picture(each.picture, each.id)],
            [Words(f"{each.distance:.1f} times as far", "strong")],
            f"input {each.id}",
            {"id": each.id, "distance": each.distance},
        )
        for each in result.moved_inputs
        if each.picture
    ]
    title = "The images that moved most" if result.drifted else "The most unusual images"
    note = (
        f"{len(cards):,} of {result.data.count:,}, by how far their feature maps lie from the reference's mean. "
        "A typical image of the reference has the distance 1."
    )
    groups = [
        Card([Picture(each.picture, f"images of group {at}")], [Words(f"Group {at}:", "strong"), Words(_group(each))])
        for at, each in enumerate(result.groups, 1)
        if each.picture
    ]
    return [
        Cards(title="New kinds of image", layout="strips", cards=groups),
        Cards(title=title, note=note, cards=cards),
    ]
