"""Ctrl-C and SIGTERM: treating them alike, and holding them back while a step must finish whole."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Deliver a Ctrl-C or a SIGTERM that arrives inside the block once the block has ended."""
    pending: list[int] = []
    with _handling((signal.SIGINT, signal.SIGTERM), lambda number, _: pending.append(number)):
        yield
    for number in dict.fromkeys(pending):
        signal.raise_signal(number)


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """CI runners, schedulers and containers stop a job with SIGTERM, which by default leaves it no time to save."""
    is_default = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with _handling([signal.SIGTERM] if is_default else [], signal.default_int_handler):
        yield


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    # Only the main thread may set a handler, and one that Python did not install could not be put back.
    on_main_thread = threading.current_thread() is threading.main_thread()
    settable = [number for number in numbers if on_main_thread and signal.getsignal(number) is not None]
    previous = {number: signal.signal(number, handler) for number in settable}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
