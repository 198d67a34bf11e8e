"""Where an attention's result has its heads and its tokens, however it is written."""

from dataclasses import dataclass

from dfonnx.graph.finders.finder import Request
from dfonnx.graph.finders.measuring import Measured
from dfonnx.graph.operators import MATRIX_PRODUCTS
from dfonnx.graph.sublayers import Attention


@dataclass(frozen=True)
class Heads:
    shape: tuple[int, ...]  # of the result, with the heads on an axis of their own where they share the channels'
    groups: tuple[int, ...]  # the axes over which it is computed apart: inputs, any windows, and last the heads
    token_axis: int
    width_axis: int

    @property
    def tokens(self) -> int:
        return self.shape[self.token_axis]


def tensors_for_heads(attention: Attention) -> set[str]:
    return {attention.result.name, *_score_operands(attention)}


def measure_heads(request: Request, measured: Measured, attention: Attention) -> Heads | None:
    """None if the shapes show that it is no attention over each input's own tokens."""
    node, shape = attention.node, measured.shapes[attention.result.name]
    # Scores that come from a plain matrix of weights are those of classes or of experts.
    if len(shape) < 3 or any(len(measured.shapes[name]) < 3 for name in _score_operands(attention)):
        return None
    token, width = len(shape) - 2, len(shape) - 1
    if attention.scores is None and len(shape) == 3:
        count = node.attrs.get("num_heads") or node.attrs.get("q_num_heads") or 1
        shape, token, width = (*shape[:2], count, shape[2] // count), 1, 3
    elif node.op == "Einsum":
        terms, _, result = str(node.attrs["equation"]).replace(" ", "").partition("->")
        own = [set(result) - set(term) for term in reversed(terms.split(","))]
        if len(result) != len(shape) or [len(letters) for letters in own] != [1, 1]:
            return None
        token, width = (result.index(own[side].pop()) for side in (attention.side, 1 - attention.side))
    elif attention.side:
        token, width = width, token
    groups = tuple(axis for axis in range(len(shape)) if axis not in (token, width))
    is_sound = groups[0] == 0 and 0 not in shape and shape[0] % request.batch == 0
    return Heads(shape, groups, token, width) if is_sound else None


def _score_operands(attention: Attention) -> list[str]:
    scores = attention.scores
    return [] if scores is None else [scores.inputs[at].name for at in (0, MATRIX_PRODUCTS[scores.op])]
