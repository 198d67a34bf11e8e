"""Knowing a drift profile, and reading what it says of the model and the options that it was made with."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Annotated, Any
from zipfile import BadZipFile

import msgspec
import numpy as np

from dfonnx.errors import DataError, SettingsError

PROFILE_HEADER = "dfonnx-profile"  # the array that marks a file of `drift --save-profile`
FORMAT = 1
REMEDY = "Make it again: give the reference's images as --reference, and add --save-profile."
# What NumPy, zipfile, json, msgspec and the options' parsers raise on a file that is not as it was written.
_DAMAGE = (
    *(OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError, MemoryError, OverflowError, SyntaxError),
    *(TokenError, BadZipFile, zlib.error, msgspec.ValidationError, SettingsError),
)


class _Standing(msgspec.Struct):
    labelled: Annotated[int, msgspec.Meta(ge=0)]
    accuracy: Annotated[float, msgspec.Meta(ge=0, le=1)] | None


class _Header(msgspec.Struct):
    format: int
    sha256: str
    options: dict[str, Any]
    standing: _Standing | None = None


def is_profile(source: Any) -> bool:
    """Whether it is a file that `drift --save-profile` wrote, under any name."""
    try:
        with open(os.fspath(source), "rb") as file:
            start = file.read(64)
    except (TypeError, OSError):
        return False
    # The header is the archive's first entry, so even a file that was cut short is known.
    return start.startswith(b"PK") and PROFILE_HEADER.encode() in start


@contextmanager
def reading_profile(path: Path, sha256: str, name: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """Its header and its arrays, if it is of the model with this `sha256` and `name`. What fails inside is damage."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            header = json.loads(str(archive[PROFILE_HEADER]))
            msgspec.convert(header, _Header)
            if header["format"] > FORMAT:
                raise DataError(f"The profile {path} was written by a newer dfonnx. Upgrade dfonnx.")
            if header["sha256"] != sha256:
                raise DataError(f"The profile {path} was made with another model than {name}. {REMEDY}")
            yield header, archive
    except _DAMAGE as cause:
        reason = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
        raise DataError(f"The profile {path} is damaged ({reason}). {REMEDY}") from cause
