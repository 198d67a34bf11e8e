import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path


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
    Path("site/dfonnx_kernels/__pycache__").touch()  # a file in its place stops even root from writing there
    environment = {"PYTHONPATH": str(Path("site").absolute()), "HOME": os.devnull, "PATH": os.environ["PATH"]}
    code = "import dfonnx.cli, dfonnx_kernels as k; print(dfonnx.__file__, k.__file__); dfonnx.cli.main()"
    done = subprocess.run([sys.executable, "-c", code, "demo"], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count(environment["PYTHONPATH"]) == 2
    assert Path("runs/demo-1/report.html").exists()
