"""A gate's checks as JUnit XML, which CI systems display."""

from __future__ import annotations

from xml.etree import ElementTree

from dfonnx.errors import printable
from dfonnx.report.formats import figure
from dfonnx.report.summaries.setup import model_name
from dfonnx.report.summaries.shipping import interval, interval_title, limit
from dfonnx.results.shipping import GateResult


def junit(result: GateResult) -> str:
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
            message = printable(f"{check.sentence}. {check.remedy}") if check.sentence else words
            ElementTree.SubElement(case, "failure", message=message).text = f"{message}\n{printable(result.reason)}"
        ElementTree.SubElement(case, "system-out").text = words
    return _document(root)


def _document(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"
