from dataclasses import dataclass

from dfonnx.runs.result import Result


@dataclass(kw_only=True)
class CensusResult(Result):
    commonest: list[int]
