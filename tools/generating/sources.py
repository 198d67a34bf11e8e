"""The source code of the public functions, and of the module that exports them, as ruff would format it."""

import dataclasses
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from string import Template

from dfonnx import errors
from dfonnx.results.base import Finding, Result
from dfonnx.results.inputs import Failure
from dfonnx.results.preparation import Diagnosis
from dfonnx.results.shipping import Check
from dfonnx.settings.commands import ANALYSES, Command
from generating.arguments import Argument, keywords, positional

WIDTH = 120
NOTICE = "# tools/make_docs.py writes this file. Change dfonnx/settings or tools/generating, and run it again."
# Where each name that an annotation may use is imported from.
ANNOTATIONS = {
    "collections.abc": ("Callable", "Mapping", "Sequence"),
    "typing": ("Any",),
    "dfonnx.api.sources": ("DataSource", "LabelSource", "ModelOrFunction", "ModelSource", "Preprocess"),
    "dfonnx.protocols": ("GateCheck", "Operator", "Selector"),
    "dfonnx.settings.shared": ("PathLike", "Progress"),
}
PROTOCOLS = ("Answers", "Dataset", "GateCheck", "Operator", "Pool", "Selector")
HAND_WRITTEN = {"doctor": "dfonnx.api.diagnosing", "render": "dfonnx.api.loading"}
ERRORS = (errors.SettingsError, errors.ModelError, errors.DataError, errors.PlatformError)


def api_sources() -> dict[str, str]:
    """The generated files, by their paths in the repository."""
    sources = {f"dfonnx/api/functions/{name}.py": _function(name, command) for name, command in ANALYSES.items()}
    return sources | {"dfonnx/__init__.py": _package()}


def _result_type(command: Command) -> type:
    analysis = pkgutil.resolve_name(f"dfonnx.analyses.{command.analysis}")
    # Not `get_type_hints`: the arguments' annotations may name what is imported only for type checkers.
    returned = inspect.signature(analysis).return_annotation
    return getattr(inspect.getmodule(analysis), returned) if isinstance(returned, str) else returned


def _function(name: str, command: Command) -> str:
    sources, options, result = positional(command), keywords(command), _result_type(command)
    module, function = command.analysis.split(":")
    used = set(re.findall(r"\w+", " ".join(each.annotation for each in (*sources, *options))))
    homes = {each: home for home, names in ANNOTATIONS.items() for each in names if each in used}
    homes |= {"public": "dfonnx.api.running", "run_analysis": "dfonnx.api.running"}
    homes |= {f"{function} as analysis": f"dfonnx.analyses.{module}", result.__name__: result.__module__}
    own = {each: home for each, home in homes.items() if home.startswith("dfonnx")}
    standard = {each: home for each, home in homes.items() if each not in own}
    imports = ["from __future__ import annotations", _imports(standard), _imports(own)]
    lines = [
        NOTICE,
        f'"""The function `dfonnx.{name}`."""',
        "",
        "\n\n".join(filter(None, imports)),
        "\n",
        "@public",
        f"def {name}(",
        *(f"    {each.name}: {each.annotation}," for each in sources),
        "    *,",
        *(f"    {each.name}: {each.annotation} = {each.default}," for each in options),
        f") -> {result.__name__}:",
        _docstring(command, [*sources, *options], result),
        f'    return run_analysis("{name}", analysis, locals())',
    ]
    return "\n".join(lines) + "\n"


def _docstring(command: Command, arguments: list[Argument], result: type) -> str:
    common = {field.name for field in dataclasses.fields(Result)}
    own = ", ".join(f"`{field.name}`" for field in dataclasses.fields(result) if field.name not in common)
    raises = [f"{error.__name__}: {error.__doc__}" for error in ERRORS]
    if any(each.name == "resume" for each in arguments):
        raises.append("Interrupted: Ctrl-C stopped the search. Its `result` holds what had been found.")
    sections = {
        "Args": [f"{each.name}: {each.help}" for each in arguments],
        "Returns": [f"The `{result.__name__}`, which adds {own} to the fields of every `Result`."],
        "Raises": raises,
    }
    lines = [f'    """{command.question}']
    for title, entries in sections.items():
        lines += ["", f"    {title}:"]
        hanging = " " * (8 if title == "Returns" else 12)
        for entry in entries:
            lines += textwrap.wrap(
                entry, 112, initial_indent=" " * 8, subsequent_indent=hanging, break_on_hyphens=False
            )
    return "\n".join([*lines, '    """'])


def _package() -> str:
    types = [Result, Finding, Check, Failure, Diagnosis, *map(_result_type, ANALYSES.values())]
    lazy = {kind.__name__: kind.__module__ for kind in types} | dict.fromkeys(PROTOCOLS, "dfonnx.protocols")
    lazy |= {name: f"dfonnx.api.functions.{name}" for name in ANALYSES} | HAND_WRITTEN
    eager = ["DfonnxError", "Interrupted", "__version__", *(error.__name__ for error in ERRORS)]
    template = Template(Path(__file__).with_name("package.txt").read_text(encoding="utf-8"))
    return template.substitute(
        notice=NOTICE,
        names="\n".join(f'    "{name}",' for name in sorted([*eager, *lazy])),
        homes="\n".join(f'    "{name}": "{lazy[name]}",' for name in sorted(lazy)),
        imports=textwrap.indent(_imports(lazy, WIDTH - 4), "    "),
    )


def _imports(homes: Mapping[str, str], width: int = WIDTH) -> str:
    lines = []
    for module in sorted(set(homes.values())):
        names = sorted(name for name, home in homes.items() if home == module)
        line = f"from {module} import {', '.join(names)}"
        if len(line) > width:
            line = "\n".join([f"from {module} import (", *(f"    {name}," for name in names), ")"])
        lines.append(line)
    return "\n".join(lines)
