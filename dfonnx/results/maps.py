"""Results about feature maps: scan, coverage and attack."""

from __future__ import annotations

from dataclasses import dataclass, field

from dfonnx.results.base import ModelFile, Result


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


@dataclass(frozen=True)
class ImportantMap:
    layer_index: int
    channel: int
    levels: list[float]  # the centres about which its mean clusters on the reference, lowest first


@dataclass(frozen=True)
class Combination:
    levels: list[int]  # for each important map, which of its levels
    reference_images: int  # how many have it
    example: str  # the id of one of those


@dataclass(kw_only=True)
class CoverageResult(Result):
    main_table = "criteria"

    criteria: dict[str, float]
    units: int
    # For idc: its maps, and the combinations of their levels that the reference has and the data lacks.
    important_maps: list[ImportantMap] = field(default_factory=list)
    missing_combinations: list[Combination] = field(default_factory=list)


@dataclass(frozen=True)
class AttackedMap:
    layer: str
    layer_index: int
    channel: int
    success_rate: float
    noise_success_rate: float
    distance: float  # the mean squared difference that the attack reached
    noise_distance: float
    pictures: list[str]  # a source, and the attack on it that changed the answer


@dataclass(frozen=True)
class MapImportance:
    channel: int
    importance: float  # its values times their weights for the right answer, summed; the mean over the seed images


@dataclass(frozen=True)
class AttackedLayer:
    """It is the baseline's layer, if there is a baseline."""

    layer: str
    layer_index: int
    at_input: bool  # the maps are those that the layer reads, because its own have a shortcut around them
    success_rate: float  # on the model
    noise_success_rate: float
    baseline_success_rate: float | None
    maps: list[MapImportance]  # the most important first
    pictures: list[str]  # a source, and the attack on it that changed the answer


@dataclass(kw_only=True)
class AttackResult(Result):
    main_table = "maps"

    method: str
    seeds: int
    maps: list[AttackedMap]
    layer: AttackedLayer | None = None  # in the place of `maps`, for an attack on a whole layer
    baseline: ModelFile | None = None
