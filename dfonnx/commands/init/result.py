"""What init returns."""

from dataclasses import dataclass

from dfonnx.runs.result import Result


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
