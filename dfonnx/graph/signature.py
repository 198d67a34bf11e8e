"""What a model takes and gives, as far as its graph declares it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx

from dfonnx.errors import ModelError, some
from dfonnx.graph.model import Model
from dfonnx.graph.tracing import makers, source_of

PIXEL_TYPES = ("float32", "float16", "float64", "uint8", "int8", "uint16", "int16", "int32", "int64")
SMALLEST_SIDE = 4
FLAT_PLANAR, FLAT_INTERLEAVED = "N(CHW)", "N(HWC)"
_TOKEN_TYPES = ("int32", "int64")  # a row of these is far more often text than pixels


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None

    def __str__(self) -> str:
        sides = "?" if self.shape is None else ", ".join(str(side or "?") for side in self.shape)
        return f"'{self.name}' ({self.dtype} [{sides}])"


@dataclass(frozen=True)
class ImageInput:
    """None stands for a size that the model leaves open."""

    name: str
    dtype: str
    # NCHW, NHWC, NHW, CHW or HWC. A 1 is an axis of frames or views that holds one, as in N1CHW. Axes in brackets
    # are flattened into one, as in N(CHW).
    layout: str
    batch: int | None
    channels: int | None
    height: int | None
    width: int | None
    length: int | None = None  # of the row, if the input is flat
    assumed: bool = False  # nothing says in which order a flat input takes a colour image

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    @property
    def planar(self) -> bool:
        """Whether one channel follows another in memory."""
        return not self.layout.rstrip(")").endswith("C")


def inputs_of(proto: onnx.ModelProto) -> list[Port]:
    weights = {weight.name for weight in proto.graph.initializer}
    return [_port(value) for value in proto.graph.input if value.name not in weights]


def find_image(model: Model, fixed: Collection[str]) -> ImageInput:
    """The input that takes the image, among those that the user has not fixed."""
    ports = inputs_of(model.proto)
    free = [port for port in ports if port.name not in fixed]
    images = [image for port in free if (image := _as_image(port))] or _as_flat_image(free)
    if not images:
        raise ModelError(
            f"{model.name} takes no image: its inputs are {some(ports) or 'none'}. "
            "dfonnx tests models whose input is a grey or RGB image, such as [batch, 3, height, width]."
        )
    return max(images, key=_likeness)


def score_tensors(proto: onnx.ModelProto) -> dict[str, str]:
    """The tensor behind each output: itself, or what a ZipMap wraps. Outputs that hold no numbers are left out."""
    wrapped = {node.output[0]: node.input[0] for node in proto.graph.node if node.op_type == "ZipMap"}
    return {
        value.name: wrapped.get(value.name, value.name)
        for value in proto.graph.output
        if value.name in wrapped
        or (value.type.WhichOneof("value") in ("tensor_type", None) and _port(value).dtype != "object")
    }


def zipmap_names(proto: onnx.ModelProto) -> list[str]:
    attributes = (attribute for node in proto.graph.node if node.op_type == "ZipMap" for attribute in node.attribute)
    return [name.decode(errors="replace") for attribute in attributes for name in attribute.strings]


def last_operator(proto: onnx.ModelProto, tensor: str) -> str:
    """The operator that gives a tensor its meaning, such as Softmax."""
    node = source_of(makers(proto), tensor, past=("Resize", "Upsample"))
    return node.op_type.removeprefix("QLinear") if node else ""


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)).name if known else "unknown"
    sides = tuple(side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim)
    return Port(value.name, dtype, sides if tensor.HasField("shape") else None)


def _likeness(image: ImageInput) -> tuple[bool, int, float]:
    """Four axes are the surest sign of an image. After that, the larger input wins."""
    axes = len(image.layout)
    return axes == 4, axes, (image.height or 1e4) * (image.width or 1e4)


def _as_image(port: Port) -> ImageInput | None:
    shape = (None,) * 4 if port.shape is None else port.shape
    layouts = {
        3: ("NHW", "CHW", "HWC") if shape[:1] == (1,) else ("HWC", "CHW", "NHW"),
        4: ("NCHW", "NHWC"),
        5: ("N1CHW", "NC1HW", "N1HWC"),
    }
    readings = [dict(zip(layout, shape, strict=True)) for layout in layouts.get(len(shape), ())]
    sides = next(filter(_is_picture, readings), None)
    if sides is None or port.dtype not in PIXEL_TYPES:
        return None
    return ImageInput(
        port.name, port.dtype, "".join(sides), sides.get("N", 1), sides.get("C", 1), sides["H"], sides["W"]
    )


def _is_picture(sides: dict[str, int | None]) -> bool:
    if sides.get("C", 1) not in (1, 3, None) or sides.get("1") not in (1, None):
        return False
    if any((sides[axis] or SMALLEST_SIDE) < SMALLEST_SIDE for axis in "HW"):
        return False
    # Three or five axes are an image only if they say so: [batch, ?, 80] is more often a spectrogram.
    return bool(len(sides) == 4 or sides.get("C") or ("C" not in sides and sides["H"] and sides["W"]))


def _as_flat_image(ports: list[Port]) -> list[ImageInput]:
    """The longest row, if no input has more axes. `unflatten` finds its sides."""
    if any(len(port.shape or ()) > 2 for port in ports):
        return []
    rows = [
        ImageInput(port.name, port.dtype, FLAT_PLANAR, port.shape[0], None, None, None, port.shape[1])
        for port in ports
        if port.shape and len(port.shape) == 2 and port.dtype in PIXEL_TYPES and port.dtype not in _TOKEN_TYPES
    ]
    long_enough = [row for row in rows if (row.length or 0) >= SMALLEST_SIDE**2]
    return sorted(long_enough, key=lambda row: row.length or 0)[-1:]
