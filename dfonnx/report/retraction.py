"""Taking back an earlier gate's verdict, so that nobody reads it as that of a run which gave none."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dfonnx import runs
from dfonnx.errors import DfonnxError
from dfonnx.report.files import documents
from dfonnx.results.reviving import revive
from dfonnx.results.shipping import GateResult

EARLIER = f"earlier/{runs.RESULT}"


def retract(folder: Path, cause: BaseException) -> None:
    """Rewrite every file that gives the verdict. The earlier result moves to `EARLIER`, so nothing is lost."""
    with suppress(
        DfonnxError, OSError, ValueError
    ):  # no earlier gate, or a folder that is in use: `cause` matters more
        earlier = revive(runs.load_run(folder, "gate")[1])
        assert isinstance(earlier, GateResult)
        kept = (folder / (EARLIER if earlier.no_verdict else runs.RESULT)).read_bytes()
        result = replace(
            earlier,
            passed=False,
            no_verdict=True,
            reason=" ".join(str(cause).split()) or type(cause).__name__,
            checks=[],
            findings=[],
            outputs=[],
            origin=None,
            breakdown=None,
            clean_accuracy=None,
            metrics=None,
            warnings=[],
            next_steps=[],
        )
        files = documents(result, folder) | {EARLIER: kept}
        result.files = sorted([*files, runs.RESULT])
        runs.save_run(folder, files | {runs.RESULT: result.to_json().encode()})
