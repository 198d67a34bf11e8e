import numpy as np
import pytest

import dfonnx
from dfonnx.tasks.classes.binary import Binary
from dfonnx.tasks.classes.classification import Classification
from dfonnx.tasks.classes.multilabel import Multilabel
from dfonnx.tasks.clues import Output
from dfonnx.tasks.regression import Regression
from dfonnx.tasks.task import changed
from dfonnx.tasks.tensor import Tensor
from tests import graphs


def outputs(*shapes, ragged=False):
    return tuple(Output(f"y{number}", "", shape, True, "", ragged) for number, shape in enumerate(shapes))


def differs(task, before, after):
    def decoded(values):
        parts = np.split(np.array(values, "f4").ravel(), np.cumsum([each.size for each in task.outputs])[:-1])
        shaped = {
            each.name: part.reshape(1, *[-1] * each.ragged, *each.shape)
            for each, part in zip(task.outputs, parts, strict=True)
        }
        return task.decode(shaped, None)

    return bool(changed(task, decoded(after), decoded(before))[0])


@pytest.mark.parametrize(
    ("task", "before", "same", "other"),
    [
        (Classification(outputs((3,)), False), [0, 2, 1], [0, 2, 2], [2, 2, 1]),  # a tie goes to the first
        (Binary(outputs((1,)), True, (0.5,)), [0.9], [0.51], [0.49]),
        (Binary(outputs((1,)), False, (0.2,)), [0], [-1.3], [-1.5]),
        (Multilabel(outputs((2,)), True, (0.5, 0.9)), [0.6, 0.6], [0.55, 0.85], [0.6, 0.95]),
        (Regression(outputs((2,)), (0.1, 1), True), [0, 0], [0.09, -0.9], [0.11, 0]),
        (Tensor(outputs((2,), (2,)), (0.1,), True), [99, 99, 1, 1], [95, 95, 1, 1], [99, 99, 1, 0.8]),
        (Tensor(outputs((1,), ragged=True), (0.1,), True), [1] * 1000, [1] * 1001, [1] * 4096),
    ],
)
def test_what_counts_as_a_changed_answer(task, before, same, other):
    assert not differs(task, before, same)
    assert differs(task, before, other)
    assert differs(task, before, [np.nan, *same[1:]])
    assert differs(task, before, [np.inf, *same[1:]])


@pytest.mark.parametrize("fields_first", [False, True])
def test_a_detector_that_loses_its_scores_has_changed(fields_first):
    rows = np.random.default_rng(0).uniform(0, [640, 640, 640, 640, 1], (100, 5))
    before, after = (each.T if fields_first else each for each in (rows, rows * [1, 1, 1, 1, 0]))
    task = Tensor(outputs(before.shape), (0.1,), True)
    assert differs(task, before, after)
    assert not differs(task, before, before * 1.01)


@pytest.mark.parametrize(
    ("width", "last", "task", "assumed"),
    [
        (10, None, "classification", False),
        (2, "Softmax", "classification", False),
        (2, None, "classification", True),
        (1, "Sigmoid", "binary", False),
        (1, None, "regression", True),
        (5, "Sigmoid", "multilabel", True),
    ],
)
def test_the_task_is_inferred_and_a_guess_is_said(width, last, task, assumed):
    result = dfonnx.inspect(graphs.classifier(outputs=width, last=last))
    assert (result.task, any("--task" in warning for warning in result.warnings)) == (task, assumed)


def test_steering_and_collision_are_a_regression_under_photometric_operators():
    net = graphs.Net()
    body = net.body()
    model = net.model(net.op("Concat", net.head(body, 6, 1), net.op("Sigmoid", net.head(body, 6, 1)), axis=1))
    result = dfonnx.scan(model, graphs.images())
    assert (result.task, list(result.operators)) == ("regression", ["contrast", "brightness", "blur"])


def test_one_column_never_goes_through_argmax():
    with pytest.raises(dfonnx.SettingsError, match="One column"):
        dfonnx.inspect(graphs.classifier(outputs=1), task="classification")
