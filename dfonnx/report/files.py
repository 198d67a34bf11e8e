"""The files that present a saved run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from dfonnx import runs
from dfonnx.report import junit, markdown
from dfonnx.report.html import page
from dfonnx.report.view import view
from dfonnx.results.base import Result
from dfonnx.results.shipping import GateResult


def documents(result: Result, folder: Path, siblings: Sequence[str] = ()) -> dict[str, bytes]:
    """The files that present a run, by their names in its folder. A part of a demo links to its `siblings`."""
    files = {runs.REPORT: page(view(result, folder, siblings))}
    if isinstance(result, GateResult):
        files |= {runs.JUNIT: junit.junit(result), runs.SUMMARY: markdown.markdown(result)}
    return {name: text.encode() for name, text in files.items()}
