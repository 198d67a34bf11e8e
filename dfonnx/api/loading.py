"""From a run folder back to its result."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from dfonnx import report, runs
from dfonnx.analyses import demonstration
from dfonnx.errors import DataError
from dfonnx.files import write_file
from dfonnx.results.base import Result
from dfonnx.results.preparation import DemoResult, parts_of
from dfonnx.results.reviving import revive
from dfonnx.settings.shared import PathLike


def render(run: PathLike) -> Result:
    """Write a saved run's report again, and return its result.

    Args:
        run: The folder of any command's run, or its result.json.

    Returns:
        The result, of the type that the run's command returns.

    Raises:
        DataError: The folder holds no run, or a damaged one.
        PlatformError: The report cannot be written.
    """
    result = _load(run)
    for each in [*parts_of(result), result]:
        assert each.folder
        for name, content in report.documents(each, each.folder, _siblings(each.folder, each.command)).items():
            write_file(each.folder / name, content)
    return result


def _siblings(folder: Path, command: str) -> list[str]:
    """The parts of the demo that this run is a part of, if it is one."""
    above = folder.resolve().parent
    try:
        runs.load_run(above, "demo")
    except DataError:
        return []
    parts = _saved(above, (*demonstration.PARTS, *demonstration.MENDS))
    return parts if folder.resolve().name == command and command in parts else []


def _saved(folder: Path, names: Sequence[str]) -> list[str]:
    return [name for name in names if (folder / name / runs.RESULT).is_file()]


def _load(run: PathLike) -> Result:
    folder, document = runs.load_run(run)
    try:
        result = revive(document)
    except ValueError as cause:
        raise DataError(f"{folder / runs.RESULT} is damaged: {cause}. Run the command again.") from None
    if isinstance(result, DemoResult):
        # The first release's demo mended nothing.
        parts, mends = demonstration.PARTS, _saved(folder, demonstration.MENDS)
        result.parts, result.mends = ([_load(folder / name) for name in names] for names in (parts, mends))
    return dataclasses.replace(result, folder=folder)
