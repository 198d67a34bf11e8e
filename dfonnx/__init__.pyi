# tools/make_docs.py writes this file from the commands' options.
from typing import TypedDict, Unpack

from dfonnx.api.saving import render as render
from dfonnx.api.sources import (
    Any,
    Callable,
    DataSource,
    LabelSource,
    Mapping,
    ModelOrFunction,
    ModelSource,
    PathLike,
    Preprocess,
    Progress,
    Sequence,
)
from dfonnx.commands.adapt.result import AdaptResult as AdaptResult
from dfonnx.commands.adequacy.result import AdequacyResult as AdequacyResult
from dfonnx.commands.attack.result import AttackResult as AttackResult
from dfonnx.commands.compare.result import CompareResult as CompareResult
from dfonnx.commands.coverage.result import CoverageResult as CoverageResult
from dfonnx.commands.demo.result import DemoResult as DemoResult
from dfonnx.commands.doctor import Diagnosis as Diagnosis
from dfonnx.commands.doctor import doctor as doctor
from dfonnx.commands.drift.result import DriftResult as DriftResult
from dfonnx.commands.dump.result import DumpResult as DumpResult
from dfonnx.commands.fuzz.result import Failure as Failure
from dfonnx.commands.fuzz.result import FuzzResult as FuzzResult
from dfonnx.commands.gate.result import Check as Check
from dfonnx.commands.gate.result import GateResult as GateResult
from dfonnx.commands.init.result import InitResult as InitResult
from dfonnx.commands.inspect.result import InspectResult as InspectResult
from dfonnx.commands.repair.result import RepairResult as RepairResult
from dfonnx.commands.replay.result import ReplayResult as ReplayResult
from dfonnx.commands.requantize.result import RequantizeResult as RequantizeResult
from dfonnx.commands.scan.result import ScanResult as ScanResult
from dfonnx.commands.select.result import SelectResult as SelectResult
from dfonnx.commands.slices.result import SlicesResult as SlicesResult
from dfonnx.errors import DataError as DataError
from dfonnx.errors import DfonnxError as DfonnxError
from dfonnx.errors import Interrupted as Interrupted
from dfonnx.errors import ModelError as ModelError
from dfonnx.errors import PlatformError as PlatformError
from dfonnx.errors import SettingsError as SettingsError
from dfonnx.protocols import Answers as Answers
from dfonnx.protocols import Dataset as Dataset
from dfonnx.protocols import GateCheck as GateCheck
from dfonnx.protocols import Operator as Operator
from dfonnx.protocols import Pool as Pool
from dfonnx.protocols import Selector as Selector
from dfonnx.runs.result import Finding as Finding
from dfonnx.runs.result import Result as Result

__version__: str

class _Shared0(TypedDict, total=False):
    config: PathLike | None
    classes: PathLike | Sequence[str] | None
    scale: float | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    bgr: bool | None
    preset: str | None
    fit: str | None
    resize: int | None
    pad_value: int | None
    channels: int | None
    interpolation: str | None
    preprocess: Preprocess | None
    provider: str | None
    session_option: Mapping[str, str] | None
    input: Mapping[str, Any] | None
    task: str | None
    output: str | None
    threshold: float | Sequence[float] | None
    decoder: str | Callable[..., Any] | None
    nms_iou: float | None
    tolerance: float | Sequence[float] | None

class _Shared1(TypedDict, total=False):
    size: int | str | Sequence[int] | None

class _Shared2(TypedDict, total=False):
    layers: str | Sequence[int | str] | None
    tap: str
    tap_tensor: Sequence[str] | None

class _Shared3(TypedDict, total=False):
    out: PathLike | None
    force: bool
    device: str
    threads: int | None
    batch_size: int | None
    max_memory: int | str | None
    progress: Progress | None

class _Shared4(TypedDict, total=False):
    baseline: ModelOrFunction | None

class _Shared5(TypedDict, total=False):
    group_by: str | None

class _Shared6(TypedDict, total=False):
    seen: DataSource | None

class _Shared7(TypedDict, total=False):
    queries: int | None

class _Shared8(TypedDict, total=False):
    max_accuracy_drop: float | None

class _Shared9(TypedDict, total=False):
    min_agreement: float | None
    other_sizes: Sequence[Sequence[int]] | None
    outputs_layout: str | None
    outputs_type: str | None
    outputs_scale: float | Mapping[str, float] | None
    outputs_zero_point: float | Mapping[str, float] | None

class _Shared10(TypedDict, total=False):
    min_sqnr: float | None
    size: int | str | Sequence[int] | Sequence[str] | Sequence[Sequence[int]] | None

