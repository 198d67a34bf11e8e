"""The CUDA code without a GPU. The simulator and the compiler each need a process of their own."""

import importlib.util
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(importlib.util.find_spec("numba_cuda") is None, reason="numba-cuda is not installed")

COMPILE = """
from numba import cuda, types as t
from dfonnx_kernels import cuda as kernels

def array(kind, axes): return t.Array(kind, axes, "C")
pixels, planes, flat = array(t.uint8, 4), array(t.float32, 4), array(t.float32, 1)
rows, means, words = array(t.float64, 2), array(t.float64, 1), (t.uint8, t.uint16, t.uint32, t.uint64)
signatures = {
    "average": [(pixels, means)],
    "warp": [(pixels, rows, t.boolean, means, planes)],
    "blur": [(planes, rows, pixels)],
    "look_up": [(pixels, array(b, 2), t.boolean, t.boolean, array(b, 1)) for b in words],
    "reduce_map": [(flat, flat, array(t.int64, 2), array(t.float32, 3))],
}
found = {name for name, each in vars(kernels).items() if hasattr(each, "py_func") and not name.startswith("_")}
assert found == set(signatures), found
for name, each in signatures.items():
    for signature in each:
        for cc in (8, 9):
            ptx, _ = cuda.compile_ptx(getattr(kernels, name).py_func, signature, cc=(cc, 0))
            assert f".target sm_{cc}0" in ptx and ".entry" in ptx, name
print("compiled", len(found))
"""


def test_kernels_and_the_device_pipeline_pass_under_the_simulator(root):
    files = ["tests/kernels/test_backends.py", "tests/runtime/test_device_pipeline.py"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", "gpu", *files]
    done = subprocess.run(
        command, cwd=root, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout
    assert "skipped" not in done.stdout


def test_every_kernel_compiles_to_ptx():
    done = subprocess.run([sys.executable, "-c", COMPILE], capture_output=True, text=True)
    assert done.stdout.strip() == "compiled 5", done.stderr
