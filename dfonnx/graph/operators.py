"""The one table of the operators that multiply by weights, and where each takes its operands."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Operands:
    """Positions among a node's inputs."""

    weight: int = 1
    bias: int | None = None
    is_convolution: bool = False
    is_integer: bool = False  # it multiplies codes
    zero: int | None = None  # the zero point of the activations
    weight_scale: int | None = None
    weight_zero: int | None = None
    output_scale: int | None = None  # where it gives codes too


OPERANDS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "FusedConv"), Operands(bias=2, is_convolution=True)),
    "ConvInteger": Operands(is_convolution=True, is_integer=True, zero=2, weight_zero=3),
    "QLinearConv": Operands(
        3, 8, is_convolution=True, is_integer=True, zero=2, weight_scale=4, weight_zero=5, output_scale=6
    ),
    **dict.fromkeys(("Gemm", "FusedGemm", "GemmFastGelu"), Operands(bias=2)),
    # A MatMulNBits takes and gives floats, whatever it does inside.
    **dict.fromkeys(("MatMul", "FusedMatMul", "Einsum", "MatMulNBits"), Operands()),
    "MatMulInteger": Operands(is_integer=True, zero=2, weight_zero=3),
    "MatMulIntegerToFloat": Operands(bias=6, is_integer=True, zero=4, weight_scale=3, weight_zero=5),
    "DynamicQuantizeMatMul": Operands(bias=4, is_integer=True, weight_scale=2, weight_zero=3),
    "QLinearMatMul": Operands(3, is_integer=True, zero=2, weight_scale=4, weight_zero=5, output_scale=6),
    "QGemm": Operands(3, 6, is_integer=True, zero=2, weight_scale=4, weight_zero=5, output_scale=7),
}
# Each with the position of its weight.
CONVOLUTIONS = {op: each.weight for op, each in OPERANDS.items() if each.is_convolution}
MATRIX_PRODUCTS = {op: each.weight for op, each in OPERANDS.items() if not each.is_convolution}
INTEGER = {op for op, each in OPERANDS.items() if each.is_integer}
PLAIN_CONVOLUTIONS = ("Conv", "ConvTranspose")  # of the ONNX standard, in floats
PRODUCTS = (*PLAIN_CONVOLUTIONS, "Gemm", "MatMul")  # the same


def is_convolution(op: str) -> bool:
    """Also true of kinds that have no tap, so that they can be named."""
    return "Conv" in op and "Convert" not in op
