"""What the benchmarks share."""

import time
from collections.abc import Callable, Mapping

import numpy as np
from llvmlite.binding import get_host_cpu_features
from PIL import Image

import dfonnx
from dfonnx.runtime import devices

Timer = Callable[[], float]  # does the work, and returns its seconds
SCALE = 1 / 255  # for generated images, which have no labels to find it by


def timed(work: Callable[[], object]) -> Timer:
    def timer() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return timer


def rounds_of(timers: Mapping[str, Timer], rounds: int, rest: float = 0) -> dict[str, np.ndarray]:
    """Each one's times, interleaved, after one round of warming up. In `rest`, the last one's threads stop spinning."""
    times = [[(time.sleep(rest), timer())[1] for timer in timers.values()] for _ in range(rounds + 1)]
    return dict(zip(timers, np.array(times[1:]).T, strict=True))


def medians(timers: Mapping[str, Timer], rounds: int) -> dict[str, float]:
    return {name: float(np.median(times)) for name, times in rounds_of(timers, rounds).items()}


def processor() -> str:
    """With its vector width, on which the share of the time in convolutions depends."""
    features = get_host_cpu_features()
    bits = 512 if features.get("avx512f") else 256 if features.get("avx2") else 128
    return f"{devices.usable_cores()} cores of {devices.processor()}, with {bits}-bit vectors"


def photos(count: int, shape: tuple[int, int, int]) -> np.ndarray:
    """Smooth colour with some grain. Beyond 256 they repeat, each at another brightness."""
    chance, distinct = np.random.default_rng(0), []
    for _ in range(min(count, 256)):
        coarse = Image.fromarray(chance.integers(0, 200, (9, 9, 3), np.uint8)).resize(shape[1::-1])
        distinct.append(np.asarray(coarse)[..., : shape[2]] // 2 + chance.integers(0, 16, shape, np.uint8))
    images = np.resize(np.array(distinct), (count, *shape))
    images += chance.integers(0, 100, (count, 1, 1, 1), np.uint8)
    return images


def input_shape(model: str) -> tuple[int, int, int]:
    _, channels, height, width = dfonnx.inspect(model).input.shape
    return height, width, channels
