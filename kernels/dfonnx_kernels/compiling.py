"""Telling a waiting user that kernels are being compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

_OWN_EVENT = "dfonnx:compile"


@contextmanager
def watch(tell: Callable[[bool], None]) -> Iterator[None]:
    """Meanwhile, `tell` hears when compiling starts and stops, on any thread."""
    listener = _Listener(tell)
    with event.install_listener("numba:compile", listener), event.install_listener(_OWN_EVENT, listener):
        yield


def announced(compile_kernel: Callable[..., Any]) -> Callable[..., Any]:
    """For numba-cuda, which has no event of its own. A load from its cache is told too, for the moment it takes."""

    def compile_aloud(*arguments: Any) -> Any:
        with event.trigger_event(_OWN_EVENT):
            return compile_kernel(*arguments)

    return compile_aloud


class _Listener(event.Listener):
    def __init__(self, tell: Callable[[bool], None]) -> None:
        self.tell, self.depth = tell, 0  # a kernel's callees compile inside it

    def on_start(self, _: Any) -> None:
        self.depth += 1
        self.tell(True)

    def on_end(self, _: Any) -> None:
        self.depth -= 1
        self.tell(self.depth > 0)
