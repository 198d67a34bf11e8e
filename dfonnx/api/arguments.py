"""A public function's signature and docstring, from its command's options."""

import dataclasses
import inspect
import json
import re
import textwrap
import typing
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from dfonnx.api import sources
from dfonnx.commands.table import COMMANDS, settings_of
from dfonnx.errors import DataError, ModelError, PlatformError, SettingsError
from dfonnx.options.declaring import arguments_of
from dfonnx.options.shared import RunSettings
from dfonnx.runs.result import Result

MODELS = {
    "model": "The model",
    "baseline": "The model to compare with",
    "candidate": "The model under test",
}
GRAPH = "an ONNX file's path, its bytes or an `onnx.ModelProto`."
FUNCTION = (
    "It may also be a function from the input batch to the outputs, given `size` and `channels`. "
    "A function has no feature maps."
)
DATA = (
    "The images: a path, an array, a pair of images and labels, a list of paths, or a `dfonnx.Dataset`, "
    "such as a PyTorch or Hugging Face data set."
)
ERRORS = (SettingsError, ModelError, DataError, PlatformError)
# Options that take an object in place of a name, which only Python can give.
PROTOCOLS = ("Operator", "Selector")


@dataclass(frozen=True)
class Argument:
    name: str
    annotation: str
    help: str
    default: Any = inspect.Parameter.empty


def signature(command: str, result: type[Result]) -> inspect.Signature:
    kind, parameter = settings_of(command), inspect.Parameter
    groups = {parameter.POSITIONAL_OR_KEYWORD: positional(kind), parameter.KEYWORD_ONLY: keywords(kind)}
    parameters = [
        parameter(each.name, passed, default=each.default, annotation=each.annotation)
        for passed, arguments in groups.items()
        for each in arguments
    ]
    return inspect.Signature(parameters, return_annotation=result.__name__)


def hints(signature: inspect.Signature) -> dict[str, Any]:
    written = SimpleNamespace(__annotations__={name: each.annotation for name, each in signature.parameters.items()})
    return typing.get_type_hints(written, vars(sources))


def docstring(command: str, result: type[Result]) -> str:
    kind, common = settings_of(command), {field.name for field in dataclasses.fields(Result)}
    own = ", ".join(f"`{field.name}`" for field in dataclasses.fields(result) if field.name not in common)
    raises = [f"{error.__name__}: {error.__doc__}" for error in ERRORS]
    if "resume" in arguments_of(kind):
        raises.append("Interrupted: Ctrl-C stopped the search. Its `result` holds what had been found.")
    sections = {
        "Args": [f"{each.name}: {each.help}" for each in (*positional(kind), *keywords(kind))],
        "Returns": [f"The `{result.__name__}`, which adds {own} to the fields of every `Result`."],
        "Raises": raises,
    }
    lines = [COMMANDS[command].question]
    for title, entries in sections.items():
        wrapper = textwrap.TextWrapper(108, " " * 4, " " * (4 if title == "Returns" else 8), break_on_hyphens=False)
        lines += ["", f"{title}:", *map(wrapper.fill, entries)]
    return "\n".join(lines)


def positional(kind: type[RunSettings]) -> list[Argument]:
    known = {
        "data": Argument("data", "DataSource", DATA),
        "run": Argument("run", "PathLike", "The folder of a saved fuzz run."),
    }
    for name, role in MODELS.items():
        if kind.needs_graph:
            known[name] = Argument(name, "ModelSource", f"{role}: {GRAPH}")
        else:
            known[name] = Argument(name, "ModelOrFunction", f"{role}: {GRAPH} {FUNCTION}")
    return [known[name] for name in kind.arguments]


def keywords(kind: type[RunSettings]) -> list[Argument]:
    """The command's own options come first, and those that every command has come last."""
    fields = arguments_of(kind)
    ordered: dict[str, dataclasses.Field[Any]] = {}
    for base in kind.__mro__:
        ordered |= {name: fields[name] for name in inspect.get_annotations(base) if name in fields}
    return [_keyword(field) for field in ordered.values()]


def _keyword(field: dataclasses.Field[Any]) -> Argument:
    accepts = field.metadata.get("accepts")
    annotation = field.type if isinstance(field.type, str) else inspect.formatannotation(field.type)
    if accepts:
        annotation = f"{accepts} | None" if field.default is None else accepts
    return Argument(field.name, annotation, _help(field, annotation), field.default)


def _help(field: dataclasses.Field[Any], annotation: str) -> str:
    words = re.sub(r"--(\w[\w-]*)", lambda flag: f"`{flag[1].replace('-', '_')}`", field.metadata["help"])
    words = re.sub(r"\b(DATA|MODEL)\b", lambda argument: f"`{argument[1].lower()}`", words)
    option = field.metadata.get("option")
    if option and re.fullmatch(r"[a-z]+(\|[a-z]+)*", option.metavar):
        words += f" One of: {option.metavar.replace('|', ', ')}."
    elif option and "Mapping" in annotation and "=" in option.metavar:
        key, value = re.sub(r"[\[\]]", "", option.metavar).lower().split("=")
        words += f" A dictionary by {key}" + (f", of ({value.replace(',', ', ')})" if "," in value else "")
        words += ", or one number for all." if option.metavar.startswith("[") else "."
    for protocol in PROTOCOLS:
        if protocol in annotation:
            words += f" Your own `dfonnx.{protocol}` may stand in place of a name."
    if field.default:
        words += f" Default {json.dumps(field.default) if isinstance(field.default, str) else field.default}."
    return words
