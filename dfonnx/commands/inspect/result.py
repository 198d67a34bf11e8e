"""What inspect returns."""

from dataclasses import dataclass, field

from dfonnx.runs.result import Finding, Result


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
    reason: str = ""  # why it is taken for its task
    findings: list[Finding] = field(default_factory=list)