class _Shared11(TypedDict, total=False):
    baseline_options: Mapping[str, Any] | None

class _Shared12(TypedDict, total=False):
    nac_threshold: float
    kmnc_bins: int
    tknc_top: int

class _Shared13(TypedDict, total=False):
    reference: DataSource | None
    reference_labels: LabelSource | None

class _Shared14(TypedDict, total=False):
    labels: LabelSource | None
    file_column: str | None
    label_column: str | None
    label_format: str | None
    class_map: PathLike | Mapping[str, str] | None
    unlabelled: bool
    label_offset: int
    limit: int | None
    sample: int | None
    bit_depth: int | None
    strict: bool
    seed: int
    scheduler: str | None

class _Shared15(TypedDict, total=False):
    bounds: str | None
    operators: Sequence[str | Operator] | None
    ranges: Mapping[str, Sequence[float]] | None

class _Shared16(TypedDict, total=False):
    to: PathLike | None

class _Shared17(TypedDict, total=False):
    holdout: float

class _Shared18(TypedDict, total=False):
    mutants: int

class _Shared19(TypedDict, total=False):
    rank: str

class _Shared20(TypedDict, total=False):
    top: int

class _Shared21(TypedDict, total=False):
    epsilon: float

class _Inspect(_Shared0, _Shared1, _Shared2, _Shared3, total=False): ...

def inspect(model: ModelOrFunction, **options: Unpack[_Inspect]) -> InspectResult:
    """What input, task, layers and maps does it have?"""

class _Gate(
    _Shared0,
    _Shared2,
    _Shared3,
    _Shared4,
    _Shared5,
    _Shared6,
    _Shared7,
    _Shared8,
    _Shared9,
    _Shared10,
    _Shared11,
    _Shared12,
    _Shared13,
    _Shared14,
    _Shared15,
    total=False,
):
    min: Mapping[str, float] | None
    max: Mapping[str, float] | None
    max_drop: Mapping[str, float] | None
    metric: str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None | None
    regressions: PathLike | Sequence[PathLike] | None
    diagnose: bool
    on_verdict: Callable[[Any], object] | None
    confident: bool
    checks: Sequence[GateCheck] | None
    allow_skipped: int
    allow: Sequence[str] | None
    min_accuracy: float | None
    min_estimated_accuracy: float | None
    min_class_accuracy: float | None
    max_class_accuracy_drop: float | None
    min_worst_group_accuracy: float | None
    min_recall: float | Mapping[str, float] | None
    min_specificity: float | Mapping[str, float] | None
    min_mutated_accuracy: float | Mapping[str, float] | None
    max_flip_rate: float | Mapping[str, float] | None
    min_ap: float | None
    max_ap_drop: float | None
    min_ap50: float | None
    min_miou: float | None
    max_miou_drop: float | None
    min_cosine: float | None
    min_neighbour_overlap: float | None
    max_fuzz_rate: float | Mapping[str, float] | None
    max_relative_fvs: float | Mapping[str, float] | None
    min_coverage: Mapping[str, float] | None

def gate(model: ModelOrFunction, data: DataSource, **options: Unpack[_Gate]) -> GateResult:
    """May this model ship?"""

class _Compare(_Shared0, _Shared2, _Shared3, _Shared9, _Shared10, _Shared11, _Shared14, _Shared15, total=False): ...

def compare(
    baseline: ModelOrFunction, candidate: ModelOrFunction, data: DataSource, **options: Unpack[_Compare]
) -> CompareResult:
    """Where does a quantized or converted model diverge?"""

class _Requantize(_Shared0, _Shared2, _Shared3, _Shared10, _Shared11, _Shared14, _Shared16, _Shared17, total=False):
    min_agreement: float

def requantize(
    baseline: ModelSource, candidate: ModelSource, data: DataSource, **options: Unpack[_Requantize]
) -> RequantizeResult:
    """Can my quantized model get its accuracy back?"""

class _Dump(_Shared0, _Shared1, _Shared3, _Shared14, _Shared16, total=False): ...

def dump(model: ModelSource, data: DataSource, **options: Unpack[_Dump]) -> DumpResult:
    """Which exact inputs should my device run?"""

class _Demo(_Shared3, total=False): ...

def demo(**options: Unpack[_Demo]) -> DemoResult:
    """What does this tool do? Try it on a bundled model."""

class _Init(_Shared0, _Shared1, _Shared3, _Shared14, _Shared16, total=False): ...

def init(model: ModelOrFunction, data: DataSource, **options: Unpack[_Init]) -> InitResult:
    """Which preprocessing does my model need?"""

class _Expose(_Shared0, _Shared1, _Shared2, _Shared3, _Shared16, total=False): ...

