"""Which column of a mutant's row holds which parameter."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from dfonnx.options.operators import Operator
from dfonnx_kernels.pixel import MIRROR

KEY = -1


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
