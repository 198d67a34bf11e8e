"""What drift returns."""

from dataclasses import dataclass, field

from dfonnx.runs.result import Result


@dataclass(frozen=True)
class EstimatedAccuracy:
    value: float
    low: float
    high: float
    audited: int  # the random labels behind it. With any, the range is a 95% interval; with none, it is from experience


@dataclass(frozen=True)
class ShiftedMap:
    layer: str
    layer_index: int
    channel: int
    shift: float  # of its spatial mean, in standard deviations of the reference's images


@dataclass(frozen=True)
class ShiftedLayer:
    name: str
    index: int
    shift: float  # the root mean square of its maps'
    moved: int  # its maps whose shift is beyond chance
    maps: int


@dataclass(frozen=True)
class Resemblance:
    operator: str
    severity: int  # from 1 to 5
    description: str
    similarity: float  # the cosine between its move of the maps and the data's


@dataclass(frozen=True)
class NewGroup:
    """A minority of the images, of a kind that the reference hardly has."""

    ids: list[str]
    share: float
    description: str
    resembles: list[Resemblance]
    picture: str | None


@dataclass(frozen=True)
class MovedInput:
    id: str
    index: int
    distance: float  # from the reference's centre, where the reference's median image has 1
    picture: str | None


@dataclass(frozen=True)
class ClassShare:
    name: str
    reference: float
    data: float


@dataclass(frozen=True)
class KnownData:
    name: str
    images: int  # those that the test compared
    accuracy: float | None
    is_profile: bool


@dataclass(kw_only=True)
class DriftResult(Result):
    main_table = "maps"

    reference: KnownData
    drifted: bool  # the images changed, at p under 0.01, or some of them did
    p_value: float
    class_mix_changed: bool
    class_mix: list[ClassShare]  # as the model sees it, the largest change first
    layers: list[ShiftedLayer]
    maps: list[ShiftedMap]  # the largest shift first
    resembles: list[Resemblance]  # most alike first
    moved_inputs: list[MovedInput]
    estimated_accuracy: EstimatedAccuracy | None
    adapt_helps: bool
    profile: str | None  # the file that --save-profile wrote
    groups: list[NewGroup] = field(default_factory=list)  # the largest first
    outliers: list[str] = field(default_factory=list)  # like nothing in the reference, the furthest first
