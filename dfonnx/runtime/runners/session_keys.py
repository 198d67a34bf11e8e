"""The keys of --session-option. ONNX Runtime takes any session entry, and ignores one that it does not know."""

import difflib
import mmap
from pathlib import Path

import onnxruntime as ort

from dfonnx.errors import SettingsError
from dfonnx.runtime.runners.sessions import LEVEL

# The documented entries, by area. ONNX Runtime cannot list them, and a compiler may split a name in its library.
_AREAS = {
    "session": """
        allow_released_opsets_only collect_node_memory_stats_to_file debug_layout_transformation
        disable_aot_function_inlining disable_cpu_ep_fallback disable_double_qdq_remover disable_model_compile
        disable_prepacking disable_qdq_constant_folding disable_quant_qdq dynamic_block_base
        enable_dq_matmulnbits_fusion enable_quant_qdq_cleanup fail_on_suboptimal_compiled_model force_spinning_stop
        graph_optimizations_loop_level inter_op.allow_spinning inter_op.spin_backoff_max inter_op.spin_duration_us
        intra_op.allow_spinning intra_op.spin_backoff_max intra_op.spin_duration_us intra_op_thread_affinities
        layer_assignment_settings load_model_format model_external_initializers_file_folder_path
        name_based_layer_assignment node_partition_config_file optimized_model_external_initializers_file_name
        optimized_model_external_initializers_min_size_in_bytes qdq_matmulnbits_accuracy_level
        qdq_matmulnbits_block_size qdqisint8allowed record_ep_graph_assignment_info
        resource_cuda_partitioning_settings save_external_prepacked_constant_initializers save_model_format
        set_denormal_as_zero strict_shape_type_inference use_device_allocator_for_initializers use_env_allocators
        use_memory_mapped_ort_model use_ort_model_bytes_directly use_ort_model_bytes_for_initializers
        x64quantprecision
    """,
    "optimization": """
        constant_folding_max_output_size_in_bytes disable_specified_optimizers enable_cast_chain_elimination
        enable_gelu_approximation minimal_build_optimizations
    """,
    "mlas": """
        disable_kleidiai enable_gemm_fastmath_arm64_bfloat16 kleidiai.conv_igemm_max_work use_lut_gemm
    """,
    "ep": """
        context_embed_mode context_enable context_file_path context_model_external_initializers_file_name
        context_node_name_prefix enable_weightless_ep_context_nodes share_ep_contexts stop_share_ep_contexts
    """,
}
KEYS = (LEVEL, *(f"{area}.{name}" for area, names in _AREAS.items() for name in names.split()))


def check(key: str, *, has_provider: bool) -> None:
    """Refuse a key that would be ignored. `has_provider` says that one other than the CPU is named."""
    is_providers = "." not in key or (key.startswith("ep.") and key.count(".") > 1)  # such as ep.cuda.NAME
    if key in KEYS or (has_provider and is_providers) or ("." in key and _is_in_library(key)):
        return
    by_spelling = {spelling: name for name in KEYS for spelling in (name, name.partition(".")[2] or name)}
    if near := difflib.get_close_matches(key.lower(), by_spelling, n=1, cutoff=0.75):
        raise SettingsError(
            f"--session-option {key}: ONNX Runtime would ignore it. Did you mean '{by_spelling[near[0]]}'?"
        )
    if is_providers:
        raise SettingsError(
            f"--session-option {key}: such a key is an option of the provider, and the CPU has none. Name a "
            "--provider, or give a session entry such as session.x64quantprecision=1."
        )
    raise SettingsError(f"--session-option {key}: ONNX Runtime {ort.__version__} has no such session entry. Drop it.")


def _is_in_library(key: str) -> bool:
    """For entries that are newer than the table, or undocumented: the installed build holds the names that it reads."""
    if key.partition(".")[0] not in _AREAS:
        return False
    for path in Path(ort.__file__).parent.glob("capi/onnxruntime_pybind11_state*"):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library:
            if not key.endswith(".") and library.find(key.encode(errors="replace") + b"\0") >= 0:
                return True
    return False
