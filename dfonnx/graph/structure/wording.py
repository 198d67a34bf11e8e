"""A difference between two graphs, in words."""

import numpy as np

from dfonnx.errors import some
from dfonnx.graph.structure.differences import Difference, Operator, Path, Setting, is_cut_off, is_flattening
from dfonnx.graph.structure.outline import END, Step

MOST_VALUES = 8
_MOVING = {"Reshape", "Transpose", "SpaceToDepth", "DepthToSpace", "Concat", "Gather", "Slice", "Split", "Flatten"}


def steps_of(difference: Difference) -> list[Step]:
    """Those that it is about. The first is the one to name: the candidate's, if it has one."""
    if isinstance(difference, Path):
        return [*difference.added, *difference.dropped] or [difference.new]
    return [difference.new, difference.old]


def only_moves(difference: Difference) -> bool:
    return all(step.op in _MOVING for step in steps_of(difference))


def describe(difference: Difference) -> str:
    if isinstance(difference, Path):
        return _of_path(difference)
    old, new = difference.old, difference.new
    if isinstance(difference, Operator):
        if old.op != new.op:
            return f"Node '{new.name}' is {new.op} in the candidate, and {old.op} in the baseline."
        older, newer = ("candidate", "baseline") if is_flattening(new) else ("baseline", "candidate")
        return (
            f"The opset changes node '{new.name}' ({new.op}): in the {older} it runs over its axis and all the later "
            f"ones together, and in the {newer}, as from opset 13, over its axis alone."
        )
    if isinstance(difference, Setting):
        name = difference.name
        kind = "constant" if name in new.constants else "input" if name in new.slots else "attribute"
        tensor = next(
            (
                each
                for each in (new.constants.get(name), old.constants.get(name))
                if each and not each.startswith("dfonnx")
            ),
            "",
        )
        return _of_values(
            new,
            f"the {kind}{_title(name)}" + f" '{tensor}'" * bool(tensor),
            old.settings.get(name),
            new.settings.get(name),
        )
    slot = max(difference.slots, key=lambda each: np.abs(old.learned[each]).max() if len(old.learned) > 2 else 0)
    before, after = old.learned[slot], new.learned[slot]
    if before.shape == after.shape:
        return _of_values(new, f"the weight{_title(slot)}", before, after)
    axis = next(axis for axis, side in enumerate(after.shape) if side != before.shape[axis])
    kept = f"{after.shape[axis]} of its {before.shape[axis]} {'input ' * bool(axis)}channels"
    return f"Node '{new.name}' ({new.op}) was pruned, and has {kept}."


def _title(slot: str) -> str:
    return f" {slot}" * (len(slot) > 1)  # a schema's A or B says nothing


def _of_path(path: Path) -> str:
    reader = f"the output '{path.new.name}'" if path.new.op == END else f"node '{path.new.name}'"
    added, dropped = _listed(path.added), _listed(path.dropped)
    if added and dropped:
        return f"Before {reader}, the candidate has {added} where the baseline has {dropped}."
    if added or dropped:
        whose = f"has {added}, which the baseline lacks" if added else f"lacks the baseline's {dropped}"
        return f"Before {reader}, the candidate {whose}."
    return f"In the candidate, {reader} reads '{path.readers[0][1]}', and in the baseline '{path.wanted}'."


def _listed(steps: list[Step]) -> str:
    return some((f"'{each.name}' ({each.op})" for each in reversed(steps)), 3) if steps else ""


def _of_values(step: Step, what: str, before: np.ndarray | None, after: np.ndarray | None) -> str:
    start, end = f"At node '{step.name}' ({step.op}), {what}", ""
    if before is not None and after is not None and before.shape == after.shape:
        end = " The conversion to float16 lost that value." * is_cut_off(before, after)
        if before.size > (1 if end else MOST_VALUES):
            gaps = np.abs(before.astype(float) - after) * ~np.isclose(after, before, 1e-3, 0)
            worst = np.unravel_index(gaps.argmax(), gaps.shape)
            start += (
                f" differs in {(gaps != 0).sum():,} of {before.size:,} values. The worst, at {list(map(int, worst))},"
            )
            before, after = np.asarray(before[worst]), np.asarray(after[worst])
    return f"{start} is {_show(after)} in the candidate, and {_show(before)} in the baseline.{end}"


def _show(values: np.ndarray | None) -> str:
    if values is None:
        return "not set"
    if values.size > MOST_VALUES:
        return f"a tensor of shape {list(values.shape)}"
    words = ", ".join(f"'{each}'" if isinstance(each, str) else str(each) for each in values.flat)
    return f"[{words}]" if values.ndim else words
