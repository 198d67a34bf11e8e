"""What slices returns."""

from dataclasses import dataclass, field

from dfonnx.runs.result import ModelFile, Result


@dataclass(frozen=True)
class SliceMap:
    layer_index: int
    channel: int
    shift: float  # of its spatial mean on the slice, in standard deviations of the other images


@dataclass(frozen=True)
class WeakSlice:
    ids: list[str]  # the most typical first
    value: float  # the mean of its images' measure
    rest: float  # the same for all other images
    layer_index: int  # where it was found
    maps: list[SliceMap]
    description: str
    expected: float  # what its classes would lead one to expect
    confirmed: float  # the value on the half of its images that played no part in finding it
    baseline: float | None  # the baseline's value
    picture: str | None


@dataclass(frozen=True)
class Shortcut:
    id: str
    box: list[float]  # left, top, right and bottom, in the pixels of that image
    class_: int
    rate: float  # the share of other classes' images that take the class when the patch is pasted on them
    lost: float  # the share of the class's own images that lose it when the patch is covered
    maps: list[SliceMap]
    description: str
    pictures: list[str]  # the image with the box, the same covered, and another image before and after pasting


@dataclass(frozen=True)
class Group:
    name: str
    count: int
    value: float | None  # of the task's leading measure
    interval: list[float] | None
    baseline: float | None


@dataclass(frozen=True)
class Change:
    """What a model won and lost against its baseline, in one class or group."""

    kind: str  # class or group
    name: str
    count: int
    won: int
    lost: int
    baseline: float
    candidate: float


@dataclass(frozen=True)
class OperatingPoint:
    wanted: float  # the recall
    threshold: float  # the least probability that counts as the class
    recall: float
    recall_interval: list[float]
    precision: float
    specificity: float


@dataclass(frozen=True)
class Curves:
    """How the probability of one class ranks the images."""

    class_: int
    positives: int
    auroc: float
    average_precision: float
    ece: float
    roc: list[list[float]]  # the false positive rate and the recall
    precision_recall: list[list[float]]  # the recall and the precision
    calibration: list[list[float]]  # the mean probability, the share that has the class, and the number of images
    points: list[OperatingPoint]


@dataclass(kw_only=True)
class Weaknesses:
    """What a gate reports too."""

    slices: list[WeakSlice] = field(default_factory=list)  # the one that explains most mistakes first
    slice_measure: str = ""  # what is measured on each image
    groups: list[Group] = field(default_factory=list)  # the worst first
    changes: list[Change] = field(default_factory=list)  # the largest loss first
    leaked: list[str] = field(default_factory=list)
    operating_points: list[Curves] = field(default_factory=list)


@dataclass(kw_only=True)
class SlicesResult(Result, Weaknesses):
    main_table = "slices"

    shortcuts: list[Shortcut]
    baseline: ModelFile | None
    unsearched: list[str]  # sentences on what could not be looked for
