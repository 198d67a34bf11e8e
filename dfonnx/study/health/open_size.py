"""A model that declares an open height or width, and works only at the size that it was exported with."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from dfonnx.errors import ModelError
from dfonnx.graph.finders import convolutions
from dfonnx.graph.structure.differences import Differences, Path
from dfonnx.graph.structure.undoing import undo
from dfonnx.notes import Note, finding
from dfonnx.runtime.runners.runner import Runner
from dfonnx.runtime.runners.sessions import stopped_at
from dfonnx.runtime.subject import Subject
from dfonnx.study.health.exam import Exam
from dfonnx.tasks.abilities import Matching

LARGER, STRIDES = 1.25, (32, 64, 14)
IMAGES, MOST_TRIALS = 3, 12
WORSE, SLIGHT = 4.0, 0.01  # times the error at the usual size, and beyond that as a share of the outputs
Size = tuple[int, int]
Outputs = list[np.ndarray]
_REMEDY = "Export it again, with what that node takes from the size left open, or declare a fixed size."


def check(exam: Exam) -> Iterator[Note]:
    subject, baseline = exam.subject, exam.study.baseline
    if exam.is_baseline or not _is_open(subject) or exam.found("random", "training_mode", "empty_input"):
        return
    other = baseline if baseline and _is_open(baseline) and baseline.feed.frame == subject.feed.frame else None
    given = getattr(exam.study.settings, "other_sizes", None)
    for sizes in [[tuple(each)] for each in given] if given else [_other_sizes(subject)]:
        if found := _against(exam, other, sizes) if other else _alone(exam, sizes, is_asked=bool(given)):
            yield found
            return


def _is_open(subject: Subject) -> bool:
    image = subject.feed.image
    return bool(subject.graph and not (image.height and image.width) and not subject.feed.preprocess)


def _other_sizes(subject: Subject) -> list[Size]:
    """A quarter larger and not square, for each stride that the model may have."""
    (height, width, _), image, sizes = subject.feed.frame.shape, subject.feed.image, []
    for stride in (max(math.gcd(height, width, 128) // 4, 1), *STRIDES)[min(height, width) >= 128 :]:
        tall, wide = (math.ceil(LARGER * side / stride) * stride for side in (height, width))
        sizes.append((image.height or tall, image.width or wide + stride * (tall == wide)))
    return list(dict.fromkeys(sizes))


def _alone(exam: Exam, sizes: list[Size], *, is_asked: bool) -> Note | None:
    stops = []
    for size in sizes:
        if not isinstance(stop := _run(exam, exam.subject, exam.as_saved, size), ModelError):
            return None
        stops.append(stop)
    # Exporters declare a transformer's size open, and its table of positions then fixes it.
    is_usual = any(layer.kind != convolutions.KIND for layer in exam.subject.all_layers)
    return _stopped(exam, sizes[0], stops[0]) if is_asked or not is_usual else None


def _against(exam: Exam, baseline: Subject, sizes: list[Size]) -> Note | None:
    subject, usual = exam.subject, exam.subject.feed.frame.shape[:2]
    theirs = baseline.as_saved()
    runs = ((size, _run(exam, baseline, theirs, size)) for size in sizes)
    size, wanted = next(((size, each) for size, each in runs if not isinstance(each, ModelError)), (usual, None))
    if wanted is None:
        return None
    if isinstance(own := _run(exam, subject, exam.as_saved, size), ModelError):
        return _stopped(exam, size, own)
    is_sorted = isinstance(exam.task, Matching) and not exam.task.lines_up(baseline.task)
    if is_sorted or (error := _error(own, wanted)) <= SLIGHT:
        return None
    allowed = SLIGHT + WORSE * _error(_run(exam, subject, exam.as_saved, usual), _run(exam, baseline, theirs, usual))
    if error <= allowed or not math.isfinite(allowed):
        return None
    node = _baked_node(exam, baseline, size, wanted, allowed)
    where = f", because of the node '{node}'" if node else ""
    words = (
        f"its size is declared open, but it gives the baseline's outputs at {_shown(usual)} and not at {_shown(size)}"
    )
    return finding("size_baked", node or exam.task.outputs[0].name, words + where, _REMEDY, fails=True)


def _stopped(exam: Exam, size: Size, stop: ModelError) -> Note:
    node = stopped_at(stop) or exam.subject.feed.image.name
    words = f"its size is declared open, but at {_shown(size)} it stops with an error at the node '{node}'"
    return finding("size_baked", node, words, _REMEDY, fails=True)


def _baked_node(exam: Exam, baseline: Subject, size: Size, wanted: Outputs, allowed: float) -> str | None:
    """The difference between the graphs without which they agree at this size."""
    pair = Differences(*(each.outline() for each in (baseline, exam.subject)))
    suspects = pair.find(with_folded=True)[-MOST_TRIALS:]
    for undone in [[each] for each in suspects] + [suspects] * (len(suspects) > 1):
        with suppress(ModelError):
            runner = exam.subject.rewritten(undo(pair, undone)).runner
            if _error(_run(exam, exam.subject, runner, size), wanted) <= allowed:
                return (undone[0].added if isinstance(undone[0], Path) and undone[0].added else [undone[0].new])[0].name
    return None


def _run(exam: Exam, subject: Subject, runner: Runner, size: Size) -> Outputs | ModelError:
    feed = replace(subject.feed, frame=replace(subject.feed.frame, height=size[0], width=size[1]))
    outputs = []
    for pixels in exam.images.pixels[:: max(len(exam.images) // IMAGES, 1)][:IMAGES]:
        resized = np.atleast_3d(np.asarray(Image.fromarray(np.squeeze(pixels)).resize(size[::-1])))
        try:
            values = runner.run(feed.inputs(feed.alone(resized)))
        except ModelError as stop:
            return stop
        outputs.append([values[each.tensor].astype(float).ravel() for each in subject.task.outputs])
    return [np.concatenate(each) for each in zip(*outputs, strict=True)]


def _error(own: Outputs | ModelError, wanted: Outputs | ModelError) -> float:
    if isinstance(own, ModelError) or isinstance(wanted, ModelError) or list(map(len, own)) != list(map(len, wanted)):
        return math.inf
    with np.errstate(all="ignore"):
        errors = [
            np.linalg.norm(new - old) / (np.linalg.norm(old) + 1e-30) for new, old in zip(own, wanted, strict=True)
        ]
    return float(np.nan_to_num(max(errors), nan=math.inf, posinf=math.inf))


def _shown(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
