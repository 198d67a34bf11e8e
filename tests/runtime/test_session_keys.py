"""A --session-option that ONNX Runtime would ignore is refused."""

import pytest

from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.runners import session_keys
from dfonnx.runtime.runners.providers import Placement


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("session.x64quantprecison", "Did you mean 'session.x64quantprecision'?"),
        ("sesion.disable_prepacking", "Did you mean 'session.disable_prepacking'?"),
        ("session.disable_prepack", "Did you mean 'session.disable_prepacking'?"),
        ("session.enable_gelu_approximation", "Did you mean 'optimization.enable_gelu_approximation'?"),
        ("x64quantprecision", "Did you mean 'session.x64quantprecision'?"),
        ("graph_optimisation_level", "Did you mean 'graph_optimization_level'?"),
        ("use_tf32", "an option of the provider, and the CPU has none"),
        ("a.b", "has no such session entry"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(run, model, npz, key, cause):
    done = run("scan", model, npz, "--scale", "1/255", "--session-option", f"{key}=1")
    assert (done.returncode, f"--session-option {key}:" in done.stderr, cause in done.stderr) == (2, True, True)


def test_a_providers_own_keys_are_left_to_it():
    options = {"device_type": "GPU", "ep.openvinoexecutionprovider.precision": "FP16"}
    assert Placement.of(ModelSettings(provider="OpenVINO", session_option=options)).options == options


def test_an_entry_that_is_newer_than_the_table_is_found_in_the_installed_build(monkeypatch):
    monkeypatch.setattr(session_keys, "KEYS", ())
    options = {"session.disable_prepacking": "1"}
    assert Placement.of(ModelSettings(session_option=options)).options == options


def test_device_id_is_the_only_gpu_asked_and_float16_keeps_the_tensor_cores(monkeypatch):
    asked = []
    monkeypatch.setattr("dfonnx.runtime.devices.choose_device", lambda _, gpu: asked.append(gpu) or "cuda")
    second = Placement("cuda", options={"device_id": "1"})
    assert "use_tf32" not in second.provider_choice().options
    assert second.for_half().provider_choice().options == {"device_id": "1", "use_tf32": "1"}
    assert set(asked) == {1}
    assert Placement("cuda", options={"use_tf32": "0"}).for_half().provider_choice().options == {"use_tf32": "0"}
