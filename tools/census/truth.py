"""What a copy of a model really is, by plain ONNX Runtime and NumPy: a loss from 0 up.

A subject's `answer` says how the loss is taken:
    class               the share of images whose largest output changes
    pixels              1 less the mean IoU of the two models' masks
    values              the error over the spread between images, on the worst output
    scores 0,1 4:84 1   1 less the overlap of a detector's scores: those outputs, cut to those places along that axis
    rows 1 0 5          the same for sorted rows, matched by class and IoU: the columns of the box, class and score
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

Inputs = list[dict[str, np.ndarray]]
Outputs = list[tuple[np.ndarray, ...]]  # for each output, its value on each image

# The most that a sound copy loses, and the least that a broken one does.
RANGES = {
    "class": (0.06, 0.25),
    "pixels": (0.1, 0.35),
    "values": (0.15, 0.6),
    "scores": (0.17, 0.45),
    "rows": (0.17, 0.45),
}
FAINT = 0.25


def outputs_of(path: Path | str, inputs: Inputs) -> Outputs:
    """In a process of its own, because ONNX Runtime crashes on some files that its converters write."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_run, path, inputs).result()


def _run(path: Path | str, inputs: Inputs) -> Outputs:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return list(zip(*([_array(each) for each in session.run(None, feed)] for feed in inputs), strict=True))


def loss(answer: str, before: Outputs, after: Outputs) -> float:
    kind, *place = answer.split()
    if kind == "class":
        return float(np.mean([old.argmax() != new.argmax() for old, new in zip(before[-1], after[-1], strict=True)]))
    if kind == "pixels":
        old, new = (np.stack(each[0]) for each in (before, after))
        old, new = (each.argmax(axis=-1) if 1 < each.shape[-1] < 32 else each > 0.5 for each in (old, new))
        classes = [each for each in np.unique(old) if np.mean(old == each) > 0.001]
        return 1 - float(np.mean([np.sum((old == c) & (new == c)) / np.sum((old == c) | (new == c)) for c in classes]))
    if kind == "rows":
        images = zip(zip(*before, strict=True), zip(*after, strict=True), strict=True)
        shared, whole = np.sum([_matched(*pair, *map(int, place)) for pair in images], axis=0)
        return float(1 - shared / whole)
    if kind == "scores":
        old, new = (_scores(each, *place) for each in (before, after))
        seen = np.maximum(old, new) > FAINT
        return float(1 - np.minimum(old, new)[seen].sum() / np.maximum(old, new)[seen].sum())
    pairs = ((np.stack(old), np.stack(new)) for old, new in zip(before, after, strict=True))
    return max(float(np.nan_to_num(_rms(new - old) / _rms(old - old.mean(axis=0)), nan=9)) for old, new in pairs)


def _matched(before: tuple, after: tuple, box: int, label: int, score: int) -> tuple[float, float]:
    old, new = (_rows(each) for each in (before, after))
    old = old[old[:, score] > FAINT]
    first, second = old[:, None, box : box + 4], new[None, :, box : box + 4]
    inner = np.prod((np.minimum(first, second)[..., 2:] - np.maximum(first, second)[..., :2]).clip(0), axis=2)
    areas = sum(np.prod(each[..., 2:] - each[..., :2], axis=2) for each in (first, second))
    is_partner = (inner > (areas - inner) / 2) & (old[:, None, label] == new[:, label])
    found = np.where(is_partner, new[:, score], 0).max(axis=1, initial=0)
    strays = new[~is_partner.any(axis=0) & (new[:, score] > FAINT), score]
    return np.minimum(old[:, score], found).sum(), np.maximum(old[:, score], found).sum() + strays.sum()


def _rows(outputs: tuple) -> np.ndarray:
    return outputs[0] if len(outputs) == 1 else np.column_stack([each[0] for each in outputs[:3]])


def _array(value: object) -> np.ndarray:
    return np.array(list(value[0].values())) if isinstance(value, list) else np.asarray(value, np.float32)


def _scores(outputs: Outputs, numbers: str, places: str = "", axis: str = "-1") -> np.ndarray:
    arrays = [each for number in numbers.split(",") for each in outputs[int(number)]]
    if places:
        arrays = [each.take(range(*map(int, places.split(":"))), axis=int(axis)) for each in arrays]
    return np.nan_to_num(np.concatenate([each.ravel() for each in arrays]))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=float).mean()))
