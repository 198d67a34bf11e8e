"""The options that commands share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from dfonnx.errors import SettingsError
from dfonnx.options import values as v
from dfonnx.options.declaring import Checked, flag, one_of, option, python_only, switch
from dfonnx.options.operators import GROUPS, OPERATORS, operator_name
from dfonnx.options.techniques import DECODERS, LABEL_FORMATS, TASKS

if TYPE_CHECKING:
    from dfonnx.protocols import Operator, Preprocess

PathLike = str | os.PathLike[str]
Progress = Callable[[str, int, int], None]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALISATION = ("preset", "scale", "mean", "std", "bgr")
PREPROCESSING = (*NORMALISATION, "fit", "resize", "pad_value", "size", "interpolation")
DEVICE = ("outputs_layout", "outputs_type", "outputs_scale", "outputs_zero_point")
MUTATIONS, MAPS = ("bounds", "operators", "ranges"), ("layers", "tap", "tap_tensor")
BASELINE_KEYS = (
    *PREPROCESSING,
    "channels",
    "preprocess",
    "output",
    "input",
    "threshold",
    "decoder",
    "provider",
    "session_option",
    "tap_tensor",
)

_positive = v.number(0, strictly=True)

USUAL_FILE = "dfonnx.toml"


@dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    """Where a command runs and writes. A command's own class also says how it is called."""

    example: ClassVar[str] = ""  # what follows its name on a command line
    usual: ClassVar[tuple[str, ...]] = ()  # the options that --help shows. --help-all shows the rest
    arguments: ClassVar[tuple[str, ...]] = ("model", "data")
    needs_graph: ClassVar[bool] = False  # a model that is only a function will not do
    writes_folder: ClassVar[bool] = False  # -o names one, and not a file
    always_saved: ClassVar[bool] = True  # the command line makes a run folder even without --out
    probes_batches: ClassVar[bool] = False  # it reports the batch sizes that a model can take
    decides: ClassVar[bool] = False  # it gives a verdict or writes a model, so --limit must spread over the data

    out: PathLike | None = option(None, v.path, "DIR", "The folder to save the run in.")
    force: bool = switch(False, "Replace a file that dfonnx did not write, or a model or labels edited since it did.")
    device: str = one_of(
        "auto", ("auto", "cpu", "cuda"), "Where the model runs. auto keeps a quantized one on the CPU."
    )
    threads: int | None = option(
        None, v.integer(1, 4096), "N", "Threads to use. Default: every core that the process may use."
    )
    batch_size: int | None = option(
        None, v.integer(1, 65536), "N", "Images in a batch. Default: what fits the CPU's cache, or the GPU's memory."
    )
    max_memory: int | str | None = option(None, v.memory, "SIZE", "Bound the batch buffers, such as 512MB.")
    progress: Progress | None = python_only("Called with a step's name, the work done and the total, as work goes on.")


