"""report.html: one file. Templates draw what must read without scripts, and escape all text. static/ has the script."""

import base64
import functools
import hashlib
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from dfonnx.errors import printable
from dfonnx.report.formats import formatted

SCRIPTS = ("text.js", "listing.js", "cards.js", "gallery.js", "panel.js", "start.js")


def page(view: Mapping[str, Any]) -> str:
    """Draw the view of a run, as view.py makes it."""
    script = "\n".join(map(_static, SCRIPTS))
    return fill(
        "page.html",
        view=view,
        policy=_policy(script),
        style=stylesheet(),
        script=Markup(script),
        listings=_inert([_listings(article) for article in (view, *view["parts"])]),
    )


def stylesheet() -> Markup:
    return Markup(_static("style.css"))


def _policy(script: str) -> str:
    """Only this script may run, and only pictures may be loaded, from where the page itself lies."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data: file: 'self'; "
        "base-uri 'none'; form-action 'none'"
    )


def _listings(article: Mapping[str, Any]) -> dict[str, Any]:
    """What the script draws, by the ids of the sections that it fills."""
    cards = {f"figure-{number}": each for number, each in enumerate(article["figures"]) if each["kind"] == "cards"}
    tables = {f"table-{number}": each for number, each in enumerate(article["tables"]) if not each["charted"]}
    return {
        "sections": {f"{article['command']}-{name}": each for name, each in (cards | tables).items()},
        "images": article["images"],
        "page": article.get("page"),
    }


def _inert(value: Any) -> Markup:
    """JSON that no text in it can end or turn into markup."""
    return Markup(json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"))


@functools.cache
def _static(name: str) -> str:
    return (resources.files("dfonnx.report") / "static" / name).read_text(encoding="utf-8")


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
