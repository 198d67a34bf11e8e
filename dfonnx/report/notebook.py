"""A result at a Python prompt and in a notebook. Both stay short, however large the run."""

from __future__ import annotations

from dfonnx.errors import printable
from dfonnx.report.summary import summarise
from dfonnx.report.templating import fill
from dfonnx.report.view import overview
from dfonnx.runs.result import Result, inner_fields, parts_of
from dfonnx.runs.tables import tables_of

ROWS = 5
HEADLINE_LENGTH, CONTENTS_LENGTH = 280, 160


def text(result: Result) -> str:
    partial = " (partial)" if result.partial else ""
    headline = _shortened(summarise(result).headline, HEADLINE_LENGTH)
    contents = _shortened(_contents(result), CONTENTS_LENGTH)
    second_line = f"\n {contents}" if contents else ""
    return f"<{type(result).__name__}{partial}: {headline}{second_line}>"


def html(result: Result) -> str:
    parts = [overview(part, 0) for part in parts_of(result)]
    return fill("notebook.html", view=overview(result, ROWS), parts=parts, contents=_contents(result))


def _contents(result: Result) -> str:
    """Where to look for the rest."""
    sentences = []
    if result.warnings:
        sentences.append(f"See .warnings ({len(result.warnings):,}).")
    if parts := parts_of(result):
        sentences.append(f"See .{' and .'.join(inner_fields(result))}: {', '.join(part.command for part in parts)}.")
    if sizes := [f"{name} ({len(table):,})" for name, table in tables_of(result).items() if table]:
        sentences.append(f"Tables for .rows(): {', '.join(sizes)}.")
    return " ".join(sentences)


def _shortened(words: str, length: int) -> str:
    words = printable(words)
    return words if len(words) <= length else words[: length - 1] + "…"
