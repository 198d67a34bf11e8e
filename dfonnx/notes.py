"""What a run has to tell the user beside its figures."""

from dataclasses import dataclass
from enum import Enum, auto


class Weight(Enum):
    WARNING = auto()  # it is listed beside the result
    CAVEAT = auto()  # it narrows a verdict, whose own sentence must say it
    FAULT = auto()  # it fails a gate


@dataclass(frozen=True)
class Note:
    """Code decides by its kind and its weight, and never by its words."""

    kind: str
    words: str  # a clause, which a verdict's sentence can hold
    remedy: str = ""  # whole sentences: what follows from it, and what to do
    weight: Weight = Weight.WARNING
    node: str = ""  # where in the graph
    value: float = 1  # what was measured, where a fault is a number past a limit
    limit: float = 0
    model: str = "candidate"  # or baseline

    @property
    def fails(self) -> bool:
        return self.weight is Weight.FAULT

    def __str__(self) -> str:
        return f"{self.words[0].upper()}{self.words[1:]}. {self.remedy}".strip()


def fault(kind: str, value: float, limit: float, words: str, remedy: str) -> Note:
    """Something that makes a model's figures meaningless, whichever check reads them."""
    return Note(kind, words, remedy, Weight.FAULT, value=value, limit=limit)


def finding(kind: str, node: str, words: str, remedy: str, *, fails: bool = False) -> Note:
    """A fault of the export itself."""
    return Note(kind, words, remedy, Weight.FAULT if fails else Weight.WARNING, node)
