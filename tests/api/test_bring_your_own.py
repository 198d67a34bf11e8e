"""Users' own models, preprocessing, providers and techniques."""

import gc
import threading
import traceback
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import dfonnx
from dfonnx.options.shared import Settings
from dfonnx.runtime.runners import providers, sessions
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import predict_on, take_snapshot
from tests import graphs, reference


def as_function(model):
    content = model.SerializeToString() if hasattr(model, "graph") else model
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return lambda values: session.run(None, {session.get_inputs()[0].name: values})[0]


def planar(pixels):
    return pixels.transpose(0, 3, 1, 2) / 255


@pytest.fixture(scope="module")
def worse(model):
    return graphs.with_weight(model, "Conv", 1, lambda weights: weights[:6].fill(0))


@pytest.mark.slow
def test_a_function_is_selected_from_fuzzed_and_replayed_without_maps(model, data):
    function = as_function(model)
    picks = [dfonnx.select(each, data, method="gini") for each in (function, model)]
    assert [each.id for each in picks[0].selected] == [each.id for each in picks[1].selected]
    found = dfonnx.fuzz(function, data, size=(28, 28), channels=1, out="run")
    saved = np.stack([np.atleast_3d(Image.open(Path("run", each.image))) for each in found.failures])
    assert reference.run(model, saved).argmax(axis=1).tolist() == [each.predicted for each in found.failures]
    assert [dfonnx.replay(each, "run").still_failing for each in (function, model)] == [len(found.failures)] * 2
    for needs_maps in (dfonnx.scan, dfonnx.coverage, dfonnx.attack):
        with pytest.raises(dfonnx.ModelError, match="is a function"):
            needs_maps(function, data)


def test_a_function_is_compared_and_gated_in_either_role(model, worse, data):
    wanted = np.mean(reference.run(model, data[0]).argmax(axis=1) == reference.run(worse, data[0]).argmax(axis=1))
    for baseline, candidate in ((as_function(model), worse), (model, as_function(worse))):
        assert dfonnx.compare(baseline, candidate, data).agreement == wanted < 0.99
        result = dfonnx.gate(candidate, data, baseline=baseline, min_agreement=0.99, out="run")
        assert (result.passed, result.checks[0].value) == (False, wanted)
    assert dfonnx.gate(model, data, baseline=as_function(model), min_agreement=1).passed


def test_a_function_without_a_size_is_refused(model, data):
    with pytest.raises(dfonnx.SettingsError, match=r"size=\(height, width\)"):
        dfonnx.select(as_function(model), [Image.fromarray(data[0][0, ..., 0])])


def test_a_pytorch_module_in_training_mode_is_refused_untouched():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 5), torch.nn.BatchNorm1d(5))
    options = {"data": graphs.images(30), "max_flip_rate": 0.9, "preprocess": planar}
    with pytest.raises(dfonnx.ModelError, match=r"eval\(\)"):
        dfonnx.gate(module, **options)
    assert module[2].num_batches_tracked == 0
    assert dfonnx.gate(module.eval(), **options).passed


def into_one_buffer(values, buffer=np.zeros((256, 10), np.float32)):  # noqa: B008
    buffer[: len(values)] = values
    return buffer[: len(values)]


@pytest.mark.parametrize(
    "wrap",
    [
        into_one_buffer,
        list,
        np.ndarray.tolist,
        lambda values: [values],
        lambda values: (values, None, [values]),
        lambda values: {"logits": values, "hidden_states": (values, values), "ms": 0.1},
    ],
)
def test_a_function_may_return_its_scores_in_any_usual_form(model, data, wrap):
    function = as_function(model)
    result = dfonnx.gate(lambda batch: wrap(function(batch)), data, min_accuracy=0.1)
    assert result.passed
    assert result.checks[0].value == np.mean(reference.run(model, data[0]).argmax(axis=1) == data[1])


def test_a_function_that_returns_a_padded_batch_is_refused(data):
    with pytest.raises(dfonnx.ModelError, match="a row for each image"):
        dfonnx.fuzz(lambda batch: np.ones((32, 10), np.float32), data)


