"""What scan returns."""

from dataclasses import dataclass, field

from dfonnx.runs.result import Result


@dataclass(frozen=True)
class MapScore:
    layer: str
    layer_index: int
    channel: int
    fvs: float
    relative: float
    dead: bool
    worst_operator: str | None
    impact: float | None = None
    aligned: float | None = None


@dataclass(frozen=True)
class Accuracy:
    clean: float
    mutated: float


@dataclass(frozen=True)
class Slice:
    mutants: int
    flip_rate: float | None
    accuracy: float | None
    metrics: dict[str, float] | None = field(default=None, kw_only=True)  # with box or mask labels


@dataclass(frozen=True)
class OperatorScore(Slice):
    severities: list[Slice]  # the five fifths of its range, weakest first


@dataclass(frozen=True)
class MapExample:
    layer_index: int
    channel: int
    id: str
    mutation: str
    pictures: list[str]  # the source, the mutant, the map of each, and their difference


@dataclass(kw_only=True)
class ScanResult(Result):
    main_table = "maps"

    maps: list[MapScore]
    flip_rate: float
    accuracy: Accuracy | None
    operators: dict[str, OperatorScore]
    non_finite: int  # inputs and mutants whose output held NaN or infinity
    examples: list[MapExample]
    mutated_metrics: dict[str, float] | None = None  # `metrics` on the mutants
