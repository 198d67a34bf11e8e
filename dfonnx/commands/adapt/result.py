"""What adapt returns."""

from dataclasses import dataclass

from dfonnx.commands.drift.result import KnownData
from dfonnx.runs.result import Result


@dataclass(frozen=True)
class Performance:
    estimated_accuracy: float | None  # needs a labelled reference
    accuracy: float | None  # needs labels for the data


@dataclass(frozen=True)
class RealignedLayer:
    name: str
    index: int
    gain: float  # the median factor on its maps


@dataclass(frozen=True)
class ReferenceCost:
    """What the realigned model does on the reference's images."""

    images: int
    agreement: float
    accuracy_before: float | None
    accuracy_after: float | None


@dataclass(kw_only=True)
class AdaptResult(Result):
    main_table = "layers"

    reference: KnownData
    drifted: bool
    p_value: float
    helped: bool
    layers: list[RealignedLayer]  # those that changed
    before: Performance
    after: Performance
    reference_cost: ReferenceCost | None
    written: str | None

    @property
    def failed(self) -> bool:
        return not self.helped
