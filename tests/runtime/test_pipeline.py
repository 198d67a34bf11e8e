import dataclasses
import platform
import tracemalloc

import numpy as np
import pytest

import dfonnx
from dfonnx.commands.scan import vulnerability
from dfonnx.runtime import devices, workers
from dfonnx.runtime.engine import Engine
from tests import graphs, reference


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 1, "threads": 1}, {"batch_size": 7, "threads": 3}, {"batch_size": 500}, {"max_memory": "1MB"}],
)
def test_how_it_runs_changes_no_result(model, data, options):
    wanted, got = dfonnx.scan(model, data, mutants=2), dfonnx.scan(model, data, mutants=2, **options)
    for field in ("fvs", "relative"):
        np.testing.assert_allclose(reference.scores(got, field), reference.scores(wanted, field), rtol=1e-4)
    assert (got.operators, got.forward_passes) == (wanted.operators, 600)


def test_the_same_call_gives_the_same_result_and_another_seed_does_not(model, data):
    first, second, other = (dfonnx.scan(model, data, seed=seed).maps for seed in (0, 0, 1))
    assert first == second != other


def test_the_blocked_layout_gives_the_same_scores_and_pictures(model, data, monkeypatch):
    wanted = dfonnx.scan(model, data, out="plain")
    monkeypatch.setattr(vulnerability, "BLOCKED_FROM", 0)
    blocks, observe = set(), Engine.observe

    def spy(engine, *views, **options):
        blocks.update(tap.block for tap in engine.maps.taps)
        return observe(engine, *views, **options)

    monkeypatch.setattr(Engine, "observe", spy)
    got = dfonnx.scan(model, data, out="blocked")
    assert (max(blocks) in (8, 16)) == (platform.machine().lower() in ("x86_64", "amd64"))  # only x86 has that layout
    np.testing.assert_allclose(reference.scores(got, "relative"), reference.scores(wanted, "relative"), rtol=1e-4)
    assert got.attachments == wanted.attachments


@pytest.mark.slow
def test_a_scans_memory_does_not_grow_with_the_data():
    net, peaks = graphs.Net(), []
    model = net.model(net.head(net.conv("x", 1, 256), 256))
    for count in (100, 3000, 30_000):
        pixels = graphs.images(count)
        tracemalloc.start()
        dfonnx.scan(model, pixels, threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_max_memory_bounds_the_batch(model, data):
    assert dfonnx.scan(model, data, max_memory="400KB", batch_size=64).settings["batch_size"] == 2
    with pytest.raises(dfonnx.SettingsError, match="--max-memory is too small"):
        dfonnx.scan(model, data, max_memory="10KB")


def test_cuda_without_a_gpu_is_exit_3_and_auto_is_quiet(run, model, npz, monkeypatch):
    monkeypatch.setattr(devices, "driver_problem", lambda: "no NVIDIA driver was found.")
    done = run("scan", model, npz, "--device", "cuda")
    assert (done.returncode, "no NVIDIA driver" in done.stderr) == (3, True)
    result = dfonnx.scan(model, npz)
    assert (result.device, result.warnings) == ("cpu", [])


def test_doctor_notices_both_wheels(run, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "1.0")
    said = run("doctor").stdout
    assert "no  ONNX Runtime: onnxruntime 1.0 and onnxruntime-gpu 1.0 are both installed" in said
    assert "pip uninstall onnxruntime onnxruntime-gpu, then install dfonnx again" in said


@pytest.mark.parametrize("option", ["enable_cuda_graph=1", "user_compute_stream=5", "device_id=first"])
def test_cuda_options_that_would_break_the_feeder_are_refused(run, model, npz, option):
    done = run("scan", model, npz, "--provider", "cuda", "--session-option", option)
    assert (done.returncode, f"--session-option {option.split('=')[0]}" in done.stderr) == (2, True)


def test_the_batch_size_is_the_least_that_any_part_ran_at(model, data, monkeypatch):
    carry_out = workers.carry_out

    def halved_in_the_first_part(request, variants):
        reply = carry_out(request, variants)
        return dataclasses.replace(reply, batch=4) if request.indices[0] == 0 else reply

    monkeypatch.setattr(workers, "carry_out", halved_in_the_first_part)
    assert dfonnx.scan(model, data, batch_size=8, threads=2).settings["batch_size"] == 4
