"""What coverage returns."""

from dataclasses import dataclass, field

from dfonnx.runs.result import Result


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
    halves: dict[str, float] = field(default_factory=dict)  # what every other image reaches, by some of the criteria
    # For idc: its maps, and the combinations of their levels that the reference has and the data lacks.
    important_maps: list[ImportantMap] = field(default_factory=list)
    missing_combinations: list[Combination] = field(default_factory=list)
