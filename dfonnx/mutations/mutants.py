"""Rows of mutation parameters, and their rendering on the host."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.geometry import Transform
from dfonnx.options.operators import OPERATORS, Operator
from dfonnx_kernels import pixel
from dfonnx_kernels.cropping import erase_cropped
from dfonnx_kernels.mutate import mutate

MIRROR, KEY = pixel.MIRROR, -1


class Layout:
    """The basic parameters and the mirror, which the kernels know by position, then the severities, then the key."""

    def __init__(self, operators: Iterable[Operator]) -> None:
        self.operators = {operator.name: operator for operator in operators}
        self.on_host = [operator for operator in self.operators.values() if operator.render]
        basic = [operator for operator in self.operators.values() if not operator.render]
        parameters = [name for operator in basic for name in operator.parameters]
        self.names = (*parameters, "mirror", *(operator.name for operator in self.on_host), "key")
        self.severities = slice(MIRROR + 1, KEY)
        self.identity = np.zeros(len(self.names))
        for operator in self.operators.values():
            self.identity[self.columns(operator)] = operator.identity

    def columns(self, operator: Operator) -> list[int]:
        return [self.names.index(name) for name in operator.parameters]

    def unchanged(self, count: int) -> np.ndarray:
        return np.tile(self.identity, (count, 1))


BUILT_IN = Layout(OPERATORS.values())


@dataclass(frozen=True)
class Mutants:
    """One mutation for each of some images."""

    rows: np.ndarray
    layout: Layout = BUILT_IN

    def __post_init__(self) -> None:
        width, expected = self.rows.shape[-1], len(self.layout.names)
        if width != expected:
            raise ValueError(
                f"The rows have {width} columns, not {expected}. Use from_rows of the Space they are from."
            )

    def __getitem__(self, part: slice | np.ndarray) -> Mutants:
        return replace(self, rows=self.rows[part])

    @property
    def needs_host(self) -> np.ndarray:
        """For each row. Camera operators and users' own have no CUDA kernels."""
        return np.asarray(self.rows[:, self.layout.severities].any(axis=1))

    def weakened(self, strength: float) -> Mutants:
        identity = self.layout.identity
        rows = identity + (self.rows - identity) * strength
        rows[:, [MIRROR, KEY]] = self.rows[:, [MIRROR, KEY]]
        return replace(self, rows=rows)

    def mirrored(self) -> Mutants:
        """The same mutations of the sources' mirror images, left to right."""
        rows = self.rows.copy()
        rows[:, MIRROR] = rows[:, MIRROR] == 0
        return replace(self, rows=rows)

    def transform(self, row: int, width: int, height: int) -> Transform:
        """From the source to this row's mutant. It leaves out `elastic`, which moves pixels only a little."""
        a, b, c, d, e, f = pixel.inverse_warp(self.rows[row], height, width)
        # The kernels put pixel centres on whole coordinates.
        back = np.array([[a, b, c + (1 - a - b) / 2], [d, e, f + (1 - d - e) / 2], [0, 0, 1]], np.float64)
        return Transform(np.linalg.inv(back), (width, height), (width, height), True, self._covered(row, width, height))

    def _covered(self, row: int, width: int, height: int) -> np.ndarray | None:
        """The pixels that operators paint over, found by letting them paint on a blank image."""
        severities = zip(self.layout.on_host, self.rows[row, self.layout.severities].tolist(), strict=True)
        painters = [(operator, severity) for operator, severity in severities if severity and operator.covers]
        if not painters:
            return None
        blank = np.full((height, width, 1), -1, np.float32)
        for operator, severity in painters:
            assert operator.render
            operator.render(blank, severity, operator.noise_key(int(self.rows[row, KEY])))
        return np.asarray(blank[..., 0] != -1)

    def parameters(self, row: int) -> dict[str, float]:
        """A row by name: always the basic operators, and the others, with their key, where they act."""
        values = dict(zip(self.layout.names, self.rows[row].tolist(), strict=True))
        named = {name: values[name] for name in self.layout.names[:MIRROR]}
        acting = {name: values[name] for name in self.layout.names[self.layout.severities] if values[name]}
        if acting:
            named |= acting | {"key": int(values["key"])}
        return named

    def operators(self, row: int) -> list[str]:
        """The names of those that act in this row."""
        changed = {self.layout.names[column] for column in np.flatnonzero(self.rows[row] != self.layout.identity)}
        return [name for name, operator in self.layout.operators.items() if not changed.isdisjoint(operator.parameters)]

    def describe(self, row: int) -> str:
        """Such as "rotate 2.5°, blur 0.2"."""
        words = []
        for name in self.operators(row):
            operator = self.layout.operators[name]
            words.append(operator.describe(list(self.rows[row, self.layout.columns(operator)])))
        return ", ".join(words) or "no change"

    def without_cropped(self, sources: np.ndarray) -> np.ndarray:
        """The sources, unmoved, with what each mutation moves out of the frame replaced by the nearest pixels left."""
        out = np.array(sources, order="C")
        erase_cropped(np.require(sources, requirements=["C", "W"]), self.rows, out)
        return out

    def render(self, sources: np.ndarray) -> np.ndarray:
        """New uint8 NHWC images."""
        out = np.empty(sources.shape, np.uint8)
        mutate(np.require(sources, requirements=["C", "W"]), self.rows, out)
        severities = self.rows[:, self.layout.severities]
        for position in np.flatnonzero(self.needs_host):
            image, key = out[position].astype(np.float32), int(self.rows[position, KEY])
            for operator, severity in zip(self.layout.on_host, severities[position].tolist(), strict=True):
                if severity and operator.render:
                    operator.render(image, severity, operator.noise_key(key))
                    np.clip(image, 0, 255, out=image)
            out[position] = image + 0.5
        return out
