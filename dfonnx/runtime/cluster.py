"""The same units of work, on a Dask distributed cluster. Importing this needs the cluster extra."""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import distributed
import numpy as np

from dfonnx.data.dataset import Files
from dfonnx.errors import DfonnxError, PlatformError
from dfonnx.runtime.engine import Station
from dfonnx.runtime.units import Delivery, Order, carry_out
from dfonnx.version import VERSION

CONNECT_SECONDS = 4
IDLE_SECONDS = 30  # how long a cluster may have no worker before the run gives up


class Resident(distributed.WorkerPlugin):
    """Keeps a station on every worker, also on those that join later, so that each loads the model once."""

    def __init__(self, station: Station) -> None:
        self.station = station


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self._names: dict[Station, str] = {}
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, AssertionError) as cause:
            raise PlatformError(
                f"No Dask scheduler answers at {address} ({cause}). Start one with dask scheduler, "
                "and check the address."
            ) from None
        try:
            self.count = self._wait_for_workers(2 * CONNECT_SECONDS)
        except PlatformError:
            self.close()
            raise

    def submit(self, order: Order, stations: Sequence[Station]) -> Callable[[], Delivery]:
        try:
            for station in set(stations) - self._names.keys():
                self._names[station] = f"dfonnx-{uuid.uuid4().hex}"
                self._client.register_plugin(Resident(station), name=self._names[station])
            # A worker has its own working directory.
            located = {id(images): _absolute(images) for images, _ in order.shards}
            order = replace(order, shards=[(located[id(images)], frame) for images, frame in order.shards])
            names = [self._names[station] for station in stations]
            future = self._client.submit(_Task(order, names), key=f"dfonnx-{uuid.uuid4().hex}", retries=2)
        except Exception as cause:
            raise self._failure(cause) from cause
        return lambda: self._result(future)

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone, and the error that says so matters more
            for name in self._names.values() if self._client.status == "running" else ():
                self._client.unregister_worker_plugin(name)
        with suppress(Exception):
            self._client.close()

    def _result(self, future: Any) -> Delivery:
        while True:
            try:
                delivery: Delivery = future.result(timeout=2)
                return delivery
            except TimeoutError:
                self._wait_for_workers(IDLE_SECONDS)
            except DfonnxError:
                raise
            except (Exception, distributed.CancelledError) as cause:
                raise self._failure(cause) from cause

    def _wait_for_workers(self, seconds: float) -> int:
        deadline = time.monotonic() + seconds
        try:
            while not (threads := sum(self._client.nthreads().values())) and time.monotonic() < deadline:
                time.sleep(0.2)
        except Exception as cause:
            raise self._failure(cause) from cause
        if not threads:
            raise PlatformError(f"The cluster at {self.address} has no worker. Start one: dask worker {self.address}")
        return int(threads)

    def _failure(self, cause: BaseException) -> PlatformError:
        return PlatformError(
            f"The cluster at {self.address} failed: {type(cause).__name__}: {cause}. "
            f"Check that it is up, and that the scheduler and every worker have dfonnx {VERSION}."
        )


class _Task:
    """One opaque object, because Dask would take plain arguments apart and copy their arrays."""

    def __init__(self, order: Order, names: list[str]) -> None:
        self.order, self.names = order, names

    def __call__(self) -> Delivery:
        plugins = distributed.get_worker().plugins
        return carry_out(self.order, [plugins[name].station for name in self.names])


def _absolute(images: Any) -> Any:
    if isinstance(images, np.ndarray):
        return images
    return Files((source if isinstance(source, bytes) else source.absolute() for source in images), images.scale)
