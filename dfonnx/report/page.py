"""How one command's results are shown: in a run folder, and briefly at a Python prompt and in a notebook."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dfonnx.errors import printable
from dfonnx.report.html import fill
from dfonnx.report.html import page as draw
from dfonnx.report.kinds import Figure
from dfonnx.report.summary import Summary, summarise
from dfonnx.report.view import overview, view
from dfonnx.runs import folders
from dfonnx.runs.result import Result, inner_fields, parts_of
from dfonnx.runs.tables import tables_of

ROWS = 5
HEADLINE_LENGTH, CONTENTS_LENGTH = 280, 160


@dataclass(frozen=True)
class Page:
    """The functions of a command's page.py."""

    summary: Callable[[Any], Summary]
    figures: Callable[[Any, bool], list[Figure]] | None = None  # `brief` asks for the leading one alone, as a preview
    documents: Callable[[Any], dict[str, str]] | None = None  # further files of the run folder, by their names

    def text(self, result: Result) -> str:
        partial = " (partial)" if result.partial else ""
        headline = _shortened(summarise(result).headline, HEADLINE_LENGTH)
        contents = _shortened(_contents(result), CONTENTS_LENGTH)
        second_line = f"\n {contents}" if contents else ""
        return f"<{type(result).__name__}{partial}: {headline}{second_line}>"

    def html(self, result: Result) -> str:
        parts = [overview(part, 0) for part in parts_of(result)]
        return fill("notebook.html", view=overview(result, ROWS), parts=parts, contents=_contents(result))

    def files(self, result: Result, folder: Path, family: Sequence[str] = ()) -> dict[str, bytes]:
        """The files that present a run, by their names in its folder."""
        texts = {folders.REPORT: draw(view(result, folder, family))}
        texts |= self.documents(result) if self.documents else {}
        return {name: text.encode() for name, text in texts.items()}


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
