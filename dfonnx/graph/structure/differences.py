"""The places in which two graphs differ. `old` is a step of the baseline, and `new` its partner in the candidate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dfonnx.graph.structure.aligning import pair_steps
from dfonnx.graph.structure.outline import COMMUTATIVE, TINY, Outline, Step, is_product

AXIS_OPSET = 13  # before it, these operators run over their axis and all the later ones together
ALONG_AXIS = ("Softmax", "LogSoftmax")
ROUNDED = 0.01  # of a value, far more than float16 takes


@dataclass(frozen=True, eq=False)
class Setting:
    """An attribute, or a constant that is not learned."""

    old: Step
    new: Step
    name: str


@dataclass(frozen=True, eq=False)
class Weights:
    old: Step
    new: Step
    slots: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Operator:
    """Its type, or what its opset makes of that."""

    old: Step
    new: Step


@dataclass(frozen=True, eq=False)
class Path:
    """How an operand comes from the steps that both graphs have."""

    wanted: str  # the baseline's tensor
    dropped: list[Step]  # the baseline's steps on the way, the last first
    added: list[Step]  # and the candidate's
    readers: list[tuple[Step, str]] = field(default_factory=list)  # the candidate's, and the tensor that each reads

    @property
    def new(self) -> Step:
        return self.readers[0][0]


Difference = Setting | Weights | Operator | Path


class Differences:
    def __init__(self, baseline: Outline, candidate: Outline) -> None:
        self.baseline, self.candidate = baseline, candidate
        self.partners = pair_steps(baseline, candidate)
        self.twins = {
            theirs: own
            for new, old in self.partners.items()
            for theirs, own in zip(old.node.output, new.node.output, strict=False)
        } | dict(zip(_inputs(baseline), _inputs(candidate), strict=False))  # the candidate's tensor for the baseline's

    def find(self, *, with_folded: bool = False, with_layers: bool = False) -> list[Difference]:
        """In the order of the candidate's nodes. Weights that were trained, folded or quantized are left out.

        So are constants in the place of what the baseline computes, unless `with_folded`, and other values of a layer's
        weights, of which the maps say more, unless `with_layers`.
        """
        found: list[Difference] = []
        paths: dict[tuple[str, str], Path] = {}
        alike = sum(old.weights == new.weights for new, old in self.partners.items() if new.weights)
        is_copy = 2 * alike >= sum(bool(each.weights) for each in self.candidate.steps)
        for new, old in sorted(self.partners.items(), key=lambda pair: pair[0].position):
            folded = [(old.operands[slot], new.constants[slot]) for slot in new.constants.keys() & old.operands.keys()]
            for wanted, read in [*self._strays(old, new), *folded * with_folded]:
                if (key := (self.baseline.origin(wanted), self.candidate.origin(read))) not in paths:
                    paths[key] = Path(key[0], *self._between(*key))
                    found += [paths[key]] * self._is_unfolded(paths[key])
                paths[key].readers.append((new, read))
            if old.op != new.op or (old.op in ALONG_AXIS and is_flattening(old) != is_flattening(new)):
                found.append(Operator(old, new))
                continue
            found += [
                Setting(old, new, name)
                for name in old.settings | new.settings
                if old.takes(name) and new.takes(name) and not _same(old.settings.get(name), new.settings.get(name))
            ]
            if slots := tuple(slot for slot in old.learned if _is_suspect(old, new, slot, is_copy, with_layers)):
                found.append(Weights(old, new, slots))
        return found

    def _strays(self, old: Step, new: Step) -> Iterator[tuple[str, str]]:
        """The operands of both, where the candidate's is not the twin of the baseline's."""
        theirs = [each for each in old.operands.values() if each not in self.baseline.fixed]
        own = [each for each in new.operands.values() if each not in self.candidate.fixed]
        if len(theirs) != len(own):
            return
        twins, origins = (
            [self.twins.get(self.baseline.origin(each)) for each in theirs],
            [self.candidate.origin(each) for each in own],
        )
        agreeing = [
            sum(twin == each for twin, each in zip(twins, way, strict=True)) for way in (origins, origins[::-1])
        ]
        if new.op in COMMUTATIVE and agreeing[1] > agreeing[0]:
            own, origins = own[::-1], origins[::-1]
        yield from (pair for *pair, twin, origin in zip(theirs, own, twins, origins, strict=True) if twin != origin)  # type: ignore[misc]

    def _between(self, wanted: str, read: str) -> tuple[list[Step], list[Step]]:
        paired = {*self.partners, *self.partners.values()}
        return _unpaired(self.baseline, wanted, paired), _unpaired(self.candidate, read, paired)

    def _is_unfolded(self, path: Path) -> bool:
        """A step that was folded into a layer's weights would count twice if it were put back."""
        steps = [*path.dropped, *path.added]
        if not any(each.weights or (each.constants and each.op in ("Add", "Sub", "Mul", "Div")) for each in steps):
            return True
        near = {each for step in steps for each in (*step.sources, *step.readers)}
        return all(old.weights == new.weights for new, old in self.partners.items() if old in near or new in near)


