"""dfonnx/__init__.pyi: the public names for type checkers and editors, which cannot see what is made at run time."""

from __future__ import annotations

import subprocess
import sys

import dfonnx
from dfonnx.api import sources
from dfonnx.api.arguments import keywords, positional
from dfonnx.api.saving import result_of
from dfonnx.commands.table import COMMANDS, settings_of

NOTICE = "# tools/make_docs.py writes this file from the commands' options."


def stub() -> str:
    users: dict[str, list[str]] = {}
    for name in COMMANDS:
        for argument in keywords(settings_of(name)):
            users.setdefault(f"{argument.name}: {argument.annotation}", []).append(name)
    groups: dict[tuple[str, ...], list[str]] = {}  # the options that the same commands take
    for line, names in users.items():
        groups.setdefault(tuple(names), []).append(f"    {line}")
    shared = {names: f"_Shared{number}" for number, names in enumerate(each for each in groups if len(each) > 1)}
    homes = {
        name: getattr(dfonnx, name).__module__ for name in dfonnx.__all__ if name not in (*COMMANDS, "__version__")
    }
    lines = [NOTICE, "from typing import TypedDict, Unpack"]
    lines += [f"from {home} import {name} as {name}" for name, home in homes.items()]
    lines += [f"from dfonnx.api.sources import {', '.join(sorted(set(sources.__all__) - set(homes)))}"]
    lines.append("__version__: str")
    for names, title in shared.items():
        lines += [f"class {title}(TypedDict, total=False):", *groups[names]]
    for name, command in COMMANDS.items():
        bases = ", ".join(title for names, title in shared.items() if name in names)
        arguments = "".join(f"{each.name}: {each.annotation}, " for each in positional(settings_of(name)))
        lines += [
            f"class _{name.title()}({bases}, total=False):",
            *groups.get((name,), ["    ..."]),
            f"def {name}({arguments}**options: Unpack[_{name.title()}]) -> {result_of(name).__name__}:",
            f'    """{command.question}"""',
        ]
    return _ruff(_ruff("\n".join(lines), "check", "--fix-only", "--select", "I,F401"), "format")


def _ruff(source: str, *words: str) -> str:
    command = [sys.executable, "-m", "ruff", *words, "--stdin-filename", dfonnx.__file__ + "i"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
