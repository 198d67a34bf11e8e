"""Which forms of each operator its PyTorch twin honours. Any other is refused, so that none is ignored."""

from collections.abc import Collection

import onnx

from dfonnx.autograd.operators import OPERATORS

_WINDOW = "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations kernel_shape pads strides"
_ACTIVATIONS = "Relu|LeakyRelu|Elu|Selu|Sigmoid|HardSigmoid|Tanh|Softplus|Softsign"
_PLACES = "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn"
_FUSED_ATTENTION = "mask_filter_value num_heads scale unidirectional"

# `name` honours any value, and `name=a|b` only those. An operator that is not listed has no attributes. A few are
# listed because they cannot change a float32 result, such as `stash_type`, or matter only to a form that is refused.
_ATTRIBUTES = {
    "ArgMax": "axis keepdims select_last_index=0",
    "Attention": "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision "
    "left_window_size=-1 right_window_size=-1",
    "AveragePool": f"{_WINDOW} ceil_mode count_include_pad",
    "BatchNormalization": "epsilon momentum spatial=1 training_mode=0",
    "Cast": "to round_mode saturate",
    "CastLike": "round_mode saturate",
    "Clip": "max min",
    "Constant": "value value_float value_floats value_int value_ints",
    "ConstantOfShape": "value",
    "Conv": f"{_WINDOW} group",
    "ConvTranspose": f"{_WINDOW} group output_padding output_shape",
    "CumSum": "exclusive reverse",
    "DepthToSpace": "blocksize mode=DCR|CRD",
    "Dropout": "ratio seed",
    "Einsum": "equation",
    "GatherND": "batch_dims=0",
    "Gelu": "approximate=none|tanh",
    "Gemm": "alpha beta transA transB",
    "GroupNormalization": "epsilon num_groups stash_type",
    "HardSigmoid": "alpha beta",
    "If": "else_branch then_branch",
    "ImageScaler": "bias scale",
    "InstanceNormalization": "epsilon",
    "IsInf": "detect_negative=1 detect_positive=1",
    "LRN": "alpha beta bias size",
    "LpNormalization": "axis p",
    "MaxPool": f"{_WINDOW} ceil_mode storage_order",
    "Mod": "fmod",
    "Pad": "mode=constant|edge|reflect|wrap pads value",
    "Range": "stash_type",
    "Reshape": "allowzero",
    "Resize": f"antialias axes coordinate_transformation_mode={_PLACES} cubic_coeff_a exclude_outside "
    "extrapolation_value keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic "
    "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
    "RotaryEmbedding": "interleaved num_heads rotary_embedding_dim",
    "ScatterND": "reduction=none",
    "Selu": "alpha gamma",
    "Shape": "end start",
    "Slice": "axes ends starts",
    "SpaceToDepth": "blocksize",
    "Split": "axis num_outputs split",
    "Transpose": "perm",
    "Trilu": "upper",
    "Upsample": "mode=nearest|linear scales",
    "com.microsoft.Attention": f"{_FUSED_ATTENTION} qkv_hidden_sizes do_rotary=0 past_present_share_buffer=0 "
    "rotary_embedding_dim",
    "com.microsoft.FusedGemm": f"alpha beta transA transB activation={_ACTIVATIONS} activation_alpha activation_beta "
    "activation_gamma",
    "com.microsoft.FusedMatMul": "alpha transA transB transBatchA=0 transBatchB=0",
    "com.microsoft.MultiHeadAttention": _FUSED_ATTENTION,
    "com.microsoft.SkipLayerNormalization": "epsilon",
    "com.microsoft.SkipSimplifiedLayerNormalization": "epsilon",
    **dict.fromkeys(("Elu", "LeakyRelu", "Swish", "com.microsoft.QuickGelu"), "alpha"),
    **dict.fromkeys(("Concat", "Flatten", "Gather", "GatherElements", "LogSoftmax", "Softmax"), "axis"),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), "axes"),
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), "axis epsilon stash_type"
    ),
    **{name: "axes keepdims noop_with_empty_axes" for name in OPERATORS if name.startswith("Reduce")},
}
# The inputs that carry a text decoder's cache of earlier tokens.
_CACHES = {"Attention": (4, 5, 6), "com.microsoft.Attention": (4, 6), "com.microsoft.MultiHeadAttention": (6, 7, 8, 9)}
# The outputs that are computed, where that is not just the first.
_OUTPUTS = {"com.microsoft.SkipLayerNormalization": (0, 3), "com.microsoft.SkipSimplifiedLayerNormalization": (0, 3)}


def kind_of(node: onnx.NodeProto) -> str:
    """Its key in the tables. Operators of two domains can share a name and nothing else."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def refusals(node: onnx.NodeProto, read: Collection[str]) -> list[str]:
    """What the interpreter cannot do of this node, given the tensors that are read."""
    kind = kind_of(node)
    if kind not in OPERATORS and kind not in ("If", "Constant"):
        return [kind]
    honoured = dict(word.partition("=")[::2] for word in _ATTRIBUTES.get(kind, "").split())
    found = []
    for attribute in node.attribute:
        if attribute.name not in honoured:
            found.append(f"{kind} with {attribute.name}")
        elif choices := honoured[attribute.name]:
            value = attribute.s.decode(errors="replace") or str(attribute.i)
            found += [f"{kind} with {attribute.name}={value}"] * (value not in choices.split("|"))
    if any(name and place in _CACHES.get(kind, ()) for place, name in enumerate(node.input)):
        found.append(f"{kind} with a cache of past tokens")
    computed = range(len(node.output)) if kind in ("If", "Split") else _OUTPUTS.get(kind, (0,))
    extra = [place for place, name in enumerate(node.output) if name and name in read and place not in computed]
    return found + [f"output {place + 1} of {kind}" for place in extra]
