"""report.html: one file, with no script and nothing to fetch."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from dfonnx.errors import printable
from dfonnx.report import charts
from dfonnx.report.pictures import Pictures
from dfonnx.report.summaries import inputs, opening, parts, shipping, summarise
from dfonnx.results.base import Result


def page(result: Result, folder: Path) -> str:
    return _environment().get_template("page.html").render(run=result, folder=folder, pictures=Pictures())


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dfonnx.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"charts": charts, "summarise": summarise, "opening": opening, "name": parts.name}
    environment.globals |= {"simplest": inputs.simplest, "finding_text": parts.finding_text}
    environment.filters |= {
        "percent": parts.percent,
        "figure": parts.figure,
        "limit": shipping.limit,
        "interval": shipping.interval,
    }
    return environment


def _finalize(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
