"""A model under test: how it is fed, what its outputs mean, and the variants in which it can run."""

from __future__ import annotations

import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from dfonnx.errors import ModelError
from dfonnx.feeding.feed import Feed
from dfonnx.feeding.recipe import Recipe
from dfonnx.graph.editor import with_outputs
from dfonnx.graph.edits.weights import with_weights
from dfonnx.graph.edits.widening import all_in_float32
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.layers import feature_layers
from dfonnx.graph.model import Model
from dfonnx.graph.passes.expose import expose
from dfonnx.graph.passes.rebatch import rebatch
from dfonnx.graph.quantizers import quantized_operators
from dfonnx.graph.structure.outline import Outline, outline
from dfonnx.graph.taps import Tap
from dfonnx.graph.ultralytics import class_names
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.result import ModelFile
from dfonnx.runtime.dumps.runner import DumpRunner
from dfonnx.runtime.program import MapOutput, Program
from dfonnx.runtime.runners.onnx_runner import OnnxRunner
from dfonnx.runtime.runners.providers import Fallback, Placement
from dfonnx.runtime.runners.runner import Runner
from dfonnx.runtime.runners.sessions import open_session
from dfonnx.runtime.variants import Variant
from dfonnx.tasks.abilities import HasClasses
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.task import Task

CACHE_BYTES = 6 << 20  # of a CPU batch's maps: few enough for the shared cache, and enough to hide the cost of a call
GPU_BYTES = 8 << 30  # of a GPU batch's feature maps: cuDNN counts a tensor's values in 32 bits
PINNED_BYTES = 128 << 20  # of what a GPU batch sends up and down
GRID_IMAGES = 65_535  # the most that a CUDA grid can count
FUNCTION_BATCH = 32
KEPT_VARIANTS = 3


