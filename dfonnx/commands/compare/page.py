"""What compare says and shows."""

from collections.abc import Sequence
from typing import Any

from dfonnx.commands.compare.result import Breakdown, CompareResult, ErrorCount, MetricChange, Pair, blamed
from dfonnx.errors import some
from dfonnx.measures.table import format_of, title_of
from dfonnx.report.formats import ARROW, PERCENT, formatted, percent
from dfonnx.report.heat import Scored, heat
from dfonnx.report.kinds import Axis, Card, Cards, Facts, Figure, Heat, Plot, Words, finite_line, ticks, titled
from dfonnx.report.setup import baseline_difference
from dfonnx.report.summary import Column, Summary, Table, name
from dfonnx.runs.result import OutputNoise, Result
from dfonnx.tasks.misfit import class_title

ARROW_NOTE = "Each arrow goes from the baseline to the candidate."

PALE_DB = 10  # over the limit for damage, a map has no colour


def summary(result: CompareResult) -> Summary:
    finding = result.origin.explanation if result.origin else _without_origin(result)
    if not result.origin and (faults := [each for each in result.findings if each.fails]):
        finding = f"But the {faults[0].model} has a fault ({faults[0].kind}), at '{faults[0].node}'."
    details = [
        *(
            []
            if result.mutated_agreement is None
            else [f"On mutants their agreement is {percent(result.mutated_agreement)}."]
        ),
        f"The outputs' SQNR is {result.output_sqnr_db:.1f} dB.",
        *noise_ratios(result.outputs),
        *cost(result),
    ]
    if likeness := result.likeness:
        overlap = likeness.get("neighbour_overlap")
        details.append(
            f"The first percentile of the embeddings' cosines is {likeness['cosine']:.4f}."
            + ("" if overlap is None else f" Their nearest neighbours overlap by {percent(overlap)}.")
        )
    if result.accuracy:
        mutated = f", {_change(result.mutated_accuracy)} on mutants" * bool(result.mutated_accuracy)
        details.append(f"Accuracy, baseline to candidate: {_change(result.accuracy)} clean{mutated}.")
    if breakdown := result.breakdown:
        details += [*map(_metric_change, breakdown.changes), breakdown.explanation]
    details += baseline_difference(result)
    changed = [(each.id, name(result, each.baseline), name(result, each.candidate)) for each in result.changed]
    return Summary(
        f"{_agreement(result)} {finding}".strip(),
        details,
        [
            *losses(result, result.breakdown),
            _layers(result),
            _classes(result),
            _quantizers(result),
            _maps(result),
            Table("Changed answers", ("Input", "Baseline", "Candidate"), changed, 0, charted=True),
        ],
        result.findings,
        cause=result.origin.explanation if result.origin else "",
    )


def cost(result: Any) -> list[str]:
    if not (speed := result.speed):
        return []
    times, sizes = speed.milliseconds, [each / 1e6 for each in speed.bytes]
    where = result.settings.get("provider") or (
        "CUDA" if "cuda" in result.device else f"one thread of {result.runtime.processor}"
    )
    return [
        f"One image takes {times[1]:.3g} ms against the baseline's {times[0]:.3g}, on {where}: "
        f"{speed.latency_ratio:.2f} times ({formatted(speed.interval, '.2f', ' to ')}). "
        f"The file has {sizes[1]:.3g} MB against {sizes[0]:.3g}."
    ]


def noise_ratios(outputs: Sequence[OutputNoise]) -> list[str]:
    ratios = [f"{each.noise_ratio:.2f} for '{each.name}'" for each in outputs if each.noise_ratio is not None]
    return [f"The noise ratio is {some(ratios)}. Up to 0.5, an output counts as the baseline's."] if ratios else []


def _without_origin(result: CompareResult) -> str:
    if result.agreement >= result.min_agreement:
        return "No layer stands out." if result.layers else ""
    limit = percent(result.min_agreement)
    if result.agreement_interval and result.agreement_interval[1] >= result.min_agreement:
        return f"That is under {limit}, but there are too few images to be sure. Add more."
    return f"That is a real loss, under {limit}, but no single layer explains it."


def _agreement(result: CompareResult) -> str:
    share, count = percent(result.agreement), f"{result.data.count:,}"
    if result.likeness and (limits := result.settings.get("threshold")):
        return f"The models agree on {share} of {count} inputs, which means a cosine of {limits[0]:g} or more."
    if result.agreement_measure == "accuracy":
        return f"The models agree on {share} of {count} inputs."
    ends = (
        f" (95% interval {formatted(result.agreement_interval, PERCENT, ' to ')})" if result.agreement_interval else ""
    )
    return f"On {count} images, the {result.agreement_measure} against the baseline's answers is {share}{ends}."


def _metric_change(change: MetricChange) -> str:
    is_share, ends = format_of(change.name) == PERCENT, (change.drop.low, change.drop.high)
    span = " to ".join(f"{100 * end:.1f}" if is_share else f"{end:.3g}" for end in ends) + " points" * is_share
    values = formatted((change.baseline, change.candidate), format_of(change.name), " to ")
    return f"{title_of(change.name)} goes from {values}: the 95% interval of the drop is {span}."


