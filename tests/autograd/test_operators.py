"""Each operator's PyTorch twin beside ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

from tests import graphs

torch = pytest.importorskip("torch")

from dfonnx.autograd.interpreter import Interpreter  # noqa: E402
from dfonnx.autograd.operators import OPERATORS  # noqa: E402


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def case(kind, *operands, x=(2, 3, 7, 8), opset=17, outputs=1, **attributes):
    """The first input is `x`: an array, or the shape of a random one. The last of the `outputs` is read."""
    values = normal(*x) if isinstance(x, tuple) else np.asarray(x)
    shown = "-".join([kind, *(f"{name}={value}" for name, value in attributes.items() if name != "value")])
    return pytest.param((kind, values, operands, opset, outputs, attributes), id=shown.replace(" ", ""))


def forms(**choices):
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def build(kind, values, operands, opset, outputs, attributes):
    net, (domain, _, name) = graphs.Net(values.shape, values.dtype, opset), kind.rpartition(".")
    net.op(name, "x", *operands, into="y", domain=domain, **attributes)
    net.nodes[0].output[:] = [*(f"unread{number}" for number in range(outputs - 1)), "y"]
    model = net.model(onnx.ValueInfoProto(name="y"))
    return model, Interpreter(model.graph, opset, "")


W, C, MS = normal(3, 3, 3, 3), np.array([0.5, 1, 2]), "com.microsoft."
TOKENS, HEADS, ROW = (2, 5, 8), (2, 4, 5, 6), normal(8)
SEEN = np.array([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]], "i4")
FLAGS, WHOLE = normal(3, 4) > 0, np.array([[-7, 5, 0], [8, -3, 2]])
UNARY = (
    "Abs Neg Exp Erf Tanh Sigmoid Relu Floor Ceil Round Reciprocal Sign Sin Cos Elu Selu Softplus Softsign LeakyRelu "
    "HardSigmoid HardSwish Flatten Softmax LogSoftmax GlobalAveragePool GlobalMaxPool Transpose Identity Dropout Size"
)
BINARY = "Add Sub Mul Div Max Min Sum PRelu Greater GreaterOrEqual Less LessOrEqual"
PLAIN = [
    *map(case, UNARY.split()),
    *(case(name, C.reshape(3, 1, 1)) for name in BINARY.split()),
    *(case(name, x=C.astype("f4")) for name in ("Log", "Sqrt")),
    *(case(name, x=np.array([1, np.nan, -np.inf], "f4")) for name in ("IsNaN", "IsInf")),
    *(case(name, FLAGS[::-1], x=FLAGS) for name in ("And", "Or", "Xor")),
    *(case(name, [3, -2, 2], x=WHOLE) for name in ("Div", "Mod", "Equal")),
    *(
        case(f"Reduce{name}", axes=[2, 3], keepdims=0)
        for name in ("Mean", "Max", "Min", "L1", "L2", "Prod", "SumSquare")
    ),
    *(case(name, opset=18, noop_with_empty_axes=1) for name in ("ReduceSum", "ReduceL2")),
    case("Selu", alpha=0.7, gamma=2.0),
    case("Mish", opset=18),
    case("Swish", opset=24, alpha=0.5),
    case("Not", x=FLAGS),
    case("Mod", 0.3, fmod=1),
    case("Pow", 2.0),
    case("Pow", 2.0, x=WHOLE),
    case("ArgMax", axis=1, keepdims=0),
    case("Cast", to=onnx.TensorProto.INT64),
    case("CastLike", [1]),
    case("Clip", 0.0, 0.5),
    case("Clip", "", 0.5),
    case("BatchNormalization", C, C, -C, C, epsilon=0.1),
    case("InstanceNormalization", C, C),
    case("LRN", size=3, alpha=0.5),
    case("ImageScaler", opset=8, scale=2.0, bias=[1.0, 2.0, 3.0]),
    case("MatMul", normal(8, 2)),
    case("Gemm", normal(4, 3), ROW[:4], x=(3, 5), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Slice", [1, -1], [7, -9], [2, 3], [2, -1]),
    case("Gather", [2, 0], axis=1),
    case("GatherElements", [[-1, 0], [1, 2]], x=(2, 3), axis=1),
    case("GatherND", [[1, -1], [0, 2]]),
    case("ScatterND", [[1, 2], [0, 0]], normal(2, 7, 8)),
    case("Reshape", [0, -1, 4]),
    case("Reshape", [3, 0], x=(0, 2), allowzero=1),
    case("Shape", start=1, end=-1),
    case("Split", opset=18, outputs=3, axis=2, num_outputs=3),
    case("Squeeze", [1], x=(1, 1, 3)),
    case("Unsqueeze", [0, -1]),
    case("Concat", "x", axis=1),
    case("Tile", [1, 2, 1, 3]),
    case("SpaceToDepth", x=(2, 3, 4, 6), blocksize=2),
    *(case("DepthToSpace", x=(2, 8, 3, 2), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
]
POOLS = [
    *forms(kernel_shape=[[3, 2]], strides=[[2, 3], [3, 2]], pads=[[0] * 4, [1] * 4, [0, 1, 2, 1]], ceil_mode=[0, 1]),
    *forms(kernel_shape=[[2, 2]], strides=[[2, 2]], pads=[[1] * 4], ceil_mode=[1]),
    *forms(kernel_shape=[[3, 2]], strides=[[2, 1]], auto_pad=["SAME_UPPER", "SAME_LOWER", "VALID"], ceil_mode=[0, 1]),
]
DILATED = forms(kernel_shape=[[3, 2]], dilations=[[2, 3]], strides=[[1, 1], [3, 2]], pads=[[1] * 4], ceil_mode=[0, 1])
WINDOWS = [
    case("Conv", W, C, pads=[0, 1, 2, 1], strides=[2, 1], dilations=[1, 2]),
    case("Conv", W[:, :1], group=3, auto_pad="SAME_LOWER", strides=[2, 2]),
    case("ConvTranspose", W, C, strides=[2, 2], pads=[1, 0, 1, 1], output_padding=[1, 1]),
    *(
        case("ConvTranspose", W, C, **form)
        for pad in ("NOTSET", "SAME_UPPER", "SAME_LOWER")
        for form in forms(auto_pad=[pad], strides=[[2, 2]], output_shape=[[14, 16], [12, 15], [16, 18]])
        + forms(auto_pad=[pad], strides=[[2, 1], [4, 3]], dilations=[[1, 2]])
    ),
    *(case("MaxPool", **form) for form in POOLS + DILATED),
    *(case("AveragePool", count_include_pad=count, **form) for form in POOLS for count in (0, 1)),
    *(case("AveragePool", opset=19, count_include_pad=count, **form) for form in POOLS + DILATED for count in (0, 1)),
    case("Pad", [0, 1, 1, 0, 0, 2, 0, 3]),
    case("Pad", [1, -2], 0.5, [-1], opset=18),
    *(
        case("Pad", pads, opset=19, mode=mode)
        for mode in ("reflect", "edge", "wrap")
        for pads in ([0, 0, 1, 2, 0, 0, 2, 1], [0, 1, 2, 0, 0, 2, 1, 0], [0, 0, -1, 2, 0, 0, 2, -1])
    ),
]
PLACES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
TARGETS = (["", [1.0, 1, 2, 1.7]], ["", [1.0, 1, 0.6, 0.5]], ["", "", [2, 3, 1, 13]])
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
RESIZES = [
    *(
        case("Resize", *target, opset=19, **form)
        for target in TARGETS
        for form in forms(mode=["linear", "cubic"], coordinate_transformation_mode=PLACES, antialias=[0, 1])
        + forms(coordinate_transformation_mode=PLACES, nearest_mode=ROUNDINGS)
        + forms(mode=["cubic"], exclude_outside=[1], cubic_coeff_a=[-0.5], antialias=[0, 1])
    ),
    case("Resize", [0.0], [1.0, 1, 2, 0.7], opset=11, coordinate_transformation_mode="tf_half_pixel_for_nn"),
    case("Resize", "", [1.0, 2, 1.5, 1], mode="linear"),
    case("Resize", "", [2.0, 0.5], opset=18, mode="linear", axes=[3, 2]),
    *(
        case("Resize", "", "", [5, 12], opset=18, mode="linear", axes=[2, 3], keep_aspect_ratio_policy=policy)
        for policy in ("stretch", "not_larger", "not_smaller")
    ),
    *(case("Resize", [1.0, 1, 0.6, 2.5], opset=10, mode=mode) for mode in ("nearest", "linear")),
    case("Upsample", [1.0, 1, 2, 1.5], opset=9, mode="linear"),
    case("Upsample", opset=8, scales=[1.0, 1.0, 2.0, 3.0]),
]
KEYS = [normal(2, 2, 7, 6), normal(2, 2, 7, 3)]
PARTS = [normal(2, 5, 8)[::-1], normal(2, 5, 4)]
TRANSFORMERS = [
    *(case("Gelu", opset=20, approximate=form) for form in ("none", "tanh")),
    *(case(MS + name, ROW) for name in ("BiasGelu", "FastGelu")),
    *(case(MS + name) for name in ("Gelu", "FastGelu", "QuickGelu")),
    case(MS + "QuickGelu", alpha=1.0),
    case(MS + "FusedMatMul", normal(4, 7), transA=1, transB=1, alpha=0.3),
    case(MS + "FusedGemm", normal(8, 4), x=(2, 8), activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.1),
    case("LayerNormalization", ROW),
    case("LayerNormalization", normal(7, 8), -normal(7, 8), axis=2, epsilon=0.1),
    case("RMSNormalization", normal(7, 8), opset=23, axis=-2, epsilon=0.1),
    case("SimplifiedLayerNormalization", ROW, epsilon=0.1),
    case("GroupNormalization", ROW, -ROW, x=(2, 8, 3, 3), opset=21, num_groups=2),
    *(case("LpNormalization", p=p, axis=1) for p in (1, 2)),
    *(case(MS + "SkipLayerNormalization", PARTS[0], ROW, -ROW, ROW**2, x=TOKENS, outputs=count) for count in (1, 4)),
    case(MS + "SkipLayerNormalization", normal(5, 8), ROW, x=TOKENS, epsilon=0.1),
    case(MS + "SkipSimplifiedLayerNormalization", PARTS[0], ROW, -ROW, x=TOKENS, epsilon=0.1),
    case("Expand", [2, 1, 4], x=(3, 1)),
    case("Where", normal(4), 0.5, x=FLAGS),
    case("Einsum", "x", equation="bhid,bhjd->bhij"),
    case("Einsum", normal(8, 2), equation="...i, ij"),
    case("Range", -4, -3, x=5),
    case("Range", 1, 1, x=5),
    case("Range", 2.0, 0.4, x=np.float32(0.5)),
    case("ConstantOfShape", x=[2, 3]),
    case("ConstantOfShape", x=[2], value=onnx.numpy_helper.from_array(np.array([7]))),
    *(case("CumSum", 2, **form) for form in forms(exclusive=[0, 1], reverse=[0, 1])),
    case("Trilu"),
    case("Trilu", -1, upper=0),
    *(case("Attention", *KEYS, x=HEADS, opset=23, **form) for form in forms(is_causal=[0, 1], softcap=[0.0, 0.8])),
    *(
        case("Attention", *KEYS, mask, x=HEADS, opset=23, scale=0.3, softcap=cap)
        for mask in (normal(5, 7), normal(2, 1, 5, 7) > -0.5, np.tri(5, 7, -1, bool))
        for cap in (0.0, 0.8)
    ),
    case("Attention", *PARTS, x=TOKENS, opset=23, q_num_heads=2, kv_num_heads=2),
    case("RotaryEmbedding", normal(2, 5, 3), normal(2, 5, 3) ** 2, x=HEADS, opset=23),
    case(
        "RotaryEmbedding",
        normal(9, 2),
        ROW.reshape(4, 2)[[0, 1, 2] * 3],
        SEEN * np.int64(3),
        x=TOKENS,
        opset=23,
        num_heads=1,
        interleaved=1,
        rotary_embedding_dim=4,
    ),
    *(
        case(MS + "Attention", normal(8, 24), normal(24), x=TOKENS, num_heads=2, **form)
        for form in ({}, {"unidirectional": 1}, {"scale": 0.1})
    ),
    case(
        MS + "Attention",
        normal(8, 20),
        normal(20),
        SEEN,
        "",
        normal(1, 2, 5, 5),
        x=TOKENS,
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 4],
        mask_filter_value=-3.0,
    ),
    case(MS + "MultiHeadAttention", *PARTS, x=TOKENS, num_heads=2, unidirectional=1),
    case(MS + "MultiHeadAttention", *PARTS, normal(20), SEEN, normal(2, 2, 5, 5), x=(2, 5, 8), num_heads=2, scale=0.2),
]
CASES = PLAIN + WINDOWS + RESIZES + TRANSFORMERS


@pytest.mark.parametrize("form", CASES)
def test_an_operator_equals_onnx_runtimes(form):
    (model, interpreter), values = build(*form), form[1]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    (expected,) = session.run(None, {"x": values})
    (got,) = interpreter.run({"x": torch.tensor(values)}, ["y"])
    np.testing.assert_allclose(got.numpy(), expected, rtol=1e-4, atol=1e-5, strict=True)


def test_every_operator_has_a_case():
    assert {each.values[0][0] for each in CASES} == set(OPERATORS)


@pytest.mark.parametrize(
    ("form", "named"),
    [
        (case("Relu", leak=0.1), "Relu with leak"),
        (case("ArgMax", select_last_index=1), "ArgMax with select_last_index=1"),
        (case("BatchNormalization", C, C, C, C, training_mode=1), "training_mode=1"),
        (case("Resize", ROW, [1.0] * 4, coordinate_transformation_mode="tf_crop_and_resize"), "=tf_crop_and_resize"),
        (case("MaxPool", outputs=2, kernel_shape=[2, 2]), "output 2 of MaxPool"),
        (case("Attention", "x", "x", "", "x", "x", opset=23), "a cache of past tokens"),
        (case(MS + "Attention", normal(8, 24), x=TOKENS, num_heads=2, do_rotary=1), "do_rotary=1"),
        (case(MS + "Attention", normal(8, 24), "", SEEN[:, 0], x=TOKENS, num_heads=2), "an entry for each key"),
        (case("Dropout", 0.5, True), "training mode"),
        (case("com.example.Relu"), "com.example.Relu"),
    ],
)
def test_a_form_that_is_not_honoured_is_refused(form, named):
    arguments = form.values[0]
    with pytest.raises(NotImplementedError, match=named):
        build(*arguments)[1].run({"x": torch.tensor(arguments[1])}, ["y"])
