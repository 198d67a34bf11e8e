"""One JSON view of a run. It holds all that a page shows, so a page needs to know nothing of results.

Sentences are text. In tables and figures a number stays a number, with its format and unit beside it, and is null if it
was not finite. No text is escaped: that is for whoever draws the view.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from dfonnx.report.figures.commands import figures
from dfonnx.report.figures.kinds import Cards, Figure
from dfonnx.report.pictures import Pictures
from dfonnx.report.summaries.commands import summarise
from dfonnx.report.summaries.parts import Table, finding_text
from dfonnx.report.summaries.setup import baseline_name, model_name, opening
from dfonnx.results.base import Finding, Result, plain
from dfonnx.results.preparation import DemoResult
from dfonnx.results.shipping import GateResult

MOST_ROWS = 500


def view(result: Result, folder: Path | None = None) -> dict[str, Any]:
    """The whole view: the overview, the figures with their pictures, and the same for each part of a demo.

    Pictures come from the result itself, or else from `folder`, which by default is where the result is saved.
    """
    folder = folder or result.folder
    pictures = Pictures()
    whole = _illustrated(result, folder, pictures, brief=False)
    parts = [
        _illustrated(part, folder / part.command if folder else None, pictures, brief=True) for part in parts_of(result)
    ]
    return whole | {"parts": parts, "run": plain(_provenance(result))}


def overview(result: Result, most_rows: int = MOST_ROWS) -> dict[str, Any]:
    """The words and tables of the view, which need no files."""
    summary = summarise(result)
    content = {
        "command": result.command,
        "partial": result.partial,
        "tone": _tone(result),
        "headline": summary.headline,
        "opening": opening(result),
        "details": summary.details,
        "findings": [_finding(finding) for finding in summary.findings],
        "warnings": result.warnings,
        "tables": [_table(table, most_rows) for table in summary.tables if table.rows],
        "next_step": summary.next_step,
    }
    return dict(plain(content))


def parts_of(result: Result) -> list[Result]:
    return result.parts if isinstance(result, DemoResult) else []


def _illustrated(result: Result, folder: Path | None, pictures: Pictures, *, brief: bool) -> dict[str, Any]:
    drawn = figures(result, brief)
    addresses = {file: pictures.embed(result, folder, file) for file in _picture_files(drawn)}
    images = {file: address for file, address in addresses.items() if address}
    return overview(result) | {"figures": plain(drawn), "images": images}


def _picture_files(drawn: list[Figure]) -> list[str]:
    """In the page's order, so that the last pictures are the ones that the budget leaves out."""
    cards = [card for figure in drawn if isinstance(figure, Cards) for card in figure.cards]
    return list(dict.fromkeys(picture.file for card in cards for picture in card.pictures))


def _tone(result: Result) -> str:
    if result.failed:
        return "bad"
    return "good" if isinstance(result, GateResult) else ""


def _finding(finding: Finding) -> dict[str, Any]:
    return {"kind": finding.kind, "node": finding.node, "fails": finding.fails, "text": finding_text(finding)}


def _table(table: Table, most_rows: int) -> dict[str, Any]:
    is_whole = table.glance is None
    return {
        "title": table.title,
        "columns": table.described_columns(),
        "rows": table.rows[:most_rows],
        "total": len(table.rows),
        "folded": not is_whole,  # a page shows the first rows, and the rest on request
        "charted": table.charted,
    }


def _provenance(result: Result) -> dict[str, Any]:
    return {
        "model": model_name(result),
        "sha256": result.model.sha256,
        "baseline": baseline_name(result),
        "data": result.data.path,
        "inputs": result.data.count,
        "forward_passes": result.forward_passes,
        "seconds": result.seconds,
        "device": result.device,
        "provider": result.settings.get("provider"),
        "version": result.version,
        "onnxruntime": result.runtime.onnxruntime,
    }
