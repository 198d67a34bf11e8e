"""What a layer finder is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor
from dfonnx.graph.finders.measuring import Measured
from dfonnx.graph.flow import Flow
from dfonnx.graph.sublayers import Structure
from dfonnx.graph.taps import Tap


@dataclass(frozen=True)
class Patches:
    """The tokens that stand for patches of the image, row by row. The others are class or register tokens."""

    rows: int
    columns: int
    first: int


@dataclass(frozen=True)
class Layer:
    """One part of a model, such as a convolution, and the tensor that holds its feature maps."""

    index: int
    name: str
    op: str
    tap: Tap
    entry: Tap | None = None  # what the convolution or the sublayer reads
    weight: str = ""
    weight_shape: tuple[int, ...] = ()
    parents: tuple[int, ...] = ()  # the nearest layers that feed it
    kind: str = "conv"  # its finder's
    depth: int = 0  # the longest chain of layers from the input to it. Numbers follow that only within a kind
    nodes: frozenset[str] = frozenset()  # the names of those whose work it is the first to show
    patches: Patches | None = None
    has_width: bool = False  # a map holds a vector at each position, along its last axis

    @property
    def channels(self) -> int:
        return self.tap.shape[0]

    def picture(self, values: np.ndarray) -> np.ndarray:
        """One map of one input, or the difference of two, as rows and columns. A vector is drawn by its size."""
        if self.has_width:
            values = np.sqrt(np.square(values, dtype=np.float64).mean(axis=-1))
        if grid := self.patches:
            return values[grid.first : grid.first + grid.rows * grid.columns].reshape(grid.rows, grid.columns)
        return np.reshape(values, (-1, values.shape[-1] if values.ndim else 1))


@dataclass(frozen=True)
class Request:
    """A flattened model, and what the user asked for. Finders share the editor, so none may change its graph."""

    editor: Editor
    varying: set[str]  # the tensors that depend on the image
    nodes: Sequence[gs.Node]  # those that read such a tensor, in running order
    batch: int  # the number of images with which shapes are measured
    raw: bool  # tap a layer's own output, before its activation
    named: Sequence[str]  # by --tap-tensor
    flow: Flow

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.flow)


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
    # The last layer of the kind that ranks highest describes an input, the deepest on a tie.
    # None for a kind that never should.
    feature_rank: int | None
