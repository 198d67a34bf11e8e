"""How much each integer node would lose on x86 without VNNI, estimated on any CPU.

There, the instruction `vpmaddubsw` multiplies uint8 activations by int8 weights and adds each two adjacent products in
16 bits. The sum can reach 2 x 255 x 127, and is cut off at 32,767.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx

from dfonnx.graph.editor import Editor, node_name, with_outputs
from dfonnx.graph.operators import OPERANDS
from dfonnx.graph.products import Product, signed_products

Run = Callable[[onnx.ModelProto, list[str]], list[np.ndarray]]

RISKY = 0.02  # from this risk on, the error is well above that of rounding the node's output to 8 bits, about 0.01

_LOWEST, _HIGHEST = -(2**15), 2**15 - 1
_FEWEST_POSITIONS, _MOST_POSITIONS = 64, 4096
_WORK_A_NODE = 400_000  # about how many pairs of products we compute for one node


def saturation_risk(proto: onnx.ModelProto, folder: str | None, run: Run) -> dict[str, float]:
    """For each node that can saturate, by name: the RMS of its error over the standard deviation of its exact sums.

    Nodes that no input can saturate are left out, such as depthwise ones and those with 7-bit weights.

    Args:
        proto: The model, which is not changed.
        folder: The folder of its external weights, if it has any.
        run: Gives the named outputs of a graph on a few sample images, joined along the first axis. It should run
            the graph unoptimised or with `session.x64quantprecision=1`, so that the result is the same on any CPU.
    """
    editor = Editor(proto)
    products = [product for product in signed_products(editor, folder) if _can_saturate(product)]
    if not products:
        return {}
    names = []
    for product in products:
        zero = product.zero or editor.constant(np.zeros((), np.uint8))
        # A dynamic zero point has no axis along which `run` could join those of several images.
        names += [editor.publish(product.codes), editor.publish(editor.add("Reshape", zero, np.array([-1])))]
        _make_exact(editor, product)
    values = run(with_outputs(editor.finish(), names), names)
    risks = {}
    for product, codes, zeros in zip(products, values[::2], values[1::2], strict=True):
        zeros = np.zeros(1, codes.dtype) if product.zero is None else zeros
        risks[node_name(product.node)] = _risk(product, _unsigned(codes), _unsigned(zeros))
    return risks


def _make_exact(editor: Editor, product: Product) -> None:
    """Give an integer operator the same weights as uint8. Even unoptimised, it would saturate the sample."""
    node = product.node
    weights_at, zero_at = OPERANDS[node.op].weight, OPERANDS[node.op].weight_zero
    if zero_at:
        while len(node.inputs) <= zero_at:
            node.inputs.append(editor.constant(np.zeros((), np.uint8)))
        node.inputs[weights_at] = editor.constant(_unsigned(product.weights))
        node.inputs[zero_at] = editor.constant(_unsigned(product.weight_zero))


def _unsigned(codes: np.ndarray) -> np.ndarray:
    return np.asarray(codes.astype(np.int16) + 128, np.uint8) if codes.dtype == np.int8 else codes


def _filters(product: Product) -> np.ndarray:
    """[output, term]: the weights in the order in which the kernel adds them, which has the channels last."""
    weights = product.weights
    if "Conv" in product.node.op:
        return np.moveaxis(weights, 1, -1).reshape(len(weights), -1)
    return weights if product.node.attrs.get("transB") else weights.T


def _large_pairs(filters: np.ndarray) -> np.ndarray:
    """[output, pair]: whether some codes would take this pair of weights past 16 bits."""
    sums = filters[:, :-1:2].astype(np.int16) + filters[:, 1::2]
    return np.asarray(np.abs(sums) > _HIGHEST // 255)


def _can_saturate(product: Product) -> bool:
    node, shape = product.node, product.weights.shape
    is_depthwise = "Conv" in node.op and shape[:2] == (node.attrs.get("group", 1), 1)
    return not is_depthwise and bool(_large_pairs(_filters(product)).any())


def _risk(product: Product, codes: np.ndarray, zeros: np.ndarray) -> float:
    filters, groups = _filters(product), product.node.attrs.get("group", 1)
    large = _large_pairs(filters)
    cost = int(large.sum()) + filters.shape[1] * groups + filters.size // 32  # a position's pairs, codes and exact sums
    count = min(max(_WORK_A_NODE // cost, _FEWEST_POSITIONS), _MOST_POSITIONS)
    sample = _patches if "Conv" in product.node.op else _rows
    terms, zero = sample(product, codes, zeros, count) if codes.size else (codes, zeros)
    if not terms.size:
        return 0.0
    weight_zeros = np.broadcast_to(product.weight_zero.reshape(-1, 1), (len(filters), 1))
    sums, squared_error = [], 0.0
    for group, own in enumerate(np.split(np.arange(len(filters)), groups)):
        centred = filters[own].astype(np.float32) - weight_zeros[own], terms[group].astype(np.float32) - zero
        sums.append(np.einsum("ot,tp->op", *centred))  # with @, BLAS's threads take far longer on a busy machine
        squared_error += _squared_error(filters[own], large[own], terms[group])
    exact = np.concatenate(sums)
    return math.sqrt(squared_error / exact.size) / max(float(exact.std(dtype=np.float64)), 1.0)


def _squared_error(filters: np.ndarray, large: np.ndarray, terms: np.ndarray) -> float:
    """Summed over outputs and positions. The kernel multiplies the raw codes, and allows for zero points afterwards."""
    outputs, pairs = np.nonzero(large)
    if not len(outputs):
        return 0.0
    first, second = (filters[outputs, at, None].astype(np.int32) * terms[at] for at in (2 * pairs, 2 * pairs + 1))
    added = first + second
    starts = np.flatnonzero(np.diff(outputs, prepend=-1))
    errors = np.add.reduceat(np.clip(added, _LOWEST, _HIGHEST) - added, starts)
    return float(np.square(errors, dtype=np.float64).sum())


def _chosen(total: int, count: int) -> np.ndarray:
    """Random positions, because evenly spaced ones could all fall in one column of the image."""
    return np.arange(total) if total <= count else np.random.default_rng(0).choice(total, count, replace=False)


def _rows(product: Product, codes: np.ndarray, zeros: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[1, term, position]: some rows of a matrix product's activations. And each one's zero point."""
    length = _filters(product).shape[1]
    if product.node.attrs.get("transA"):
        codes = codes.reshape(-1, length, codes.shape[-1]).swapaxes(1, 2)
    rows = codes.reshape(-1, length)
    chosen = _chosen(len(rows), count)
    return np.ascontiguousarray(rows[chosen].T)[None], zeros[chosen * len(zeros) // len(rows)]


def _patches(product: Product, codes: np.ndarray, zeros: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[group, term, position]: the codes under a convolution's kernel at some positions. And each one's zero point."""
    attrs, kernel, sides = product.node.attrs, np.array(product.weights.shape[2:]), np.array(codes.shape[2:])
    strides, dilations = (np.array(attrs.get(name) or [1] * len(sides)) for name in ("strides", "dilations"))
    reach = (kernel - 1) * dilations + 1
    before, after = np.reshape(attrs.get("pads") or [0] * 2 * len(sides), (2, -1))
    if (mode := attrs.get("auto_pad", "")).startswith("SAME"):
        padding = np.maximum((sides - 1) // strides * strides + reach - sides, 0)
        before = (padding + (mode == "SAME_LOWER")) // 2
        after = padding - before
    shape = (len(codes), *((sides + before + after - reach) // strides + 1))
    images, *places = np.unravel_index(_chosen(math.prod(shape), count), shape)
    zero = zeros[images * len(zeros) // len(codes)]

    corners = np.stack(places, axis=-1) * strides - before
    points = corners[:, None] + np.array(list(np.ndindex(*kernel))) * dilations  # [position, tap, axis]
    inside = np.clip(points, 0, sides - 1)
    patches = np.moveaxis(codes, 1, -1)[(images[:, None], *np.moveaxis(inside, -1, 0))]
    patches = np.where((points == inside).all(axis=-1, keepdims=True), patches, zero[:, None, None])
    groups = attrs.get("group", 1)
    by_group = patches.reshape(*patches.shape[:2], groups, -1).transpose(2, 1, 3, 0)
    return np.ascontiguousarray(by_group).reshape(groups, -1, len(images)), zero
