"""The table of mutation operators."""

from __future__ import annotations

import math
import pkgutil
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dfonnx.migrations import NUMBERED_OPERATORS
from dfonnx.options import values

if TYPE_CHECKING:
    import numpy as np

# Called with (image, severity, key). It changes a float32 HWC image of levels 0 to 255 in place.
Render = Callable[["np.ndarray", float, int], None]


@dataclass(frozen=True)
class Kernel:
    """A function that is imported when it is first called, so that --help does not wait for Numba."""

    module: str
    function: str

    def __call__(self, image: np.ndarray, severity: float, key: int) -> None:
        pkgutil.resolve_name(f"{self.module}:{self.function}")(image, severity, key)


@dataclass(frozen=True)
class Operator:
    """One way to change an image, and its range under each named set of bounds."""

    name: str
    paper: tuple[float, float]
    mild: tuple[float, float]
    limits: tuple[float, float]  # the widest range that a user may set
    identity: float = 0.0
    least: float = 0.0  # under `paper`, the smallest distance from the identity
    decimals: int = 1  # what shrinking rounds to
    geometric: bool = False
    covers: bool = False  # it paints over parts of the image, so the objects there are not expected
    axes: tuple[str, ...] = ("",)
    unit: str = "{}"  # how an amount is written
    directions: tuple[tuple[str, str], ...] = ()  # for each axis, the words for a negative and a positive amount
    render: Render | None = None  # None for the basic operators, which share one kernel

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.name + axis for axis in self.axes)

    def noise_key(self, mutant_key: int) -> int:
        """The key of this operator's noise in one mutant. No other operator has a part in it."""
        if self.name in NUMBERED_OPERATORS:
            stream = NUMBERED_OPERATORS.index(self.name)
        else:
            # Above every fixed stream, and low enough that the key fits the kernels' signed 64 bits.
            stream = 2**30 + zlib.crc32(self.name.encode()) % 2**30
        return mutant_key + (stream << 32)

    def describe(self, amounts: Sequence[float]) -> str:
        """Such as "rotate 2.5°", from an amount for each parameter."""
        if self.directions:
            moves = []
            for amount, (negative, positive) in zip(amounts, self.directions, strict=True):
                if amount:
                    moves.append(f"{abs(amount):.1%} {positive if amount > 0 else negative}")
            return f"{self.name} {' and '.join(moves)}"
        number = f"{round(amounts[0], self.decimals + 1):g}"
        return f"{self.name} {self.unit.format(number)}"


def by_severity(name: str, render: Render, *, signed: bool = False, geometric: bool = False) -> Operator:
    """An operator whose severity goes up to 1 under mild bounds, and from 1 to 5 under the paper's."""
    low = -1 if signed else 0
    full = (5.0 * low, 5.0)
    return Operator(name, full, (low, 1), full, least=1, geometric=geometric, render=render)


def _camera(name: str, module: str, *, signed: bool = False, geometric: bool = False) -> Operator:
    return by_severity(name, Kernel(module, name), signed=signed, geometric=geometric)


def _factor(spread: float) -> tuple[float, float]:
    return math.exp(-spread), math.exp(spread)


OPERATORS = {
    operator.name: operator
    for operator in (
        Operator(
            "shift",
            (-0.15, 0.15),
            (-0.03, 0.03),
            (-1, 1),
            least=0.05,
            decimals=3,
            geometric=True,
            axes=("_x", "_y"),
            directions=(("left", "right"), ("up", "down")),
        ),
        Operator("rotate", (-25, 25), (-4, 4), (-180, 180), least=5, geometric=True, unit="{}°"),
        Operator("shear", (-30, 30), (-4, 4), (-80, 80), least=15, geometric=True, unit="{}°"),
        Operator("scale", (0.8, 1.2), _factor(0.04), (0.1, 10), identity=1, decimals=3, geometric=True, unit="×{}"),
        Operator("contrast", (0.5, 1.5), _factor(0.15), (0.01, 10), identity=1, decimals=2, unit="×{}"),
        Operator("brightness", (0.5, 1.5), _factor(0.15), (0.01, 10), identity=1, decimals=2, unit="×{}"),
        Operator("blur", (0, 1), (0, 0.4), (0, 1), least=1, decimals=2),
        # Camera operators act after those, in this order: the scene, the lens, the sensor, the file.
        _camera("elastic", "dfonnx_kernels.lens", geometric=True),
        replace(_camera("occlusion", "dfonnx_kernels.scene"), covers=True),
        _camera("fog", "dfonnx_kernels.scene"),
        _camera("rain", "dfonnx_kernels.scene"),
        _camera("defocus_blur", "dfonnx_kernels.lens"),
        _camera("motion_blur", "dfonnx_kernels.lens"),
        _camera("shot_noise", "dfonnx_kernels.sensor"),
        _camera("gaussian_noise", "dfonnx_kernels.sensor"),
        _camera("impulse_noise", "dfonnx_kernels.sensor"),
        _camera("saturation", "dfonnx_kernels.sensor", signed=True),
        _camera("gamma", "dfonnx_kernels.sensor", signed=True),
        _camera("pixelate", "dfonnx_kernels.sensor"),
        _camera("jpeg", "dfonnx.mutations.jpeg"),
    )
}

GROUPS = {
    "basic": tuple(name for name, operator in OPERATORS.items() if not operator.render),
    "geometric": ("shift", "rotate", "shear", "scale"),
    "photometric": tuple(name for name, operator in OPERATORS.items() if not (operator.render or operator.geometric)),
    "camera": tuple(name for name, operator in OPERATORS.items() if operator.render),
    "all": tuple(OPERATORS),
}


def operator_name(value: Any) -> str:
    """Parse the key of a range or a limit. A name that is not in the table may be a user's, so `Space` checks it."""
    name = values.text(value)
    spelling = name.strip().lower().replace("-", "_")
    if spelling in GROUPS:
        raise ValueError(f"expected one operator, got the group {value!r}.")
    return spelling if spelling in OPERATORS else name
