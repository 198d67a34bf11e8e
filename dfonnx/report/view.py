"""One JSON view of a run. It holds all that a page shows, so a page needs to know nothing of results.

Sentences are text. In tables and figures a number stays a number, with its format and unit beside it, and is null if it
was not finite. No text is escaped: that is for whoever draws the view.
"""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dfonnx.report import listing
from dfonnx.report.gallery import common_figures, common_tables, mistake_words
from dfonnx.report.glossary import Explainer
from dfonnx.report.kinds import Cards
from dfonnx.report.pictures import Pictures
from dfonnx.report.setup import baseline_name, model_name
from dfonnx.report.summary import Table, finding_text, summarise
from dfonnx.runs import folders
from dfonnx.runs.result import Finding, Result, parts_of, plain

MOST_ROWS, MOST_CARDS = 100_000, 10_000
PREVIEW_CARDS = {"singles": 6, "pairs": 4, "strips": 2}  # one row of them


def view(result: Result, folder: Path | None = None, family: Sequence[str] = ()) -> dict[str, Any]:
    """The whole view: the overview, the figures with their pictures, and a preview of each of its parts.

    Pictures come from the result itself, or else from `folder`, which by default is where the result is saved.
    For a part of another run, `family` names the command of that run, and then those of all its parts.
    """
    folder = folder or result.folder
    pictures, explainer = Pictures(), Explainer()
    whole = _illustrated(result, folder, pictures, brief=False)
    parts = [
        _illustrated(part, folder / part.command if folder else None, pictures, brief=True) for part in parts_of(result)
    ]
    for article in (whole, *parts):
        _explain(article, explainer)
    return whole | {"parts": parts, "pages": _pages(result, family), "run": plain(_provenance(result))}


def overview(result: Result, most_rows: int = MOST_ROWS) -> dict[str, Any]:
    """The words and tables of the view, which need no files."""
    summary = summarise(result)
    skipped = Table("Skipped inputs", ("Input", "Why"), [(each.id, each.reason) for each in result.data.skipped])
    tables = [table for table in (*summary.tables, *common_tables(result), skipped) if table.rows]
    content = {
        "command": result.command,
        "partial": result.partial,
        "tone": "bad" if result.failed else "good" * summary.is_verdict,
        "headline": summary.headline,
        "title": summary.title or summary.headline,
        "problems": summary.problems,
        "opening": summary.opening,
        "mistakes": mistake_words(result),
        "details": summary.details,
        "findings": [_finding(finding) for finding in summary.findings],
        "warnings": result.warnings,
        "tables": [_table(table, most_rows) for table in tables],
        "next_steps": [{"why": each.why, "command": shlex.join(each.command or ())} for each in result.next_steps],
    }
    return dict(plain(content))


def _illustrated(result: Result, folder: Path | None, pictures: Pictures, *, brief: bool) -> dict[str, Any]:
    drawn: list[Any] = []
    own = result.page.figures(result, brief) if result.page.figures else []
    for figure in own if brief else [*own, *common_figures(result)]:
        if not isinstance(figure, Cards):
            drawn.append(plain(figure))
        elif figure.cards:
            drawn.append(plain(listing.of_cards(figure, PREVIEW_CARDS[figure.layout] if brief else MOST_CARDS)))
    home = f"{result.command}/" if brief else ""
    addresses = {file: pictures.address(result, folder, file, home) for file in _picture_files(drawn)}
    images = {file: address for file, address in addresses.items() if address}
    words = overview(result, 0) | {"tables": [], "page": home + folders.REPORT} if brief else overview(result)
    return words | {"figures": drawn, "images": images}


def _picture_files(drawn: list[dict[str, Any]]) -> list[str]:
    """Every figure's first card first, so that the page holds the pictures that it opens with."""
    rounds = itertools.zip_longest(*(figure.get("cards", ()) for figure in drawn))
    cards = (card for cards in rounds for card in cards if card)
    return list(dict.fromkeys(picture["file"] for card in cards for picture in card["pictures"]))


def _explain(article: dict[str, Any], explainer: Explainer) -> None:
    """Give the article, and each of its sections, the terms that are first used there."""
    problems = [sentence for problem in article["problems"] for sentence in problem["sentences"]]
    opening = "" if "page" in article else article["opening"]
    article["terms"] = explainer.first_used_in([article["title"], *problems, opening, *article["details"]])
    for section in (*article["figures"], *article["tables"]):
        is_table = "kind" not in section
        cells = itertools.chain.from_iterable(section["rows"][:20]) if is_table else ()
        # A table that a figure repeats is hidden on a screen, where its terms must not be used up.
        section["terms"] = [] if section.get("charted") else explainer.first_used_in(_labels(section), cells)


def _labels(section: dict[str, Any]) -> Iterator[str]:
    yield from (section["title"], section.get("note", ""))
    for column in section.get("columns", ()):
        yield f"{column['title']} {column['unit']}" if isinstance(column, dict) else str(column)
    yield from (section[axis]["title"] for axis in ("x", "y") if axis in section)
    yield from (gauge["sentence"] for gauge in section.get("gauges", ()))


def _pages(result: Result, family: Sequence[str]) -> list[dict[str, str]]:
    """The pages of a run with parts. The whole run's comes first, and this one has no address."""
    (whole, *parts), top = (family, "../") if family else ([each.command for each in (result, *parts_of(result))], "")
    addresses = (
        {whole: top + folders.REPORT} | {name: f"{top}{name}/{folders.REPORT}" for name in parts} if parts else {}
    )
    return [{"name": name, "address": "" if name == result.command else each} for name, each in addresses.items()]


def _finding(finding: Finding) -> dict[str, Any]:
    return {"kind": finding.kind, "node": finding.node, "fails": finding.fails, "text": finding_text(finding)}


def _table(table: Table, most_rows: int) -> dict[str, Any]:
    return listing.of_table(table, most_rows) | {
        "note": table.note,
        "folded": table.glance is not None,  # its first rows say most, so its pages are short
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
