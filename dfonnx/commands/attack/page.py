"""What attack says and shows."""

from dfonnx.commands.attack.result import AttackedLayer, AttackResult
from dfonnx.report.formats import FIGURE, PERCENT, figure, percent
from dfonnx.report.kinds import Card, Cards, Figure, Words, titled
from dfonnx.report.summary import Column, Summary, Table


def summary(result: AttackResult) -> Summary:
    if result.layer:
        return _layer_attack(result, result.layer)
    top = max(result.maps, key=lambda each: each.success_rate)
    rows = [
        (m.layer_index, m.layer, m.channel, m.success_rate, m.noise_success_rate, m.distance, m.noise_distance)
        for m in result.maps
    ]
    rates = (Column("Answers changed", PERCENT), Column("Changed by noise", PERCENT))
    distances = (Column("Map moved", FIGURE), Column("Moved by noise", FIGURE))
    note = "How far a map moved is its mean squared difference. The noise is random, and as large as the attack."
    return Summary(
        f"An attack on the map at layer {top.layer_index}, channel {top.channel} "
        f"changes {percent(top.success_rate)} of the answers. "
        f"Random noise of the same size changes {percent(top.noise_success_rate)}.",
        [_extent(result)],
        [Table("Maps", ("Layer", "Name", "Channel", *rates, *distances), rows, note=note)],
    )


def _layer_attack(result: AttackResult, layer: AttackedLayer) -> Summary:
    place = f"{'the input of ' * layer.at_input}layer {layer.layer_index}"
    rows = [(each.channel, each.importance) for each in layer.maps]
    note = "A map's importance is how much it adds to the right answer, on copies of the image with pixels dropped."
    table = Table(f"The maps of {place}", ("Channel", Column("Importance", FIGURE)), rows, 5, note=note)
    whose, details = "", [_extent(result)]
    if layer.baseline_success_rate is not None:
        whose = " of the baseline"
        details.append(f"It changes {percent(layer.baseline_success_rate)} of the baseline's own answers.")
    return Summary(
        f"An attack on {place}{whose} changes {percent(layer.success_rate)} of the model's answers. "
        f"Random noise of the same size changes {percent(layer.noise_success_rate)}.",
        details,
        [table],
    )


def _extent(result: AttackResult) -> str:
    return (
        f"The {result.method} attack ran on {result.seeds:,} images, and moved no pixel by more than "
        f"{figure(result.settings.get('epsilon'))} of its range."
    )


def figures(result: AttackResult, brief: bool) -> list[Figure]:
    if layer := result.layer:
        card = Card(titled(layer.pictures, ("before", "after")), [Words(f"Layer {layer.layer_index}", "strong")])
        return [Cards(title="What the attack looks like", layout="pairs", cards=[card] if layer.pictures else [])]
    cards = [
        Card(
            titled(each.pictures, ("before", "after")),
            [Words(f"Layer {each.layer_index}, channel {each.channel}", "strong")],
            f"changes {percent(each.success_rate)} of the answers",
            {"layer_index": each.layer_index, "channel": each.channel},
        )
        for each in result.maps
        if each.pictures
    ]
    note = f"{len(cards)} of the {len(result.maps)} maps have an example of an attack that changed the answer."
    return [Cards(title="What the attacks look like", note=note, layout="pairs", cards=cards)]
