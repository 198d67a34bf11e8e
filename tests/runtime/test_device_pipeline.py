"""The device pipeline's own logic, with host buffers. tests/kernels/test_cuda.py also runs it under the simulator."""

import os

import numpy as np
import pytest

import dfonnx
from dfonnx.runtime import devices
from dfonnx.runtime.backends import Cuda, Host
from dfonnx.runtime.runners import onnx_runner
from dfonnx.runtime.runners.sessions import open_session
from tests import graphs, reference


@pytest.fixture
def pretend_cuda(monkeypatch):
    """The engine takes its CUDA branch, and ONNX Runtime its CPU provider."""

    def start(backend):
        monkeypatch.setattr(devices, "choose_device", lambda wanted: "cuda")
        monkeypatch.setattr(devices, "kernel_problem", lambda: None if backend else "numba-cuda is not installed.")
        monkeypatch.setattr(onnx_runner, "open_session", lambda model, folder, provider: open_session(model, folder))
        monkeypatch.setattr(onnx_runner, "Cuda", backend)

    return start


def test_without_numba_cuda_the_run_says_what_that_costs(pretend_cuda, model, data):
    wanted = dfonnx.scan(model, data, device="cpu")
    pretend_cuda(None)
    got = dfonnx.scan(model, data)
    np.testing.assert_allclose(reference.scores(got), reference.scores(wanted), rtol=1e-4)
    assert (got.device, "without numba-cuda" in got.warnings[0]) == ("cuda", True)


def test_a_batch_goes_up_once_and_no_map_comes_back(pretend_cuda, model, data):
    moved = []

    class Counting(Host):
        def mutates(self, mutants):
            return True

        def upload(self, array):
            moved.append(array)
            return super().upload(array)

        def download(self, array):
            raise AssertionError("a scan reads only scores and statistics")

    pretend_cuda(Counting)
    dfonnx.scan(model, data, mutants=3, threads=1)
    assert sum(array.nbytes for array in moved if array.dtype == np.uint8) == data[0].nbytes


@pytest.mark.gpu
@pytest.mark.skipif(os.environ.get("NUMBA_ENABLE_CUDASIM") != "1", reason="it runs under the simulator")
def test_a_scan_through_the_cuda_kernels(pretend_cuda):
    class Simulated(Cuda):
        memory = "cpu"

        def address(self, array):
            return array._ary.ctypes.data

    model, pixels, options = graphs.classifier(), graphs.images(5), {"bounds": "mild", "threads": 1, "batch_size": 2}
    wanted = dfonnx.scan(model, pixels, out="host", **options)
    pretend_cuda(Simulated)
    got = dfonnx.scan(model, pixels, out="device", **options)
    np.testing.assert_allclose(reference.scores(got, "relative"), reference.scores(wanted, "relative"), rtol=1e-2)
    assert (got.device, got.flip_rate, len(got.examples)) == ("cuda", wanted.flip_rate, len(wanted.examples))
    assert got.examples
