"""What repair says and shows."""

from dfonnx.commands.repair.result import GAIN, RepairResult
from dfonnx.report.formats import ARROW, FIGURE, PERCENT, percent
from dfonnx.report.summary import Column, Summary, Table


def summary(result: RepairResult) -> Summary:
    if result.groups:
        return _of_groups(result)
    before, after = result.before, result.after
    epochs = [(0, 0.0, result.start.clean, result.start.mutated, "original")] if result.start else []
    epochs += [(each.epoch, each.share, each.clean, each.mutated, "kept" * each.kept) for each in result.checkpoints]
    tables = [
        Table(
            "Checkpoints, on validation inputs",
            (
                "Epoch",
                Column("Share of the weights' change", ".0%"),
                Column("Clean", PERCENT),
                Column("On mutants", PERCENT),
                "",
            ),
            epochs,
            None,
        )
    ]
    notes = _repair_notes(result)
    if len(result.trainings) > 1:
        tables.insert(0, _trainings(result))
    if not result.helped:
        headline = (
            "Repair did not help: on held-out images nothing gained on mutants within --max-accuracy-drop, so no model "
            "was written."
        )
        return Summary(headline, notes, tables)
    score = "aligned" if result.settings.get("rank") == "aligned" else "relative"
    maps = [
        (m.layer_index, m.layer, m.channel, getattr(m, f"{score}_before"), getattr(m, f"{score}_after"))
        for m in result.maps
    ]
    columns = ("Layer", "Name", "Channel", Column("Before", FIGURE), Column("After", FIGURE))
    return Summary(
        f"Accuracy on mutants goes from {percent(before.mutated)} to {percent(after.mutated)}, "
        f"and clean accuracy from {percent(before.clean)} to {percent(after.clean)}.",
        [
            f"Measured with ONNX Runtime on {result.held_out:,} inputs that played no part in the repair.",
            *notes,
            f"Wrote {result.written}.",
        ],
        [Table(f"The {score} score of the maps that were steadied", columns, maps), *tables],
    )


def _of_groups(result: RepairResult) -> Summary:
    before, after = (min(getattr(each, when) for each in result.groups if each.is_weak) for when in ("before", "after"))
    wholes = [f"{e.name} from {percent(e.before)} to {percent(e.after)}" for e in result.groups if not e.is_weak]
    refusal = (
        f"No model was written: that takes {100 * GAIN:g} points more in the worst group, within --max-accuracy-drop."
    )
    rows = [(each.name, each.count, each.before, each.after) for each in result.groups]
    columns = ("Group", "Images", Column("Before", PERCENT), Column("After", PERCENT))
    return Summary(
        f"The worst group goes from {percent(before)} to {percent(after)}, and {'; '.join(wholes)}. "
        + (f"Wrote {result.written}." if result.helped else refusal),
        [f"The last layer was fitted again, and measured with ONNX Runtime on {result.held_out:,} other inputs."],
        [Table("Accuracy on held-out images", columns, rows, None)],
    )


def _repair_notes(result: RepairResult) -> list[str]:
    """Which failures it trained on, and which strengths won."""
    notes = []
    if failures := result.failures_used:
        method = result.settings.get("pick_failures")
        picked = f", picked by --pick-failures {method}" if failures.used < failures.available else ""
        notes.append(f"It trained on {failures.used:,} of {failures.available:,} usable saved failures{picked}.")
    if len(result.trainings) > 1:
        rival, asked = result.trainings
        if asked.kept:
            notes.append(f"On validation inputs {asked.strengths} beat the {rival.strengths}, so its model was kept.")
        elif rival.kept:
            notes.append(
                f"On validation inputs {asked.strengths} did not beat the {rival.strengths}, "
                f"so the {rival.strengths}'s model was kept."
            )
        else:
            notes.append(f"Neither {asked.strengths} nor the {rival.strengths} helped.")
    return notes


def _trainings(result: RepairResult) -> Table:
    rows = [
        (
            each.strengths,
            (each.mean_strengths[0], each.mean_strengths[-1]),
            *((each.best.clean, each.best.mutated) if each.best else (None, None)),
            "kept" * each.kept,
        )
        for each in result.trainings
    ]
    strength = Column("Mean strength, first to last epoch", ".2f", separator=ARROW)
    columns = ("Strengths", strength, Column("Clean", PERCENT), Column("On mutants", PERCENT), "")
    note = "A training has no figures if none of its checkpoints gained on mutants within --max-accuracy-drop."
    return Table("Each training's best checkpoint, on validation inputs", columns, rows, None, note=note)
