"""Taking back an earlier gate's verdict, so that CI does not publish it for a run that gave none."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from dfonnx import runs
from dfonnx.errors import DfonnxError
from dfonnx.files import write_file
from dfonnx.report import junit, markdown


def retract(folder: Path, cause: BaseException) -> None:
    """Rewrite the two files that CI reads. The earlier run's result.json and report stay, so nothing is lost."""
    with suppress(DfonnxError):  # no earlier gate, or a folder that cannot be written: `cause` matters more
        earlier = runs.load_run(folder, "gate")[1]
        words = str(cause) or type(cause).__name__
        for name, writer in ((runs.JUNIT, junit), (runs.SUMMARY, markdown)):
            if name in earlier["files"]:
                write_file(folder / name, writer.no_verdict(words).encode())
