"""The same batches of work, on a Dask distributed cluster. Importing this needs the cluster extra."""

import logging
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic
from weakref import WeakKeyDictionary

import distributed

from dfonnx.errors import DfonnxError, PlatformError, is_users
from dfonnx.runtime.batches import R, Reply, Request, carry_out
from dfonnx.runtime.gpu.feeder import find_gpu
from dfonnx.runtime.gpu.sizes import Gpu
from dfonnx.runtime.variants import Variant
from dfonnx.version import VERSION

CONNECT_SECONDS = 4
IDLE_SECONDS = 30  # how long a cluster may have no worker before the run gives up


class Resident(distributed.WorkerPlugin):
    """Keeps a variant on every worker, also on those that join later, so that each loads the model once."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self._names: WeakKeyDictionary[Variant, str] = WeakKeyDictionary()
        self._registered: set[str] = set()
        self._gpus: dict[int, list[Gpu | None]] = {}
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

    def gpus(self, number: int) -> Sequence[Gpu | None]:
        """Asked once. A worker that joins later, with less memory, cuts what it is given into batches of its own."""
        if number not in self._gpus:
            try:  # a worker whose GPU fails will say why when it is given work
                self._gpus[number] = list(self._client.run(find_gpu, number, on_error="ignore").values())
            except Exception as cause:
                raise self._failure(cause) from cause
        return self._gpus[number]

    def submit(self, request: Request[R], variants: Mapping[str, Variant]) -> Callable[[], Reply[R]]:
        try:
            self._unregister(self._registered - set(self._names.values()))  # those that nothing refers to any more
            for variant in set(variants.values()) - set(self._names):
                name = self._names[variant] = f"dfonnx-{uuid.uuid4().hex}"
                self._client.register_plugin(Resident(variant), name=name)
                self._registered.add(name)
            names = {role: self._names[variant] for role, variant in variants.items()}
            future = self._client.submit(_Task(request, names), key=f"dfonnx-{uuid.uuid4().hex}", retries=2)
        except Exception as cause:
            raise self._failure(cause) from cause
        return lambda: self._result(future)

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone, and the error that says so matters more
            self._unregister(set(self._registered) if self._client.status == "running" else set())
        with suppress(Exception):
            self._client.close()

    def _unregister(self, names: set[str]) -> None:
        for name in names:
            self._client.unregister_worker_plugin(name)
            self._registered.remove(name)

    def _result(self, future: Any) -> Reply[Any]:
        while True:
            try:
                reply: Reply[Any] = future.result(timeout=2)
                return reply
            except TimeoutError:
                self._wait_for_workers(IDLE_SECONDS)
            except DfonnxError:
                raise
            except (Exception, distributed.CancelledError) as cause:
                if is_users(cause):
                    raise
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


class _Task(Generic[R]):
    """One opaque object, because Dask would take plain arguments apart and copy their arrays."""

    def __init__(self, request: Request[R], names: Mapping[str, str]) -> None:
        self.request, self.names = request, names

    def __call__(self) -> Reply[R]:
        plugins = distributed.get_worker().plugins
        return carry_out(self.request, {role: plugins[name].variant for role, name in self.names.items()})
