"""What replay returns."""

from dataclasses import dataclass

from dfonnx.runs.result import Answer, Result


@dataclass(frozen=True)
class Replayed:
    id: str
    expected: Answer
    predicted: Answer
    failing: bool
    description: str
    picture: str | None


@dataclass(kw_only=True)
class ReplayResult(Result):
    main_table = "replayed"

    total: int
    still_failing: int
    replayed: list[Replayed]

    @property
    def failed(self) -> bool:
        return self.still_failing > 0