@pytest.mark.parametrize("calls", [0, 7])
@pytest.mark.parametrize("threads", [None, 2])
@pytest.mark.parametrize("role", ["model", "preprocess"])
def test_a_users_exception_comes_back_with_its_traceback(model, data, role, threads, calls):
    left, inner = iter(range(calls)), as_function(model) if role == "model" else planar

    def faulty(values):
        if next(left, None) is None:
            raise ConnectionError("the server is down")
        return inner(values)

    with pytest.raises(ConnectionError, match="the server is down") as caught:
        dfonnx.fuzz(**{"model": model, "data": data, role: faulty}, threads=threads)
    assert traceback.extract_tb(caught.tb)[-1].name == "faulty"


def test_a_function_is_called_from_the_callers_thread_unless_told_otherwise(model, fashion):
    def callers(**options):
        seen, inner = set(), as_function(model)
        dfonnx.gate(
            model, fashion, baseline=lambda x: seen.add(threading.get_ident()) or inner(x), min_agreement=1, **options
        )
        return seen

    assert callers() == {threading.get_ident()} < callers(threads=2)


def test_preprocess_gets_the_mutants_and_makes_the_input(model, data):
    def squared(pixels):
        assert (pixels.dtype, pixels.shape[1:]) == (np.uint8, (28, 28, 1))
        return planar(pixels) ** 2

    net = graphs.Net.extending(model)
    net.nodes.insert(0, graphs.helper.make_node("Mul", ["x", "x"], [net.inputs[0].name]))
    net.inputs = [graphs.value("x", shape=("N", 1, 28, 28))]
    got, wanted = dfonnx.scan(model, data, preprocess=squared), dfonnx.scan(net.model(net.end), data)
    np.testing.assert_allclose(reference.scores(got), reference.scores(wanted), rtol=1e-3)
    assert (got.accuracy, got.settings["preprocess"].rpartition(".")[2]) == (wanted.accuracy, "squared")
    found = dfonnx.fuzz(model, data, preprocess=squared, limit=40, out="run")
    assert dfonnx.replay(model, "run", preprocess=squared).still_failing == len(found.failures) > 0
    with pytest.raises(dfonnx.SettingsError, match="no code is saved"):
        dfonnx.replay(model, "run")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preprocess": lambda pixels: pixels / 255}, r"the model takes float32 \[1, 1, 28, 28\]"),
        ({"preprocess": planar, "mean": 0.5}, "drop --mean"),
        ({"preprocess": lambda pixels: None}, "returned a NoneType"),
    ],
)
def test_wrong_preprocessing_is_refused(model, data, options, cause):
    with pytest.raises(dfonnx.SettingsError, match=cause):
        dfonnx.scan(model, data, **options)


@pytest.mark.parametrize("name", ["nearest", "bicubic"])
def test_interpolation_reaches_the_model(data, name):
    seen = []
    options = {"size": (40, 40), "scale": 1 / 255, "interpolation": name}
    dfonnx.select(lambda x: seen.append(x) or x[:, 0, 0], data[0][:1], method="gini", **options)
    wanted = Image.fromarray(data[0][0, ..., 0]).resize((40, 40), Image.Resampling[name.upper()])
    assert np.array_equal(np.rint(seen[-1][0, 0] * 255), wanted)


def test_session_options_reach_each_models_sessions(model, data, monkeypatch):
    entries, start = [], onnxruntime.InferenceSession

    def spy(content, options, **others):
        is_basic = options.graph_optimization_level == sessions.LEVELS["basic"]
        entries.append(is_basic and options.get_session_config_entry("session.dynamic_block_base"))
        return start(content, options, **others)

    monkeypatch.setattr(onnxruntime, "InferenceSession", spy)
    own, theirs = ({"graph_optimization_level": "basic", "session.dynamic_block_base": value} for value in (1, 2))
    result = dfonnx.compare(model, model, data, session_option=own, baseline_options={"session_option": theirs})
    assert ({"1", "2"} <= set(entries), result.runtime.optimisation, result.agreement) == (True, "basic", 1)


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["--provider", "CoreML"], 3, "has no CoreMLExecutionProvider"),
        (["--provider", "OpenVimo"], 2, "Did you mean 'openvino'"),
        (["--session-option", "device_type=GPU"], 2, "an option of the provider"),
        (["--provider", "CoreML", "--device", "cpu"], 2, "conflicts"),
    ],
)
def test_a_provider_that_cannot_serve_is_reported(run, model, npz, words, code, cause):
    done = run("gate", model, npz, "--min-accuracy", 0.5, *words)
    assert (done.returncode, cause in done.stderr) == (code, True), done.stderr


