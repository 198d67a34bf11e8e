"""Pairing two graphs' nodes by their structure and weights, whatever their names."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from dfonnx.graph.structure.outline import Outline, Step

_Key = Callable[[Step], Hashable]


def pair_steps(baseline: Outline, candidate: Outline) -> dict[Step, Step]:
    """The baseline's partner for each of the candidate's steps that has one.

    Steps that their weights or their place in the graph identify are paired first, and then their neighbours.
    Names only settle what the structure leaves open, because exporters number nodes as they go.
    """
    before = _trace_back(baseline) | _trace_back(candidate)
    after = _trace_on(baseline) | _trace_on(candidate)
    pairing = _Pairing()
    keys: list[_Key] = [
        lambda step: (before[step], after[step]),
        lambda step: (step.op, step.weights) if step.weights else None,
        lambda step: (before[step], _settings_key(step)),
        after.__getitem__,
        before.__getitem__,
    ]
    for key in keys:
        pairing.match(baseline.steps, candidate.steps, key)
    ends = list(zip(baseline.ends.values(), candidate.ends.values(), strict=False))
    keys = [_settings_key, lambda step: (step.op, step.name), lambda step: step.op]
    pairing.spread(ends, keys)
    for key in keys[1:]:
        pairing.match(baseline.steps, candidate.steps, key)
    pairing.spread(ends, [*keys, _swappable])
    return pairing.partners


class _Pairing:
    def __init__(self) -> None:
        self.partners: dict[Step, Step] = {}
        self.taken: set[Step] = set()

    def match(self, olds: Iterable[Step | None], news: Iterable[Step | None], key: _Key) -> None:
        """Pair the free steps whose key, unless it is None, belongs to just one step on each side."""
        groups: dict[Hashable, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
        for side, steps in enumerate((olds, news)):
            for step in dict.fromkeys(steps):
                if step and step not in self.taken:
                    groups[key(step)][side].append(step)
        for value, (old, new) in groups.items():
            if value is not None and len(old) == len(new) == 1:
                self.partners[new[0]] = old[0]
                self.taken.update(old + new)

    def spread(self, ends: Sequence[tuple[Step, Step]], keys: Sequence[_Key]) -> None:
        """Pair the neighbours of pairs. A later key is used only when the earlier ones find no more."""
        level = 0
        while level < len(keys):
            count, key = len(self.partners), keys[level]
            for old, new in ends:
                self.match([old], [new], key)
            for new, old in list(self.partners.items()):
                for old_source, new_source in zip(old.sources, new.sources, strict=False):
                    self.match([old_source], [new_source], key)
                self.match(old.readers, new.readers, key)
            level = 0 if len(self.partners) > count else level + 1


def _trace_back(graph: Outline) -> dict[Step, int]:
    """A number for each step, which sums up the operators and weights that lead to it."""
    marks: dict[Step, int] = {}
    for step in graph.steps:
        sources = sorted(marks.get(source, 0) for source in step.sources if source)
        marks[step] = hash((step.op, step.weights, *sources))
    return marks


def _trace_on(graph: Outline) -> dict[Step, int]:
    """The same for all that lies between the step and the outputs."""
    ends = {step: number for number, step in enumerate(graph.ends.values())}
    marks: dict[Step, int] = {}
    for step in reversed(graph.steps):
        readers = sorted((marks.get(reader, 0), reader.sources.index(step)) for reader in step.readers)
        marks[step] = hash((step.op, step.weights, ends.get(step), *readers))
    return marks


def _settings_key(step: Step) -> Hashable:
    return step.op, frozenset((name, values.tobytes()) for name, values in step.settings.items())


def _swappable(step: Step) -> Hashable:
    """Operators of two types can stand in each other's place if they connect alike, and have learned nothing."""
    return None if step.weights or step.op == "Cast" else (len(step.operands), len(step.node.output))
