"""The feeder's arithmetic and ordering, on a pretend GPU. test_cuda.py runs one scan under the simulator."""

import gc
import itertools
import os
import threading
import time

import numpy as np
import pytest

import dfonnx
from dfonnx.geometry import Fitted
from dfonnx.mutations.space import Space
from dfonnx.options.shared import Settings
from dfonnx.runtime import devices
from dfonnx.runtime.gpu import feeder
from dfonnx.runtime.runners import onnx_runner
from dfonnx.study.opening import open_study
from tests import graphs, reference
from tests import tiny_transformers as tiny
from tests.gpus import PretendDevice

MODEL, PIXELS = graphs.classifier(), graphs.images(45)


@pytest.fixture
def pretend_cuda(monkeypatch):
    def start(problem=None, **options):
        device = PretendDevice(**options)
        monkeypatch.setattr(devices, "choose_device", lambda wanted, gpu=0: "cpu" if wanted == "cpu" else "cuda")
        monkeypatch.setattr(devices, "kernel_problem", lambda: problem)
        monkeypatch.setattr(onnx_runner, "open_session", device.open_session)
        monkeypatch.setattr(feeder, "Device", lambda number: device)
        monkeypatch.setattr(feeder, "_feeders", {})
        return device

    return start


def assert_same_scan(model=MODEL, pixels=PIXELS, **options):
    wanted, got = (dfonnx.scan(model, pixels, device=device, **options) for device in ("cpu", "cuda"))
    for field in ("fvs", "relative"):
        np.testing.assert_allclose(reference.scores(got, field), reference.scores(wanted, field), rtol=1e-4)
    assert (got.device, got.operators, got.forward_passes) == ("cuda", wanted.operators, wanted.forward_passes)
    return wanted, got


def test_without_numba_cuda_the_run_says_what_that_costs(pretend_cuda):
    pretend_cuda("numba-cuda is not installed.")
    assert any("without numba-cuda" in warning for warning in assert_same_scan()[1].warnings)


@pytest.mark.parametrize("eager", [(), (0,), (1,), (2,), (0, 1)])
def test_no_order_of_the_streams_changes_a_scan(pretend_cuda, eager):
    device = pretend_cuda(eager=eager)
    assert_same_scan(mutants=3, operators=["basic", "contrast", "jpeg"], batch_size=16, threads=3)
    assert set(device.sizes) <= {16, 2, 1}


def test_a_failed_job_leaves_nothing_on_the_feeder(pretend_cuda):
    device, calls, raised, finished = pretend_cuda(), itertools.count(), threading.Event(), []

    class Faulty:
        name = "faulty"

        def apply(self, image, severity, rng):
            if device.streams and threading.current_thread() is not threading.main_thread() and next(calls) > 17:
                raised.set()
                raise ValueError("bad image")
            return image

    def slowly(size):
        if size == 16:
            raised.wait(5)
            time.sleep(0.2)  # in which a job that did not wait would end
            finished.append(size)

    device.before_run = slowly
    with pytest.raises(Exception, match="bad image"):
        dfonnx.scan(MODEL, PIXELS, operators=[Faulty()], batch_size=16, threads=1, device="cuda")
    assert len(finished) >= 2  # the first batch's images and their mutants


def test_an_input_that_a_cpu_node_reads_is_never_stale(pretend_cuda):
    pretend_cuda(input_on_host=True)
    assert_same_scan(batch_size=8)


def test_kept_maps_and_fed_maps_equal_the_cpus(pretend_cuda, model, data):
    pretend_cuda()
    wanted, got = assert_same_scan(model, data[0][:21], impact=4, batch_size=8, out="run")
    impacts = [[each.impact for each in result.maps[:4]] for result in (wanted, got)]
    assert impacts[1] == pytest.approx(impacts[0], abs=1e-4)
    assert (got.attachments, any(impacts[0])) == (wanted.attachments, True)


def test_a_users_preprocessing_and_a_fixed_batch(pretend_cuda):
    net = graphs.Net((4, 1, 8, 8))
    # The batch's largest value stands for a dynamic quantizer's scale. Only padding with real images leaves it alone.
    scaled = net.op("Div", "x", net.op("ReduceMax", "x"))
    fixed = net.model(net.head(net.body(net.op("Reshape", scaled, np.array([4, 1, 8, 8]))), 6))
    pretend_cuda()
    fading = (PIXELS[:19] * np.linspace(1, 0.1, 19)[:, None, None, None]).astype(np.uint8)
    for model in (MODEL, fixed):
        assert_same_scan(
            model, fading, batch_size=8, threads=1, preprocess=lambda x: 0.1 + x.transpose(0, 3, 1, 2) / 255
        )
    assert_same_scan(fixed, PIXELS[:3])


def test_tokens_come_back_as_maps(pretend_cuda):
    pretend_cuda()
    wanted, got = assert_same_scan(tiny.classifier(), tiny.images(5), batch_size=4, out="run")
    assert got.attachments == wanted.attachments != {}


