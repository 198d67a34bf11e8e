import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "machine", ["linux x86_64", "linux aarch64", "win32 AMD64", "win32 ARM64", "darwin arm64", "darwin x86_64"]
)
def test_every_extra_brings_one_build_of_onnx_runtime(root, machine):
    setup, markers = (
        configparser.ConfigParser(),
        dict(zip(("sys_platform", "platform_machine"), machine.split(), strict=True)),
    )
    setup.read(root / "setup.cfg")
    for extra, lines in setup["options.extras_require"].items():
        listed = map(Requirement, (setup["options"]["install_requires"] + lines).strip().splitlines())
        builds = [
            each for each in listed if "onnxruntime" in each.name and (not each.marker or each.marker.evaluate(markers))
        ]
        (name,) = {each.name for each in builds}
        allowed = [v for v in ("1.26.0", "1.27.0", "1.28.0") if all(v in each.specifier for each in builds)]
        by_cuda = {"cuda": ["1.28.0"], "cuda12": ["1.26.0"]} if name == "onnxruntime-gpu" else {}
        assert allowed == by_cuda.get(extra, ["1.26.0", "1.28.0"]), extra


def test_the_demo_runs_from_a_wheel_with_no_home_and_nowhere_to_cache(root):
    clutter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs", "venv")
    shutil.copytree(root, "source", ignore=clutter)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", "source"],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert sum(file.stat().st_size for file in Path("site/dfonnx/assets").iterdir()) < 1_500_000
    environment = {"PYTHONPATH": str(Path("site").absolute()), "HOME": os.devnull, "PATH": os.environ["PATH"]}
    code = "import dfonnx.cli, dfonnx_kernels as k; print(dfonnx.__file__, k.__file__); dfonnx.cli.main()"
    done = subprocess.run([sys.executable, "-c", code, "demo"], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count(environment["PYTHONPATH"]) == 2
    assert Path("runs/demo-1/report.html").exists()
    assert not list(Path("site").rglob("*.nb[ic]"))


def test_compiled_kernels_are_kept_outside_the_installed_package(root):
    """pip would leave them there, and the folder that holds them would hide a later editable install."""
    shutil.copytree(root / "kernels", "site", ignore=shutil.ignore_patterns("__pycache__"))
    installed, home = set(Path("site").rglob("*")), Path("home").absolute()
    environment = {"PYTHONPATH": str(Path("site").absolute()), "HOME": str(home), "PATH": os.environ["PATH"]}
    code = (
        "import numba, numpy as np; from dfonnx_kernels.masks import count; "
        "count(*np.zeros((3, 3, 3), int)); print(len(count.stats.cache_hits), repr(numba.config.CACHE_DIR))"
    )
    said = [subprocess.check_output([sys.executable, "-B", "-c", code], env=environment, text=True) for _ in range(2)]
    assert said == ["0 ''\n", "1 ''\n"]
    assert set(Path("site").rglob("*")) == installed
    assert list(home.rglob("*.nbi"))
