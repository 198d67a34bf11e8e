"""Rows of mutation parameters, and their rendering on the host."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass

import numpy as np

from dfonnx.geometry import Transform
from dfonnx.settings.operators import GROUPS, OPERATORS
from dfonnx_kernels import pixel
from dfonnx_kernels.mutate import mutate

_BASIC = [name for operator in GROUPS["basic"] for name in OPERATORS[operator].parameters]
COLUMNS = (*_BASIC, "mirror", *GROUPS["camera"], "key")  # the kernels know the first nine by position
MIRROR, KEY = COLUMNS.index("mirror"), COLUMNS.index("key")
CAMERA = slice(MIRROR + 1, KEY)
IDENTITY = np.array([float(OPERATORS[name].identity) if name in OPERATORS else 0.0 for name in COLUMNS])


@dataclass(frozen=True)
class Mutants:
    """One mutation for each of some images."""

    rows: np.ndarray
    edge: bool  # what a warp uncovers repeats the edge pixels, and is not black

    def __getitem__(self, part: slice | np.ndarray) -> Mutants:
        return Mutants(self.rows[part], self.edge)

    @property
    def needs_host(self) -> bool:
        """Camera operators have no CUDA kernels."""
        return bool(self.rows[:, CAMERA].any())

    def weakened(self, strength: float) -> Mutants:
        rows = IDENTITY + (self.rows - IDENTITY) * strength
        rows[:, KEY] = self.rows[:, KEY]
        return Mutants(rows, self.edge)

    def transform(self, row: int, width: int, height: int) -> Transform:
        """From the source to this row's mutant. It leaves out `elastic`, which moves pixels only a little."""
        a, b, c, d, e, f = pixel.inverse_warp(self.rows[row], height, width)
        # The kernels put pixel centres on whole coordinates.
        back = np.array([[a, b, c + (1 - a - b) / 2], [d, e, f + (1 - d - e) / 2], [0, 0, 1]], np.float64)
        return Transform(np.linalg.inv(back), (width, height), (width, height))

    def parameters(self, row: int) -> dict[str, float]:
        return parameters(self.rows[row])

    def operators(self, row: int) -> list[str]:
        return active_operators(self.rows[row])

    def describe(self, row: int) -> str:
        return describe(self.rows[row])

    def render(self, sources: np.ndarray) -> np.ndarray:
        """New uint8 NHWC images."""
        out = np.empty(sources.shape, np.uint8)
        mutate(np.require(sources, requirements=["C", "W"]), self.rows, self.edge, out)
        for position in np.flatnonzero(self.rows[:, CAMERA].any(axis=1)):
            row, image = self.rows[position], out[position].astype(np.float32)
            for number, (name, severity) in enumerate(zip(COLUMNS[CAMERA], row[CAMERA], strict=True)):
                if severity:
                    pkgutil.resolve_name(str(OPERATORS[name].render))(image, severity, int(row[KEY]) + (number << 32))
                    np.clip(image, 0, 255, out=image)
            out[position] = image + 0.5
        return out


def unchanged(count: int) -> np.ndarray:
    return np.tile(IDENTITY, (count, 1))


def parameters(row: np.ndarray) -> dict[str, float]:
    """A row by name: always the basic operators, and the camera's, with their key, where they act."""
    named: dict[str, float] = {name: float(value) for name, value in zip(_BASIC, row, strict=False)}
    camera = {name: float(value) for name, value in zip(COLUMNS[CAMERA], row[CAMERA], strict=True) if value}
    return named | camera | ({"key": int(row[KEY])} if camera else {})


def active_operators(row: np.ndarray) -> list[str]:
    changed = {name for name, value, identity in zip(COLUMNS, row, IDENTITY, strict=True) if value != identity}
    return [name for name, operator in OPERATORS.items() if not changed.isdisjoint(operator.parameters)]


def describe(row: np.ndarray) -> str:
    """Such as "rotate 2.5°, blur 0.2"."""
    words = []
    for name in active_operators(row):
        values = [row[COLUMNS.index(parameter)] for parameter in OPERATORS[name].parameters]
        if name == "shift":
            sides = zip(values, (("left", "right"), ("up", "down")), strict=True)
            words.append("shift " + " and ".join(f"{abs(v):.1%} {side[int(v > 0)]}" for v, side in sides if v))
        else:
            amount = f"{round(values[0], OPERATORS[name].decimals + 1):g}"
            unit = "{}°" if name in ("rotate", "shear") else "×{}" if OPERATORS[name].identity else "{}"
            words.append(f"{name} {unit.format(amount)}")
    return ", ".join(words) or "no change"
