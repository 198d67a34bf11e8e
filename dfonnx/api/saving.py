"""From a result to its run folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from dfonnx import report, runs
from dfonnx.results.base import Result
from dfonnx.results.preparation import parts_of


def save(result: Result, out: Path | None, siblings: Sequence[str] = ()) -> None:
    """Write the run, if there is an `out`, and note in `result` what was written and where."""
    if out is None:
        return
    parts = parts_of(result)
    for part in parts:
        save(part, out / part.command, [each.command for each in parts])
    folder = out / runs.PARTIAL if result.partial and runs.is_complete(out) else out
    files = result.attachments | report.documents(result, folder, siblings)
    result.files = sorted([*files, runs.RESULT])
    result.checksums = {name: runs.checksum(files[name]) for name in files if name.startswith(runs.EDITABLE)}
    runs.save_run(folder, files | {runs.RESULT: result.to_json().encode()}, force=bool(result.settings.get("force")))
    result.folder = folder
    if result.command == "fuzz" and not result.partial:
        runs.remove_partial(out)
