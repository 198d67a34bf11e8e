"""From a run folder back to its result."""

from __future__ import annotations

import dataclasses

from dfonnx import report, runs
from dfonnx.analyses import demonstration
from dfonnx.errors import DataError
from dfonnx.files import write_file
from dfonnx.results.base import Result
from dfonnx.results.preparation import DemoResult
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
    assert result.folder
    for name, content in report.documents(result, result.folder).items():
        write_file(result.folder / name, content)
    return result


def _load(run: PathLike) -> Result:
    folder, document = runs.load_run(run)
    try:
        result = revive(document)
    except ValueError as cause:
        raise DataError(f"{folder / runs.RESULT} is damaged: {cause}. Run the command again.") from None
    if isinstance(result, DemoResult):
        result = dataclasses.replace(result, parts=[_load(folder / name) for name in demonstration.PARTS])
    return dataclasses.replace(result, folder=folder)
