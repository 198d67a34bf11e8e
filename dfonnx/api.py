"""The public functions. Each checks its options, runs an analysis and, given `out=`, saves the run."""

from __future__ import annotations

import dataclasses
import inspect as reflection
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from dfonnx import report, runs
from dfonnx.analyses import demonstration, inspection, preprocessing, replaying
from dfonnx.analyses.attacking import command as attacking
from dfonnx.analyses.comparison import command as comparison
from dfonnx.analyses.covering import command as covering
from dfonnx.analyses.fuzzing import command as fuzzing
from dfonnx.analyses.gating import command as gating
from dfonnx.analyses.repairing import command as repairing
from dfonnx.analyses.scanning import command as scanning
from dfonnx.analyses.selection import command as selection
from dfonnx.data.loading import DataSource
from dfonnx.errors import DataError, Interrupted, SettingsError, suggest
from dfonnx.files import write_file
from dfonnx.graph.model import ModelSource
from dfonnx.interrupts import uninterrupted
from dfonnx.report.retraction import retract
from dfonnx.results.base import Result
from dfonnx.results.preparation import DemoResult
from dfonnx.results.reviving import revive
from dfonnx.settings import commands
from dfonnx.settings.shared import ModelSettings, PathLike, RunSettings

P = ParamSpec("P")
R = TypeVar("R", bound=Result, covariant=True)


# A function's keyword arguments are the fields of its settings. These tell that to type checkers.
class _OnModel(Protocol[P, R]):
    def __call__(self, model: ModelSource, *args: P.args, **options: P.kwargs) -> R: ...


class _OnData(Protocol[P, R]):
    def __call__(self, model: ModelSource, data: DataSource, *args: P.args, **options: P.kwargs) -> R: ...


class _OnRun(Protocol[P, R]):
    def __call__(self, model: ModelSource, run: PathLike, *args: P.args, **options: P.kwargs) -> R: ...


class _OnPair(Protocol[P, R]):
    def __call__(
        self, baseline: ModelSource, candidate: ModelSource, data: DataSource, *args: P.args, **options: P.kwargs
    ) -> R: ...


def _publish(analysis: Callable[..., R], kind: Any) -> Callable[..., R]:
    name, own = analysis.__name__, reflection.signature(analysis)
    arguments, options = list(own.parameters.values())[:-1], reflection.signature(kind).parameters
    signature = own.replace(parameters=[*arguments, *options.values()])

    def function(*given: Any, **named: Any) -> R:
        try:
            return run(given, named)
        except BaseException as cause:
            if name == "gate" and isinstance(named.get("out"), str | os.PathLike):
                retract(Path(named["out"]), cause)
            raise

    def run(given: tuple[Any, ...], named: dict[str, Any]) -> R:
        for unknown in sorted(named.keys() - signature.parameters.keys()):
            raise SettingsError(f"dfonnx.{name} has no option '{unknown}'. {suggest(unknown, options)}")
        values = signature.bind(*given, **named).arguments
        sources = [values.pop(argument.name) for argument in arguments]
        settings = kind(**values)
        try:
            result = analysis(*sources, settings)
        except Interrupted as interruption:
            with uninterrupted():
                _save(interruption.result, settings.out)
            raise
        with uninterrupted():
            _save(result, settings.out)
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__module__ = commands.QUESTIONS[name], "dfonnx"
    cast(Any, function).__signature__ = signature
    return function


def _on_model(analysis: Callable[..., R], kind: Callable[P, object]) -> _OnModel[P, R]:
    return _publish(analysis, kind)


def _on_data(analysis: Callable[..., R], kind: Callable[P, object]) -> _OnData[P, R]:
    return _publish(analysis, kind)


def _on_run(analysis: Callable[..., R], kind: Callable[P, object]) -> _OnRun[P, R]:
    return _publish(analysis, kind)


def _on_pair(analysis: Callable[..., R], kind: Callable[P, object]) -> _OnPair[P, R]:
    return _publish(analysis, kind)


def _on_nothing(analysis: Callable[..., R], kind: Callable[P, object]) -> Callable[P, R]:
    return _publish(analysis, kind)


def _save(result: Result, out: Path | None) -> None:
    if out is None:
        return
    for part in result.parts if isinstance(result, DemoResult) else ():
        _save(part, out / part.command)
    folder = out / runs.PARTIAL if result.partial and runs.is_complete(out) else out
    files = result.attachments | report.documents(result, folder)
    result.files = sorted([*files, runs.RESULT])
    result.checksums = {name: runs.checksum(files[name]) for name in runs.EDITABLE if name in files}
    runs.save_run(folder, files | {runs.RESULT: result.to_json().encode()})
    result.folder = folder
    if result.command == "fuzz" and not result.partial:
        runs.remove_partial(out)


def _load(run: PathLike) -> Result:
    folder, document = runs.load_run(run)
    try:
        result = revive(document)
    except ValueError as cause:
        raise DataError(f"{folder / runs.RESULT} is damaged: {cause}. Run the command again.") from None
    parts = {"parts": [_load(folder / name) for name in demonstration.PARTS]} if isinstance(result, DemoResult) else {}
    return dataclasses.replace(result, folder=folder, **cast(Any, parts))


def render(run: str | os.PathLike[str]) -> Result:
    """Write a saved run's report again, and return its result."""
    result = _load(run)
    assert result.folder
    for name, content in report.documents(result, result.folder).items():
        write_file(result.folder / name, content)
    return result


demo = _on_nothing(demonstration.demo, RunSettings)
init = _on_data(preprocessing.init, commands.InitSettings)
inspect = _on_model(inspection.inspect, ModelSettings)
expose = _on_model(inspection.expose, commands.ExposeSettings)
scan = _on_data(scanning.scan, commands.ScanSettings)
select = _on_data(selection.select, commands.SelectSettings)
coverage = _on_data(covering.coverage, commands.CoverageSettings)
fuzz = _on_data(fuzzing.fuzz, commands.FuzzSettings)
replay = _on_run(replaying.replay, ModelSettings)
attack = _on_data(attacking.attack, commands.AttackSettings)
compare = _on_pair(comparison.compare, commands.CompareSettings)
gate = _on_data(gating.gate, commands.GateSettings)
repair = _on_data(repairing.repair, commands.RepairSettings)