def test_a_provider_that_leaves_everything_to_the_cpu_gives_no_verdict(run, model, npz, monkeypatch):
    monkeypatch.setattr(
        providers.Placement, "provider_choice", lambda self: sessions.Provider(self.provider or sessions.CPU)
    )
    start = onnxruntime.InferenceSession

    class Idle(start):
        """It says that the provider loaded, and runs on the CPU."""

        def __init__(self, content, options, providers, **others):
            super().__init__(content, options, [sessions.CPU], **others)

        def get_providers(self):
            return ["CoreMLExecutionProvider", sessions.CPU]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Idle)
    done = run("gate", model, npz, "--min-accuracy", 0.5, "--provider", "coreml")
    assert (done.returncode, "leaves all the convolutions to the CPU" in done.stderr) == (3, True)
    Path("dfonnx.toml").write_text('provider = "coreml"\n[baseline]\nprovider = "cpu"')
    assert run("compare", model, model, npz).returncode == 3


class Inverted:
    name = "inverted"

    def apply(self, image, severity, rng):
        return image + (255.0 - 2.0 * image) * min(severity, 1)


class Certainty:
    name = "certainty"

    def score(self, pool):
        return pool.probabilities.max(axis=1)


@dataclass
class ShirtsFound:
    limit: float
    name = "shirts_found"
    at_least = True

    def measure(self, answers):
        return np.mean(answers.candidate[answers.labels == 6] == 6)


def test_an_operator_of_ones_own(model, data):
    options = {"operators": [Inverted()], "bounds": "paper"}
    wanted = np.mean(reference.run(model, 255 - data[0]).argmax(axis=1) == data[1])
    assert dfonnx.gate(model, data, min_mutated_accuracy={"inverted": 0.9}, **options).checks[0].value == wanted
    found = dfonnx.fuzz(model, data, limit=20, out="run", **options)
    assert {each.operators[0] for each in found.failures} == {"inverted"} == set(found.settings["operators"])
    assert dfonnx.replay(model, "run").still_failing == len(found.failures)


def test_a_selector_of_ones_own(model, data):
    logits = reference.run(model, data[0]).astype(float)
    certainty = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
    result = dfonnx.select(model, data, method=Certainty(), budget=3, out="run")
    assert ([each.index for each in result.selected], result.method) == (
        np.argsort(-certainty)[:3].tolist(),
        "certainty",
    )


def test_a_check_of_ones_own_passes_through_the_same_guards(model, data):
    wanted = np.mean(reference.run(model, data[0]).argmax(axis=1)[data[1] == 6] == 6)
    results = [dfonnx.gate(model, data, checks=[ShirtsFound(wanted + gap)], out="run") for gap in (0, 0.01)]
    assert [(each.checks[0].value, each.passed) for each in results] == [(wanted, True), (wanted, False)]
    assert not dfonnx.gate(model, data, scale=1e-6, checks=[ShirtsFound(-1)]).passed
    with pytest.raises(dfonnx.SettingsError, match="needs a name"):
        dfonnx.gate(model, data, checks=[len])


def test_a_variant_gives_the_edited_models_answers_and_goes_with_its_last_reference(model, worse, data):
    name = [node.input[1] for node in worse.graph.node if node.op_type == "Conv"][1]
    edited = next(graphs.numpy_helper.to_array(each) for each in worse.graph.initializer if each.name == name)
    with open_study("scan", model, data, Settings()) as study:
        snapshot = take_snapshot(study, study.subject, np.arange(200))
        gc.disable()  # waiting for the collector would let hundreds of sessions pile up
        try:
            variant = study.subject.with_weights({name: edited})
            seen, session = predict_on(study, variant, snapshot.images), weakref.ref(variant.runner.open().session)
            del variant
            predict_on(study, study.subject.untouched, snapshot.images)
            assert session() is None
        finally:
            gc.enable()
    np.testing.assert_allclose(seen.rows, reference.run(worse, data[0]), atol=1e-4)