@dataclass(frozen=True, kw_only=True)
class ModelSettings(RunSettings):
    """How a model is fed and read."""

    config: PathLike | None = option(
        None, v.path, "FILE", "A settings file. Other options win over it. The command line's default is ./dfonnx.toml."
    )
    classes: PathLike | Sequence[str] | None = option(None, v.source, "FILE", "Class names, in output order.")
    scale: float | None = option(
        None,
        _positive,
        "X",
        "Input is (pixel * scale - mean) / std. With none of the three, the model's own files or your labels decide.",
    )
    mean: Sequence[float] | None = option(
        None,
        v.several(v.number()),
        "A,B,C",
        "Subtracted after scaling, in the model's channel order.",
        accepts="float | Sequence[float]",
    )
    std: Sequence[float] | None = option(
        None,
        v.several(_positive),
        "A,B,C",
        "Divided by after the mean, in the model's channel order.",
        accepts="float | Sequence[float]",
    )
    bgr: bool | None = switch(None, "The model takes blue, green, red.")
    preset: str | None = one_of(None, ("imagenet",), "Resize to 256 and crop, with ImageNet's mean and std.")
    fit: str | None = one_of(
        None,
        ("stretch", "crop", "letterbox", "letterbox-corner"),
        "How images meet the input. Default: as the model declares, or the labels show, or else stretch.",
    )
    resize: int | None = option(None, v.integer(1, 16384), "N", "The shorter side before the centre crop.")
    pad_value: int | None = option(None, v.integer(0, 255), "V", "The letterbox's grey level. Default 0.")
    size: Sequence[int] | None = option(
        None, v.size, "HxW", "The input size, where the model leaves it open.", accepts="int | str | Sequence[int]"
    )
    channels: int | None = option(None, v.channels, "1|3", "The input's channels, where the model leaves them open.")
    interpolation: str | None = one_of(
        None,
        ("bilinear", "bicubic", "nearest", "opencv-linear", "opencv-area"),
        "The resize filter. Default Pillow's bilinear.",
    )
    preprocess: Preprocess | None = python_only(
        "A function from a uint8 NHWC batch at the input's size, after mutation, to the model's input. "
        "It takes the place of --scale, --mean, --std and --bgr."
    )
    provider: str | None = option(None, v.text, "NAME", "The ONNX Runtime execution provider, such as OpenVINO.")
    session_option: Mapping[str, str] | None = option(
        None,
        v.table(v.text, v.setting),
        "KEY=VALUE",
        "An ONNX Runtime session entry (a key with a dot), or an option of the provider.",
        repeatable=True,
    )
    input: Mapping[str, Any] | None = option(
        None,
        v.table(v.text, lambda value: value),
        "NAME=VALUE",
        "Fix an extra input to a number, a list or a .npy file.",
        repeatable=True,
    )
    task: str | None = one_of(None, TASKS, "What counts as a changed answer; inferred by default.")
    output: str | None = option(None, v.text, "NAME", "The output that holds the answer.")
    threshold: Sequence[float] | None = option(
        None,
        v.several(v.number(1e-9, 1 - 1e-9)),
        "T",
        "The probability to cross, or one a class: default 0.5. For detection, the score that counts: default 0.25. "
        "For an embedding, the cosine under which it has changed: default 0.9.",
        accepts="float | Sequence[float]",
    )
    decoder: str | Callable[..., Any] | None = option(
        None,
        v.decoder(DECODERS),
        "NAME",
        f"How a detector's outputs become boxes: {', '.join(DECODERS)}, or FILE.py:FUNCTION. Inferred by default.",
    )
    nms_iou: float | None = option(None, v.number(0, 1), "X", "The overlap that suppresses a box. Default 0.65.")
    tolerance: Sequence[float] | None = option(
        None,
        v.several(_positive),
        "X",
        "How far a regression (absolute) or a tensor (relative) may move.",
        accepts="float | Sequence[float]",
    )
    layers: Sequence[str] | None = option(
        None,
        v.several(v.text),
        "LIST",
        "Layers by index, range (2-5) or name pattern.",
        repeatable=True,
        accepts="str | Sequence[int | str]",
    )
    tap: str = one_of("activation", ("activation", "conv"), "Take maps after the layer's own operations, or raw.")
    tap_tensor: Sequence[str] | None = option(
        None, v.several(v.text), "NAME", "Also treat the tensors of this name or pattern as layers.", repeatable=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preprocess is not None and not callable(self.preprocess):
            raise SettingsError(f"preprocess must be a function of a batch of images, not {self.preprocess!r}.")
        clashing = [flag(name) for name in ("scale", "mean", "std", "bgr") if getattr(self, name)]
        if self.preprocess is not None and clashing:
            raise SettingsError(f"preprocess makes the model's whole input, so drop {' and '.join(clashing)}.")
        if self.resize and self.fit not in (None, "crop"):
            raise SettingsError(f"--resize implies a crop, so it conflicts with --fit {self.fit}. Drop one of them.")


@dataclass(frozen=True, kw_only=True)
class Settings(ModelSettings):
    """What every analysis of a model on data takes."""

    labels: Any = option(
        None,
        v.source,
        "FILE",
        "A table of file and label, an array, or a labelling tool's export.",
        accepts="LabelSource",
    )
    file_column: str | None = option(None, v.text, "NAME", "The table's column that names the images, or its number.")
    label_column: str | None = option(None, v.text, "NAME", "The table's column that holds the labels, or its number.")
    label_format: str | None = one_of(None, LABEL_FORMATS, "What --labels holds, where the guess is wrong or unsure.")
    class_map: PathLike | Mapping[str, str] | None = option(
        None, v.source, "FILE", "For boxes: a table from the labels' class names to the model's."
    )
    unlabelled: bool = switch(False, "Ignore the data's own labels and folder names.")
    label_offset: int = option(0, v.integer(-(10**6), 10**6), "N", "Added to each label.")
    limit: int | None = option(
        None, v.integer(1), "N", "Use the first N inputs. In gate, repair, requantize and adapt it means --sample."
    )
    sample: int | None = option(None, v.integer(1), "N", "Use N inputs, drawn at random and spread over the classes.")
    bit_depth: int | None = option(None, v.integer(1, 32), "N", "The bits that 16-bit or float images really use.")
    strict: bool = switch(False, "Stop at an unreadable image, instead of skipping it.")
    seed: int = option(0, v.integer(0), "N", "The random seed, which fixes every random choice of a run.")
    bounds: str | None = one_of(
        None, ("paper", "mild"), "Mutation ranges. Default mild for fuzz and gate, otherwise paper."
    )
    operators: Sequence[str | Operator] | None = option(
        None,
        v.several(v.name_or_object([*OPERATORS, *GROUPS], "apply")),
        "LIST",
        f"Mutation operators ({', '.join(OPERATORS)}) or groups ({', '.join(GROUPS)}).",
    )
    ranges: Mapping[str, Sequence[float]] | None = option(
        None, v.table(operator_name, v.span), "OPERATOR=LOW,HIGH", "One operator's range.", repeatable=True
    )
    scheduler: str | None = option(None, v.text, "ADDRESS", "Send the work to this Dask scheduler.")


@dataclass(frozen=True, kw_only=True)
class PairSettings(Settings):
    """For commands that can take a second model."""

    baseline_options: Mapping[str, Any] | None = python_only(
        f"The options that differ for the baseline, like [baseline] in dfonnx.toml. Keys: {', '.join(BASELINE_KEYS)}."
    )


@dataclass(frozen=True, kw_only=True)
class KnownSettings(Settings):
    """For commands that can compare the data with known data."""

    reference: Any = option(
        None,
        v.source,
        "DATA",
        "Known data, apart from DATA, to compare with or to learn from. For drift, a saved profile will do.",
        accepts="DataSource",
    )
    reference_labels: Any = option(
        None, v.source, "FILE", "The reference's labels, where it has none of its own.", accepts="LabelSource"
    )


def override(base: Mapping[str, Any], winning: Mapping[str, Any]) -> dict[str, Any]:
    """`base` under `winning`, without what in `base` would undo or contradict the winners."""
    dropped: set[str] = set()
    if winning.get("preset"):
        dropped |= {*NORMALISATION, "fit", "resize"}
    if winning.get("resize"):
        dropped.add("fit")
    if winning.get("fit") in ("stretch", "letterbox", "letterbox-corner"):
        dropped.add("resize")
    if base.get("provider") and winning.get("provider") not in (None, base["provider"]):
        dropped.add("session_option")  # one provider's options mean nothing to another
    if winning.get("preprocess"):
        dropped |= {"scale", "mean", "std", "bgr"}
    elif any(winning.get(name) for name in NORMALISATION):
        dropped.add("preprocess")
    merged = {name: value for name, value in base.items() if name not in dropped}
    for name, value in winning.items():
        # A flag for one operator's limit must not silently lift the file's limits for the others.
        both = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = merged[name] | value if both else value
    return merged


# The shared options, as the help and the docs group them. Each class also has those of the ones before it.
TOPICS = {"Running": RunSettings, "Feeding and reading the model": ModelSettings, "Data and mutations": Settings}


@dataclass(frozen=True, kw_only=True)
class DeviceSettings(Settings):
    """How to read a folder of a device's outputs, given as the candidate."""

    outputs_layout: str | None = one_of(
        None,
        ("channels-last", "channels-first"),
        "Where a device's outputs have their channels, if not as the model's.",
    )
    outputs_type: str | None = one_of(
        None, ("float32", "float16", "uint8", "int8", "uint16", "int16", "int32"), "What a device's .bin files hold."
    )
    outputs_scale: Mapping[str, float] | None = option(
        None,
        v.table(v.text, v.number(0, strictly=True), bare="all"),
        "[OUTPUT=]X",
        "A device's integer code stands for (code - zero point) times this.",
        repeatable=True,
        accepts="float | Mapping[str, float]",
    )
    outputs_zero_point: Mapping[str, float] | None = option(
        None,
        v.table(v.text, v.number(), bare="all"),
        "[OUTPUT=]X",
        "The code that stands for 0. Default 0.",
        repeatable=True,
        accepts="float | Mapping[str, float]",
    )


def written_file(metavar: str, help: str) -> Any:
    return option(None, v.path, metavar, help, short="-o")


def saved_runs(help: str) -> Any:
    return option(None, v.paths, "RUN", help, repeatable=True, accepts="PathLike | Sequence[PathLike]")


def second_model(help: str) -> Any:
    return option(None, v.source, "MODEL", help, accepts="ModelOrFunction")


def grouping() -> Any:
    return option(None, v.text, "COLUMN", "Measure each group: by this column of the label table, or by folder.")


def training_data() -> Any:
    words = "The training data. Images that are copies of those are listed, and left out of the figures."
    return option(None, v.source, "DATA", words, accepts="DataSource")
