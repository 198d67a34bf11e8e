"""Output streams whose reader may leave early, as `head` does, without changing the exit code."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

_READER_LEFT = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


class _Forgiving:
    """Drops what it is given once the pipe has closed. Rich and Click would both exit with 1, a failed check's code."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_closed():
            self._stream.flush()

    @contextmanager
    def _unless_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as cause:
            if cause.errno not in _READER_LEFT:
                raise
            # Python flushes the stream again as it exits, and that must not fail either.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def forgiving_streams() -> Iterator[None]:
    originals = {name: stream for name in ("stdout", "stderr") if (stream := getattr(sys, name)) is not None}
    for name, stream in originals.items():
        getattr(stream, "reconfigure", dict)(errors="backslashreplace")  # a console may lack ° or →
        setattr(sys, name, _Forgiving(stream))
    try:
        yield
    finally:
        for name, stream in originals.items():
            with suppress(OSError):
                getattr(sys, name).flush()
            setattr(sys, name, stream)
