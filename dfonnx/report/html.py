"""report.html: one file, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dfonnx.report.templating import fill


def page(view: Mapping[str, Any]) -> str:
    """Draw the view of a run, as view.py makes it."""
    return fill("page.html", view=view)
