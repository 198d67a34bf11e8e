"""CUDA beside the CPU, wherever there is a GPU: pytest -m gpu"""

import numpy as np
import pytest

import dfonnx
from dfonnx.geometry import Fitted
from dfonnx.mutations.space import Space
from dfonnx.options.shared import Settings
from dfonnx.runtime import devices
from dfonnx.study.opening import open_study
from tests import graphs, reference

PROBLEM = devices.driver_problem() or devices.provider_problem()
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(PROBLEM), reason=str(PROBLEM))]


@pytest.mark.parametrize("operators", ["basic", "all"])
def test_a_scan_equals_the_cpus(model, data, operators):
    wanted, got = (dfonnx.scan(model, data, operators=operators, device=device) for device in ("cpu", "cuda"))
    assert (got.device, got.clean_accuracy) == ("cuda", wanted.clean_accuracy)
    np.testing.assert_allclose(reference.scores(got), reference.scores(wanted), rtol=1e-3)


def observe(model, pixels, views, **options):
    with open_study("scan", model, pixels, Settings(**options)) as study:
        engine = study.subject.exposing(study.subject.layers).engine()
        return engine.observe(Fitted.as_they_are(pixels), views, keep_maps=len(pixels) < 200)


def assert_alike(got, wanted):
    """Row by row, so that a stale or padded one cannot hide in a mean."""
    rows = [[each.rows for each in seen.predictions] for seen in (got, wanted)]
    for own, other in [rows, (got.statistics, wanted.statistics), *zip(got.maps, wanted.maps, strict=True)]:
        np.testing.assert_allclose(own, other, rtol=1e-3, atol=1e-4 * np.abs(other).max())


@pytest.mark.parametrize(("count", "batch"), [(1, None), (37, None), (131, 8), (1000, 64), (1000, None)])
def test_every_row_of_every_view_equals_the_cpus(model, fashion, count, batch):
    """More views than lanes, and batches that are padded. Kept maps make the feeder wait, so long runs keep none."""
    pixels = fashion[0][:count].reshape(count, 28, 28, 1)
    views = [None, *(np.roll(pixels, shift, axis=2) for shift in range(1, 6)), None]
    assert_alike(*(observe(model, pixels, views, device=device, batch_size=batch) for device in ("cuda", "cpu")))


def test_a_slow_pass_is_not_overtaken():
    """The host runs far ahead of a GPU that has this much to do, which is when a buffer could be reused too early."""
    net = graphs.Net(("N", 3, 48, 48))
    wide = net.op("Relu", net.conv("x", 3, 64))
    model, pixels = net.model(net.head(net.op("Relu", net.conv(wide, 64, 64)), 64)), graphs.images(400, (48, 48, 3))
    views = [None, pixels[::-1].copy(), 255 - pixels]
    assert_alike(*(observe(model, pixels, views, device=device, batch_size=64) for device in ("cuda", "cpu")))


@pytest.mark.parametrize("operators", ["basic", "all"])
def test_the_gpu_runs_the_pixels_that_it_renders_and_they_are_the_cpus(model, fashion, operators):
    pixels = fashion[0][:300].reshape(-1, 28, 28, 1)
    mutants = Space("paper", [operators]).random(np.arange(len(pixels)))
    with open_study("scan", model, pixels, Settings(device="cuda", batch_size=64)) as study:
        rendered = study.subject.untouched.engine().render(pixels, mutants)
    gaps = np.abs(rendered.astype(int) - mutants.render(pixels))
    assert (gaps.max() <= 1, gaps.mean() < 0.002, gaps[mutants.needs_host].any()) == (True, True, False)
    assert_alike(
        observe(model, pixels, [None, mutants], device="cuda"), observe(model, pixels, [None, rendered], device="cpu")
    )


@pytest.mark.parametrize("options", [{"threads": 8, "batch_size": 16}, {"session_option": {"gpu_mem_limit": 48 << 20}}])
def test_threads_and_halving_change_no_result(model, fashion, options):
    wanted, got = dfonnx.scan(model, fashion, device="cuda"), dfonnx.scan(model, fashion, provider="cuda", **options)
    assert got.settings["batch_size"] < wanted.settings["batch_size"]
    np.testing.assert_allclose(reference.scores(got), reference.scores(wanted), rtol=1e-3)


def test_an_input_that_a_cpu_node_reads_is_fresh_in_every_run(model, data):
    dynamic = graphs.quantized(model, "dynamic.onnx", None, "dynamic")
    wanted, got = (dfonnx.scan(dynamic, data, device=device) for device in ("cpu", "cuda"))
    assert (got.device, got.clean_accuracy) == ("cpu", pytest.approx(wanted.clean_accuracy, abs=0.02))


def test_the_impact_score_equals_the_cpus(model, data):
    """It feeds maps back into the model."""
    wanted, got = (
        {
            (each.layer_index, each.channel): each.impact
            for each in dfonnx.scan(model, data, impact=4, device=device).maps[:4]
        }
        for device in ("cpu", "cuda")
    )
    assert got == pytest.approx(wanted, abs=0.02)


def test_failures_found_on_the_gpu_fail_on_the_cpu(model, data):
    found = dfonnx.fuzz(model, data, device="cuda", out="run")
    assert dfonnx.replay(model, "run", device="cpu").still_failing == len(found.failures) > 0


def test_selection_equals_the_cpus(model, data):
    wanted, got = (
        {each.id for each in dfonnx.select(model, data, device=device).selected} for device in ("cpu", "cuda")
    )
    assert len(wanted & got) >= len(wanted) - 1
