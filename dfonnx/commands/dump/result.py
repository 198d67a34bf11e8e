"""What dump returns."""

from dataclasses import dataclass

from dfonnx.runs.result import Result


@dataclass(frozen=True)
class DumpedImage:
    id: str
    name: str  # of its input file and its output file, without the suffix


@dataclass(frozen=True)
class DumpedOutput:
    name: str
    shape: list[int]
    dtype: str


@dataclass(kw_only=True)
class DumpResult(Result):
    main_table = "images"

    written: str
    images: list[DumpedImage]
    outputs: list[DumpedOutput]
    other_inputs: list[str]  # the same for every image
