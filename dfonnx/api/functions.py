"""Each command's public function, made from its options: it checks them, runs, and given `out=` saves the run."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dfonnx.api import arguments
from dfonnx.api.saving import result_of, retract, save, with_page
from dfonnx.commands.config import out_of, read_config
from dfonnx.commands.gate.options import GateSettings
from dfonnx.commands.table import module_of, settings_of
from dfonnx.errors import Interrupted, SettingsError, suggest
from dfonnx.interrupts import uninterrupted
from dfonnx.options.declaring import arguments_of, options_of, parsed
from dfonnx.options.shared import RunSettings, override
from dfonnx.runs.result import Result


@functools.cache
def function_of(command: str) -> Callable[..., Result]:
    kind, run = settings_of(command), getattr(module_of(command, "run"), command)
    signature = arguments.signature(command, result_of(command))
    by_position = inspect.Signature([signature.parameters[name] for name in kind.arguments])

    def function(*given: Any, **named: Any) -> Result:
        try:
            sources = {name: named.pop(name) for name in kind.arguments if name in named}
            for unknown in sorted(named.keys() - (known := arguments_of(kind).keys())):
                raise SettingsError(f"dfonnx.{command} has no option '{unknown}'. {suggest(unknown, known)}")
            return _saved(run, by_position.bind(*given, **sources).args, kind(**_configured(command, named)))
        except BaseException as cause:
            out = named.get("out") or (named.get("config") and out_of(Path(str(named["config"])), command))
            if command == "gate" and isinstance(out, str | os.PathLike):
                retract(Path(out), cause)
            raise

    function.__module__, function.__name__, function.__qualname__ = "dfonnx", command, command
    function.__doc__ = arguments.docstring(command, result_of(command))
    function.__annotations__ = arguments.hints(signature) | {"return": result_of(command)}
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _configured(command: str, named: Mapping[str, Any]) -> Mapping[str, Any]:
    """The arguments over those of the settings file, if one is named."""
    if not named.get("config"):
        return named
    declared = options_of(settings_of(command))
    given = {name: value for name, value in named.items() if value is not None}
    given |= {name: parsed(name, declared[name], value) for name, value in given.items() if name in declared}
    return override(read_config(given["config"], command), given)


def _saved(run: Callable[..., Result], sources: Sequence[Any], settings: RunSettings) -> Result:
    out = Path(settings.out) if settings.out else None
    if isinstance(settings, GateSettings):
        settings = replace(settings, on_verdict=partial(_early, out, settings.on_verdict))
    try:
        result = run(*sources, settings)
    except Interrupted as interruption:
        with uninterrupted():
            save(with_page(interruption.result), out)
        raise
    with uninterrupted():
        save(with_page(result), out)
    return result


def _early(out: Path | None, then: Callable[[Any], object] | None, result: Result) -> None:
    """So that the verdict stands even if the process is killed while it looks for the cause."""
    with uninterrupted():
        save(with_page(result), out)
    if then:
        then(result)
