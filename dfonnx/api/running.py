"""What every public function does: check its options, run an analysis and, given `out=`, save the run."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from dfonnx.api.saving import save
from dfonnx.errors import Interrupted, SettingsError, suggest
from dfonnx.interrupts import uninterrupted
from dfonnx.report.retraction import retract
from dfonnx.results.base import Result
from dfonnx.settings.commands import ANALYSES
from dfonnx.settings.config import out_of, override, read_config
from dfonnx.settings.options import options_of, parsed

P = ParamSpec("P")
R = TypeVar("R", bound=Result)


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Answer a misspelt keyword with the nearest option, and let no earlier verdict outlive a gate that broke."""
    name, parameters = function.__name__, inspect.signature(function).parameters
    options = [each.name for each in parameters.values() if each.kind is each.KEYWORD_ONLY]

    @functools.wraps(function)
    def checked(*given: P.args, **named: P.kwargs) -> R:
        try:
            for unknown in sorted(named.keys() - parameters.keys()):
                raise SettingsError(f"dfonnx.{name} has no option '{unknown}'. {suggest(unknown, options)}")
            return function(*given, **_configured(name, named))
        except BaseException as cause:
            out = named.get("out") or (named.get("config") and out_of(Path(str(named["config"])), name))
            if name == "gate" and isinstance(out, str | os.PathLike):
                retract(Path(out), cause)
            raise

    checked.__module__ = "dfonnx"
    return checked


def _configured(command: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments over those of the settings file, if one is named."""
    if not named.get("config"):
        return dict(named)
    declared = options_of(ANALYSES[command].settings)
    given = {name: value for name, value in named.items() if value is not None}
    given |= {name: parsed(name, declared[name], value) for name, value in given.items() if name in declared}
    return override(read_config(given["config"], command), given)


def run_analysis(name: str, analysis: Callable[..., R], arguments: Mapping[str, Any]) -> R:
    """`arguments` holds every argument of the public function `name`."""
    command, options = ANALYSES[name], dict(arguments)
    sources = [options.pop(argument) for argument in command.arguments]
    settings = command.settings(**options)
    out = Path(settings.out) if settings.out else None
    try:
        result = analysis(*sources, settings)
    except Interrupted as interruption:
        with uninterrupted():
            save(interruption.result, out)
        raise
    with uninterrupted():
        save(result, out)
    return result
