"""Reading text as editors save it, and writing single files without losing anything."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import charset_normalizer

from dfonnx.errors import DataError, DfonnxError, PlatformError, SettingsError

MAX_TEXT_BYTES = 1 << 30


def read_text(path: Path, error: type[DfonnxError] = DataError) -> str:
    """The file's text with plain newlines, whether it is UTF-8, or UTF-16 with a byte order mark."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise error(f"{path} is over the limit of 1 GiB for a text file. Check that it is the right file.")
        raw = path.read_bytes()
    except OSError as cause:
        raise error(f"{path} cannot be read: {cause.strerror}. Check the path.") from cause
    # An old code page cannot be told from another in a short file, so none is tried.
    match = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16"]).best()
    if match is None or "\0" in (text := str(match)):
        raise error(
            f"{path} is not UTF-8 text. It holds NUL bytes, or is in an old code page such as Windows-1252 or GBK, "
            'which cannot be read with certainty. Save it as UTF-8; in a spreadsheet, choose "CSV UTF-8".'
        )
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def check_output(path: Path, inputs: Iterable[Path], *, may_replace: bool) -> None:
    """Refuse a path that cannot be written, is one of the inputs under any name, or holds a file that must stay."""
    if os.path.isdir(path):
        raise SettingsError(f"{path} is a folder. Give the name of the file to write.")
    if os.path.exists(path) and any(os.path.exists(source) and path.samefile(source) for source in inputs):
        raise SettingsError(f"{path} is an input of this command and would be overwritten. Choose another name.")
    if os.path.lexists(path) and not may_replace:
        raise SettingsError(f"{path} exists, and would be lost. Choose another name, or replace it with --force.")
    try:
        with suppress(FileNotFoundError):
            path.lstat()  # a name that is too long fails here
        try_writing(next(parent for parent in path.absolute().parents if os.path.lexists(parent)))
    except OSError as cause:
        raise SettingsError(f"{path} cannot be written: {cause.strerror}. Choose another place.") from None


def try_writing(folder: Path) -> None:
    """Only an attempt tells: permission bits say nothing of root, access lists or a read-only mount."""
    os.rmdir(tempfile.mkdtemp(prefix=".dfonnx-", dir=folder))


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn a failure of the disk into an error that names `target`."""
    try:
        yield
    except OSError as cause:
        raise PlatformError(
            f"{target} cannot be written: {cause.strerror or cause}. Free some space, or choose another place."
        ) from cause


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path beside `path`, which takes its place only if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            os.replace(scratch, path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as cause:
        raise DataError(f"{path}: line {cause.lineno} is not valid JSON ({cause.msg}). Mend the file.") from None
    except RecursionError:
        raise DataError(f"{path} is JSON that is nested too deeply. Check that it is the right file.") from None
    except ValueError:
        raise DataError(f"{path} holds a number of thousands of digits. Check that it is the right file.") from None
