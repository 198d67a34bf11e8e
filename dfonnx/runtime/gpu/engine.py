"""A thread's way through a model on a GPU: it does the host's share of the work, and the feeder queues the rest."""

from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial

import numpy as np

from dfonnx.mutations.mutants import Mutants
from dfonnx.runtime.buffers import MapLayout
from dfonnx.runtime.engine import Engine, Pass, View
from dfonnx.runtime.gpu.passes import PARAMETERS, FedModel, Order, Shown
from dfonnx.runtime.gpu.sizes import size_for
from dfonnx.runtime.runners.providers import Place


class FedEngine(Engine):
    def __init__(self, model: FedModel, place: Place) -> None:
        super().__init__(model.program, place)
        self.model, self.can_render = model, not model.program.feed.preprocess
        self.renders_on_host = not self.can_render  # until a request says otherwise
        self._layout = MapLayout(model.program.taps, model.largest_batch)

    @property
    def maps(self) -> MapLayout:
        if self._layout.capacity != (largest := self.model.largest_batch):  # memory has run out since
            self._layout = MapLayout(self.program.taps, largest)
        return self._layout

    def render(self, pixels: np.ndarray, mutants: Mutants) -> np.ndarray:
        view, out = self._shown(pixels, mutants), np.empty(pixels.shape, np.uint8)
        if view.rows is None:
            assert view.pixels is not None
            return view.pixels
        self.model.feeder.submit(partial(self.model.render, pixels, view, out)).result()
        return out

    def _run_views(
        self,
        pixels: np.ndarray,
        views: Sequence[View],
        feeds: Mapping[str, np.ndarray],
        statistics: np.ndarray,
        kept: Sequence[np.ndarray],
    ) -> Generator[Pass]:
        """While the GPU has one batch, this thread renders the next and decodes the one before."""
        size = size_for(self.program, self.model.largest_batch, len(pixels))
        pending: deque[tuple[Order, Future[None]]] = deque()
        try:
            for start in range(0, len(pixels), size):
                part = slice(start, start + size)
                images, own_feeds = pixels[part], {name: rows[part] for name, rows in feeds.items()}
                shown = [self._shown(images, None if view is None else view[part]) for view in views]
                inputs = [own_feeds | self._preprocessed(images, view) for view in shown]
                results = statistics[:, part], [maps[:, part] for maps in kept]
                order = Order(images, shown, inputs, size, *results, [{} for _ in views])
                pending.append((order, self.model.feeder.submit(partial(self.model.run, order))))
                if len(pending) > 1:
                    yield from _collect(*pending.popleft())
            while pending:
                yield from _collect(*pending.popleft())
        finally:  # after a failure too, or the process could free the buffers while the feeder works in them
            wait([future for _, future in pending])

    def _shown(self, images: np.ndarray, view: View) -> Shown:
        if not isinstance(view, Mutants):
            return Shown(view)
        on_host = view.needs_host
        if self.renders_on_host or on_host.all():
            return Shown(view.render(images))
        if not on_host.any():
            return Shown(None, view.rows[:, :PARAMETERS])
        # Each mutant is rendered where it would be alone, so its batch mates cannot change how a pixel is rounded.
        pixels, rows = images.copy(), view.rows.copy()
        pixels[on_host], rows[on_host] = view[on_host].render(images[on_host]), view.layout.identity
        return Shown(pixels, rows[:, :PARAMETERS])

    def _preprocessed(self, images: np.ndarray, view: Shown) -> dict[str, np.ndarray]:
        feed, pixels = self.program.feed, images if view.pixels is None else view.pixels
        if not feed.preprocess:
            return {}
        size = self.program.step or len(pixels)
        values = feed.image_input(np.resize(pixels, (size, *feed.frame.shape)))
        return {feed.image.name: values.reshape(size, -1)[: len(pixels)]}


def _collect(order: Order, future: Future[None]) -> Iterator[Pass]:
    future.result()
    for number, batches in enumerate(order.outputs):
        for start in sorted(batches):
            yield number, batches[start]
