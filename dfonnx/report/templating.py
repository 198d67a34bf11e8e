"""Filling a template. Templates get a view and a few filters, and all text is escaped."""

from __future__ import annotations

import functools
from typing import Any

import jinja2
from markupsafe import Markup

from dfonnx.errors import printable
from dfonnx.report.formats import formatted


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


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
    environment.filters |= {"formatted": formatted, "along": _along}
    return environment


def _along(value: float | None, start: float, end: float) -> float:
    """How far the value lies from start to end, in percent. A missing value lies at the start."""
    return 0 if value is None else round(100 * (value - start) / (end - start), 2) + 0.0


def _finalize(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