@dataclass(frozen=True, eq=False)
class Graph:
    """What is known of a model that is an ONNX file."""

    model: Model
    base: onnx.ModelProto  # with the tensor behind a ZipMap as an output, and nothing else changed
    flat: onnx.ModelProto  # with every convolution that can be reached in its main graph
    rebatched: bool  # the batch size that it bakes in can be freed
    placement: Placement
    fallback: Fallback | None
    layer_notes: Sequence[str]  # why some parts of it are no layers
    as_saved: OnnxRunner  # `base` on the CPU

    @cached_property
    def quantized(self) -> bool:
        return bool(quantized_operators(self.model.proto))

    @property
    def is_rounded(self) -> bool:
        """It is quantized, or stores weights as integers that a Cast makes floats again."""
        graph, small = self.model.proto.graph, (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
        codes = {each.name for each in graph.initializer if each.data_type in small and len(each.dims) > 1}
        return self.quantized or any(node.op_type == "Cast" and node.input[0] in codes for node in graph.node)

    def scoring(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        """A rewrite of the file's own graph, with the outputs of `base`."""
        return (
            proto
            if self.base is self.model.proto
            else with_outputs(proto, (each.name for each in self.base.graph.output))
        )


@dataclass(frozen=True, eq=False)
class Subject:
    """It never changes, and making a variant does not probe the model again. `describing.describe` makes one."""

    name: str
    file: ModelFile
    settings: ModelSettings
    feed: Feed
    clues: Clues
    task: Task
    step: int | None  # the only batch size that gives the right answers, if there is one
    notes: Sequence[str]
    doubt: str = ""  # where the outputs could as well mean something else: what they were taken for, and the remedy
    graph: Graph | None = None
    function: Runner | None = None  # in the place of a graph
    all_layers: Sequence[Layer] = ()
    layers: Sequence[Layer] = ()  # those that --layers picks, and those that --tap-tensor adds
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    _exposed: dict[tuple[int, ...], Variant] = field(default_factory=dict, init=False, repr=False)
    _runners: list[Runner] = field(default_factory=list, repr=False)  # the untouched model's, which its copies share

    @property
    def is_recorded(self) -> bool:
        """It is a device's outputs, so it can be asked of no image but those that were dumped."""
        return isinstance(self.function, DumpRunner)

    @property
    def runs_singly(self) -> bool:
        """One image fills the CPU's cache, so it is not worth finding out whether the model could take more."""
        is_here = self.graph is not None and self.graph.placement.is_local_cpu and not self.settings.probes_batches
        return is_here and not self._is_remote and self._program(None, ()).batch == 1

    @property
    def _is_remote(self) -> bool:
        return bool(getattr(self.settings, "scheduler", None))

    @property
    def feature_layers(self) -> list[Layer]:
        """The layer whose maps describe an input, if there is one."""
        return feature_layers(self.layers)

    @property
    def configured_names(self) -> list[str]:
        """The class names in the model's metadata or its config.json, if there is one for each class."""
        names = class_names(self.clues.metadata)
        return list(names) if len(names) == self.task.class_count else []

    def class_names(self, given: Any) -> list[str] | None:
        return self.task.class_names(given) if isinstance(self.task, HasClasses) else None

    def under(self, recipe: Recipe) -> Subject:
        """The same model and session at the same size, with this recipe for the parts that are still open."""
        return replace(self, feed=self.feed.completed(recipe), key=uuid.uuid4().hex)

    def giving(self, task: Task) -> Variant:
        """At the file's own batch size, because no other has been tried on the outputs that its task does not read."""
        step = self.feed.image.batch or 1
        return self.untouched.with_program(task=task, subject=None, step=step, batch=step, gpu_batch=step)

    def require_graph(self, purpose: str) -> Graph:
        if self.graph is None:
            raise ModelError(
                f"{self.name} is a function, so it has no graph or feature maps for {purpose}. Give the ONNX file, "
                "or use what needs neither: select, fuzz, replay, compare or gate."
            )
        return self.graph

    def require_layers(self, purpose: str) -> list[Layer]:
        graph = self.require_graph(purpose)
        if not self.layers:
            raise ModelError(
                f"{self.name} has no convolution or transformer block that can be exposed, so there are no feature "
                f"maps for {purpose}. Name another tensor with --tap-tensor, or use what needs no maps: select, fuzz, "
                "compare or gate. " + " ".join(graph.layer_notes)
            )
        return list(self.layers)

    @cached_property
    def untouched(self) -> Variant:
        """The model as the user gave it, from which every verdict comes."""
        if not self._runners:
            graph = self.graph
            is_as_saved = graph and not graph.rebatched and graph.placement.is_local_cpu and not self._is_remote
            self._runners.append(self.function or (self.as_saved() if is_as_saved else self._runner(self._batchable)))
        return Variant(self._program(self.key, ()), self._runners[0])

    def exposing(self, layers: Sequence[Layer], *, blocked: bool = False) -> Variant:
        """With these layers' maps. A search asks for the same ones in every round, so the last few are kept."""
        if not layers:
            return self.untouched
        key, taps = tuple(layer.index for layer in layers), [layer.tap for layer in layers]
        variant = self._exposed.pop(key, None) or self._rewritten(self.key, None, taps, blocked)
        self._exposed[key] = variant
        while len(self._exposed) > KEPT_VARIANTS:
            del self._exposed[next(iter(self._exposed))]
        return variant

    def rewritten(self, proto: onnx.ModelProto | None = None, taps: Sequence[Tap] = ()) -> Variant:
        """Any rewrite of the graph that keeps its inputs and outputs. By default the flat graph itself."""
        return self._rewritten(None, proto, taps, False)

    def maps_only(self, taps: Sequence[Tap], proto: onnx.ModelProto | None = None) -> Variant:
        """The flat graph, or a rewrite of it, run only as far as these taps. It gives no predictions."""
        variant = self._rewritten(None, proto, taps, False, alone=True)
        return variant.with_program(task=replace(self.task, outputs=()))

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> Variant:
        """The untouched model but for these weights."""
        return Variant(self._program(None, ()), self._runner(with_weights(self._batchable, weights)))

    def outline(self) -> Outline:
        """In float32, so that any value can be put into it."""
        graph = self.require_graph("comparing nodes")
        return outline(all_in_float32(graph.flat), [each.tensor for each in self.task.outputs], graph.model.folder)

    def as_saved(self) -> Runner:
        """On the CPU, with the batch axis as the file has it."""
        if self.function:
            return self.function
        return self.require_graph("running").as_saved

    def probe(self, proto: onnx.ModelProto, names: list[str]) -> list[np.ndarray]:
        return probe(self.require_graph("probing").model, self.feed, proto, names)

    @cached_property
    def _batchable(self) -> onnx.ModelProto:
        return self._freed(self.require_graph("running").base)

    def _freed(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        image = self.feed.image
        return rebatch(proto, image.name, image.batch or 1) if self.graph and self.graph.rebatched else proto

    def _rewritten(
        self, key: str | None, proto: onnx.ModelProto | None, taps: Sequence[Tap], blocked: bool, alone: bool = False
    ) -> Variant:
        proto = self.require_graph("rewriting").flat if proto is None else proto
        proto, names = expose(proto, taps, keep_tokens=True, alone=alone) if taps else (proto, [])
        outputs = tuple(MapOutput.of(name, tap) for name, tap in zip(names, taps, strict=True))
        return Variant(self._program(key, outputs), self._runner(self._freed(proto), blocked))

    def _runner(self, proto: onnx.ModelProto, blocked: bool = False) -> OnnxRunner:
        graph = self.require_graph("running")
        folder = graph.model.folder
        return OnnxRunner(self.name, proto.SerializeToString(), folder, graph.placement, blocked=blocked and not folder)

    def _program(self, key: str | None, taps: tuple[MapOutput, ...]) -> Program:
        maps = sum(math.prod(layer.tap.shape) for layer in self.all_layers)
        weight = 4 * (maps + math.prod(self.feed.frame.shape) + sum(output.size for output in self.task.outputs))
        most = max(1, int(self.settings.max_memory or 2**62) // (2 * weight))
        asked = self.settings.batch_size or (FUNCTION_BATCH if self.function else None)
        batch = self.step or min(asked or min(max(1, CACHE_BYTES // weight), 256), most)
        gpu_batch = self.step or min(asked or self._gpu_batch(weight), most, GRID_IMAGES)
        return Program(key, self.feed, self.task, taps, self.step, batch, gpu_batch, weight)

    def _gpu_batch(self, weight: int) -> int:
        """A power of two, and the same for all variants."""
        values = sum(3 * layer.channels for layer in self.all_layers) + sum(each.size for each in self.task.outputs)
        moved = math.prod(self.feed.frame.shape) + 4 * values
        return 1 << max(min(GPU_BYTES // weight, PINNED_BYTES // moved, 1024).bit_length() - 1, 0)


def probe(model: Model, feed: Feed, proto: onnx.ModelProto, names: list[str]) -> list[np.ndarray]:
    """Some outputs of a rewrite of the model, on a made-up image."""
    inputs = feed.sample_inputs()
    return list(open_session(proto.SerializeToString(), model.folder, optimise=False).run(names, inputs))