def expose(model: ModelSource, **options: Unpack[_Expose]) -> InspectResult:
    """Write the model with its feature maps as outputs."""

class _Slices(_Shared0, _Shared1, _Shared2, _Shared3, _Shared4, _Shared5, _Shared6, _Shared11, _Shared14, total=False):
    recall: float | None

def slices(model: ModelSource, data: DataSource, **options: Unpack[_Slices]) -> SlicesResult:
    """Which kinds of image fail, and is there a shortcut?"""

class _Scan(_Shared0, _Shared1, _Shared2, _Shared3, _Shared14, _Shared15, _Shared18, _Shared19, total=False):
    impact: int
    aligned: bool

def scan(model: ModelOrFunction, data: DataSource, **options: Unpack[_Scan]) -> ScanResult:
    """Which feature maps are vulnerable, and to what?"""

class _Select(
    _Shared0, _Shared1, _Shared2, _Shared3, _Shared12, _Shared13, _Shared14, _Shared15, _Shared20, total=False
):
    method: str | Selector | None
    budget: int | str
    diverse: bool
    audit: int
    exclude: PathLike | Sequence[PathLike] | None
    copy_to: PathLike | None
    export: str | None
    originals: DataSource | None

def select(model: ModelOrFunction, data: DataSource, **options: Unpack[_Select]) -> SelectResult:
    """Which inputs should I label first?"""

class _Coverage(_Shared0, _Shared1, _Shared2, _Shared3, _Shared12, _Shared13, _Shared14, total=False):
    criteria: Sequence[str] | None

def coverage(model: ModelOrFunction, data: DataSource, **options: Unpack[_Coverage]) -> CoverageResult:
    """How much of the model does my test set exercise?"""

class _Adequacy(_Shared0, _Shared1, _Shared2, _Shared3, _Shared13, _Shared14, _Shared18, total=False):
    model_operators: Sequence[str] | None

def adequacy(model: ModelSource, data: DataSource, **options: Unpack[_Adequacy]) -> AdequacyResult:
    """Would my test set notice a damaged model?"""

class _Fuzz(
    _Shared0,
    _Shared1,
    _Shared2,
    _Shared3,
    _Shared4,
    _Shared7,
    _Shared11,
    _Shared14,
    _Shared15,
    _Shared20,
    _Shared21,
    total=False,
):
    strategy: str
    time: float | None
    shrink: bool
    resume: bool
    conditions: Sequence[str] | None

def fuzz(model: ModelOrFunction, data: DataSource, **options: Unpack[_Fuzz]) -> FuzzResult:
    """Which small, harmless changes break it?"""

class _Replay(_Shared0, _Shared1, _Shared3, total=False): ...

def replay(model: ModelOrFunction, run: PathLike, **options: Unpack[_Replay]) -> ReplayResult:
    """Do a fuzz run's failures still fail?"""

class _Attack(
    _Shared0, _Shared1, _Shared2, _Shared3, _Shared4, _Shared11, _Shared14, _Shared15, _Shared20, _Shared21, total=False
):
    method: str
    maps: Sequence[str] | None
    steps: int | None
    seeds: int

def attack(model: ModelOrFunction, data: DataSource, **options: Unpack[_Attack]) -> AttackResult:
    """Can one map be driven to break a prediction?"""

class _Drift(_Shared0, _Shared1, _Shared2, _Shared3, _Shared13, _Shared14, _Shared15, total=False):
    save_profile: PathLike | None

def drift(model: ModelSource, data: DataSource, **options: Unpack[_Drift]) -> DriftResult:
    """Has my data changed, and how well does the model do on it?"""

class _Repair(
    _Shared0,
    _Shared1,
    _Shared2,
    _Shared3,
    _Shared5,
    _Shared8,
    _Shared14,
    _Shared15,
    _Shared16,
    _Shared17,
    _Shared19,
    _Shared20,
    total=False,
):
    mend: str
    failures: PathLike | Sequence[PathLike] | None
    pick_failures: str | None
    failure_budget: int | str
    strengths: str
    train: str
    stability: float
    consistency: float
    epochs: int
    learning_rate: float | None

def repair(model: ModelSource, data: DataSource, **options: Unpack[_Repair]) -> RepairResult:
    """Write the same graph with more robust weights."""

class _Adapt(_Shared0, _Shared1, _Shared2, _Shared3, _Shared13, _Shared14, _Shared15, _Shared16, total=False): ...

def adapt(model: ModelSource, data: DataSource, **options: Unpack[_Adapt]) -> AdaptResult:
    """Write the same graph, realigned to my data without labels."""
