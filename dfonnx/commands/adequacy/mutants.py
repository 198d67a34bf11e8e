"""Which damaged copies of a model are tried."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from dfonnx.errors import ModelError, some
from dfonnx.graph.edits.branching import Patch, branched
from dfonnx.graph.edits.damaging import LAYER_OPERATORS, partner, possible_edits
from dfonnx.graph.edits.filters import Wiring
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.tracing import live_nodes
from dfonnx.mutations import keyed
from dfonnx.runtime.subject import Subject


@dataclass(frozen=True)
class ModelMutant:
    operator: str
    layer: Layer
    channel: int | None  # None where the whole layer is damaged
    seed: int

    def chance(self) -> np.random.Generator:
        """Its own random numbers, which do not depend on the other mutants."""
        return np.random.default_rng(
            [self.seed, zlib.crc32(self.operator.encode()), self.layer.index, self.channel or 0]
        )

    @property
    def partner(self) -> int | None:
        is_swap = self.operator == "NS" and self.channel is not None
        return partner(self.channel or 0, self.layer.channels, self.chance()) if is_swap else None


class Mutator:
    """Draws a subject's mutants, and builds graphs that run them."""

    def __init__(self, subject: Subject) -> None:
        self.subject, layers, graph = subject, subject.require_layers("adequacy"), subject.require_graph("adequacy")
        if ragged := [output for output in subject.task.outputs if output.ragged]:
            raise ModelError(
                f"{subject.name} gives a varying number of rows in {some(ragged)}, so its mutants cannot share a "
                "graph. Export it without its non-maximum suppression."
            )
        self.wiring = Wiring(graph.flat, subject.feed.image.name, graph.model.folder)
        self.outputs = [output.tensor for output in subject.task.outputs]
        # No test could notice damage to a head whose output the task does not read.
        used = {name for node in live_nodes(self.wiring.proto, self.outputs) for name in node.output}
        self.layers = [layer for layer in layers if layer.tap.tensor in used]
        self.edits = possible_edits(self.wiring, self.layers)

    def count(self, operators: Sequence[str]) -> int:
        """How many mutants there are to draw from."""
        return sum(len(_channels(name, layer)) for name in operators for layer in self._allowing(name))

    def draw(self, operators: Sequence[str], most: int, seed: int) -> list[ModelMutant]:
        """One of each operator, and the rest uniformly from all that there are. They come in the graph's order."""
        ranked: list[tuple[float, ModelMutant]] = []
        for name in operators:
            places = [(layer, channel) for layer in self._allowing(name) for channel in _channels(name, layer)]
            if places:
                indices, channels = np.array([(layer.index, channel or 0) for layer, channel in places]).T
                draws = keyed.uniform(seed, f"mutant {name}", indices, channels)[:, 0]
                draws[draws.argmin()] -= 1
                for row in np.argsort(draws)[:most]:
                    layer, channel = places[row]
                    ranked.append((draws[row], ModelMutant(name, layer, channel, seed)))
        if not ranked:
            raise ModelError(
                f"None of {', '.join(operators)} applies to these layers of {self.subject.name}. Choose other "
                "--model-operators or --layers, or give a float export."
            )
        chosen = [mutant for _, mutant in sorted(ranked, key=lambda pair: pair[0])[:most]]
        return sorted(chosen, key=lambda each: (each.layer.depth, each.layer.index, each.channel or 0, each.operator))

    def graph(self, mutants: Sequence[ModelMutant]) -> tuple[onnx.ModelProto, list[list[str]]]:
        """One model that runs them all, and the names of each one's outputs."""
        patches = [Patch(f"dfonnx/mutant{number}") for number in range(len(mutants))]
        for mutant, patch in zip(mutants, patches, strict=True):
            self.edits[mutant.layer.index][mutant.operator](patch, mutant.channel or 0, mutant.chance())
        return branched(self.wiring.proto, patches, self.outputs)

    def _allowing(self, operator: str) -> list[Layer]:
        return [layer for layer in self.layers if operator in self.edits[layer.index]]


def _channels(operator: str, layer: Layer) -> Sequence[int | None]:
    return [None] if operator in LAYER_OPERATORS else range(layer.channels)
