"""What select returns."""

from dataclasses import dataclass, field

from dfonnx.runs.result import Answer, Rate, Result


@dataclass(frozen=True)
class Selected:
    id: str
    index: int
    score: float | None  # higher is more suspect
    predicted: Answer
    predicted_name: str
    reason: str
    audit: bool
    error_probability: float | None
    label: Answer
    picture: str | None


@dataclass(frozen=True)
class Evaluation:
    """Of the ranked picks alone, without the audit's."""

    fault_detection_rate: float
    fault_types: int
    apfd: float | None
    faults: int
    pool_error_rate: float
    # For an image, such as its missed and false boxes. Where it can have only one, these equal the two rates.
    mistakes: float | None = None
    pool_mistakes: float | None = None


@dataclass(frozen=True)
class Suspect:
    """A label that the model contradicts."""

    id: str
    index: int
    score: float  # higher is likelier to be wrong
    label_name: str
    predicted_name: str
    reason: str
    picture: str | None = None


@dataclass(kw_only=True)
class SelectResult(Result):
    main_table = "selected"

    method: str
    selected: list[Selected]
    evaluation: Evaluation | None
    pool_accuracy: Rate | None  # from the audit's random inputs alone
    safe_operators: list[str]
    ranked_accuracy: Rate | None = None  # on an earlier round's ranked picks, if the labels are that round's
    suspects: list[Suspect] = field(default_factory=list)  # the labels that are likeliest to be wrong, worst first
