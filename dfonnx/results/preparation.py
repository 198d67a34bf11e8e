"""Results of the commands that prepare a test: inspect, expose, init, doctor and demo."""

from __future__ import annotations

from dataclasses import dataclass, field

from dfonnx.results.base import Finding, Result


@dataclass(frozen=True)
class LayerInfo:
    index: int
    name: str
    op: str
    channels: int
    shape: list[int]  # of one map
    tap: str
    output: str | None = None  # its name in the exposed model
    kind: str = "conv"  # or block, head, or tensor for one that --tap-tensor names


@dataclass(kw_only=True)
class InspectResult(Result):
    main_table = "layers"

    outputs: list[str]
    feature_maps: int
    layers: list[LayerInfo]
    written: str | None = None  # the exposed model's path
    decoder: str | None = None  # of a detector
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Preprocessing:
    scale: float
    mean: list[float]
    std: list[float]
    bgr: bool
    fit: str
    resize: int | None
    pad_value: int = 0


@dataclass(frozen=True)
class Trial:
    recipe: str
    preprocessing: Preprocessing
    label_offset: int
    accuracy: float  # or what the result's `measure` names


@dataclass(kw_only=True)
class InitResult(Result):
    main_table = "trials"

    preprocessing: Preprocessing
    label_offset: int
    accuracy: float | None
    trials: list[Trial]  # best first
    toml: str
    measure: str = "accuracy"  # what the trials are scored by: also AP, mIoU or, without labels, confidence
    written: str | None


@dataclass(frozen=True)
class Diagnostic:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    device: str  # what --device auto would use
    findings: list[Diagnostic]


@dataclass(kw_only=True)
class DemoResult(Result):
    # Each is also a run of its own, in the folder named for its command.
    parts: list[Result] = field(default_factory=list, repr=False, metadata={"stored": False})
    mends: list[Result] = field(default_factory=list, repr=False, metadata={"stored": False})  # requantize and adapt


def parts_of(result: Result) -> list[Result]:
    """The runs within a run."""
    return [*result.parts, *result.mends] if isinstance(result, DemoResult) else []
