"""Opening ONNX Runtime sessions, and turning its errors into ours."""

import contextlib
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnxruntime as ort

from dfonnx.errors import DfonnxError, ModelError, PlatformError, SettingsError, is_users, suggest

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
LEVEL = "graph_optimization_level"
LEVELS = {
    "disable": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
STREAM = "user_compute_stream"
CUDA_DEFAULTS = {
    "use_tf32": "0",  # TF32 would move results by about 1e-3
    "arena_extend_strategy": "kSameAsRequested",  # each session has an arena, and by default it grows by doubling
    "cudnn_conv_algo_search": "HEURISTIC",  # some releases search again whenever the batch size changes
}
Session = Any
_SILENT = 4
# How the allocators of ONNX Runtime, CUDA, cuDNN and cuBLAS say it, and how those libraries report other failures.
_NO_MEMORY = re.compile("allocate memory|bad.alloc|out.of.memory|available memory of|alloc(ation)?_failed", re.I)
_GPU_FAILURE = re.compile(r"CU(DA|DNN|DNN_FE|BLAS) (failure|error)")
_UNKNOWN_OPTION = re.compile('Unknown provider option: "(.*?)"')


class OutOfMemory(PlatformError):
    """A smaller batch may fit."""


@dataclass(frozen=True)
class Provider:
    """An execution provider, and --session-option: keys with a dot are the session's, and the others its own."""

    name: str = CPU
    options: Mapping[str, str] = field(default_factory=dict)
    keeps_memory: bool = True

    @property
    def own_options(self) -> dict[str, str]:
        defaults = CUDA_DEFAULTS if self.name == CUDA else {}
        return defaults | {key: value for key, value in self.options.items() if "." not in key and key != LEVEL}


def open_session(
    model: bytes,
    folder: str | None = None,
    provider: Provider = Provider(),
    *,
    optimise: bool = True,
    save_to: str = "",
    profile_to: str = "",
) -> Session:
    """A session for one thread at a time per run: the pipeline gives each core its own batches instead."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = provider.keeps_memory and optimise
    options.log_severity_level = _SILENT
    options.optimized_model_filepath = save_to
    options.enable_profiling, options.profile_file_prefix = bool(profile_to), profile_to
    options.graph_optimization_level = LEVELS[provider.options.get(LEVEL, "all") if optimise else "disable"]
    entries = {"session.intra_op.allow_spinning": "0"}
    if provider.name == CUDA:
        options.enable_mem_pattern = False  # it would allocate again at each size's second run, and keep both
        entries["session.record_ep_graph_assignment_info"] = "1"
    if folder:
        entries["session.model_external_initializers_file_folder_path"] = folder
    for key, value in (entries | {key: value for key, value in provider.options.items() if "." in key}).items():
        options.add_session_config_entry(key, value)
    if provider.name == CPU:
        return ort.InferenceSession(model, options, providers=[CPU], enable_fallback=False)
    chosen = [(provider.name, provider.own_options), CPU]
    ort.set_default_logger_severity(_SILENT)
    with contextlib.redirect_stdout(io.StringIO()) as said:  # it prints its failures, and stdout may be JSON
        try:
            session = ort.InferenceSession(model, options, providers=chosen, enable_fallback=False)
        except RuntimeError as error:
            unknown = _UNKNOWN_OPTION.search(str(error))
            if not unknown or unknown[1] not in provider.options:
                raise
            # Only a session can list a provider's options.
            known = open_session(model, folder, Provider(provider.name)).get_provider_options()[provider.name]
            raise SettingsError(
                f"--session-option {unknown[1]}: {provider.name} has no such option. {suggest(unknown[1], known)}"
            ) from error
    if provider.name not in session.get_providers():
        cause = next((line for line in said.getvalue().splitlines() if line.startswith("EP Error")), "")
        raise PlatformError(
            f"ONNX Runtime lists {provider.name}, but could not load it. Check its options, and install the "
            f"libraries that it needs. For CUDA, dfonnx doctor says what is missing. {cause}".rstrip()
        )
    return session


def stopped_at(error: ModelError) -> str | None:
    """The node at which ONNX Runtime stopped, if it says."""
    named = re.search(r"Name:'([^']+)'", str(error.__cause__))
    return named[1] if named else None


def lacks_memory(cause: BaseException) -> bool:
    if isinstance(cause, DfonnxError):
        return isinstance(cause, OutOfMemory)
    return isinstance(cause, MemoryError) or bool(_NO_MEMORY.search(str(cause)))


@contextlib.contextmanager
def running(name: str, remedy: str | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as cause:  # ONNX Runtime's errors share no base class
        if isinstance(cause, DfonnxError) or is_users(cause):
            raise
        reason = " ".join(str(cause).split())[-600:].rstrip(".") or type(cause).__name__
        if lacks_memory(cause):
            raise OutOfMemory(f"{name} ran out of memory: {reason}. Lower --batch-size.") from cause
        if _GPU_FAILURE.search(str(cause)):
            raise PlatformError(
                f"The GPU failed to run {name}: {reason}. Run dfonnx doctor, or use --device cpu."
            ) from cause
        remedy = remedy or "Check that it runs in plain ONNX Runtime, or export it again."
        raise ModelError(f"ONNX Runtime cannot run {name}: {reason}. {remedy}") from cause
