"""Run folders. A new run replaces only what an earlier one wrote, and only once it is complete."""

import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import filelock

from dfonnx import migrations
from dfonnx.errors import DataError, SettingsError
from dfonnx.files import try_writing, writing
from dfonnx.interrupts import uninterrupted
from dfonnx.version import FORMAT

RESULT, REPORT = "result.json", "report.html"
JUNIT, SUMMARY, SELECTED = "junit.xml", "summary.md", "selected.csv"
LABELS, LOCK = "labels/", ".dfonnx.lock"
# How the names start of files that users fill in.
EDITABLE = (SELECTED, "annotations.json", LABELS, "tasks.json", "label_config.xml")
PARTIAL = "partial"  # the folder, inside a complete run, of an interrupted one that would have replaced it


def next_folder(command: str) -> Path:
    """A new runs/COMMAND-N, made at once so that two commands cannot take the same."""
    taken = (path.name.removeprefix(f"{command}-") for path in Path("runs").glob(f"{command}-*"))
    for number in itertools.count(1 + max((int(name) for name in taken if name.isdecimal()), default=0)):
        folder = Path("runs", f"{command}-{number}")
        with writing(folder):
            folder.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                folder.mkdir()
                break
    return folder


def load_run(run: str | os.PathLike[str], command: str | None = None) -> tuple[Path, dict[str, Any]]:
    """The folder and its result. `run` may also be the result.json itself."""
    path = Path(run) if Path(run).is_file() else Path(run, RESULT)
    try:
        result = json.loads(path.read_bytes())
    except OSError as cause:
        raise DataError(f"{run} is no run folder: {RESULT}: {cause.strerror}. Give a command's --out folder.") from None
    except (ValueError, RecursionError):
        result = None
    if not (isinstance(result, dict) and {"format", "command", "files", "settings"} <= result.keys()):
        raise DataError(f"{path} is damaged, or was not written by dfonnx. Run the command again.")
    if result["format"] != FORMAT:
        raise DataError(f"{path} has format {result['format']}, and this release reads {FORMAT}. Upgrade dfonnx.")
    if command and result["command"] != command:
        raise DataError(f"{run} is a {result['command']} run, and a {command} run is needed here. Check the folder.")
    return path.parent, migrations.result(result)


def is_complete(folder: Path) -> bool:
    """Whether the folder holds a run that was not cut short."""
    with suppress(DataError):
        return not load_run(folder)[1].get("partial")
    return False


def remove_partial(folder: Path) -> None:
    """Drop the partial run inside `folder`, which a complete one has overtaken."""
    if (folder / PARTIAL / RESULT).exists() and not is_complete(folder / PARTIAL):
        with suppress(DataError, SettingsError, OSError):
            save_run(folder / PARTIAL, {})
            (folder / PARTIAL).rmdir()


def inside(folder: Path, name: object) -> Path | None:
    """The path of a run's file, or None if the name leads out of the folder."""
    if not isinstance(name, str) or "\0" in name or ".." in PurePosixPath(name.replace("\\", "/")).parts:
        return None
    path = folder / name
    return path if path.resolve().is_relative_to(folder.resolve()) and not path.is_dir() else None


def check_folder(
    folder: Path, names: Collection[str], inputs: Iterable[Path] = (), *, force: bool = False
) -> set[Path]:
    """Refuse a folder that cannot be written, or where writing `names` would cost the user a file.

    Returns the earlier run's files.
    """
    _refuse_file(folder)
    # Without the lock, another run's half-saved files would look like a stranger's.
    with writing(folder), locked(folder) if folder.exists() else nullcontext():
        earlier = _replaceable(folder, names, inputs, force)
        nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
        for place in {nearest, *(path.parent for path in earlier)}:
            try_writing(place)
    return earlier


def _refuse_file(folder: Path) -> None:
    with writing(folder):
        if any(parent.exists() and not parent.is_dir() for parent in (folder, *folder.parents)):
            raise SettingsError(f"--out {folder} is a file, or lies under one. Give a folder.")


def _replaceable(folder: Path, names: Collection[str], inputs: Iterable[Path], force: bool) -> set[Path]:
    earlier: dict[str, Any] = {"files": []}
    with suppress(DataError):
        earlier = load_run(folder)[1]
    listed = earlier["files"] if isinstance(earlier["files"], list) else []
    ours = {path for name in listed if (path := inside(folder, name)) and path.exists()}
    real = {path.resolve() for path in ours}
    holding = {parent for path in real for parent in path.parents if parent.is_relative_to(folder.resolve())}
    for source in (inputs := list(inputs)):
        if source.resolve() in real | holding | {folder.resolve()}:
            raise SettingsError(f"--out {folder} would replace {source}, an input of this command. Choose another.")
    remedy = "Choose another --out, or replace it with --force."
    for name in names:
        if not (path := inside(folder, name)):
            raise SettingsError(f"{folder / name} was not written by dfonnx, so it stays. Choose another --out.")
        if any(os.path.exists(source) and source.resolve() == path.resolve() for source in inputs):
            raise SettingsError(f"--out {folder} would replace {path}, an input of this command. Choose another.")
    strangers = [folder / name for name in names if os.path.lexists(folder / name) and folder / name not in ours]
    # Which label files a run writes is known only at its end, and they must not mix with the user's.
    labels = (folder / LABELS).rglob("*") if any(name.startswith(LABELS) for name in names) else ()
    for path in () if force else (*strangers, *(each for each in labels if each.is_file() and each not in ours)):
        raise SettingsError(f"{path} was not written by dfonnx, so it stays. {remedy}")
    for name, digest in () if force else dict(earlier.get("checksums") or {}).items():
        if folder / name in ours and checksum((folder / name).read_bytes()) != digest:
            raise SettingsError(f"{folder / name} has been edited, and would be lost. {remedy}")
    return ours | set(strangers)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def save_run(folder: Path, files: Mapping[str, bytes], *, force: bool = False) -> None:
    """Of two runs that save into one folder at once, the later replaces the earlier whole."""
    _refuse_file(folder)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder), uninterrupted():
            earlier = _replaceable(folder, files, (), force)
            _swap(folder, earlier, files)
            _remove_emptied(folder, earlier)


def _swap(folder: Path, earlier: set[Path], files: Mapping[str, bytes]) -> None:
    stage = Path(tempfile.mkdtemp(prefix=".dfonnx-", dir=folder))
    try:
        moves = [(path, stage / f"old{number}") for number, path in enumerate(earlier)]
        for number, name in enumerate(sorted(files, key=lambda name: name == RESULT)):
            (stage / str(number)).write_bytes(files[name])
            moves.append((stage / str(number), folder / name))
        _move_all(moves)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _remove_emptied(folder: Path, earlier: set[Path]) -> None:
    for parent in sorted({parent for path in earlier for parent in path.parents if folder in parent.parents})[::-1]:
        with suppress(OSError):
            parent.rmdir()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """All of them, or none."""
    for count, (source, target) in enumerate(moves):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, target)
        except OSError:
            for before, after in reversed(moves[:count]):
                os.replace(after, before)
            raise


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other process is changing the folder, which must exist."""
    with filelock.FileLock(folder / LOCK):
        try:
            yield
        finally:
            with suppress(OSError):  # whoever waits on this file then locks a new one
                (folder / LOCK).unlink()
