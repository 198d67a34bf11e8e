"""What compare returns."""

from dataclasses import dataclass, field

from dfonnx.runs.result import Answer, Finding, ModelFile, OutputNoise, Rate, Result
from dfonnx.study.speed import Speed


@dataclass(frozen=True)
class Pair:
    baseline: float
    candidate: float


@dataclass(frozen=True)
class ClassComparison:
    index: int
    count: int
    agreement: float
    mutated_agreement: float | None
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


@dataclass(kw_only=True)
class CompareResult(Result):
    main_table = "layers"

    baseline: ModelFile
    agreement: float
    accuracy: Pair | None
    mutated_agreement: float | None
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
    speed: Speed | None = None


def blamed(origin: Origin | None) -> list[tuple[int, int]]:
    """The layer and channel of the one map that it names, if it does."""
    if origin is None or origin.layer_index is None or origin.channel is None:
        return []
    return [(origin.layer_index, origin.channel)]
