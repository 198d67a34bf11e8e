"""A public function's arguments, from its command's declarations."""

import dataclasses
import inspect
import json
import re
from dataclasses import dataclass
from typing import Any

from dfonnx.settings.commands import Command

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
# Options that take an object in place of a name, which only Python can give.
PROTOCOLS = ("Operator", "Selector")


@dataclass(frozen=True)
class Argument:
    name: str
    annotation: str
    help: str
    default: str | None = None  # as source code


def positional(command: Command) -> list[Argument]:
    known = {
        "data": Argument("data", "DataSource", DATA),
        "run": Argument("run", "PathLike", "The folder of a saved fuzz run."),
    }
    for name, role in MODELS.items():
        if command.needs_graph:
            known[name] = Argument(name, "ModelSource", f"{role}: {GRAPH}")
        else:
            known[name] = Argument(name, "ModelOrFunction", f"{role}: {GRAPH} {FUNCTION}")
    return [known[name] for name in command.arguments]


def keywords(command: Command) -> list[Argument]:
    """The command's own options come first, and those that every command has come last."""
    fields = {field.name: field for field in dataclasses.fields(command.settings)}
    ordered = {}
    for kind in command.settings.__mro__:
        ordered |= {name: fields[name] for name in inspect.get_annotations(kind) if name in fields}
    return [_keyword(field) for field in ordered.values()]


def _keyword(field: dataclasses.Field[Any]) -> Argument:
    if "help" not in field.metadata:
        raise ValueError(f"The setting '{field.name}' has no help. Declare it with option() or python_only().")
    accepts = field.metadata.get("accepts")
    annotation = str(field.type)
    if accepts:
        annotation = f"{accepts} | None" if field.default is None else accepts
    if annotation == "Any":
        raise ValueError(f"The setting '{field.name}' has no type. Say what Python may give it, with accepts=.")
    default = json.dumps(field.default) if isinstance(field.default, str) else repr(field.default)
    return Argument(field.name, annotation, _help(field, annotation, default), default)


def _help(field: dataclasses.Field[Any], annotation: str, default: str) -> str:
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
        words += f" Default {default}."
    return words
