"""A whole scan, and --help, beside another checkout such as the last release's. The first argument is its folder."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.common import Timer, rounds_of, timed
from experiments.common import table

HERE = Path(__file__).parents[2]
MAP_VALUES = 6e8  # about so many are made in a round
# Each checkout scans in a process of its own, whenever it is sent a line.
SERVER = f"""
import sys, time, numpy as np, dfonnx
found = dfonnx.inspect(sys.argv[1])
count = min(40_000, int({MAP_VALUES} / sum(layer.channels * np.prod(layer.shape) for layer in found.layers)))
pixels = np.random.default_rng(0).integers(0, 256, (count, *found.input.shape[2:], found.input.shape[1]), np.uint8)
for _ in sys.stdin:
    start = time.perf_counter()
    dfonnx.scan(sys.argv[1], (pixels, np.arange(count) % 10), scale=1 / 255, device="cpu")
    print(time.perf_counter() - start, flush=True)
"""


def run(arguments: list[str], rounds: int) -> None:
    checkouts = {"other": Path(arguments[0]).absolute(), "this": HERE}
    times = {"--help": rounds_of({name: _help(root) for name, root in checkouts.items()}, 6 * rounds)}
    for model in arguments[1:]:
        command, pipes = [sys.executable, "-c", SERVER, Path(model).absolute()], subprocess.PIPE
        servers = {
            name: subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True, **_inside(root))
            for name, root in checkouts.items()
        }
        times[f"scan of {Path(model).stem}"] = rounds_of({name: _scan(each) for name, each in servers.items()}, rounds)
        for server in servers.values():
            server.communicate()
    rows = [
        [name, *(f"{np.median(each):.3f}" for each in pair.values()), _ratio(pair["this"] / pair["other"])]
        for name, pair in times.items()
    ]
    table("Seconds", ["", "The other", "This", "Ratio (quartiles)"], rows)


def _inside(root: Path) -> dict:
    return {"cwd": root, "env": os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (root, root / "kernels")))}}


def _help(root: Path) -> Timer:
    command = [sys.executable, "-m", "dfonnx", "--help"]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True, **_inside(root)))


def _scan(server: subprocess.Popen) -> Timer:
    def timer() -> float:
        print(file=server.stdin, flush=True)
        return float(server.stdout.readline())

    return timer


def _ratio(ratios: np.ndarray) -> str:
    return "{:.2f} ({:.2f}-{:.2f})".format(*np.quantile(ratios, [0.5, 0.25, 0.75]))
