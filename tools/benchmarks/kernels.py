"""The mutation kernel beside OpenCV, and the statistics kernel beside NumPy, with one thread each."""

import re
from functools import partial

import cv2
import numba
import numpy as np

from benchmarks.common import medians, photos, timed
from dfonnx.mutations.space import Space
from dfonnx_kernels import jit, mutate, pixel, statistics
from experiments.common import table


def run(models: list[str], rounds: int) -> None:
    cv2.setNumThreads(1)
    rows = []
    for side, channels in ((32, 3), (32, 1), (224, 3), (224, 1)):
        images = photos(2**21 // side**2, (side, side, channels))
        mutants = Space("mild", ["basic"]).random(np.arange(len(images)))
        warps = [np.reshape(pixel.inverse_warp(row, side, side), (2, 3)) for row in mutants.rows]
        work = [partial(mutants.render, images), partial(_opencv, images, mutants.rows, warps)]
        assert np.abs(work[0]().astype(int) - work[1]()).mean() < 1
        rows.append([f"mutation, {side} px, {channels} channels", "OpenCV", *_race(work, len(images), rounds)])
    for shape in ((8, 16, 32, 32), (8, 64, 8, 8), (1, 256, 56, 56), (1, 2048, 7, 7)):
        pair = np.random.default_rng(0).random((2, *shape), np.float32)
        work = [partial(statistics.reduce_pair, *pair), partial(_numpy, *pair)]
        rows.append(
            [f"statistics, {shape[1]} maps of {shape[2]}x{shape[3]}", "NumPy", *_race(work, shape[0], 10 * rounds)]
        )
    table("Microseconds an image", ["Kernel", "Peer", "dfonnx", "Peer", "Speed-up"], rows)
    loops = (mutate._locate, mutate._blend, mutate._blur, statistics._reduce_planes)
    table("Vectorisation", ["Loop", "Floats an instruction"], ([loop.__name__, _width(loop)] for loop in loops))


def _race(work: list, count: int, rounds: int) -> list[str]:
    ours, theirs = medians({str(n): timed(each) for n, each in enumerate(work)}, 3 * rounds).values()
    return [f"{1e6 * ours / count:.1f}", f"{1e6 * theirs / count:.1f}", f"{theirs / ours:.1f}"]


def _opencv(images: np.ndarray, rows: np.ndarray, warps: list[np.ndarray]) -> np.ndarray:
    out, flags = np.empty_like(images), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for image, (contrast, brightness, blur), warp, result in zip(
        images, rows[:, 5:8].tolist(), warps, out, strict=True
    ):
        mean = sum(cv2.mean(image)) / image.shape[2]
        warped = cv2.warpAffine(image, warp, image.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
        toned = cv2.addWeighted(warped, contrast * brightness, warped, 0, mean * (1 - contrast) * brightness)
        smooth = cv2.GaussianBlur(toned, (3, 3), 0, borderType=cv2.BORDER_REPLICATE)
        cv2.addWeighted(toned, 1 - blur, smooth, blur, 0, dst=result)
    return out


def _numpy(maps: np.ndarray, twins: np.ndarray) -> object:
    return maps.mean(axis=(2, 3)), maps.var(axis=(2, 3)), np.square(maps - twins).mean(axis=(2, 3))


def _width(loop: object) -> int:
    """The widest vector arithmetic. Cached code cannot be inspected, so this compiles the loop again."""
    fresh = numba.njit(loop.py_func, fastmath=jit.FASTMATH, error_model="numpy")
    fresh.compile(SIGNATURES[loop.__name__])
    return max(
        map(int, re.findall(r"= f(?:mul|add)[a-z ]*<(\d+) x float>", "".join(fresh.inspect_llvm().values()))), default=1
    )


SIGNATURES = {
    "_locate": "(UniTuple(f4, 6), f4[::1], f4[::1], i8, i8, u4[::1], f4[::1], f4[::1])",
    "_blend": "(u4[:, ::1], f4[:, ::1], i8, f4, f4, f4[::1])",
    "_blur": "(f4[::1], i8, f4, f4[::1], u1[::1])",
    "_reduce_planes": "(f4[::1], f4[::1], i8[:, ::1], f4[:, :, ::1])",
}
