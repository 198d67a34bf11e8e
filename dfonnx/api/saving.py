"""From a result to its run folder, and back."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dfonnx import migrations
from dfonnx.commands.gate.result import GateResult
from dfonnx.commands.table import COMMANDS, module_of
from dfonnx.errors import DataError, DfonnxError
from dfonnx.files import write_file
from dfonnx.options.shared import PathLike
from dfonnx.report.page import Page
from dfonnx.runs import folders
from dfonnx.runs.result import Result, parts_of
from dfonnx.runs.reviving import revive

EARLIER = f"earlier/{folders.RESULT}"


def result_of(command: str) -> type[Result]:
    owner = COMMANDS[command].result_of or command
    kind: type[Result] = getattr(module_of(owner, "result"), f"{owner.title()}Result")
    return kind


def with_page(result: Result) -> Result:
    for each in (result, *parts_of(result)):
        module = module_of(COMMANDS[each.command].result_of or each.command, "page")
        each.page = Page(*(getattr(module, field.name, None) for field in dataclasses.fields(Page)))  # type: ignore[arg-type]
    return result


def save(result: Result, out: Path | None, family: Sequence[str] = ()) -> None:
    """Write the run, if there is an `out`, and note in `result` what was written and where."""
    if out is None:
        return
    for part in parts_of(result):
        save(part, out / part.command, _family(result))
    folder = out / folders.PARTIAL if result.partial and folders.is_complete(out) else out
    _write(result, folder, family, force=bool(result.settings.get("force")))
    if not result.partial:
        folders.remove_partial(out)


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
    result = load(run)
    for each in [*parts_of(result), result]:
        assert each.folder
        for name, content in each.page.files(each, each.folder, _family_above(each.folder)).items():
            write_file(each.folder / name, content)
    return result


def retract(folder: Path, cause: BaseException) -> None:
    """Take back an earlier gate's verdict, so that nobody reads it as that of a run which gave none.

    Every file that gives the verdict is rewritten. The earlier result moves to `EARLIER`, so nothing is lost.
    """
    with suppress(DfonnxError, OSError):  # no earlier gate, or a folder that is in use: `cause` matters more
        earlier = load(folder, "gate")
        assert isinstance(earlier, GateResult)
        result = earlier.retracted(" ".join(str(cause).split()) or type(cause).__name__)
        result.attachments = {EARLIER: (folder / (EARLIER if earlier.no_verdict else folders.RESULT)).read_bytes()}
        _write(result, folder)


def _write(result: Result, folder: Path, family: Sequence[str] = (), *, force: bool = False) -> None:
    files = result.attachments | result.page.files(result, folder, family)
    result.files = sorted([*files, folders.RESULT])
    result.checksums = {name: folders.checksum(files[name]) for name in files if name.startswith(folders.EDITABLE)}
    folders.save_run(folder, files | {folders.RESULT: result.to_json().encode()}, force=force)
    result.folder = folder


def _family(result: Result) -> list[str]:
    return [each.command for each in (result, *parts_of(result))]


def _family_above(folder: Path) -> list[str]:
    """Of the demo that this run is a part of, if it is one."""
    folder = folder.resolve()
    with suppress(DataError):
        family = _family(load(folder.parent, "demo"))
        return family if folder.name in family[1:] else []
    return []


def load(run: PathLike, command: str | None = None) -> Result:
    folder, document = folders.load_run(run, command)
    try:
        if str(document["command"]) not in COMMANDS:
            raise ValueError("its command is unknown")
        result = revive(document, result_of(document["command"]))
    except ValueError as cause:
        raise DataError(f"{folder / folders.RESULT} is damaged: {cause}. Run the command again.") from None
    for field in dataclasses.fields(result):
        if names := field.metadata.get("inner"):
            saved = [name for name in names if name not in migrations.LATER_PARTS or (folder / name).exists()]
            setattr(result, field.name, [load(folder / name) for name in saved])
    result.folder = folder
    return with_page(result)
