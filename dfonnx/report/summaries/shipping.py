"""Summaries of compare, gate and repair."""

from __future__ import annotations

from dfonnx.report.summaries.parts import Summary, Table, figure, name, percent, preprocessing
from dfonnx.results.shipping import Check, CompareResult, GateResult, Pair, RepairResult


def compare(result: CompareResult) -> Summary:
    finding = result.origin.explanation if result.origin else "No layer is damaged." if result.layers else ""
    if not result.origin and (faults := [each for each in result.findings if each.fails]):
        finding = f"But the {faults[0].model} has a fault ({faults[0].kind}), at '{faults[0].node}'."
    details = [
        f"On mutants they agree on {percent(result.mutated_agreement)}. "
        f"The outputs' SQNR is {result.output_sqnr_db:.1f} dB."
    ]
    if result.accuracy:
        details.append(
            f"Accuracy, baseline to candidate: {_change(result.accuracy)} clean, "
            f"{_change(result.mutated_accuracy)} on mutants."
        )
    layers = [(each.layer_index, each.name, f"{each.worst_db:.1f}", f"{each.median_db:.1f}") for each in result.layers]
    classes = [
        (
            name(result, each.index),
            each.count,
            percent(each.agreement),
            _change(each.accuracy),
            _change(each.mutated_accuracy),
        )
        for each in sorted(result.classes, key=lambda each: each.agreement)
    ]
    quantizers = [
        (each.node, f"{each.clipped:.2%}", f"{each.low:.3g} to {each.high:.3g}")
        for each in sorted(result.quantizers, key=lambda each: -each.clipped)
    ]
    changed = [(each.id, name(result, each.baseline), name(result, each.candidate)) for each in result.changed]
    return Summary(
        f"The models agree on {percent(result.agreement)} of {result.data.count:,} inputs. {finding}".strip(),
        details,
        [
            Table("Signal to noise, by layer", ("Layer", "Name", "Worst map, dB", "Median, dB"), layers),
            Table("Classes", ("Class", "Inputs", "Agreement", "Accuracy", "On mutants"), classes, 3),
            Table("Quantizers", ("Node", "Clipped", "Range"), quantizers, 3),
            Table("Changed answers", ("Input", "Baseline", "Candidate"), changed, 0),
        ],
        "Check this in CI with dfonnx gate --baseline MODEL, "
        "or hunt for disagreements with dfonnx fuzz --baseline MODEL.",
        result.findings,
    )


def gate(result: GateResult) -> Summary:
    rows = [
        (each.name, "pass" if each.passed else "FAIL", figure(each.value), limit(each), interval(each), each.detail)
        for each in result.checks
    ]
    against = f", against the baseline {result.baseline.path or 'in memory'}" if result.baseline else ""
    details = [
        f"Tested {result.model.path or 'a model in memory'}{against}, "
        f"on {result.data.count:,} images of {result.data.path}.",
        f"Task: {result.task}. Preprocessing: {preprocessing(result.settings)}.",
    ]
    if (theirs := result.settings.get("baseline_preprocessing")) and preprocessing(theirs) not in details[1]:
        details.append(f"For the baseline: {preprocessing(theirs)}.")
    failed = {check.name for check in result.checks if not check.passed}
    return Summary(
        f"{'PASSED' if result.passed else 'FAILED'}: {result.reason}",
        details,
        [Table("Checks", ("Check", "Result", "Value", "Limit", "95% interval", "About"), rows, None)],
        findings=[each for each in result.findings if each.kind not in failed],  # the verdict says the others
    )


def limit(check: Check) -> str:
    return f"{'≥' if check.at_least else '≤'} {check.limit:g}"


def interval(check: Check) -> str:
    return " to ".join(map(figure, check.interval)) if check.interval else "-"


def repair(result: RepairResult) -> Summary:
    before, after = result.before, result.after
    epochs = [
        (each.epoch, f"{each.share:.0%}", percent(each.clean), percent(each.mutated), "kept" * each.kept)
        for each in result.checkpoints
    ]
    tables = [
        Table(
            "Checkpoints, on validation inputs",
            ("Epoch", "Share of its change", "Clean", "On mutants", ""),
            epochs,
            None,
        )
    ]
    if not result.helped:
        headline = (
            "Repair did not help: no checkpoint gained on mutants within --max-accuracy-drop, so no model was written."
        )
        return Summary(headline, (), tables, "Try more data, more --epochs or another --learning-rate.")
    maps = [
        (m.layer_index, m.layer, m.channel, figure(m.relative_before), figure(m.relative_after)) for m in result.maps
    ]
    return Summary(
        f"Accuracy on mutants goes from {percent(before.mutated)} to {percent(after.mutated)}, "
        f"and clean accuracy from {percent(before.clean)} to {percent(after.clean)}.",
        [
            f"Measured with ONNX Runtime on {result.held_out:,} inputs that played no part in the repair.",
            f"Wrote {result.written}.",
        ],
        [Table("Targeted maps' relative score", ("Layer", "Name", "Channel", "Before", "After"), maps), *tables],
        "Check the new model on your test set with dfonnx gate.",
    )


def _change(pair: Pair | None) -> str:
    return f"{percent(pair.baseline)} → {percent(pair.candidate)}" if pair else "-"
