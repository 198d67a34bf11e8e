"""What repair returns."""

from dataclasses import dataclass, field

from dfonnx.commands.scan.result import Accuracy
from dfonnx.runs.result import Result

GAIN = 0.05  # in the worst group, that counts as help
GATE_IT = "Gate the new model on your test set, with the old one as --baseline. It has not seen those images."


@dataclass(frozen=True)
class TargetedMap:
    layer: str
    layer_index: int
    channel: int
    relative_before: float
    relative_after: float
    aligned_before: float | None = None  # if that score picked the maps
    aligned_after: float | None = None


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    share: float  # of the way from the original weights to that epoch's
    clean: float
    mutated: float
    kept: bool


@dataclass(frozen=True)
class Training:
    """One run of training, and its best checkpoint's validation accuracy if any beat the original within the limit."""

    strengths: str
    mean_strengths: list[float]  # in each epoch, from 0 to 1
    best: Accuracy | None
    kept: bool


@dataclass(frozen=True)
class FailuresUsed:
    available: int  # saved, and not made from a held-out image
    used: int


@dataclass(frozen=True)
class MendedGroup:
    """Its accuracy on held-out images."""

    name: str
    count: int
    before: float
    after: float
    is_weak: bool  # the others are the images as a whole


@dataclass(kw_only=True)
class RepairResult(Result):
    main_table = "maps"

    helped: bool
    before: Accuracy
    after: Accuracy
    held_out: int
    written: str | None
    maps: list[TargetedMap]
    checkpoints: list[Checkpoint]  # on a validation part of the held-out inputs
    start: Accuracy | None = None  # the original model's, on that part
    trainings: list[Training] = field(default_factory=list)  # two where the strengths have to beat a rival
    failures_used: FailuresUsed | None = None
    groups: list[MendedGroup] = field(default_factory=list)  # with --mend slices: all images, then the weak groups

    @property
    def failed(self) -> bool:
        return not self.helped
