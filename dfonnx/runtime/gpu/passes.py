"""A model's passes over some images, as a feeder queues them: upload, mutate, normalise, run, reduce, download."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.errors import PlatformError
from dfonnx.runtime.buffers import MapLayout, unblock
from dfonnx.runtime.engine import real_rows
from dfonnx.runtime.gpu.feeder import Feeder, Lane
from dfonnx.runtime.gpu.inference import Inference
from dfonnx.runtime.gpu.regions import BYTE, Piece, Shapes, bytes_for
from dfonnx.runtime.gpu.sizes import Gpu, footprint, size_for
from dfonnx.runtime.program import Program
from dfonnx.runtime.runners.sessions import lacks_memory
from dfonnx_kernels.pixel import MIRROR

FLOAT, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
PARAMETERS = MIRROR + 1  # the columns of a mutant's row that the kernels read
_FEED, _OUTPUT = "feed ", "output "  # before a model's own names, which could be any


@dataclass(frozen=True)
class Shown:
    """A view of the images, with all that the host does for it done. Each array has a row for each image."""

    pixels: np.ndarray | None = None  # in the place of the images
    rows: np.ndarray | None = None  # mutations for the GPU to render


@dataclass(frozen=True)
class Order:
    """What an engine asks of the feeder, and the arrays that take the results."""

    images: np.ndarray
    views: Sequence[Shown]
    feeds: Sequence[Mapping[str, np.ndarray]]  # for each view
    size: int  # the batch size that suits it, unless memory runs out
    statistics: np.ndarray
    kept: Sequence[np.ndarray]
    outputs: Sequence[dict[int, list[np.ndarray]]]  # for each view, by each batch's first row


@dataclass(frozen=True)
class _Plan:
    """Where everything lies at one batch size."""

    size: int
    layout: MapLayout
    constants: Mapping[str, np.ndarray]  # small enough to travel with every pass, so a variant needs no buffer
    workspace: Shapes
    outbox: Shapes


class FedModel:
    """One variant on one GPU, for all threads. But for `largest_batch`, its methods are the feeder's tasks."""

    def __init__(self, inference: Inference, program: Program, feeder: Feeder) -> None:
        self.inference, self.program, self.feeder = inference, program, feeder
        self._plans: dict[int, _Plan] = {}
        feeder.keep_for(self)

    @property
    def largest_batch(self) -> int:
        return Gpu(self.feeder.room, fed=True).largest_batch(self.program)

    def run(self, order: Order) -> None:
        self._in_batches(len(order.images), order.size, partial(self._run_batch, order))

    def render(self, images: np.ndarray, view: Shown, out: np.ndarray) -> None:
        size = size_for(self.program, self.largest_batch, len(images))
        self._in_batches(len(images), size, partial(self._render_batch, images, view, out))

    def _in_batches(self, count: int, size: int, queue: Callable[[slice, _Plan], None]) -> None:
        start = failed_size = 0
        while start < count:
            if size > self.largest_batch:
                size = size_for(self.program, self.largest_batch, count - start)
            part = slice(start, min(start + size, count))
            try:
                queue(part, self._plan(size))
                start = part.stop
                continue
            except Exception as cause:
                if not lacks_memory(cause):
                    raise
            # Only here has the traceback let go of the buffers. Another model may have needed larger ones, so the
            # same size gets a second try. That overwrites whatever the failed batch has delivered.
            self.feeder.release()
            if size == failed_size:
                self._halve(size)
            failed_size = size

    def _halve(self, size: int) -> None:
        if size > 1 and not self.program.step:
            self.feeder.room = min(self.feeder.room, footprint(self.program, size // 2))
            return
        least = "one image" if size == 1 else f"its fixed batch of {size} images"
        raise PlatformError(
            f"The GPU has too little memory for {self.inference.name}: even {least} does not fit, with "
            f"{self.feeder.device.free_bytes() >> 20:,} MB free. Stop whatever else uses the GPU (nvidia-smi lists "
            "it), or use --device cpu."
        )

    def _run_batch(self, order: Order, part: slice, plan: _Plan) -> None:
        """All views in a row, because each is measured against the maps that the first leaves in the workspace."""
        feeder, count = self.feeder, part.stop - part.start
        inbox = self._inbox(plan, order.feeds[0])
        space = feeder.reserve(*map(bytes_for, (plan.workspace, inbox, plan.outbox))).lay_out(plan.workspace)
        sources: np.ndarray | None = order.images  # until they are on the GPU
        for number, (view, feeds) in enumerate(zip(order.views, order.feeds, strict=True)):
            lane, arrays = feeder.next_lane(), {_FEED + name: rows[part] for name, rows in feeds.items()}
            if self.program.feed.preprocess:  # its result is among the feeds
                sent, inputs = self._send(lane, inbox, plan, arrays), {}
            else:
                sent = self._send(lane, inbox, plan, arrays | _arrays(view, part, sources))
                if view.pixels is None and sources is not None:  # the lane will be reused before the last view
                    feeder.device.copy_in(sent["pixels"].device, space["sources"].device, feeder.compute)
                    sources = None
                inputs = {self.program.feed.image.name: self._image_input(view, sent, space, count)}
            inputs |= {name: sent[_FEED + name] for name in feeds}
            self._infer(order, number, part, plan, lane, inputs, space | sent)

    def _infer(
        self,
        order: Order,
        number: int,
        part: slice,
        plan: _Plan,
        lane: Lane,
        inputs: Mapping[str, Piece],
        pieces: Mapping[str, Piece],
    ) -> None:
        """Run one view, reduce its maps, and send for the results."""
        feeder, count, slot = self.feeder, part.stop - part.start, pieces[f"slot {min(number, 1)}"]
        results = lane.outbox.lay_out(plan.outbox)
        wanted = [piece for name, piece in results.items() if name.startswith(_OUTPUT)]
        values = self.inference.run(plan.layout, slot.address, inputs, wanted)
        reduces = bool(self.program.taps) and (number > 0 or len(order.views) == 1)
        if reduces:
            arrays = (pieces["slot 0"].device, slot.device, pieces["groups"].device, results["statistics"].device)
            feeder.device.kernels.reduce_maps(*arrays, count, feeder.compute)
            wanted.append(results["statistics"])
        if order.kept:
            self._read_maps(plan.layout, slot, [maps[number, part] for maps in order.kept])

        def deliver() -> None:
            order.outputs[number][part.start] = real_rows(self.program.task, values, plan.size, count)
            if reduces:
                order.statistics[max(number - 1, 0), part] = results["statistics"].host[:count]

        feeder.download(lane, max((piece.end for piece in wanted), default=0), deliver)

    def _render_batch(self, images: np.ndarray, view: Shown, out: np.ndarray, part: slice, plan: _Plan) -> None:
        feeder, count = self.feeder, part.stop - part.start
        inbox, outbox = self._inbox(plan, {}), {"mutants": plan.workspace["mutants"]}
        space = feeder.reserve(*map(bytes_for, (plan.workspace, inbox, outbox))).lay_out(plan.workspace)
        lane = feeder.next_lane()
        sent, mutants = (
            self._send(lane, inbox, plan, _arrays(view, part, images)),
            lane.outbox.lay_out(outbox)["mutants"],
        )
        self._mutate(sent["pixels"], sent["rows"], mutants, space, count)
        feeder.download(lane, mutants.end, lambda: np.copyto(out[part], mutants.host[:count]))

    def _send(self, lane: Lane, inbox: Shapes, plan: _Plan, arrays: Mapping[str, np.ndarray]) -> dict[str, Piece]:
        pieces = lane.inbox.lay_out(inbox)
        for name, values in {**plan.constants, **arrays}.items():
            target = pieces[name].host
            if name.startswith(_FEED):  # the model reads every row, so the real ones are repeated
                np.take(values, np.arange(len(target)), axis=0, out=target, mode="wrap")
            else:
                target[: len(values)] = values
        self.feeder.upload(lane, max(pieces[name].end for name in (*plan.constants, *arrays)))
        return pieces

    def _mutate(self, pixels: Piece, rows: Piece, out: Piece, space: Mapping[str, Piece], count: int) -> Piece:
        scratch, feeder = (space["planes"].device, space["plans"].device), self.feeder
        feeder.device.kernels.mutate(pixels.device, rows.device, out.device, *scratch, count, feeder.compute)
        return out

    def _image_input(self, view: Shown, sent: Mapping[str, Piece], space: Mapping[str, Piece], count: int) -> Piece:
        feed, feeder = self.program.feed, self.feeder
        pixels = space["sources"] if view.pixels is None else sent["pixels"]
        if view.rows is not None:
            pixels = self._mutate(pixels, sent["rows"], space["mutants"], space, count)
        arguments = (pixels.device, sent["table"].device, feed.planar, bool(feed.normalisation.bgr))
        feeder.device.kernels.normalise(*arguments, space["input"].device, count, feeder.compute)
        return space["input"]

    def _read_maps(self, layout: MapLayout, slot: Piece, targets: Sequence[np.ndarray]) -> None:
        """They are too large for a lane, so the feeder waits for them. The host is slower with them in any case."""
        feeder, stored = self.feeder, []
        for tap, offset, target in zip(layout.taps, layout.offsets, targets, strict=False):
            stored.append(np.empty(target.size, FLOAT) if tap.token_major else target.reshape(-1))
            feeder.device.copy_out(slot.device[offset : offset + target.size], stored[-1], feeder.compute)
        feeder.compute.synchronize()
        for tap, values, target in zip(layout.taps, stored, targets, strict=True):
            if tap.token_major:
                target[...] = unblock(values, tap)

    def _inbox(self, plan: _Plan, feeds: Mapping[str, np.ndarray]) -> Shapes:
        """The pixels come last, so that a pass without any sends little."""
        shapes = {name: (values.shape, values.dtype) for name, values in plan.constants.items()}
        shapes |= {_FEED + name: ((plan.size, *rows.shape[1:]), rows.dtype) for name, rows in feeds.items()}
        return shapes | {"rows": ((plan.size, PARAMETERS), DOUBLE), "pixels": plan.workspace["sources"]}

    def _plan(self, size: int) -> _Plan:
        if size not in self._plans:
            self._plans[size] = self._new_plan(size)
        return self._plans[size]

    def _new_plan(self, size: int) -> _Plan:
        feed, kernels = self.program.feed, self.feeder.device.kernels
        layout, images, table = MapLayout(self.program.taps, size), (size, *feed.frame.shape), feed.table
        bits = np.dtype(f"u{table.itemsize}")
        constants = {"table": table.view(bits)} | ({"groups": kernels.group_maps(layout.rows)} if layout.taps else {})
        workspace: Shapes = {
            "sources": (images, BYTE),
            "mutants": (images, BYTE),
            "planes": (images, FLOAT),
            "plans": ((size, kernels.PLAN_SIZE), FLOAT),
            "input": ((math.prod(images),), bits),
            **{f"slot {slot}": ((max(layout.offsets[-1], 1),), FLOAT) for slot in range(2)},
        }
        outbox = {_OUTPUT + name: shape for name, shape in self.inference.output_shapes(size).items()}
        if layout.taps:
            outbox["statistics"] = ((size, 3, layout.map_count), FLOAT)
        return _Plan(size, layout, constants, workspace, outbox)


def _arrays(view: Shown, part: slice, sources: np.ndarray | None) -> dict[str, np.ndarray]:
    arrays = {"rows": view.rows, "pixels": sources if view.pixels is None else view.pixels}
    return {name: values[part] for name, values in arrays.items() if values is not None}
