"""The one thread that queues work on a GPU, for all models and all of the pipeline's threads.

A pass travels in a lane, over three streams: its inputs go up on one, it is computed on the one that ONNX Runtime
shares, and its results come down on the third. Two rules keep a buffer from being overwritten while it is in use:

- The workspace, which all passes share, is touched only on the compute stream, and so in order.
- A lane's buffers serve one pass. They serve another only after the host has seen that pass's results arrive.
"""

import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from dfonnx.errors import DfonnxError, PlatformError
from dfonnx.runtime import devices
from dfonnx.runtime.gpu.device import Device, Event
from dfonnx.runtime.gpu.regions import Region
from dfonnx.runtime.gpu.sizes import Gpu
from dfonnx.runtime.runners.sessions import OutOfMemory, lacks_memory

LANES = 3  # one pass goes up, while one is computed and one comes down
FREE_SHARE = 0.75  # of the free memory, for batches. The rest is for weights, and for cuDNN
Task = Callable[[], None]


@dataclass(frozen=True)
class Lane:
    inbox: Region
    outbox: Region
    uploaded: Event
    computed: Event
    arrived: Event


@dataclass
class _Flight:
    """A pass whose results have not been read yet."""

    lane: Lane
    deliver: Task
    future: Future[None]  # its task's
    is_last: bool = False


class Feeder:
    device: Device
    room: int  # the bytes that batches may take
    stream_handle: int  # the compute stream, for ONNX Runtime

    def __init__(self, number: int) -> None:
        self._tasks: queue.SimpleQueue[tuple[Task, Future[None]]] = queue.SimpleQueue()
        self._flights: deque[_Flight] = deque()
        self._users: set[int] = set()
        self._lanes: deque[Lane] = deque()
        self._workspace: Region | None = None
        self._reserved = (0, 0, 0)
        threading.Thread(target=self._serve, name=f"dfonnx-gpu-{number}", daemon=True).start()
        self.submit(lambda: self._start(number)).result()

    # For any thread.

    def submit(self, task: Task) -> Future[None]:
        """Run the task on the feeder's thread. The future is done when all its passes have been delivered."""
        future: Future[None] = Future()
        self._tasks.put((task, future))
        return future

    def keep_for(self, user: object) -> None:
        """The buffers are freed with the last of their users."""
        key = id(user)
        self.submit(lambda: self._users.add(key))
        weakref.finalize(user, self.submit, lambda: self._forget(key)).atexit = False

    def measured(self) -> Gpu:
        self.submit(self._measure).result()
        return Gpu(self.room, fed=True)

    # For tasks.

    def reserve(self, workspace: int, inbox: int, outbox: int) -> Region:
        """The workspace, after making sure of these sizes in bytes. Buffers only grow, so this is soon free."""
        sizes = (max(workspace, self._reserved[0]), max(inbox, self._reserved[1]), max(outbox, self._reserved[2]))
        if self._workspace is None or sizes != self._reserved:
            self.release()
            self._workspace, self._reserved = self._allocate(*sizes), sizes
        return self._workspace

    def next_lane(self) -> Lane:
        self._lanes.rotate(-1)
        while any(flight.lane is self._lanes[0] for flight in self._flights):
            self._land()
        return self._lanes[0]

    def upload(self, lane: Lane, end: int) -> None:
        """Send the start of the inbox. Whatever is computed from now on waits for it."""
        piece = lane.inbox.up_to(end)
        self.device.copy_in(piece.host, piece.device, self._up)
        lane.uploaded.record(self._up)
        lane.uploaded.wait(self.compute)

    def download(self, lane: Lane, end: int, deliver: Task) -> None:
        """End the lane's pass: fetch the start of its outbox once it is computed, and later call `deliver`."""
        lane.computed.record(self.compute)
        lane.computed.wait(self._down)
        if end:
            piece = lane.outbox.up_to(end)
            self.device.copy_out(piece.device, piece.host, self._down)
        lane.arrived.record(self._down)
        self._flights.append(_Flight(lane, deliver, self._current))

    def drain(self) -> None:
        """Deliver every pass, and wait for what a failed one has left on the streams."""
        while self._flights:
            self._land()
        for stream in (self._up, self.compute, self._down):
            stream.synchronize()

    def release(self) -> None:
        self.drain()
        self._lanes.clear()
        self._workspace, self._reserved = None, (0, 0, 0)
        self.device.free_dropped()

    def _start(self, number: int) -> None:
        self.device = Device(number)
        self._up, self.compute, self._down = (self.device.stream() for _ in range(3))
        self._events = [[self.device.event() for _ in range(3)] for _ in range(LANES)]
        self.stream_handle = self.device.handle(self.compute)
        self._measure()

    def _measure(self) -> None:
        if not self._users:  # while models are loaded their own memory would count as taken, and their sizes change
            self.room = int(FREE_SHARE * self.device.free_bytes())

    def _forget(self, user: int) -> None:
        self._users.discard(user)
        if not self._users:
            self.release()

    def _allocate(self, workspace: int, inbox: int, outbox: int) -> Region:
        device, shared = self.device, LANES * (inbox + outbox)
        block, pinned = device.allocate(shared + workspace), device.pin(shared)
        for number, events in enumerate(self._events):
            start = number * (inbox + outbox)
            parts = slice(start, start + inbox), slice(start + inbox, start + inbox + outbox)
            boxes = [Region(device, block[part], pinned[part]) for part in parts]
            self._lanes.append(Lane(boxes[0], boxes[1], *events))
        return Region(device, block[shared:])

    def _serve(self) -> None:
        self._carry_out(*self._tasks.get())
        while hasattr(self, "room"):  # or it failed to start, and nobody has it
            if self._flights and self._tasks.empty():
                self._land()
            else:
                self._carry_out(*self._tasks.get())

    def _carry_out(self, task: Task, future: Future[None]) -> None:
        self._current = future
        try:
            task()
        except BaseException as cause:  # this thread must outlive any failure, or its callers would wait for ever
            with suppress(Exception):
                self.drain()
            _settle(future, cause)
        else:
            if self._flights and self._flights[-1].future is future:
                self._flights[-1].is_last = True
            else:
                _settle(future)
        del self._current  # a failure's traceback holds its model

    def _land(self) -> None:
        flight = self._flights.popleft()
        try:
            flight.lane.arrived.synchronize()
            flight.deliver()
        except BaseException as cause:
            _settle(flight.future, cause)
        if flight.is_last:
            _settle(flight.future)


def _settle(future: Future[None], cause: BaseException | None = None) -> None:
    if future.done():
        return
    if cause is None:
        future.set_result(None)
    elif isinstance(cause, DfonnxError):
        future.set_exception(cause)
    else:
        reason = " ".join(f"{type(cause).__name__}: {cause}".split())[:600].rstrip(".")
        failure = (
            OutOfMemory(f"Memory ran out while the GPU was fed: {reason}. Free some, or use --device cpu.")
            if lacks_memory(cause)
            else PlatformError(f"The GPU failed: {reason}. Run dfonnx doctor, or use --device cpu.")
        )
        failure.__cause__ = cause
        future.set_exception(failure)


_feeders: dict[int, Feeder] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_feeders.clear)  # their threads stay behind


def feeder_of(number: int) -> Feeder:
    with _lock:
        if number not in _feeders:
            _feeders[number] = Feeder(number)
        return _feeders[number]


def find_gpu(number: int) -> Gpu | None:
    """This machine's, if --device auto would use it."""
    if devices.choose_device("auto") != "cuda":
        return None
    return Gpu() if devices.kernel_problem() else feeder_of(number).measured()
