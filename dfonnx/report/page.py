"""How one command's results are shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dfonnx.report import html, notebook
from dfonnx.report.kinds import Figure
from dfonnx.report.summary import Summary
from dfonnx.report.view import view
from dfonnx.runs import folders
from dfonnx.runs.result import Result


@dataclass(frozen=True)
class Page:
    """The functions of a command's page.py."""

    summary: Callable[[Any], Summary]
    figures: Callable[[Any, bool], list[Figure]] | None = None  # `brief` asks for the leading one alone, as a preview
    documents: Callable[[Any], dict[str, str]] | None = None  # further files of the run folder, by their names

    def text(self, result: Result) -> str:
        return notebook.text(result)

    def html(self, result: Result) -> str:
        return notebook.html(result)

    def files(self, result: Result, folder: Path, family: Sequence[str] = ()) -> dict[str, bytes]:
        """The files that present a run, by their names in its folder."""
        texts = {folders.REPORT: html.page(view(result, folder, family))}
        texts |= self.documents(result) if self.documents else {}
        return {name: text.encode() for name, text in texts.items()}
