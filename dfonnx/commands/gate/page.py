"""What gate says and shows."""

import math
from collections.abc import Sequence
from pathlib import PurePath
from xml.etree import ElementTree

from dfonnx.commands.compare.page import cost, losses, noise_ratios
from dfonnx.commands.gate.result import Check, GateResult
from dfonnx.commands.slices import page as slices
from dfonnx.errors import printable
from dfonnx.report.formats import FIGURE, figure, formatted
from dfonnx.report.kinds import Figure, Gauge, Gauges
from dfonnx.report.markdown import markdown
from dfonnx.report.setup import baseline_difference, baseline_name, feeding, measured, model_name, task_text
from dfonnx.report.summary import Column, Problem, Summary, Table
from dfonnx.runs import folders


def interval_title(checks: Sequence[Check]) -> str:
    """An estimate's range comes from experience, and has no level."""
    return "likely range" if any(check.name == "min_estimated_accuracy" for check in checks) else "95% interval"


def summary(result: GateResult) -> Summary:
    if result.no_verdict:
        return Summary(
            "NO VERDICT: the latest run stopped with an error.", [result.reason], opening="", is_verdict=True
        )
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
        *_chosen(result),
        *slices.leak_words(result),
        *noise_ratios(result.outputs),
        *cost(result),
        *baseline_difference(result),
    ]
    failed = {check.name for check in result.checks if not check.passed}
    return Summary(
        f"{'PASSED' if result.passed else 'FAILED'}: {result.reason}",
        details,
        [
            Table("Checks", columns, rows, None, charted=True),
            *losses(result, result.breakdown),
            *slices.tables(result, result),
        ],
        findings=[each for each in result.findings if each.kind not in failed],  # the verdict says the others
        title="" if result.passed else _failure_title(result),
        problems=_problems(result),
        opening=measured(result, with_provider=False),  # the details give that
        cause="" if result.passed else " ".join(_causes(result)),
        is_verdict=True,
    )


def _chosen(result: GateResult) -> list[str]:
    limits = [f"{each.name} {each.limit:g}" for each in result.checks if each.is_default]
    return [f"No limit on its answers was given, so it is held to {' and '.join(limits)}."] * bool(limits)


def _failure_title(result: GateResult) -> str:
    model = PurePath(result.model.path).name if result.model.path else model_name(result)
    failed, count = sum(not check.passed for check in result.checks), len(result.checks)
    return f"FAILED: {model} fails {failed} of {count} check{'s' * (count != 1)}."


def _problems(result: GateResult) -> list[Problem]:
    """The failed checks, under their remedies, and then the cause if it is known."""
    by_remedy: dict[str, list[str]] = {}
    for check in result.checks:
        if not check.passed:
            sentence = f"{check.sentence[0].upper()}{check.sentence[1:]} ({check.name})"
            is_a_step = check.remedy in map(str, result.next_steps)
            by_remedy.setdefault("" if is_a_step else check.remedy, []).append(f"{sentence}.")
    problems = [Problem(sentences, remedy) for remedy, sentences in by_remedy.items()]
    return [*problems, Problem(_causes(result))] if problems and _causes(result) else problems


def _causes(result: GateResult) -> list[str]:
    return [each.explanation for each in (result.breakdown, result.origin) if each and each.explanation]


def _bound(check: Check) -> tuple[str, float]:
    return "≥" if check.at_least else "≤", check.limit


def limit(check: Check) -> str:
    return formatted(_bound(check), "g", " ")


def interval(check: Check) -> str:
    return " to ".join(map(figure, check.interval)) if check.interval else "-"


def figures(result: GateResult, brief: bool) -> list[Figure]:
    if result.no_verdict:
        return []
    note = f"The dot is the measured value, the bar its {interval_title(result.checks)}, and the shaded side fails."
    return [
        Gauges(
            title="Checks",
            note=note,
            gauges=[_gauge(check) for check in sorted(result.checks, key=lambda check: check.passed)],
        ),
        *([] if brief else slices.weakness_figures(result, result)),
    ]


def documents(result: GateResult) -> dict[str, str]:
    return {folders.JUNIT: _junit(result), folders.SUMMARY: markdown(result)}


def _gauge(check: Check) -> Gauge:
    marks = [check.limit, check.value, *(check.interval or ())]
    finite = [mark for mark in marks if mark is not None and math.isfinite(mark)] or [0.0]
    margin = (max(finite) - min(finite)) / 8 or 1
    return Gauge(
        name=check.name,
        sentence=check.sentence,
        detail=check.detail,
        passed=check.passed,
        value=check.value,
        limit=check.limit,
        at_least=check.at_least,
        interval=check.interval,
        count=check.count,
        low=min(finite) - margin,
        high=max(finite) + margin,
        format=FIGURE,
    )


def _junit(result: GateResult) -> str:
    """The checks as JUnit XML, which CI systems display."""
    failures = sum(not check.passed for check in result.checks)
    counts = {
        "tests": str(len(result.checks) + result.no_verdict),
        "failures": str(failures),
        "errors": str(int(result.no_verdict)),
        "time": f"{result.seconds:.3f}",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=printable(f"dfonnx gate {model_name(result)}"))
    # GitLab tells tests apart by their class name and name, and shows an element's text, but not its message.
    group = printable(f"dfonnx.gate.{model_name(result)}")
    if result.no_verdict:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name="verdict")
        ElementTree.SubElement(case, "error", message=printable(result.reason)).text = printable(result.reason)
    for check in result.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=printable(check.name))
        span = f"{interval_title([check])} {interval(check)}"
        words = printable(f"value {figure(check.value)}, limit {limit(check)}, {span} {check.detail}".strip())
        if not check.passed:
            message = printable(f"{check.sentence}. {check.remedy}")
            ElementTree.SubElement(case, "failure", message=message).text = f"{message}\n{printable(result.reason)}"
        ElementTree.SubElement(case, "system-out").text = words
    return _document(root)


def _document(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"
