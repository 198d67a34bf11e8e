"""Summaries of compare, gate and repair."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath

from dfonnx.errors import some
from dfonnx.report.formats import FIGURE, PERCENT, figure, formatted, percent
from dfonnx.report.summaries.parts import Column, Problem, Summary, Table, name
from dfonnx.report.summaries.setup import (
    baseline_difference,
    baseline_name,
    feeding,
    metric_title,
    model_name,
    task_text,
)
from dfonnx.results.base import Result
from dfonnx.results.shipping import (
    Breakdown,
    Check,
    CompareResult,
    ErrorCount,
    GateResult,
    MetricChange,
    OutputNoise,
    Pair,
    RepairResult,
)
from dfonnx.tasks.wording import class_title

ARROW = " → "
ARROW_NOTE = "Each arrow goes from the baseline to the candidate."


def compare(result: CompareResult) -> Summary:
    finding = result.origin.explanation if result.origin else _without_origin(result)
    if not result.origin and (faults := [each for each in result.findings if each.fails]):
        finding = f"But the {faults[0].model} has a fault ({faults[0].kind}), at '{faults[0].node}'."
    details = [
        f"On mutants their agreement is {percent(result.mutated_agreement)}. "
        f"The outputs' SQNR is {result.output_sqnr_db:.1f} dB."
    ]
    details += _outputs(result.outputs)
    if likeness := result.likeness:
        overlap = likeness.get("neighbour_overlap")
        details.append(
            f"The first percentile of the embeddings' cosines is {likeness['cosine']:.4f}."
            + ("" if overlap is None else f" Their nearest neighbours overlap by {percent(overlap)}.")
        )
    if result.accuracy:
        details.append(
            f"Accuracy, baseline to candidate: {_change(result.accuracy)} clean, "
            f"{_change(result.mutated_accuracy)} on mutants."
        )
    if breakdown := result.breakdown:
        details += [*map(_metric_change, breakdown.changes), breakdown.explanation]
    details += baseline_difference(result)
    changed = [(each.id, name(result, each.baseline), name(result, each.candidate)) for each in result.changed]
    return Summary(
        f"{_agreement(result)} {finding}".strip(),
        details,
        [
            *_losses(result, result.breakdown),
            _layers(result),
            _classes(result),
            _quantizers(result),
            _maps(result),
            Table("Changed answers", ("Input", "Baseline", "Candidate"), changed, 0, charted=True),
        ],
        result.findings,
    )


def _outputs(outputs: Sequence[OutputNoise]) -> list[str]:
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
    low, high = (f"{100 * end:.1f}" for end in (change.drop.low, change.drop.high))
    return (
        f"{metric_title(change.name)} goes from {percent(change.baseline)} to {percent(change.candidate)}: "
        f"the 95% interval of the drop is {low} to {high} points."
    )


def _losses(result: Result, breakdown: Breakdown | None) -> list[Table]:
    if breakdown is None:
        return []
    labelled = bool(breakdown.changes)
    note = ARROW_NOTE * labelled

    def counts(errors: list[ErrorCount]) -> tuple[int, ...]:
        """Without labels, the baseline has no errors to show."""
        both = sum(each.baseline for each in errors), sum(each.candidate for each in errors)
        return both if labelled else both[1:]

    errors = Column("Errors" if labelled else "Changes from the baseline", separator=ARROW)
    metric = [Column(metric_title(change.name), PERCENT, separator=ARROW) for change in breakdown.changes[:1]]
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
            "By type of error", ("Type", errors), [(each.type, counts([each])) for each in breakdown.errors], note=note
        ),
        Table("By class", ("Class", errors, "Error that rose most", *metric), classes, 5, note=note),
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
        ("Class", "Inputs", Column("Agreement", PERCENT), *changes),
        rows,
        3,
        note=ARROW_NOTE * bool(result.accuracy),
    )


def _quantizers(result: CompareResult) -> Table:
    returns = Column("Loss undone by removing it", ".0%")
    columns = ("Node", returns, Column("Clipped", ".2%"), Column("Range", ".3g", separator=" to "))
    ordered = sorted(result.quantizers, key=lambda each: (-(each.returned or 0), -each.clipped))
    return Table("Quantizers", columns, [(e.node, e.returned, e.clipped, (e.low, e.high)) for e in ordered], 3)


def interval_title(checks: Sequence[Check]) -> str:
    """An estimate's range comes from experience, and has no level."""
    return "likely range" if any(check.name == "min_estimated_accuracy" for check in checks) else "95% interval"


def gate(result: GateResult) -> Summary:
    if result.no_verdict:
        return Summary("NO VERDICT: the latest run stopped with an error.", [result.reason])
    columns = (
        "Check",
        "Result",
        Column("Value", FIGURE),
        Column("Limit", "g", separator=" "),
        Column(interval_title(result.checks).capitalize(), FIGURE, separator=" to "),
        "About",
    )
    rows = [
        (each.name, "pass" if each.passed else "FAIL", each.value, _bound(each), each.interval, each.detail)
        for each in result.checks
    ]
    against = f", against {baseline}" if (baseline := baseline_name(result)) else ""
    source = f" of {result.data.path}" if result.data.path else ""
    details = [
        f"Tested {model_name(result)}{against}, on {result.data.count:,} images{source}.",
        f"Task: {task_text(result)}. {feeding(result)}",
        *_outputs(result.outputs),
        *baseline_difference(result),
    ]
    failed = {check.name for check in result.checks if not check.passed}
    return Summary(
        f"{'PASSED' if result.passed else 'FAILED'}: {result.reason}",
        details,
        [Table("Checks", columns, rows, None, charted=True), *_losses(result, result.breakdown)],
        findings=[each for each in result.findings if each.kind not in failed],  # the verdict says the others
        title="" if result.passed else _failure_title(result),
        problems=_problems(result),
    )


def _failure_title(result: GateResult) -> str:
    model = PurePath(result.model.path).name if result.model.path else model_name(result)
    failed, count = sum(not check.passed for check in result.checks), len(result.checks)
    return f"FAILED: {model} fails {failed} of {count} check{'s' * (count != 1)}."


def _problems(result: GateResult) -> list[Problem]:
    """The failed checks, under their remedies, and then the cause if it is known."""
    by_remedy: dict[str, list[str]] = {}
    for check in result.checks:
        if not check.passed:
            sentence = check_sentence(check)
            if check.sentence:
                sentence = f"{sentence[0].upper()}{sentence[1:]} ({check.name})"
            is_a_step = check.remedy in map(str, result.next_steps)
            by_remedy.setdefault("" if is_a_step else check.remedy, []).append(f"{sentence}.")
    problems = [Problem(sentences, remedy) for remedy, sentences in by_remedy.items()]
    causes = [each.explanation for each in (result.breakdown, result.origin) if each and each.explanation]
    return [*problems, Problem(causes)] if problems and causes else problems


def check_sentence(check: Check) -> str:
    # Older runs saved no sentence.
    return check.sentence or f"{check.name} is {figure(check.value)}, and must be {limit(check)}"


def _bound(check: Check) -> tuple[str, float]:
    return "≥" if check.at_least else "≤", check.limit


def limit(check: Check) -> str:
    return formatted(_bound(check), "g", " ")


def interval(check: Check) -> str:
    return " to ".join(map(figure, check.interval)) if check.interval else "-"


def repair(result: RepairResult) -> Summary:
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


def _both(pair: Pair | None) -> tuple[float, float] | None:
    return (pair.baseline, pair.candidate) if pair else None


def _change(pair: Pair | None) -> str:
    return formatted(_both(pair), PERCENT, ARROW)
