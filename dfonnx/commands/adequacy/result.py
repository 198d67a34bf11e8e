"""The result of adequacy."""

from dataclasses import dataclass

from dfonnx.runs.result import Result


@dataclass(frozen=True)
class Damage:
    """One mutant of the model."""

    operator: str
    layer: str
    layer_index: int
    channel: int | None  # None where the whole layer is damaged
    partner: int | None  # the channel that NS swaps it with
    reference_error: float | None  # the share of the reference's right answers that it loses


@dataclass(frozen=True)
class Kills:
    mutants: int
    survivors: int  # those that no test kills
    score: float


@dataclass(frozen=True)
class LayerKills(Kills):
    layer: str
    layer_index: int
    survivors_by_class: list[int]  # for each class, the mutants that none of its tests kills


@dataclass(frozen=True)
class ClassKills:
    label: int
    tests: int
    survivors: int  # the mutants that none of its tests kills
    score: float


@dataclass(frozen=True)
class NeededTest:
    id: str
    index: int
    label: int | None
    kills: int


@dataclass(kw_only=True)
class AdequacyResult(Result):
    main_table = "survivors"

    score: float  # the share of the pairs of a mutant and a class in which a test of the class kills the mutant
    mutants: int  # those that are scored, which leaves out the discarded
    possible_mutants: int
    tests: int  # the images that the model gets right, or that have no label
    survivors: list[Damage]
    discarded: list[Damage]  # for their error on the reference
    operators: dict[str, Kills]
    layers: list[LayerKills]
    classes: list[ClassKills]  # empty unless each image has one class
    subset: list[NeededTest]  # tests that reach the same score on their own
    subset_is_smallest: bool  # false if the search for a smaller one ran out of time
