"""The table of mutation operators."""

from __future__ import annotations

import math
from dataclasses import dataclass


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
    axes: tuple[str, ...] = ("",)
    render: str | None = None  # for a camera operator: module:function, called as f(image, severity, key)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.name + axis for axis in self.axes)


def _camera(name: str, module: str, *, signed: bool = False, geometric: bool = False) -> Operator:
    low = -1 if signed else 0
    full = (5.0 * low, 5.0)
    return Operator(name, full, (low, 1), full, least=1, geometric=geometric, render=f"{module}:{name}")


def _factor(spread: float) -> tuple[float, float]:
    return math.exp(-spread), math.exp(spread)


OPERATORS = {
    operator.name: operator
    for operator in (
        Operator("shift", (-0.15, 0.15), (-0.03, 0.03), (-1, 1), 0, 0.05, 3, geometric=True, axes=("_x", "_y")),
        Operator("rotate", (-25, 25), (-4, 4), (-180, 180), least=5, geometric=True),
        Operator("shear", (-30, 30), (-4, 4), (-80, 80), least=15, geometric=True),
        Operator("scale", (0.8, 1.2), _factor(0.04), (0.1, 10), identity=1, decimals=3, geometric=True),
        Operator("contrast", (0.5, 1.5), _factor(0.15), (0.01, 10), identity=1, decimals=2),
        Operator("brightness", (0.5, 1.5), _factor(0.15), (0.01, 10), identity=1, decimals=2),
        Operator("blur", (0, 1), (0, 0.4), (0, 1), least=1, decimals=2),
        # Camera operators act after those, in this order: the scene, the lens, the sensor, the file.
        _camera("elastic", "dfonnx_kernels.lens", geometric=True),
        _camera("occlusion", "dfonnx_kernels.scene"),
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
    "photometric": tuple(name for name, operator in OPERATORS.items() if not (operator.render or operator.geometric)),
    "camera": tuple(name for name, operator in OPERATORS.items() if operator.render),
    "all": tuple(OPERATORS),
}
