"""What fuzz returns."""

from dataclasses import dataclass, field

from dfonnx.runs.result import Answer, ModelFile, Result


@dataclass(frozen=True)
class Failure:
    id: str
    index: int
    expected: Answer
    predicted: Answer
    mutation: dict[str, float] | None
    image: str
    source: str
    description: str
    operators: list[str]  # the responsible one first
    query: int  # how many queries had been spent when it was found
    found_at: dict[str, float] | None  # the mutation before shrinking
    # The answer on the source, which is its label if it has one. With a baseline, `expected` is what that says on the
    # mutant, and may be another.
    clean: Answer = None
    # For boxes and masks, whose `expected` and `predicted` are in the pixels of `image`:
    kind: str | None = None  # lost, spurious, class or region
    class_index: int | None = None  # of that object or region
    size: str | None = None  # small, medium or large
    pictures: list[str] = field(default_factory=list)  # the source and the mutant, with the answers drawn on them
    baseline_margin: float | None = None  # by which the baseline gives `expected`. Near 0, any two models may differ

    @property
    def right_answer(self) -> Answer:
        return self.expected if self.clean is None else self.clean


@dataclass(frozen=True)
class MovedMap:
    layer: str
    layer_index: int
    channel: int
    relative: float


@dataclass(frozen=True)
class Group:
    name: str
    count: int
    failures: list[int]  # positions in `failures`
    maps: list[MovedMap]


@dataclass(frozen=True)
class Triage:
    by_operator: list[Group]
    by_fault_type: list[Group]
    by_kind: list[Group] = field(default_factory=list)
    by_class: list[Group] = field(default_factory=list)
    by_size: list[Group] = field(default_factory=list)


@dataclass(frozen=True)
class Condition:
    name: str
    edges: list[float]  # of its cells. The outer two also hold what lies beyond


@dataclass(frozen=True)
class Occupant:
    """The mutant with the lowest margin in its cell, as it was found."""

    id: str
    index: int
    margin: float
    failing: bool
    mutation: dict[str, float]
    description: str
    picture: str


@dataclass(frozen=True)
class ConditionCell:
    row: int  # along the first condition
    column: int
    queries: int
    worst: Occupant | None  # among those queries
    samples: int  # random mutants, apart from the search
    failed_samples: int
    failure_rate: float | None  # among those alone


@dataclass(frozen=True)
class FailureMap:
    conditions: list[Condition]
    cells: list[ConditionCell]  # those that any mutant fell into
    # The mean distance from a cell to the farthest other, in rows plus columns: of the filled cells, and the failing.
    sparseness: float
    failure_sparseness: float


@dataclass(kw_only=True)
class FuzzResult(Result):
    main_table = "failures"

    strategy: str
    queries: int
    seeds: int
    fault_types: int
    failures: list[Failure]
    shrink_passes: int
    triage: Triage
    baseline: ModelFile | None
    coverage: dict[str, float] = field(default_factory=dict)  # of the mutants, for a strategy that aims at it
    failure_map: FailureMap | None = None
