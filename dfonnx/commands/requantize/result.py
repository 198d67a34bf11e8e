"""The result of requantize."""

from dataclasses import dataclass
from typing import Any

from dfonnx.commands.compare.result import Origin
from dfonnx.runs.result import ModelFile, Result


@dataclass(frozen=True)
class Quality:
    """Of one file, on the held-out images."""

    agreement: float
    accuracy: float | None
    metrics: dict[str, float]  # against the labels, if there are any
    sqnr_db: float
    bytes: int
    milliseconds: float  # for one run on one CPU thread
    integer_multiplications: int


@dataclass(frozen=True)
class Change:
    node: str
    action: str


@dataclass(kw_only=True)
class RequantizeResult(Result):
    main_table = "changes"

    baseline: ModelFile
    helped: bool
    before: Quality
    after: Quality
    held_out: int
    written: str | None
    changes: list[Change]
    nodes_to_exclude: list[str]
    quantizer_settings: dict[str, Any]  # for ONNX Runtime's quantize_static, or its float16 converter
    integer_share: float  # of the candidate's integer multiplications, those that are kept
    obstacle: str  # why the file cannot be edited, if so
    origin: Origin | None  # the diagnosis, if nothing was written

    @property
    def failed(self) -> bool:
        return not self.helped
