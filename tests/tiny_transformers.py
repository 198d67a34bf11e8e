"""One tiny vision transformer, written in the forms that exporters and optimisers give it, and computed in NumPy."""

from dataclasses import dataclass

import numpy as np
from onnx import helper
from scipy.special import erf, softmax

from tests import graphs

SHAPE, PATCH, GRID = (12, 16, 3), 4, (3, 4)
WIDTH, HEADS, DEPTH, CLASSES, EPSILON = 24, 3, 2, 5, 1e-5
HEAD_WIDTH = WIDTH // HEADS
MICROSOFT = {"domain": "com.microsoft"}


def _weights():
    chance, shapes = np.random.default_rng(0), {"patch": (3 * PATCH**2, WIDTH), "classes": (WIDTH, CLASSES)}
    for block in range(DEPTH):
        shapes |= {f"{name}{block}": (WIDTH, WIDTH) for name in ("query", "key", "value", "out")}
        shapes |= {f"up{block}": (WIDTH, 2 * WIDTH), f"down{block}": (2 * WIDTH, WIDTH)}
    weights = {name: (chance.normal(0, s[0] ** -0.5, s), chance.normal(0, 0.1, s[1])) for name, s in shapes.items()}
    weights["patch"][0][:] *= 4
    for name in [*(f"norm{number}" for number in range(2 * DEPTH)), "last"]:
        weights[name] = chance.normal(1, 0.1, WIDTH), chance.normal(0, 0.1, WIDTH)
    return weights, chance.normal(0, 0.5, (20, WIDTH)), chance.normal(0, 0.5, (20, WIDTH))


WEIGHTS, LEARNED_TOKENS, POSITIONS = _weights()


@dataclass(frozen=True)
class Form:
    norm: str = "whole"  # with GELU: or "pieces", or "fused" with the residual sum
    attention: str = "pieces"  # or "folded" (heads among the inputs), "einsum", or a fused operator's name
    post_norm: bool = False
    sequence_first: bool = False
    learned: int = 1  # class and register tokens
    windows: int = 1  # parts of the tokens that attend apart, stacked among the inputs
    opset: int = 20

    @property
    def tokens(self):
        return (self.learned + GRID[0] * GRID[1]) // self.windows


def images(count=6):
    return graphs.images(count, SHAPE)


