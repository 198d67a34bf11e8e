"""docs/api.md, from the signatures and docstrings of what dfonnx exports."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import Any

import dfonnx
from dfonnx.api.arguments import ERRORS
from dfonnx.commands.table import COMMANDS, settings_of
from dfonnx.options.shared import TOPICS

INTRODUCTION = """# Python API

Each command is one function. It prints nothing, reads no settings file, and writes no run folder without `out=`.
[The Python guide](python.md) has examples. `help(dfonnx.gate)` shows all of a function's arguments in one list.
`tools/make_docs.py` writes this page from the docstrings.
"""
PROTOCOLS = ("Answers", "Dataset", "GateCheck", "Operator", "Pool", "Selector")


def api_page() -> str:
    exported = [getattr(dfonnx, name) for name in sorted(dfonnx.__all__) if name not in PROTOCOLS]
    errors = [[f"`{error.__name__}`", _summary(error)] for error in (dfonnx.DfonnxError, *ERRORS, dfonnx.Interrupted)]
    parts = [
        INTRODUCTION.strip(),
        "## Functions",
        *(_function(name) for name in (*COMMANDS, "doctor", "render")),
        "## Shared arguments",
        *_shared_arguments(),
        "## Results",
        "[The schema](result.schema.json) has the type of every field that is saved.",
        _table(["Type", "Fields"], [_fields(kind) for kind in exported if dataclasses.is_dataclass(kind)]),
        "## Protocols",
        "Nothing here needs to be inherited from: any object of the right shape serves.",
        *(f"```python\n{inspect.getsource(getattr(dfonnx, name))}```" for name in PROTOCOLS),
        "## Errors",
        _table(["Error", "Meaning"], errors),
    ]
    return "\n\n".join(parts) + "\n"


def _function(name: str) -> str:
    function = getattr(dfonnx, name)
    signature = inspect.signature(function)
    groups = [title for title, kind in TOPICS.items() if name in COMMANDS and issubclass(settings_of(name), kind)]
    shared = {field.name for title in groups for field in dataclasses.fields(TOPICS[title])}
    own = [each for each in signature.parameters if each not in shared]
    shown = [each.name for each in signature.parameters.values() if each.kind is not each.KEYWORD_ONLY]
    call = ", ".join([*shown, "..."] if groups else shown)
    parts = [f"### {name}", f"`dfonnx.{name}({call}) -> {signature.return_annotation}`", _summary(function)]
    if own:
        parts.append(_arguments(function, own))
    if groups:
        links = ", ".join(f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in groups)
        unused = ", ".join(f"`{each}`" for each in settings_of(name).unused)
        parts.append(f"It also takes the arguments for {links}{f', except {unused}' if unused else ''}.")
    parts.append(f"Returns: {' '.join(_section(function, 'Returns').split())}")
    if raised := _entries(function, "Raises"):
        parts.append(f"[Raises](#errors): {', '.join(f'`{error}`' for error in raised)}.")
    return "\n\n".join(parts)


def _shared_arguments() -> list[str]:
    parts, listed = [], set()
    for title, kind in TOPICS.items():
        names = [field.name for field in dataclasses.fields(kind) if field.name not in listed]
        listed.update(names)
        parts += [f"### {title}", _arguments(dfonnx.scan, names)]
    return parts


def _arguments(function: Callable[..., Any], names: list[str]) -> str:
    parameters, meanings = inspect.signature(function).parameters, _entries(function, "Args")
    rows = [[f"`{name}`", f"`{parameters[name].annotation}`", meanings[name]] for name in names]
    return _table(["Argument", "Type", "Meaning"], rows)


def _fields(kind: Any) -> list[str]:
    names = [field.name for field in dataclasses.fields(kind) if field.name != "page"]
    if kind is dfonnx.Result or not issubclass(kind, dfonnx.Result):
        return [f"`{kind.__name__}`", ", ".join(f"`{name}`" for name in names)]
    common = {field.name for field in dataclasses.fields(dfonnx.Result)}
    own = ", ".join(f"`{name}`" for name in names if name not in common)
    return [f"`{kind.__name__}`", f"Those of `Result`, and {own}"]


def _summary(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def _section(function: Callable[..., Any], title: str) -> str:
    found = re.search(rf"^{title}:\n((?: .*\n?)*)", inspect.getdoc(function) or "", re.MULTILINE)
    return found[1] if found else ""


def _entries(function: Callable[..., Any], title: str) -> dict[str, str]:
    entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", _section(function, title), re.MULTILINE)
    return {name: " ".join(words.split()) for name, words in entries}


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