def is_flattening(step: Step) -> bool:
    return step.schema is not None and step.schema.since_version < AXIS_OPSET


def is_pruned(difference: Difference) -> bool:
    old, new = (difference.old, difference.new) if isinstance(difference, Weights) else (None, None)
    return bool(old and new and any(each.shape != new.learned[slot].shape for slot, each in old.learned.items()))


def is_cut_off(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether only the largest or the smallest values are lost, as on the way to float16."""
    if old.shape != new.shape or old.dtype.kind != "f" or not (lost := ~np.isclose(new, old, ROUNDED, 0)).any():
        return False
    size = np.abs(old[lost])
    is_large = (size > 1000) & ((np.abs(new[lost]) == np.abs(new).max()) & (np.abs(new[lost]) >= 1000))
    return bool((is_large | ((size < 10 * TINY) & (np.abs(new[lost]) < 10 * TINY))).all())


def _is_suspect(old: Step, new: Step, slot: str, is_copy: bool, with_layers: bool) -> bool:
    before, after = old.learned[slot], new.learned.get(slot)
    if after is None or after.dtype.kind != "f" or before.ndim != after.ndim:
        return False
    if before.shape != after.shape:  # pruned
        return after.size < before.size and bool(np.isin(after.astype(np.float16), before.astype(np.float16)).all())
    if (is_product(old) or old.op == "Add") and not with_layers:
        return is_cut_off(before, after) and np.abs(before - after).max() > 1
    return is_cut_off(before, after) or (is_copy and not np.allclose(after, before, ROUNDED, TINY))


def _same(old: np.ndarray | None, new: np.ndarray | None) -> bool:
    if old is None or new is None:
        return old is new
    if old.shape != new.shape and not old.size == new.size == 1:
        return False
    old, new = old.ravel(), new.ravel()
    if np.array_equal(old, new, equal_nan=old.dtype.kind == new.dtype.kind == "f"):
        return True
    with np.errstate(over="ignore"):
        is_rounded = old.dtype.kind == new.dtype.kind == "f" and any(
            np.array_equal(wide.astype(np.float16), other) for wide, other in ((old, new), (new, old))
        )
    return is_rounded and not is_cut_off(old, new)


def _inputs(graph: Outline) -> list[str]:
    return [each.name for each in graph.proto.graph.input if each.name not in graph.fixed]


def _unpaired(graph: Outline, tensor: str, paired: set[Step]) -> list[Step]:
    found, waiting = set[Step](), [graph.makers.get(tensor)]
    while waiting:
        if (step := waiting.pop()) and step not in paired and step not in found:
            found.add(step)
            waiting += step.sources
    return sorted(found, key=lambda step: -step.position)
