"""What a layer finder is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor
from dfonnx.graph.finders.measuring import Measured
from dfonnx.graph.taps import Tap


@dataclass(frozen=True)
class Layer:
    """One part of a model, such as a convolution, and the tensor that holds its feature maps."""

    index: int
    name: str
    op: str
    tap: Tap
    entry: Tap | None = None  # what the convolution reads
    weight: str = ""
    weight_shape: tuple[int, ...] = ()
    parents: tuple[int, ...] = ()  # the nearest layers that feed it
    kind: str = "conv"  # its finder's

    @property
    def channels(self) -> int:
        return self.tap.shape[0]


@dataclass(frozen=True)
class Request:
    """A flattened model, and what the user asked for. Finders share the editor, so none may change its graph."""

    editor: Editor
    varying: set[str]  # the tensors that depend on the image
    nodes: Sequence[gs.Node]  # those that read such a tensor, in running order
    batch: int  # the number of images with which shapes are measured
    raw: bool  # tap a layer's own output, before its activation
    named: Sequence[str]  # by --tap-tensor


@dataclass(frozen=True)
class Found:
    layers: list[Layer]
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Finder:
    """How to find one kind of layer. It has two steps so that one run of the model measures for every finder."""

    kind: str
    # The tensors whose shapes and types `find` needs.
    tensors: Callable[[Request], set[str]]
    # It also gets the layers found so far, and numbers its own after them.
    find: Callable[[Request, Measured, Sequence[Layer]], Found]
    # The last layer of the kind that ranks highest describes an input. None for a kind that never should.
    feature_rank: int | None
