"""The CUDA kernels' arithmetic without a GPU. tests/runtime/test_fake_cuda.py compiles them."""

import importlib.util
import os
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(importlib.util.find_spec("numba_cuda") is None, reason="numba-cuda is not installed"),
]

# The simulator polls its threads in a loop that holds the interpreter's lock, by default for 5 ms at a time.
PYTEST = "import sys, pytest; sys.setswitchinterval(1e-5); sys.exit(pytest.main())"


def test_kernels_and_the_device_pipeline_pass_under_the_simulator(root):
    files = ["tests/kernels/test_backends.py", "tests/runtime/test_device_pipeline.py"]
    command = [sys.executable, "-c", PYTEST, "-q", "--tb=short", "-p", "no:cacheprovider", "-m", "gpu", *files]
    done = subprocess.run(
        command, cwd=root, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout
    assert "skipped" not in done.stdout