def states(form, pixels):
    """The stream after each sublayer as [input, channel, token], and each attention's [input, head, token, width]."""

    def linear(x, name):
        return x @ WEIGHTS[name][0] + WEIGHTS[name][1]

    def norm(x, name):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)
        return scaled * WEIGHTS[name][0] + WEIGHTS[name][1]

    count, streams, heads = len(pixels), [], []
    patches = (pixels / 255).reshape(count, GRID[0], PATCH, GRID[1], PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
    x = linear(patches.reshape(count, -1, 3 * PATCH**2), "patch")
    x = np.concatenate([np.tile(LEARNED_TOKENS[: form.learned], (count, 1, 1)), x], axis=1)
    x = (x + POSITIONS[: x.shape[1]]).reshape(-1, form.tokens, WIDTH)
    for number in range(2 * DEPTH):
        block, y = number // 2, x if form.post_norm else norm(x, f"norm{number}")
        if number % 2:
            y = linear(y, f"up{block}")
            y = linear(y * (1 + erf(y / 2**0.5)) / 2, f"down{block}")
        else:
            parts = (linear(y, f"{name}{block}") for name in ("query", "key", "value"))
            q, k, v = (each.reshape(len(x), -1, HEADS, HEAD_WIDTH).swapaxes(1, 2) for each in parts)
            y = softmax(q @ k.swapaxes(2, 3) / HEAD_WIDTH**0.5, axis=-1) @ v
            heads.append(y.reshape(count, form.windows, HEADS, -1).swapaxes(1, 2).reshape(count, HEADS, -1, HEAD_WIDTH))
            y = linear(y.swapaxes(1, 2).reshape(x.shape), f"out{block}")
        x = norm(x + y, f"norm{number}") if form.post_norm else x + y
        streams.append(x.reshape(count, -1, WIDTH).swapaxes(1, 2))
    return streams, heads


class Transformer(graphs.Net):
    """A product's node has the name of its weights, such as "query0"."""

    def __init__(self, form=Form(), changed=None):
        super().__init__(("N", 3, *SHAPE[:2]), opset=form.opset)
        self.form, self.values = form, WEIGHTS | (changed or {})
        self.stream_shape = [form.tokens, -1, WIDTH] if form.sequence_first else [-1, form.tokens, WIDTH]

    def classifier(self):
        tokens = self.encode(self.embed())
        first = self.op("Gather", tokens, np.array(0), axis=1)
        return self.model(self.op("Gemm", first, *self.values["classes"], into="classes"))

    def embed(self):
        form, (kernel, bias) = self.form, self.values["patch"]
        x = self.op("Conv", "x", kernel.T.reshape(WIDTH, 3, PATCH, PATCH), bias, strides=[PATCH] * 2, into="patch")
        x = self.op("Transpose", self.op("Reshape", x, [0, WIDTH, -1]), perm=[0, 2, 1])
        if form.learned:
            sides = self.op("Concat", self.op("Gather", self.op("Shape", x), [0]), [1, 1], axis=0)
            x = self.op("Concat", self.op("Expand", LEARNED_TOKENS[None, : form.learned], sides), x, axis=1)
        return self.op("Add", x, POSITIONS[: form.tokens * form.windows], into="embedded")

    def encode(self, x):
        form = self.form
        x = self.op("Reshape", x, [-1, form.tokens, WIDTH]) if form.windows > 1 else x
        x = self.op("Transpose", x, perm=[1, 0, 2]) if form.sequence_first else x
        names = [*(f"norm{number}" for number in range(2 * DEPTH)), "last"]
        y = x if form.post_norm else self.norm(x, names.pop(0))
        for number in range(2 * DEPTH):
            block = number // 2
            y, last = (self.mlp(y, block), f"down{block}") if number % 2 else (self.attend(y, block), f"out{block}")
            x, y = self.join(x, y, last, names.pop(0), f"stream{number}")
            x = y if form.post_norm else x
        y = self.norm(y, "last") if form.post_norm else y
        y = self.op("Transpose", y, perm=[1, 0, 2]) if form.sequence_first else y
        return self.op("Reshape", y, [-1, form.tokens * form.windows, WIDTH]) if form.windows > 1 else y

    def linear(self, x, name):
        return self.op("Add", self.values[name][1], self.op("MatMul", x, self.values[name][0], into=name))

    def norm(self, x, name):
        gain, offset = self.values[name]
        if self.form.norm != "pieces":
            return self.op("LayerNormalization", x, gain, offset, epsilon=EPSILON)
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", centred, 2.0), axes=[-1])
        scaled = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, EPSILON)))
        return self.op("Add", self.op("Mul", scaled, gain), offset)

    def join(self, x, y, product, norm, name):
        """The residual sum after a sublayer's last product, and its norm."""
        if self.form.norm != "fused":
            total = self.op("Add", x, self.linear(y, product), into=name)
            return total, self.norm(total, norm)
        weight, bias = self.values[product]
        inputs = [self.op("MatMul", y, weight, into=product), x, *map(self.const, (*self.values[norm], bias))]
        outputs = [f"{name}/normed", "", "", name][: 1 if self.form.post_norm or norm == "last" else 4]
        node = helper.make_node("SkipLayerNormalization", inputs, outputs, name, epsilon=EPSILON, **MICROSOFT)
        self.nodes.append(node)
        return name, outputs[0]

    def mlp(self, x, block):
        x = self.linear(x, f"up{block}")
        if self.form.norm != "pieces":
            return self.op("Gelu", x, **MICROSOFT if self.form.norm == "fused" else {})
        return self.op("Mul", self.op("Mul", x, self.op("Add", self.op("Erf", self.op("Div", x, 2**0.5)), 1.0)), 0.5)

    def attend(self, x, block):
        form, name = self.form, f"heads{block}"
        names = [f"{each}{block}" for each in ("query", "key", "value")]
        if form.attention == "Attention" and form.opset < 23:
            packed = [np.concatenate([self.values[each][part] for each in names], axis=-1) for part in range(2)]
            return self.op("Attention", x, *packed, num_heads=HEADS, into=name, **MICROSOFT)
        parts = [self.linear(x, each) for each in names]
        if form.attention == "MultiHeadAttention":
            return self.op(form.attention, *parts, num_heads=HEADS, into=name, **MICROSOFT)
        if form.attention == "Attention" and form.post_norm:  # so that both of its layouts are tried
            return self.op("Attention", *parts, q_num_heads=HEADS, kv_num_heads=HEADS, into=name)
        order = [1, 2, 0, 3] if form.sequence_first else [0, 2, 1, 3]
        parts = [self.op("Reshape", each, [*self.stream_shape[:2], HEADS, HEAD_WIDTH]) for each in parts]
        q, k, v = (self.op("Transpose", each, perm=order) for each in parts)
        if form.attention == "Attention":
            y = self.op("Attention", q, k, v, into=name)
        elif form.attention == "einsum":
            shares = self.shares(self.op("Einsum", q, k, equation="bhid,bhjd->bhij"))
            y = self.op("Einsum", shares, v, equation="bhij,bhjd->bihd", into=name)
            y = self.op("Transpose", y, perm=[0, 2, 1, 3])
        elif form.attention == "folded":
            q, k, v = (self.op("Reshape", each, [-1, form.tokens, HEAD_WIDTH]) for each in (q, k, v))
            shares = self.shares(self.op("MatMul", q, self.op("Transpose", k, perm=[0, 2, 1])))
            y = self.op("Reshape", self.op("MatMul", shares, v, into=name), [-1, HEADS, form.tokens, HEAD_WIDTH])
        else:
            shares = self.shares(self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2])))
            y = self.op("MatMul", shares, v, into=name)
        return self.op("Reshape", self.op("Transpose", y, perm=np.argsort(order).tolist()), self.stream_shape)

    def shares(self, scores):
        return self.op("Softmax", self.op("Mul", scores, HEAD_WIDTH**-0.5), axis=-1)


def classifier(form=Form(), changed=None):
    return Transformer(form, changed).classifier()


def noisy(name, share):
    """For `changed`: noise of that share of their spread in one product's weights."""
    weight, bias = WEIGHTS[name]
    return {name: (weight + np.random.default_rng(1).normal(0, share * weight.std(), weight.shape), bias)}
