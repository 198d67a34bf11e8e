"""What test_fake_cuda.py runs. The fake counts calls and computes nothing, so no test here looks at a number."""

import gc
import itertools
import re
import threading
from pathlib import Path

import fake_cuda
import numpy as np
import onnx
import onnxruntime
import pytest
from numba import cuda

import dfonnx
from dfonnx.commands.scan.vulnerability import measure_vulnerability
from dfonnx.geometry import Fitted
from dfonnx.graph.edits.override import overridable
from dfonnx.options.shared import Settings
from dfonnx.runtime import devices
from dfonnx.runtime.gpu import passes
from dfonnx.runtime.gpu.feeder import feeder_of
from dfonnx.study.opening import open_study
from dfonnx_kernels import cuda as kernels
from tests import graphs

ALLOCATING = {"cuMemAlloc_v2", "cuMemHostAlloc", "cudaMalloc", "cudaMallocAsync", "other:cuMemAllocFromPoolAsync"}
# The last three use the default stream, which waits for all of the feeder's.
WAITING = {"cuCtxSynchronize", "cudaDeviceSynchronize", "cudaMemcpy", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2"}
KERNELS = [kernels.plan, kernels.warp, kernels.blur, kernels.look_up, kernels.reduce_group]


def let_go():
    gc.collect()
    for _ in range(2):  # the first lets go of the last task
        feeder_of(0).measured()


@pytest.fixture(autouse=True)
def _empty_card():
    devices.choose_device("auto")  # its probe is no part of what a test counts
    let_go()
    fake_cuda.counts()


@pytest.fixture
def resnet(shared):
    onnx.save(graphs.declaring(onnx.load(shared / "models/subjects/cifar10_resnet20.onnx")), "resnet.onnx")
    return Path("resnet.onnx").resolve()


@pytest.fixture
def runs(monkeypatch):
    """The batch size of each run on CUDA."""
    sizes, bind = [], onnxruntime.IOBinding.bind_input

    def spy(binding, name, memory, number, dtype, shape, address):
        sizes.extend(shape[:1] if memory == "cuda" else ())
        bind(binding, name, memory, number, dtype, shape, address)

    monkeypatch.setattr(onnxruntime.IOBinding, "bind_input", spy)
    return sizes


def test_resnet20_scans_in_800_megabytes(resnet, monkeypatch):
    monkeypatch.setenv("FAKE_CUDA_MB", "800")
    result = dfonnx.scan(resnet, np.zeros((1100, 32, 32, 3), np.uint8), device="cuda", threads=4)
    assert (result.device, result.forward_passes, result.settings["batch_size"]) == ("cuda", 2200, 128)
    assert 100 < fake_cuda.peak_megabytes() < 400  # ONNX Runtime needs the rest


def test_after_warm_up_nothing_allocates_or_waits_for_the_device(model, fashion):
    with open_study("scan", model, fashion, Settings(batch_size=64, threads=3)) as study:
        layers = study.subject.layers
        measure_vulnerability(study, layers, np.arange(200))
        warm_up = fake_cuda.counts()
        measure_vulnerability(study, layers, mutants=2)
        calls = fake_cuda.counts()
    assert {"cuMemAlloc_v2", "cuMemHostAlloc", "cudaMalloc", "convolution_plan"} <= warm_up.keys()
    assert not [name for name in warm_up if "StreamCreate" in name]  # ONNX Runtime has taken the feeder's
    assert not calls.keys() & {*ALLOCATING, *WAITING, "convolution_plan", "NO_CONTEXT"}
    assert not [name for name in calls if "StreamSynchronize" in name]
    assert calls["cuMemcpyHtoDAsync_v2"] == calls["cuMemcpyDtoHAsync_v2"] >= 48  # one each way for a pass


def test_a_fuzz_run_builds_plans_for_at_most_four_shapes(model, fashion, runs, monkeypatch):
    """The fake's outputs are all zero, so others are made up, with which some seeds break in each round."""
    chance, run = np.random.default_rng(0), passes.real_rows

    def made_up(task, values, size, count):
        scores = chance.normal(0, 1, values[0].size).astype("f4").reshape(size, -1)
        scores[:, 0] += 3
        return run(task, [scores], size, count)

    monkeypatch.setattr(passes, "real_rows", made_up)
    result = dfonnx.fuzz(model, fashion[0][:600], threads=2)
    assert (result.device, len(runs) > 50, len(result.failures) > 0) == ("cuda", True, True)
    assert len(set(runs)) <= 4
    # Each of the three convolutions plans each shape once, in the untouched model and in the one that triage watches.
    assert fake_cuda.counts()["convolution_plan"] <= 3 * 4


def test_host_operators_overlap_with_the_gpus_work(model, data, monkeypatch):
    """With one thread, the first batch's run ends only once an image of the second has been rendered meanwhile."""
    running, rendered, overlapped, images = threading.Event(), threading.Event(), [], itertools.count()
    run = onnxruntime.InferenceSession.run_with_iobinding

    class Operator:
        name = "slow"

        def apply(self, image, severity, rng):
            if next(images) == 8 and running.wait(10):
                rendered.set()
            return image

    def spy(*arguments):
        if not running.is_set():
            running.set()
            overlapped.append(rendered.wait(10))
        run(*arguments)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", spy)
    dfonnx.scan(model, data, operators=[Operator()], batch_size=8, threads=1)
    assert overlapped == [True]


def test_the_batch_is_halved_when_another_program_takes_the_memory(resnet, runs, monkeypatch):
    monkeypatch.setenv("FAKE_CUDA_MB", "800")
    taken, load = [], onnxruntime.InferenceSession.get_provider_graph_assignment_info

    def take(session):
        taken.append(cuda.device_array(730 << 20, np.uint8))
        return load(session)

    monkeypatch.setattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info", take)
    result = dfonnx.scan(resnet, np.zeros((300, 32, 32, 3), np.uint8), threads=1)
    taken.clear()
    feeder_of(0).submit(feeder_of(0).release).result()
    assert (result.forward_passes, result.settings["batch_size"], max(runs)) == (600, 32, 32)


def test_the_batch_is_halved_when_onnx_runtime_runs_out(model, fashion, runs):
    result = dfonnx.scan(model, fashion, provider="cuda", session_option={"gpu_mem_limit": 8 << 20}, threads=1)
    assert (result.forward_passes, max(runs)) == (2000, 1024)
    assert 1 < result.settings["batch_size"] < 512


def test_a_misspelt_option_of_the_provider_is_refused_with_the_nearest(model, fashion):
    with pytest.raises(dfonnx.SettingsError, match=r"has no such option\. Did you mean 'use_tf32'"):
        dfonnx.scan(model, fashion, provider="cuda", session_option={"use_tf23": 0}, scale=1 / 255)


def test_a_card_too_small_for_one_image_is_named_as_the_cause(resnet, run, monkeypatch):
    monkeypatch.setenv("FAKE_CUDA_MB", "1")
    np.save("images.npy", np.zeros((4, 32, 32, 3), np.uint8))
    done = run("scan", resnet, "images.npy")
    assert (done.returncode, "even one image does not fit, with 1 MB free" in done.stderr) == (3, True), done.stderr


def test_auto_keeps_a_quantized_model_on_the_cpu(bare_model, model, data, runs):
    int8 = bare_model.with_name("fashion_cnn_int8.onnx")
    wanted, got = (dfonnx.scan(int8, data, limit=30, scale=1 / 255, device=device) for device in ("cpu", "auto"))
    assert (got.device, got.maps, got.clean_accuracy, runs) == ("cpu", wanted.maps, wanted.clean_accuracy, [])
    fuzzed = dfonnx.fuzz(model, data, limit=30, baseline=int8, queries=16, shrink=False)
    assert fuzzed.device == "cpu+cuda"


@pytest.mark.parametrize(
    ("name", "device", "left"),
    [
        ("int8_qdq", "cuda", None),
        ("int8_qoperator", "cpu", "QLinearConv"),
        ("int8_dynamic", "cpu", "ConvInteger"),
        ("if_branch", "cuda", None),
        ("fp16", "cuda", None),
        ("uint8_nhwc", "cuda", None),
    ],
)
def test_the_result_says_where_the_convolutions_ran(shared, name, device, left):
    path = shared / f"models/exports/{name}.onnx"
    scale = None if name == "uint8_nhwc" else 1 / 255
    result = dfonnx.scan(path, graphs.images(3, (32, 32, 3)), device="cuda", fit="stretch", scale=scale)
    said = " ".join(result.warnings)
    assert (result.device, re.findall(r"CUDA does not take the (\w+) nodes", said)) == (device, [left] * bool(left))
    assert ("computed in float" in said) == name.startswith("int8")


def test_whole_maps_come_down_and_go_back_in_beside_a_users_preprocessing(model, data, runs):
    settings = Settings(preprocess=lambda pixels: pixels.transpose(0, 3, 1, 2) / 255)
    with open_study("scan", model, data, settings) as study:
        subject, images = study.subject, Fitted.as_they_are(data[0][:5].reshape(5, 28, 28, 1))
        maps = subject.exposing(subject.layers[:1]).engine().observe(images, keep_maps=True).maps[0][0]
        proto, names = overridable(subject.graph.flat, subject.layers[0].tap)
        feeds = dict(zip(names, (maps, np.ones((*maps.shape[:2], 1, 1), bool)), strict=True))
        seen = subject.rewritten(proto).engine().observe(images, [None, None], feeds=feeds)
    assert ([len(each.rows) for each in seen.predictions], runs) == ([5, 5], [16] * 7)  # one input, then twice three


def test_a_clusters_units_are_cut_for_its_workers_gpus(resnet, monkeypatch):
    from distributed import LocalCluster

    def units():
        done, pixels = [0], np.zeros((1100, 32, 32, 3), np.uint8)
        dfonnx.scan(resnet, pixels, scheduler=cluster.scheduler_address, progress=lambda _, at, __: done.append(at))
        return np.diff(done).tolist()

    local = {"host": "127.0.0.1", "protocol": "tcp://", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None, **local) as cluster:
        assert units() == [1024, 76]
        let_go()
        monkeypatch.setenv("FAKE_CUDA_MB", "800")
        assert units() == [512, 384, 128, 76]


@pytest.mark.parametrize(("version", "offers_cuda12"), [(12080, True), (11040, False)])
def test_doctor_names_a_driver_that_is_too_old(run, model, npz, monkeypatch, version, offers_cuda12):
    assert "ok  NVIDIA driver" in run("doctor").stdout
    monkeypatch.setenv("FAKE_CUDA_DRIVER", str(version))
    monkeypatch.setattr(devices, "driver_problem", devices.driver_problem.__wrapped__)
    said = run("doctor").stdout
    assert re.search(r"no  NVIDIA driver: .* up to CUDA 1[12]\.[48], .* Update the driver to 580 or newer", said)
    assert ('".[cuda12]"' in said, '".[cuda]"' in said, "auto uses: cpu" in said) == (offers_cuda12, False, True)
    done = run("scan", model, npz, "--device", "cuda")
    assert (done.returncode, "580 or newer" in done.stderr) == (3, True)


def test_a_second_process_compiles_no_kernel(model, data):
    dfonnx.scan(model, data, device="cuda")
    assert [(len(each.stats.cache_hits), len(each.stats.cache_misses)) for each in KERNELS] == [(1, 0)] * 5


def test_no_float64_for_a_pixel_and_one_barrier_for_a_group_of_maps(model, data):
    dfonnx.scan(model, data, device="cuda")
    code = {each: next(iter(each.overloads.values())).inspect_asm(None) for each in KERNELS}
    assert [".f64" in code[each] for each in (kernels.plan, kernels.warp, kernels.blur)] == [True, False, False]
    assert len(re.findall(r"\bbar(?:rier)?\.", code[kernels.reduce_group])) == 1