def test_an_output_with_a_row_for_each_find(pretend_cuda):
    net = graphs.Net((1, 1, 8, 8))
    rows = net.op("Reshape", net.op("Mul", "x", np.array(8.0)), np.array([8, 8]))
    bright = net.op("Greater", net.op("Gather", rows, np.array(0), axis=1), np.array(2.0))
    kept = net.op("Compress", net.op("Slice", rows, *np.array([[0], [6], [1]])), bright, axis=0)
    model = net.model(graphs.value(kept, shape=["finds", 6]))
    pretend_cuda()
    found = []
    for device in ("cpu", "cuda"):
        with open_study("scan", model, PIXELS, Settings(device=device, task="tensor")) as study:
            engine = study.subject.untouched.engine()
            found.append(
                [outputs[0] for _, outputs in engine._run_views(PIXELS, [None], {}, np.empty((1, 45, 3, 0)), [])]
            )
    assert all(np.array_equal(*pair) for pair in zip(*found, strict=True))
    assert len({each.shape for each in found[1]}) > 2


def test_a_search_finds_the_cpus_failures(pretend_cuda, model, data):
    device = pretend_cuda()
    options = {"operators": ["basic", "jpeg"], "limit": 30, "batch_size": 16}
    wanted, got = (dfonnx.fuzz(model, data, device=name, out=name, **options) for name in ("cpu", "cuda"))
    assert [(each.index, each.query) for each in got.failures] == [(each.index, each.query) for each in wanted.failures]
    assert got.failures
    assert dfonnx.replay(model, "cuda", device="cpu").still_failing == len(got.failures)
    assert set(device.sizes) <= {16, 2, 1}


def test_a_mutant_is_rendered_where_it_would_be_alone_and_as_a_cpu_baseline_sees_it(pretend_cuda, model, data):
    device = pretend_cuda()
    launch = device.kernels.mutate

    def marked(sources, rows, out, *rest):
        """It stands for a GPU's rounding."""
        launch(sources, rows, out, *rest)
        rest[-1].add(lambda: np.copyto(out, 7, where=(rows[:, 2] != 0)[:, None, None, None]))

    device.kernels.mutate = marked
    mutants = Space("paper", ["rotate", "jpeg"]).random(np.arange(len(PIXELS)))
    mutants.rows[::2, mutants.layout.severities] = 0
    on_host, on_gpu = mutants.needs_host, ~mutants.needs_host & (mutants.rows[:, 2] != 0)
    with open_study("scan", MODEL, PIXELS, Settings(batch_size=16)) as study:
        got = study.subject.untouched.engine().render(PIXELS, mutants)
    assert np.array_equal(got[on_host], mutants.render(PIXELS)[on_host])
    assert (on_host.any(), on_gpu.any(), (got[on_gpu] == 7).all()) == (True, True, True)
    result = dfonnx.compare(model, model, data, limit=20, batch_size=16, baseline_options={"provider": "cpu"})
    assert (result.device, result.mutated_agreement) == ("cpu+cuda", 1)


def test_a_batch_goes_up_once_and_no_map_comes_back(pretend_cuda):
    device, pixels = pretend_cuda(), graphs.images(64, (32, 32, 1))
    dfonnx.scan(graphs.classifier(("N", 1, 32, 32)), pixels, mutants=3, threads=1, batch_size=64)
    assert pixels.nbytes < device.moved["up"] < 2 * pixels.nbytes
    assert 0 < device.moved["down"] < 2 * pixels.nbytes  # one pass's maps are 40 times that


def test_memory_that_runs_out_between_two_views_changes_no_result(pretend_cuda):
    device = pretend_cuda()

    def run_out(size):
        if size > 4 and len(device.sizes) > 5:
            raise RuntimeError("Failed to allocate memory for requested buffer of size 4096")

    device.before_run = run_out
    assert assert_same_scan(batch_size=16, threads=2)[1].settings["batch_size"] == 4


def test_a_failure_of_the_gpu_reaches_the_caller_and_the_feeder_goes_on(pretend_cuda):
    device = pretend_cuda()

    def fail(size):
        if len(device.sizes) == 4:
            raise RuntimeError("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED")

    device.before_run = fail
    with pytest.raises(dfonnx.PlatformError, match=r"The GPU failed to run .*EXECUTION_FAILED"):
        dfonnx.scan(MODEL, PIXELS, batch_size=8)
    assert_same_scan(batch_size=8)


def test_the_buffers_go_with_the_last_model(pretend_cuda):
    device, threads = pretend_cuda(), set()
    device.before_run = lambda size: threads.add(threading.current_thread())
    with open_study("scan", MODEL, PIXELS, Settings()) as study:
        study.subject.untouched.engine().observe(Fitted.as_they_are(PIXELS))
        assert len(device.blocks) == 1
    dfonnx.scan(MODEL, PIXELS, threads=3, batch_size=4)
    del study
    gc.collect()
    for _ in range(2):  # the first lets go of the last task
        feeder.feeder_of(0).measured()
    assert (device.blocks, len(threads)) == ([], 1)


@pytest.mark.gpu
@pytest.mark.skipif(os.environ.get("NUMBA_ENABLE_CUDASIM") != "1", reason="it runs under the simulator")
def test_a_scan_through_the_cuda_kernels(pretend_cuda):
    from dfonnx_kernels import cuda

    pretend_cuda(kernels=cuda)
    wanted, got = (dfonnx.scan(MODEL, PIXELS[:3], batch_size=4, threads=1, device=name) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(reference.scores(got, "relative"), reference.scores(wanted, "relative"), rtol=1e-2)
    assert (got.device, got.flip_rate) == ("cuda", wanted.flip_rate)
