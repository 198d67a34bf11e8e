"""What attack returns."""

from dataclasses import dataclass

from dfonnx.runs.result import ModelFile, Result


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
