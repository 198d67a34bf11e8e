"""A result's summary on the terminal."""

import shlex

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from dfonnx.errors import printable
from dfonnx.report.summary import Table, finding_text, summarise
from dfonnx.runs import folders
from dfonnx.runs.result import Result, parts_of

PIPED_WIDTH = 160


def show(result: Result, *, stderr: bool = False) -> None:
    """Warnings always go to stderr."""
    console, summary = Console(stderr=stderr), summarise(result)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    _say(console, (summary.opening or "") * summary.is_verdict)
    headline = " ".join(filter(None, map(str.strip, summary.headline.split(summary.cause or "\0"))))
    _say(console, "" if summary.is_verdict else headline, "bold")
    _say(console, "" if summary.is_verdict or not summary.cause else f"Cause: {summary.cause}")
    for problem in () if summary.is_verdict else summary.problems:
        _say(console, " ".join([*problem.sentences, problem.remedy]).strip())
    _say(console, "" if summary.is_verdict else summary.opening or "")
    _say(console, " ".join(summary.details))
    for part in parts_of(result):
        console.print()
        _say(console, f"{part.command}: {summarise(part).headline}")
    for table in summary.tables:
        _draw(console, table)
    console.print()
    for finding in summary.findings:
        _say(console, finding_text(finding), "red" if finding.fails else "yellow")
    for warning in result.warnings:
        _say(Console(stderr=True), f"Warning: {warning}", "yellow")
    _say(console, f"Report: {result.folder / folders.REPORT}" if result.folder else "")
    _say(console, f"Cause: {summary.cause}" if summary.is_verdict and summary.cause else "")
    for step in result.next_steps:
        _say(console, f"Next: {step.why}" + ", run:" * bool(step.command))
        _say(console, f"  {shlex.join(step.command)}" if step.command else "")
    _say(console, headline * summary.is_verdict, "bold red" if result.failed else "bold green")


def _say(console: Console, text: str, style: str = "") -> None:
    if text:
        console.print(Text(printable(text), style), soft_wrap=True)


def _draw(console: Console, table: Table) -> None:
    if not (rows := table.text_rows(table.glance)):
        return
    columns = (Column(name, overflow="fold") for name in table.headings())
    grid = Grid(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console.print()
    _say(
        console,
        table.title + f" (the first {len(rows)} of {len(table.rows):,})" * (len(rows) < len(table.rows)),
        "bold",
    )
    console.print(grid)
