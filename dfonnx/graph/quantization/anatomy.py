"""A QDQ graph's quantizers of activations and its quantized weights, each beside what the float model has there."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.errors import ModelError
from dfonnx.graph.codes import FEW_BITS, RANGES
from dfonnx.graph.editor import node_name, producer
from dfonnx.graph.operators import PRODUCTS
from dfonnx.graph.passes.lifting import to_qdq
from dfonnx.graph.quantization.grids import Grid, along
from dfonnx.graph.quantization.twins import UNBOUNDED, Bounds, FloatModel, Stored, Twin

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
PER_CHANNEL_OPSET = 13
# They only move or pick values, so a quantizer after one usually repeats the one before it.
_MOVERS = {"MaxPool", "Flatten", "Reshape", "Transpose", "Split", "Slice", "Squeeze", "Unsqueeze", "Resize", "Pad"}
_MOVERS |= {"Gather", "Identity", "AveragePool", "DepthToSpace", "Expand", "Tile"}


@dataclass(eq=False)
class Site:
    """A quantizer of activations, with the later ones that repeat it."""

    nodes: list[str]
    source: str
    maker: str  # the node before it, or the model's input
    grid: Grid
    bounds: Bounds  # of a Relu or Clip that its range stands in for
    is_first: bool  # no product comes before it
    is_last: bool = True  # none comes after it
    readers: list[str] = field(default_factory=list)  # the nodes that take its values

    @property
    def name(self) -> str:
        return self.nodes[0]


@dataclass(eq=False)
class Weight:
    """A quantized constant, as one node reads it."""

    name: str  # the node's
    op: str
    position: int
    codes: np.ndarray
    steps: np.ndarray
    zeros: np.ndarray
    stored_axis: int
    original: np.ndarray  # the float model's, or failing that its own
    bias: np.ndarray | None
    axis: int | None  # of a product's output channels
    groups: int
    entry: Site | None = None
    exit: Site | None = None

    @property
    def is_product(self) -> bool:
        return self.axis is not None

    @property
    def is_narrow(self) -> bool:
        return self.codes.dtype.name in FEW_BITS

    @property
    def can_saturate(self) -> bool:
        """Only these codes reach the kernels that add in 16 bits. Steps for each block keep a product in float."""
        return self.codes.dtype == np.int8 and self.steps.ndim < 2

    @property
    def is_depthwise(self) -> bool:
        return self.op == "Conv" and self.groups > 1 and self.original.shape[:2] == (self.groups, 1)


class Anatomy:
    def __init__(self, name: str, proto: onnx.ModelProto, folder: str | None, baseline: FloatModel, image: str) -> None:
        proto = to_qdq(proto)
        if next(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")) < PER_CHANNEL_OPSET:
            proto = onnx.version_converter.convert_version(proto, PER_CHANNEL_OPSET)
        self.name, self.proto = name, proto
        self.sites: list[Site] = []
        self.weights: list[Weight] = []
        self._stored, self._baseline = Stored(proto, folder), baseline
        self._by_codes: dict[str, Site] = {}
        self._made: dict[str, tuple[Weight, Twin | None]] = {}
        varying, multiplied = self._stored.editor.varying(image), set[str]()
        nodes = [node for node in self._stored.editor.graph.nodes if node.outputs[0].name in varying]
        for node in nodes:
            if node.op in PRODUCTS or any(tensor.name in multiplied for tensor in node.inputs):
                multiplied.update(tensor.name for tensor in node.outputs)
            if node.op == QUANTIZE:
                self._add_site(node, node.outputs[0].name not in multiplied)
            elif node.op != DEQUANTIZE:
                self._add_weights(node, varying)
        if not self.sites and not self.weights:
            raise ModelError(f"{name} has no static quantizer to edit. Quantize it with quantize_static.")
        needed = set[str]()
        for node in reversed(nodes):
            if node.op in PRODUCTS or any(tensor.name in needed for tensor in node.outputs):
                needed.update(tensor.name for tensor in node.inputs)
        for codes in needed & self._by_codes.keys():
            self._by_codes[codes].is_last = False

    @property
    def products(self) -> list[Weight]:
        return [weight for weight in self.weights if weight.is_product]

    def _site_before(self, tensor: gs.Tensor) -> Site | None:
        node = producer(tensor)
        return self._by_codes.get(node.inputs[0].name) if node is not None and node.op == DEQUANTIZE else None

    def _add_site(self, node: gs.Node, is_first: bool) -> None:
        step, zero, source = self._stored.operand(node, 1), self._stored.operand(node, 2), node.inputs[0]
        zero = np.zeros((), np.uint8) if zero is None and not node.attrs.get("output_dtype") else zero
        readers = node.outputs[0].outputs
        is_plain = step is not None and step.size == 1 and step.dtype == np.float32
        if not (is_plain and zero is not None and zero.dtype.name in ("int8", "uint8", "int16", "uint16")):
            raise ModelError(
                f"The quantizer '{node_name(node)}' of {self.name} has no single float32 step with 8 or 16 bits, so "
                "it cannot be edited. Quantize the float32 model with quantize_static."
            )
        if not readers or any(reader.op != DEQUANTIZE for reader in readers):
            return  # its codes are an output, whose meaning must not change
        assert step is not None
        grid, maker = Grid(float(step.item()), int(zero.item()), zero.dtype.name), producer(source)
        site = self._site_before(maker.inputs[0]) if maker is not None and maker.op in _MOVERS else None
        if site is not None and site.grid == grid:
            site.nodes.append(node_name(node))
        else:
            name = source.name if maker is None else node_name(maker)
            site = Site([node_name(node)], source.name, name, grid, self._folded(source, grid), is_first)
            self.sites.append(site)
            # A Relu that was kept still fuses with the product before it.
            made = maker.inputs[0] if maker is not None and maker.op in ("Relu", "Clip") else source
            if made.name in self._made:
                self._made[made.name][0].exit = site
        site.readers += [node_name(user) for reader in readers for user in reader.outputs[0].outputs]
        self._by_codes[node.outputs[0].name] = site

    def _folded(self, source: gs.Tensor, grid: Grid) -> Bounds:
        maker = producer(source)
        if maker is None or maker.op not in (*PRODUCTS, "Add", "Sum", "BatchNormalization", "Concat"):
            return UNBOUNDED
        twin = self._made.get(source.name, (None, None))[1]
        known = twin.bounds if twin else self._baseline.bounds_of(source.name.removesuffix("_QuantizeLinear_Input"))
        return known or ((0.0, np.inf) if grid.low == 0 else UNBOUNDED)

    def _add_weights(self, node: gs.Node, varying: set[str]) -> None:
        for position, tensor in enumerate(node.inputs[:2] if node.op in PRODUCTS else node.inputs):
            coded = None if tensor.name in varying else self._coded(tensor)
            if coded is None:
                continue
            own = _decoded(*coded)
            twin, axis = self._baseline.twin_of(node_name(node), own), _channel_axis(node, position, own.ndim)
            bias = None if axis is None else self._bias(node, twin)
            original, groups = twin.weight if twin else own, node.attrs.get("group", 1)
            weight = Weight(node_name(node), node.op, position, *coded, original, bias, axis, groups)
            self.weights.append(weight)
            if axis is not None:
                weight.entry = self._site_before(node.inputs[0])
                self._made[node.outputs[0].name] = weight, twin

    def _bias(self, node: gs.Node, twin: Twin | None) -> np.ndarray | None:
        if len(node.inputs) < 3 or not node.inputs[2].name:
            return None
        coded = self._coded(node.inputs[2])
        own = _decoded(*coded) if coded else self._stored.operand(node, 2)
        return twin.bias if twin and twin.bias is not None and own is not None and twin.bias.shape == own.shape else own

    def _coded(self, tensor: gs.Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray, int] | None:
        """A dequantized constant's codes, steps, zero points and axis."""
        node = producer(tensor)
        if node is None or node.op != DEQUANTIZE:
            return None
        codes, steps, zeros = (self._stored.operand(node, position) for position in range(3))
        axis, maker = node.attrs.get("axis", 1), producer(node.inputs[0])
        if steps is None or steps.dtype != np.float32:
            return None
        floats = self._stored.operand(maker, 0) if maker is not None and maker.op == QUANTIZE else None
        values = codes if floats is None else floats
        if values is None:
            return None
        zeros = np.zeros(steps.shape, values.dtype if floats is None else np.uint8) if zeros is None else zeros
        if "int" not in zeros.dtype.name:
            return None
        if block := node.attrs.get("block_size"):
            steps, zeros = (each.take(np.arange(values.shape[axis]) // block, axis) for each in (steps, zeros))
        if floats is not None:
            levels = np.rint(floats / along(steps, axis, floats.ndim)) + along(zeros, axis, floats.ndim)
            values = np.clip(levels, *RANGES[zeros.dtype.name]).astype(zeros.dtype)
        return values, steps, zeros, axis


def _decoded(codes: np.ndarray, steps: np.ndarray, zeros: np.ndarray, axis: int) -> np.ndarray:
    shifted = codes.astype(np.float64) - along(zeros, axis, codes.ndim)
    return np.asarray(shifted * along(steps, axis, codes.ndim), np.float32)


def _channel_axis(node: gs.Node, position: int, rank: int) -> int | None:
    """None for a constant that is no plain product's weight."""
    if position != 1:
        return None
    if node.op == "Gemm":
        is_plain = node.attrs.get("alpha", 1) == node.attrs.get("beta", 1) == 1
        return (0 if node.attrs.get("transB") else 1) if is_plain else None
    return {"Conv": 0, "MatMul": 1 if rank == 2 else None}.get(node.op)
