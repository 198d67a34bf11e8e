"""What a summary is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dfonnx.report.formats import formatted
from dfonnx.report.setup import opening
from dfonnx.runs.result import Answer, Finding, Result
from dfonnx.tasks.inference import answer_name


@dataclass(frozen=True)
class Column:
    title: str
    format: str = ""  # of its numbers; see formats.py
    unit: str = ""
    separator: str = ", "  # between the entries of a cell that is a list
    shows: str = ""  # the name of a fact of cards. A cell then links to the cards that have its value

    @property
    def heading(self) -> str:
        return f"{self.title}, {self.unit}" if self.unit else self.title


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column | str]  # a title alone, for text and whole numbers
    rows: Sequence[Sequence[object]]  # numbers stay numbers, and their column says how to write them
    glance: int | None = 10  # the rows that a terminal shows; None for all
    charted: bool = False  # a figure says the same, so the page has the table only for print and without scripts
    note: str = ""  # under its title on the page

    def described_columns(self) -> list[Column]:
        return [Column(column) if isinstance(column, str) else column for column in self.columns]

    def headings(self) -> list[str]:
        return [column.heading for column in self.described_columns()]

    def text_rows(self, most: int | None = None) -> list[list[str]]:
        columns = self.described_columns()
        return [
            [formatted(cell, column.format, column.separator) for cell, column in zip(row, columns, strict=True)]
            for row in self.rows[:most]
        ]


@dataclass(frozen=True)
class Problem:
    """Some things that are wrong, and the one remedy that they share."""

    sentences: Sequence[str]
    remedy: str = ""


@dataclass(frozen=True)
class Summary:
    """Plain text. Each medium escapes it in its own way."""

    headline: str
    details: Sequence[str] = ()
    tables: Sequence[Table] = ()
    findings: Sequence[Finding] = ()
    # A page opens with these two in the place of a headline that is a paragraph long.
    title: str = ""
    problems: Sequence[Problem] = ()
    opening: str | None = None  # in the place of the usual first sentences, on the clean images and the preprocessing
    cause: str = ""  # the part of the headline that a terminal gives a line of its own
    is_verdict: bool = False  # the headline says passed or failed, so it comes last on a terminal


def summarise(result: Result) -> Summary:
    summary: Summary = result.page.summary(result)
    return replace(summary, opening=opening(result)) if summary.opening is None else summary


def name(result: Result, answer: Answer) -> str:
    return answer_name(answer, result.task, result.class_names)


def class_of(result: Result, answer: Answer) -> str | None:
    """The name of an answer that is one class, by which inputs can be grouped."""
    return name(result, answer) if isinstance(answer, int) else None


def finding_text(finding: Finding) -> str:
    whose = " of the baseline" if finding.model == "baseline" else ""
    return f"{'Fault' if finding.fails else 'Finding'}{whose} ({finding.kind}): {finding.message}"
