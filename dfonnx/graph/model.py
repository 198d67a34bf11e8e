"""Loading a model, with its external weights left on disk."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from dfonnx.errors import ModelError
from dfonnx.graph import external
from dfonnx.graph.hugging_face import CONFIG, PREPROCESSOR, Config, config_beside, model_file

ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto

MAX_FILE_BYTES = 2**31
MAX_NESTING = 24
MAX_NODES = 1_000_000
_EXPORT = "Export the model to ONNX again, and give that file."


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto
    sha256: str
    path: Path | None = None
    weight_files: tuple[Path, ...] = ()
    config: Config | None = None  # Hugging Face's config.json beside it
    preprocessor: Config | None = None  # and its preprocessor_config.json

    @property
    def name(self) -> str:
        return str(self.path or "the model")

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.proto.metadata_props}

    @property
    def size(self) -> int:
        """In bytes, with any external weights."""
        return sum(file.stat().st_size for file in self.own_files) or self.proto.ByteSize()

    @property
    def own_files(self) -> tuple[Path, ...]:
        return (self.path, *self.weight_files) if self.path else ()

    @property
    def files(self) -> tuple[Path, ...]:
        """All that is read for it."""
        return (*self.own_files, *(each.path for each in (self.config, self.preprocessor) if each))

    @property
    def folder(self) -> str | None:
        """The folder from which `proto` names its external weights, if there are any."""
        return str(external.real_folder(self.weight_files)) if self.weight_files else None


def load_model(source: ModelSource) -> Model:
    path = model_file(Path(source)) if isinstance(source, str | os.PathLike) else None
    name = str(path or "The model")
    if path:
        content = _read(path)
    elif isinstance(source, onnx.ModelProto):
        content = source.SerializeToString()
    elif isinstance(source, bytes):
        content = source
    else:
        raise ModelError(f"A model is a path, bytes or an onnx.ModelProto, not a {type(source).__name__}.")
    proto = _parse(content, name)
    _check_size(proto, name)
    outside = external_tensors(proto)
    weight_files = external.find_files(outside, path)
    if path and weight_files:
        external.settle(outside, path, external.real_folder(weight_files))
    digest = hashlib.sha256(content)
    for file in weight_files:
        with file.open("rb") as stream:
            while block := stream.read(1 << 22):
                digest.update(block)
    config, preprocessor = (config_beside(path, name) if path else None for name in (CONFIG, PREPROCESSOR))
    return Model(proto, digest.hexdigest(), path, weight_files, config, preprocessor)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]


def all_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)


def operator_names(proto: onnx.ModelProto) -> set[str]:
    return {node.op_type for body in (proto.graph, *proto.functions) for node in all_nodes(body)}


def all_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every stored tensor, in initializers and in Constant nodes, at any depth."""
    yield from proto.graph.initializer
    for body in (proto.graph, *proto.functions):
        for node in all_nodes(body):
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            for inner in subgraphs(node):
                yield from inner.initializer


def external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in all_tensors(proto) if tensor.data_location == tensor.EXTERNAL]


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size >= MAX_FILE_BYTES:
            raise ModelError(f"{path} is over ONNX's limit of 2 GiB for one file. Export it with external weights.")
        return path.read_bytes()
    except FileNotFoundError:
        raise ModelError(f"The model {path} does not exist. Check the path.") from None
    except OSError as cause:
        raise ModelError(f"{path} cannot be read: {cause.strerror}. Check its permissions.") from cause


def _parse(content: bytes, name: str) -> onnx.ModelProto:
    if not content:
        raise ModelError(f"{name} is empty. {_EXPORT}")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{name} is a Git LFS pointer, not the model itself. Fetch it with git lfs pull.")
    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError:
        # Every ONNX file starts with its IR version, which is field 1.
        cause = "a truncated or damaged ONNX file, or nested too deeply" if content[0] == 8 else "not an ONNX model"
        raise ModelError(f"{name} is {cause}. {_EXPORT}") from None
    if not (proto.graph.node and proto.graph.output and proto.opset_import):
        raise ModelError(f"{name} is truncated or not an ONNX model: it holds no complete graph. {_EXPORT}")
    return proto


def _check_size(proto: onnx.ModelProto, name: str) -> None:
    """Refuse what would be too deep or too large once its functions are inlined."""
    functions = {(function.domain, function.name): function for function in proto.functions}
    sizes: dict[tuple[str, str], int] = {}

    def size(body: onnx.GraphProto | onnx.FunctionProto, depth: int) -> int:
        if depth > MAX_NESTING:
            raise ModelError(f"{name} nests subgraphs or functions over {MAX_NESTING} deep. Export a flatter graph.")
        total = len(body.node)
        for node in body.node:
            key = (node.domain, node.op_type)
            if key in functions and key not in sizes:
                sizes[key] = size(functions[key], depth + 1)
            total += sizes.get(key, 0) + sum(size(inner, depth + 1) for inner in subgraphs(node))
        return total

    if size(proto.graph, 0) > MAX_NODES:
        raise ModelError(f"{name} expands to over the limit of {MAX_NODES:,} nodes. Export a smaller graph.")