def losses(result: Result, breakdown: Breakdown | None) -> list[Table]:
    if breakdown is None or not breakdown.classes:
        return []
    labelled = bool(breakdown.changes)
    note = ARROW_NOTE * labelled

    def counts(errors: list[ErrorCount]) -> tuple[int, ...]:
        """Without labels, the baseline has no errors to show."""
        both = sum(each.baseline for each in errors), sum(each.candidate for each in errors)
        return both if labelled else both[1:]

    errors = Column("Errors" if labelled else "Changes from the baseline", separator=ARROW)
    metric = [Column(title_of(change.name), PERCENT, separator=ARROW) for change in breakdown.changes[:1]]
    classes = [
        (
            class_title(each.index, result.class_names).removeprefix("class "),
            counts(each.errors),
            next((error.type for error in each.errors[:1] if error.candidate > error.baseline), "-"),
            *[_both(each.metric)] * labelled,
        )
        for each in breakdown.classes
    ]
    return [
        Table(
            "By type of error",
            (Column("Type", shows="error"), errors),
            [(each.type, counts([each])) for each in breakdown.errors],
            note=note,
        ),
        Table(
            "By class", (Column("Class", shows="class"), errors, "Error that rose most", *metric), classes, 5, note=note
        ),
    ]


def _layers(result: CompareResult) -> Table:
    columns = ("Layer", "Name", Column("Worst map", ".1f", "dB"), Column("Median map", ".1f", "dB"))
    rows = [(each.layer_index, each.name, each.worst_db, each.median_db) for each in result.layers]
    return Table("SQNR, by layer", columns, rows)


def _maps(result: CompareResult) -> Table:
    ordered = sorted(result.maps, key=lambda each: each.sqnr_db)
    rows = [(rank, each.layer_index, each.channel, each.sqnr_db, each.layer) for rank, each in enumerate(ordered, 1)]
    return Table("Maps, the worst first", ("Rank", "Layer", "Channel", Column("SQNR", ".1f", "dB"), "Name"), rows, 0)


def _classes(result: CompareResult) -> Table:
    changes = [Column(title, PERCENT, separator=ARROW) for title in ("Accuracy", "On mutants")]
    rows = [
        (name(result, each.index), each.count, each.agreement, _both(each.accuracy), _both(each.mutated_accuracy))
        for each in sorted(result.classes, key=lambda each: each.agreement)
    ]
    return Table(
        "Classes",
        (Column("Class", shows="class"), "Inputs", Column("Agreement", PERCENT), *changes),
        rows,
        3,
        note=ARROW_NOTE * bool(result.accuracy),
    )


def _quantizers(result: CompareResult) -> Table:
    returns = Column("Loss undone by removing it", ".0%")
    columns = ("Node", returns, Column("Clipped", ".2%"), Column("Range", ".3g", separator=" to "))
    ordered = sorted(result.quantizers, key=lambda each: (-(each.returned or 0), -each.clipped))
    return Table("Quantizers", columns, [(e.node, e.returned, e.clipped, (e.low, e.high)) for e in ordered], 3)


def _both(pair: Pair | None) -> tuple[float, float] | None:
    return (pair.baseline, pair.candidate) if pair else None


def _change(pair: Pair | None) -> str:
    return formatted(_both(pair), PERCENT, ARROW)


def figures(result: CompareResult, brief: bool) -> list[Figure]:
    if not result.layers:
        return []
    if brief:
        return [_heat(result)]
    return [_differences(result), _divergence(result), _heat(result)]


def _divergence(result: CompareResult) -> Plot:
    least = result.settings.get("min_sqnr") or 0
    # Heads are numbered after all the blocks, but lie among them, so one line through both would seem to recover.
    layers = [layer for layer in result.layers if layer.kind != "head"] or result.layers
    lines = [
        finite_line("worst map", [(layer.layer_index, layer.worst_db) for layer in layers]),
        finite_line("median map", [(layer.layer_index, layer.median_db) for layer in layers]),
    ]
    if result.origin or all(layer.worst_db >= least for layer in layers):  # otherwise agreement decided, not the maps
        lines.append(finite_line("damaged below", [(layer.layer_index, least) for layer in layers]))
    levels = [level for line in lines for _, level in line.points]
    return Plot(
        title="The difference, layer by layer",
        note="Layers of attention heads are left out here, and stand in the tables."
        * (len(layers) < len(result.layers)),
        x=Axis("layer", ticks([layer.layer_index for layer in layers])),
        y=Axis("SQNR in dB, higher is closer", ticks(levels), unit="dB"),
        lines=lines,
    )


def _heat(result: CompareResult) -> Heat:
    return heat(
        (Scored(each.layer_index, each.channel, each.layer, each.sqnr_db) for each in result.maps),
        title="Which maps differ",
        measure="SQNR in dB",
        format=".1f",
        marked=next(iter(blamed(result.origin)), None),
        blank="not measured",
        harmless=(result.settings.get("min_sqnr") or 0) + PALE_DB,
    )


def _differences(result: CompareResult) -> Cards:
    """The layer in which the damage starts comes first, and then the others by depth."""
    start = result.origin.layer_index if result.origin else None
    ratios = {(each.layer_index, each.channel): each.sqnr_db for each in result.maps}
    cards = []
    for each in sorted(result.examples, key=lambda each: each.layer_index != start):
        ratio = ratios.get((each.layer_index, each.channel))
        caption = [
            Words(f"Layer {each.layer_index}, channel {each.channel}", "strong"),
            Words(f"· {formatted(ratio, '.1f')} dB"),
            *([Words("· the damage starts in this layer", "bad")] if each.layer_index == start else []),
        ]
        facts: Facts = {"id": each.id, "layer_index": each.layer_index, "channel": each.channel, "sqnr_db": ratio}
        pictures = titled(each.pictures, ("image", "baseline", "candidate", "difference"), maps_from=1)
        cards.append(Card(pictures, caption, f"input {each.id}", facts))
    note = (
        f"{len(cards):,} of {len(result.maps):,} maps have pictures: the worst of each layer that differs. "
        "The two maps and their difference share one colour scale, from dark to bright."
    )
    return Cards(title="The worst maps, in both models", note=note, layout="strips", cards=cards)
