"""Which execution provider runs a model, and whether it really does."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnxruntime as ort

from dfonnx.errors import ModelError, PlatformError, SettingsError, some, suggest
from dfonnx.graph.operators import is_convolution
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime import devices
from dfonnx.runtime.runners import session_keys
from dfonnx.runtime.runners.sessions import CPU, CUDA, LEVEL, LEVELS, STREAM, Provider, Session, open_session, running

_SUFFIX = "ExecutionProvider"


@dataclass(frozen=True)
class Placement:
    """Where the user wants a model to run. What that comes to is decided in the process that runs it."""

    wanted: str = "cpu"  # --device
    provider: str | None = None  # --provider, as ONNX Runtime spells it
    options: Mapping[str, str] = field(default_factory=dict)
    allows_tf32: bool = False
    keeps_memory: bool = True  # between runs, which saves time unless the tensors are huge

    @classmethod
    def of(cls, settings: ModelSettings) -> Placement:
        provider = _spelt(settings.provider) if settings.provider else None
        if provider and settings.device not in ("auto", short_name(provider)):
            raise SettingsError(f"--device {settings.device} conflicts with --provider {settings.provider}. Drop one.")
        options = dict(settings.session_option or {})
        if options.get(LEVEL, "all") not in LEVELS:
            raise SettingsError(f"--session-option {LEVEL}: {suggest(options[LEVEL], LEVELS)}")
        for key in options:
            session_keys.check(key, has_provider=provider not in (None, CPU))
        if provider == CUDA:
            _check_cuda_options(options)
        if provider in (CPU, CUDA):
            return cls(short_name(provider), None, options)
        return cls(settings.device, provider, options)

    def on_cpu(self) -> Placement:
        options = {key: value for key, value in self.options.items() if "." in key or key == LEVEL}
        return Placement(options=options, keeps_memory=self.keeps_memory)

    def for_quantized(self) -> Placement:
        """CUDA would compute it in float, and so give other answers than the file does where it is deployed."""
        return replace(self, wanted="cpu") if self.wanted == "auto" and not self.provider else self

    def for_half(self) -> Placement:
        """Without TF32, ONNX Runtime denies every convolution the tensor cores, also one in float16."""
        return replace(self, allows_tf32=True)

    @property
    def is_local_cpu(self) -> bool:
        return not self.provider and self.device() == "cpu"

    @property
    def gpu(self) -> int | None:
        """The number of the CUDA device that it would use, on a machine that has one."""
        return None if self.provider or self.wanted == "cpu" else int(self.options.get("device_id", 0))

    def device(self) -> str:
        return short_name(self.provider) if self.provider else devices.choose_device(self.wanted, self.gpu or 0)

    def provider_choice(self) -> Provider:
        if self.provider and self.provider not in (available := ort.get_available_providers()):
            raise PlatformError(
                f"--provider: this ONNX Runtime has no {self.provider}, only {some(available, 9)}. "
                "Install a build that has it, in an environment of its own: the builds overwrite each other."
            )
        name = self.provider or (CUDA if self.device() == "cuda" else CPU)
        options = {"use_tf32": "1", **self.options} if self.allows_tf32 and name == CUDA else self.options
        return Provider(name, options, self.keeps_memory)


@dataclass(frozen=True)
class Fallback:
    """What a provider left to the CPU."""

    words: str
    complete: bool  # it runs no node at all


@dataclass(frozen=True)
class Place:
    """Where a model's convolutions really run, and what a result should say about that."""

    devices: tuple[str, ...]
    notes: tuple[str, ...] = ()


def cuda_place(name: str, session: Session) -> Place:
    """By all its nodes, if it has no convolution. A cluster's workers may each answer differently."""
    nodes = [
        (short_name(part.ep_name), node.op_type)
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]
    convolutions = [(device, op) for device, op in nodes if is_convolution(op)]
    used = {device for device, _ in convolutions} or {"cuda" if "cuda" in dict(nodes) else "cpu"}
    notes = []
    if left := sorted({op for device, op in convolutions if device != "cuda"}):
        notes.append(f"CUDA does not take the {some(left)} nodes of {name}, so those convolutions ran on the CPU.")
    if problem := devices.kernel_problem():
        notes.append(
            "Inference ran on CUDA, but without numba-cuda mutation and statistics ran on the CPU, and every "
            f"feature map was copied back to it: {problem}"
        )
    return Place(tuple(sorted(used)), tuple(notes))


def short_name(provider: str) -> str:
    return provider.removesuffix(_SUFFIX).lower()


def find_fallback(
    name: str, model: bytes, folder: str | None, placement: Placement, inputs: Mapping[str, np.ndarray]
) -> Fallback | None:
    """ONNX Runtime gives the CPU whatever a provider does not take, in silence. Only a profile of a run shows it."""
    provider = placement.provider_choice()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with running(f"{name} on {provider.name}", "Install the libraries that it needs, and check its options."):
                session = open_session(model, folder, provider, profile_to=str(Path(scratch, "profile")))
                session.run(None, inputs)
        except ModelError as cause:  # the model has run on the CPU already
            raise PlatformError(str(cause)) from cause
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = [event["args"] for event in events if "provider" in event.get("args", {})]
    left = sum(node["provider"] == CPU and is_convolution(node.get("op_name", "")) for node in nodes)
    if all(node["provider"] == CPU for node in nodes):
        return Fallback(f"{provider.name} runs no node of {name}, and leaves all the convolutions to the CPU", True)
    return Fallback(f"{provider.name} leaves {left} convolutions of {name} to the CPU", False) if left else None


def _check_cuda_options(options: Mapping[str, str]) -> None:
    if not str(options.get("device_id", 0)).isdecimal():
        raise SettingsError(f"--session-option device_id={options['device_id']}: give a GPU's number, such as 0.")
    for key in (STREAM, "enable_cuda_graph"):
        if str(options.get(key, 0)).lower() not in ("0", "false"):
            raise SettingsError(
                f"--session-option {key}: dfonnx runs the model on a stream of its own, with buffers that change "
                "from batch to batch. Drop it."
            )


def _spelt(name: str) -> str:
    known = {short_name(each): each for each in (*ort.get_all_providers(), *ort.get_available_providers())}
    wanted = name.replace(" ", "").lower().removesuffix(_SUFFIX.lower())
    if wanted not in known:
        raise SettingsError(f"--provider: '{name}' is unknown. {suggest(wanted, known)}")
    return str(known[wanted])
