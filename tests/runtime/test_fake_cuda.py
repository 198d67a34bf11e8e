"""The real CUDA provider and the real numba-cuda, on the fake CUDA of ../shared, which needs a process of its own."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys

import pytest

from dfonnx.runtime import devices

pytestmark = pytest.mark.slow


def test_the_gpu_path_on_the_fake_cuda_and_a_second_process_after_it(root, shared):
    if not (shared / "fake_cuda/fake_cuda.py").exists():
        pytest.skip("the fake CUDA is not in ../shared")
    if (sys.platform, platform.machine(), devices.RUNTIME_CUDA) != ("linux", "x86_64", 13):
        pytest.skip("the fake CUDA stands in for CUDA 13, on Linux x86-64")
    if not (importlib.util.find_spec("numba_cuda") and shutil.which("gcc") and shutil.which("nm")):
        pytest.skip("the fake CUDA needs numba-cuda, gcc and nm")
    path = os.pathsep.join(filter(None, [str(shared / "fake_cuda"), os.environ.get("PYTHONPATH")]))
    # As a plugin, it is imported before ONNX Runtime and Numba are.
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "fake_cuda", "-p", "no:cacheprovider"]
    for chosen in ("not second_process", "second_process"):
        arguments = [*command, "tests/runtime/on_fake_cuda.py", "-k", chosen]
        done = subprocess.run(
            arguments, cwd=root, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
        )
        assert (done.returncode, "skipped" in done.stdout) == (0, False), done.stdout + done.stderr
