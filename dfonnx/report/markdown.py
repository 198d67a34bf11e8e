"""A summary for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable

from dfonnx.errors import printable
from dfonnx.report.summaries import opening, summarise
from dfonnx.results.base import Result


def markdown(result: Result) -> str:
    summary = summarise(result)
    about = f"{result.model.path or 'A model'} on {result.data.count:,} inputs. {opening(result)}"
    blocks = [f"## dfonnx {result.command}", f"**{_text(summary.headline)}**", _text(about)]
    for table in summary.tables:
        blocks.append("\n".join([_row(table.columns), "|" + "---|" * len(table.columns), *map(_row, table.rows)]))
    blocks += [f"> Warning: {_text(warning)}" for warning in result.warnings]
    return "\n\n".join(blocks) + "\n"


def _row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(_text, cells)) + " |"


def _text(value: object) -> str:
    """An underscore inside a word is no emphasis, and stays readable. A word joiner defuses mentions and links."""
    text = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(str(value)))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|:(?=//)|www(?=\.)", r"\g<0>&#8288;", text)
