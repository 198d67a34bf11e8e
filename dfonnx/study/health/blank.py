"""A model that stops, or sees things, on a frame with nothing in it."""

from collections.abc import Iterator

import numpy as np

from dfonnx.errors import ModelError
from dfonnx.geometry import Fitted
from dfonnx.graph.editor import Editor, node_name, with_outputs
from dfonnx.notes import Note, finding
from dfonnx.runtime.runners.sessions import open_session, stopped_at
from dfonnx.runtime.subject import Subject
from dfonnx.study.health.exam import Exam
from dfonnx.study.snapshots import predict_on
from dfonnx.tasks.abilities import counts_of, finds_nothing
from dfonnx.tasks.predictions import Predictions

LEVELS = {"black": 0, "grey": 114, "white": 255}


def check(exam: Exam) -> Iterator[Note]:
    subject, baseline = exam.subject, exam.study.baseline
    if not subject.graph or exam.is_baseline:
        return
    for colour, pixels in zip(LEVELS, _frames(subject), strict=True) if subject.feed.probes is not None else ():
        try:
            exam.outputs(subject.feed.alone(pixels))
        except ModelError as cause:
            node = stopped_at(cause) or exam.task.outputs[0].name
            words = f"a {colour} frame, in which it finds nothing, stops it with an error at the node '{node}'"
            remedy = "Any image without objects will do so in deployment. Make that node take an empty tensor."
            yield finding("empty_input", node, words, remedy, fails=True)
            return
    if (
        baseline is None
        or baseline.feed.probes is not None
        or exam.outcomes is None
        or not exam.outcomes.candidate.finite.all()
    ):
        return
    own, theirs = (
        predict_on(exam.study, each.untouched, Fitted.as_they_are(_frames(each)), counted=False)
        for each in (subject, baseline)
    )
    for row, colour in enumerate(LEVELS):
        if theirs.finite[row] and (effect := _effect(exam, baseline, own[row : row + 1], theirs[row : row + 1])):
            node = _first_nan(subject, _frames(subject)[row]) if not own.finite[row] else exam.task.outputs[0].name
            words = f"on a {colour} frame it {effect}, from '{node}' on"
            yield finding(
                "empty_input", node, words, "A covered or blinded camera gives such frames.", fails=not own.finite[row]
            )
            return


def _frames(subject: Subject) -> np.ndarray:
    return np.stack([np.full(subject.feed.frame.shape, level, np.uint8) for level in LEVELS.values()])


def _effect(exam: Exam, baseline: Subject, own: Predictions, theirs: Predictions) -> str:
    if not own.finite.all():
        return "gives NaN or infinity, which the baseline does not"
    is_empty = [
        bool(finds_nothing(task, counts_of(task, each))) for task, each in ((exam.task, own), (baseline.task, theirs))
    ]
    is_new = is_empty == [False, True] and not exam.task.correct(own, baseline.task.answers(theirs)).all()
    return "finds something where the baseline finds nothing" * is_new


def _first_nan(subject: Subject, pixels: np.ndarray) -> str:
    graph, feed = subject.require_graph("probing"), subject.feed
    editor = Editor(graph.flat)
    varying = editor.varying(feed.image.name)
    nodes = {node.outputs[0].name: node_name(node) for node in editor.graph.nodes if node.outputs[0].name in varying}
    session = open_session(with_outputs(graph.flat, nodes).SerializeToString(), graph.model.folder, optimise=False)
    pairs = zip(nodes.values(), session.run(list(nodes), feed.inputs(feed.alone(pixels))), strict=True)
    broken = (name for name, each in pairs if isinstance(each, np.ndarray) and not np.isfinite(each).all())
    return next(broken, subject.task.outputs[0].name)
