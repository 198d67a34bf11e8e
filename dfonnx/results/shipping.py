"""Results about shipping a model: compare, gate and repair."""

from __future__ import annotations

from dataclasses import dataclass, field

from dfonnx.results.base import Answer, Finding, ModelFile, Rate, Result
from dfonnx.results.maps import Accuracy


@dataclass(frozen=True)
class Pair:
    baseline: float
    candidate: float


@dataclass(frozen=True)
class ClassComparison:
    index: int
    count: int
    agreement: float
    mutated_agreement: float
    accuracy: Pair | None
    mutated_accuracy: Pair | None


@dataclass(frozen=True)
class Changed:
    id: str
    index: int
    baseline: Answer
    candidate: Answer
    label: Answer
    picture: str | None


@dataclass(frozen=True)
class MapNoise:
    layer: str
    layer_index: int
    channel: int
    sqnr_db: float


@dataclass(frozen=True)
class MapDifference:
    layer_index: int
    channel: int
    id: str
    pictures: list[str]  # the input, the baseline's map, the candidate's, and their difference


@dataclass(frozen=True)
class LayerNoise:
    name: str
    layer_index: int
    candidate: str
    worst_db: float
    median_db: float
    kind: str = "conv"


@dataclass(frozen=True)
class Clipping:
    node: str
    clipped: float
    low: float
    high: float
    returned: float | None = None  # the share of the loss that goes away without it, if that was tried


@dataclass(frozen=True)
class Origin:
    kind: str  # channel, layer, input, between, head, operator, quantizer or saturation
    node: str
    layer_index: int | None
    channel: int | None
    explanation: str
    returned: float | None = None  # the share of the loss that goes away when the cause is undone


@dataclass(frozen=True)
class MetricChange:
    name: str
    baseline: float
    candidate: float
    drop: Rate  # with its paired interval


@dataclass(frozen=True)
class ErrorCount:
    type: str
    baseline: int  # 0 without labels, where the baseline's answers stand in for them
    candidate: int


@dataclass(frozen=True)
class ClassLoss:
    index: int
    metric: Pair | None  # the leading one, with labels
    errors: list[ErrorCount]


@dataclass(frozen=True)
class Breakdown:
    """What a detector or segmenter has lost."""

    changes: list[MetricChange]
    errors: list[ErrorCount]
    classes: list[ClassLoss]  # the worst first
    explanation: str


@dataclass(frozen=True)
class OutputNoise:
    name: str
    field: str  # the one that differs most
    noise_ratio: float | None  # integers have none


@dataclass(kw_only=True)
class CompareResult(Result):
    main_table = "layers"

    baseline: ModelFile
    agreement: float
    accuracy: Pair | None
    mutated_agreement: float
    mutated_accuracy: Pair | None
    classes: list[ClassComparison]
    changed: list[Changed]
    output_sqnr_db: float
    maps: list[MapNoise]
    layers: list[LayerNoise]
    quantizers: list[Clipping]
    origin: Origin | None
    findings: list[Finding] = field(default_factory=list)
    breakdown: Breakdown | None = None
    agreement_measure: str = "accuracy"  # what `agreement` is against the baseline's answers: also F1 or mIoU
    agreement_interval: list[float] | None = None
    min_agreement: float = 0.0  # the agreement under which the loss counts as real
    likeness: dict[str, float] | None = None  # for embeddings: `cosine` and `neighbour_overlap`, as a gate reads them
    examples: list[MapDifference] = field(default_factory=list)  # each layer's worst map, if the run is saved
    outputs: list[OutputNoise] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    name: str
    value: float | None
    limit: float
    passed: bool
    at_least: bool
    interval: list[float] | None
    count: int | None
    detail: str
    sentence: str = ""  # the value and the limit in plain words
    remedy: str = ""  # what to do next, if it failed


@dataclass(kw_only=True)
class GateResult(Result):
    main_table = "checks"

    passed: bool
    reason: str
    checks: list[Check]
    baseline: ModelFile | None
    origin: Origin | None
    findings: list[Finding] = field(default_factory=list)
    breakdown: Breakdown | None = None
    outputs: list[OutputNoise] = field(default_factory=list)
    no_verdict: bool = False  # a later gate in this folder stopped with an error, which `reason` gives

    @property
    def failed(self) -> bool:
        return not self.passed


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

    @property
    def failed(self) -> bool:
        return not self.helped
