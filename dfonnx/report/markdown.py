"""A summary for a pull request."""

import re
import shlex
from collections.abc import Iterable

from dfonnx.errors import printable
from dfonnx.report.summary import finding_text, summarise
from dfonnx.runs.result import Result


def markdown(result: Result) -> str:
    summary = summarise(result)
    about = " ".join([*summary.details, summary.opening or ""]).strip()
    blocks = [f"## dfonnx {result.command}", f"**{_text(summary.headline)}**", _text(about)]
    for table in summary.tables:
        rule = "|" + "---|" * len(table.columns)
        blocks.append("\n".join([_row(table.headings()), rule, *map(_row, table.text_rows())]))
    blocks += [f"> {_text(finding_text(finding))}" for finding in summary.findings]
    blocks += [f"> Warning: {_text(warning)}" for warning in result.warnings]
    for step in result.next_steps if result.failed else ():
        blocks += [_text(step.why) + ", run:" * bool(step.command)]
        blocks += [f"    {printable(shlex.join(step.command))}"] if step.command else []
    return "\n\n".join(blocks) + "\n"


def _row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(_text, cells)) + " |"


def _text(value: object) -> str:
    """An underscore inside a word is no emphasis, and stays readable. A word joiner defuses mentions and links."""
    text = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(str(value)))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|:(?=//)|www(?=\.)", r"\g<0>&#8288;", text)
