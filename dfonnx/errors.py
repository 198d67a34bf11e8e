"""What dfonnx raises. Every message names the file or option, the cause and the remedy."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class DfonnxError(Exception):
    """The base of every error. `exit_code` is what the command line exits with."""

    exit_code = 2

    def __init__(self, message: str = "", lines: Sequence[str] = ()) -> None:
        """`lines` are for pasting, and follow the message."""
        super().__init__(message)
        self.message, self.lines = message, list(lines)

    def __str__(self) -> str:
        return "\n".join([self.message, *(f"  {line}".rstrip() for line in self.lines)])


class ModelError(DfonnxError):
    """The model cannot be read, run or used for what was asked."""


class DataError(DfonnxError):
    """The images, labels, class names or saved run cannot be read, or do not fit the model."""


class SettingsError(DfonnxError):
    """An option or a settings file is wrong."""


class PlatformError(DfonnxError):
    """The environment failed: the GPU, the cluster or the disk."""

    exit_code = 3


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a search. `result` holds what it had found.

    It is no DfonnxError, so that a caller's `except DfonnxError` does not swallow Ctrl-C.
    """

    def __init__(self, result: Any) -> None:
        super().__init__("interrupted")
        self.result = result


_USERS = "It was raised by "


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Mark an exception as the user's own, so that it reaches them as it is, with its traceback."""
    try:
        yield
    except Exception as cause:
        cause.add_note(f"{_USERS}{what}.")
        raise


def is_users(error: BaseException) -> bool:
    return any(note.startswith(_USERS) for note in getattr(error, "__notes__", ()))


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else lists some."""
    names = list(choices)
    near = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Choose from: {some(names, 24)}."


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and how many were left out."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def install_hint(extra: str) -> str:
    return f'Install the {extra} extra: run pip install ".[{extra}]" in a clone of dfonnx.'


def printable(text: str) -> str:
    """With control characters spelt out, so that a file's name can neither drive a terminal nor break XML."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
