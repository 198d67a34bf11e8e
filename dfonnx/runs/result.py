"""The fields that every result has."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dfonnx.notes import Note
from dfonnx.runs import tables
from dfonnx.runs.mistakes import Confusion, Mistake
from dfonnx.version import FORMAT, VERSION

# A class, the positive classes, a regression's values, an object such as boxes or masks, or none.
if TYPE_CHECKING:
    Answer = int | list[int] | list[float] | dict[str, Any] | None
else:
    # msgspec allows one kind of list in a union. This one reads each number back as the type that was written.
    Answer = int | list[int | float] | dict[str, Any] | None


@dataclass(frozen=True)
class ModelFile:
    path: str | None
    sha256: str


@dataclass(frozen=True)
class Skipped:
    id: str
    reason: str


@dataclass(frozen=True)
class Data:
    count: int  # the inputs that were read
    skipped: list[Skipped]
    path: str | None = None
    labelled: int = 0


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    layout: str
    shape: list[int]  # of one batch of one
    batch: int | None  # the only batch size at which the model is run, if there is one


@dataclass(frozen=True)
class Runtime:
    """Quantized results vary with all of these."""

    onnxruntime: str
    optimisation: str
    processor: str


@dataclass(frozen=True)
class Rate:
    """A share with its 95% interval."""

    value: float
    low: float
    high: float
    count: int


@dataclass(frozen=True)
class Finding:
    """A fault of the export itself."""

    kind: str
    node: str
    message: str  # what goes wrong in deployment, and the remedy
    fails: bool = False  # it fails a gate, unless --allow names its kind
    model: str = "candidate"  # or baseline

    @classmethod
    def of(cls, note: Note) -> Finding:
        return cls(note.kind, note.node, str(note), note.fails, note.model)


@dataclass(frozen=True)
class NextStep:
    why: str
    command: list[str] | None = None  # the arguments, from "dfonnx" on

    def __str__(self) -> str:
        return f"{self.why}, run: {shlex.join(self.command)}" if self.command else self.why


@dataclass(frozen=True)
class MapPatches:
    """The patches that excite one map most, and the images that they are from."""

    layer_index: int
    channel: int
    ids: list[str]
    picture: str


@dataclass(kw_only=True)
class Result:
    """What every command returns. `rows()` gives its tables to pandas, and `to_dict()` is its result.json."""

    # The field that `rows()` gives by default. It has no annotation, so that it is not itself a field.
    main_table = ""

    format: int = FORMAT
    command: str
    version: str = VERSION
    model: ModelFile
    data: Data
    settings: dict[str, Any]
    task: str
    input: Input
    class_names: list[str]
    clean_accuracy: float | None
    device: str
    runtime: Runtime
    seconds: float
    forward_passes: int
    partial: bool = False
    # With box or mask labels: ap and ap50, or miou. A gate or a comparison has every measure that it took.
    metrics: dict[str, float] | None = None
    preprocessing_source: str | None = None  # given, model, verified or irrelevant
    search_passes: int = 0  # the forward passes that it took to find the preprocessing
    next_steps: list[NextStep] = field(default_factory=list)
    # In a saved run with labels or a baseline: the wrong or changed images, worst first, and how many there are in all.
    mistakes: list[Mistake] = field(default_factory=list)
    mistake_count: int = 0
    confusion: list[Confusion] = field(default_factory=list)  # where an image has one class
    patches: list[MapPatches] = field(default_factory=list)  # of the maps that the report names
    files: list[str] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)  # of files that the user may edit, so that none is lost
    warnings: list[str]
    # The run's other files by their paths in the run folder, such as each failure's PNG. They are not in the JSON.
    attachments: dict[str, bytes] = field(default_factory=dict, repr=False, metadata={"stored": False})
    folder: Path | None = field(default=None, compare=False, metadata={"stored": False})  # where it is saved

    # The `Page` that words it. Whoever returns a result to the user sets it, because report/ imports this module.
    page: Any = field(default=None, compare=False, metadata={"stored": False})

    def __init_subclass__(cls) -> None:
        # @dataclass writes a repr of every field for each class that has none of its own.
        if "__repr__" not in vars(cls):
            cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return str(self.page.text(self)) if self.page else object.__repr__(self)

    def _repr_html_(self) -> str:
        return str(self.page.html(self))

    @property
    def failed(self) -> bool:
        """Whether the command line exits with 1."""
        return False

    def rows(self, table: str | None = None) -> list[dict[str, Any]]:
        """One of the result's tables as flat dicts of plain values, which `pandas.DataFrame` takes.

        A nested field becomes columns such as `accuracy.baseline`, and a short list of floats becomes columns such as
        `interval.0`. A list of names or indices is joined by semicolons. A number that is not finite becomes None.

        Args:
            table: The field to give, such as "operators" or "data.skipped". By default, the result's main table.

        Raises:
            SettingsError: The result has no such table. The message lists those that it has.
        """
        return tables.flatten(plain(tables.find(self, table or self.main_table)))

    def to_dict(self) -> dict[str, Any]:
        """What result.json holds."""
        return dict(plain(self))

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"


def stored_fields(kind: Any) -> list[dataclasses.Field[Any]]:
    return [entry for entry in dataclasses.fields(kind) if entry.metadata.get("stored", True)]


def key_of(name: str) -> str:
    """A field's name in result.json. `class_` is "class" there."""
    return name.removesuffix("_")


def plain(value: Any) -> Any:
    """Strict JSON: a number that is not finite becomes null."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if dataclasses.is_dataclass(value):
        return {key_of(entry.name): plain(getattr(value, entry.name)) for entry in stored_fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else plain(value.tolist())


@dataclass(frozen=True)
class OutputNoise:
    name: str
    field: str  # the one that differs most
    noise_ratio: float | None  # integers have none


def inner(*commands: str) -> Any:
    """A field that lists runs of these commands. Each is saved in the folder named for its command."""
    return field(default_factory=list, repr=False, metadata={"stored": False, "inner": commands})


def inner_fields(result: Result) -> list[str]:
    return [entry.name for entry in dataclasses.fields(result) if entry.metadata.get("inner")]


def parts_of(result: Result) -> list[Result]:
    """The runs within a run."""
    return [part for name in inner_fields(result) for part in getattr(result, name)]
