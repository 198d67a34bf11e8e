"""Telling a waiting user that kernels are being compiled."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numba.core import event


def watch(tell: Callable[[bool], None]) -> AbstractContextManager[Any]:
    """Meanwhile, `tell` hears when compiling starts and stops, on any thread. Loading from the cache is not told."""
    watching: AbstractContextManager[Any] = event.install_listener("numba:compile", _Listener(tell))
    return watching


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, tell: Callable[[bool], None]) -> None:
        self.tell, self.depth = tell, 0  # a kernel's callees compile inside it

    def on_start(self, _: Any) -> None:
        self.depth += 1
        self.tell(True)

    def on_end(self, _: Any) -> None:
        self.depth -= 1
        self.tell(self.depth > 0)
