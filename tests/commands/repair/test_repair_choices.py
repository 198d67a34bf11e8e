"""Which maps, failures and strengths repair trains with."""

import json
import pkgutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.special import softmax

import dfonnx
from dfonnx.commands.repair import run as command
from dfonnx.commands.scan.result import Accuracy
from dfonnx.mutations.space import Space
from dfonnx.research import robot
from dfonnx.research.robot import first_order_loss
from dfonnx_kernels.aligning import moved_distances
from tests import graphs
from tests.commands.scan.test_aligned import aligner_of

torch = pytest.importorskip("torch")
Lesson, Ramp = (
    pkgutil.resolve_name(f"dfonnx.commands.repair.{name}") for name in ("training:Lesson", "strengths:Ramp")
)
OPTIONS = {"to": "new.onnx", "epochs": 1, "holdout": 0.4, "max_accuracy_drop": 1, "threads": 1}
WEIGHTS = np.random.default_rng(0).normal(0, 0.3, (64, 2))
SOURCES, LABELS = np.random.default_rng(1).uniform(60, 190, (20, 64)), np.arange(20) % 2


def linear_loss(images):
    images = torch.from_numpy(images).requires_grad_()
    logits = images / 255 @ torch.from_numpy(WEIGHTS)
    return torch.nn.functional.cross_entropy(logits, torch.from_numpy(LABELS), reduction="none"), images


def linear_slopes(images, labels=LABELS):
    return (softmax(images / 255 @ WEIGHTS, axis=1) - np.eye(2)[labels]) @ WEIGHTS.T


def test_first_order_loss_is_the_length_of_the_gradient():
    wanted = np.linalg.norm(linear_slopes(SOURCES), axis=1)
    np.testing.assert_allclose(first_order_loss(*linear_loss(SOURCES)), wanted, rtol=1e-6)


def test_first_order_loss_can_be_differentiated():
    loss, images = linear_loss(SOURCES)
    (slopes,) = torch.autograd.grad(first_order_loss(loss, images, keep_graph=True).sum(), images)
    norms = [np.linalg.norm(linear_slopes(SOURCES + step * np.eye(64)[0]), axis=1) for step in (-0.01, 0.01)]
    np.testing.assert_allclose(slopes[:, 0], (norms[1] - norms[0]) / 0.02, rtol=1e-4)


def test_the_two_ends_and_the_four_ranges():
    losses = np.random.default_rng(0).permutation([*np.linspace(0, 0.9, 50), *[1.5] * 9, *[2.5] * 9, 4])
    assert sorted(losses[robot.both_ends(losses, 4, 0)]) == [0, 0.9 / 49, 2.5, 4]
    assert np.histogram(losses[robot.from_each_range(losses, 4, 0)], 4, (0, 4))[0].tolist() == [1, 1, 1, 1]
    assert (np.histogram(losses[robot.from_each_range(losses, 20, 0)], 4, (0, 4))[0] >= [5, 5, 5, 1]).all()
    for pick in (robot.at_random, robot.both_ends, robot.from_each_range):
        assert [len(set(pick(losses, count, 0))) for count in (1, 21, 69)] == [1, 21, 69]


def test_repair_trains_on_the_ends_of_the_gradient_norms(monkeypatch):
    net, pixels, seen = graphs.Net(), graphs.images(100), []
    model = net.model(net.op("MatMul", net.op("Flatten", "x"), WEIGHTS))
    data = pixels, (pixels.reshape(100, 64) @ WEIGHTS).argmax(axis=1)
    dfonnx.fuzz(model, data, bounds="paper", shrink=False, out="found")
    picked = command._picked
    monkeypatch.setattr(command, "_picked", lambda *given: seen.extend(given) or picked(*given))
    options = {"pick_failures": "be-st", "failure_budget": 4, "strengths": "adaaugment"}
    result = dfonnx.repair(model, data, failures="found", out="run", **options, **OPTIONS)
    trainer, pool, _ = seen
    order = np.argsort(np.linalg.norm(linear_slopes(pool.pixels.reshape(-1, 64), pool.labels), axis=1))
    assert set(trainer.hard.index) == {*order[:2], *order[-2:]}
    assert (result.failures_used.used, result.failures_used.available) == (4, len(order))
    assert f"It trained on 4 of {len(order)} usable" in Path("run/report.html").read_text(encoding="utf-8")
    with pytest.raises(dfonnx.SettingsError, match="no failures to pick from"):
        dfonnx.repair(model, data, **options, **OPTIONS)


@pytest.mark.parametrize("bounds", ["paper", "mild"])
def test_a_strength_is_the_share_of_the_way_to_the_bounds(bounds):
    space = Space(bounds, ["basic"])
    lesson = Lesson(SimpleNamespace(index=np.arange(50)), space, 7, 0.25)
    assert np.array_equal(lesson.mutants(lesson.drawn_strengths).rows, space.random(np.arange(50), 7).rows)
    turning = Lesson(lesson.images, space.only(["rotate"]), 7, 0.25)
    angles = turning.mutants(Ramp(None).choose(turning)).rows[:, 2]
    assert set(angles.round(6)) == ({-10, 10} if bounds == "paper" else {-1, 1})


@pytest.mark.parametrize(("progress", "direction"), [(0, -1), (1, 1)])
def test_adaaugment_asks_for_weak_mutants_first_and_strong_ones_last(progress, direction):
    """The frozen model's loss is how far the grey image has been brightened."""
    from dfonnx.commands.repair.training import Examples
    from dfonnx.research.adaaugment import AdaAugment

    study = SimpleNamespace(subject=SimpleNamespace(feature_layers=[]), executor=SimpleNamespace(passes=0))
    trainer = SimpleNamespace(study=study, settings=SimpleNamespace(seed=0))
    trainer.network = lambda pixels, taps: [pixels.flatten(1)]
    trainer.each_loss = lambda outputs, labels: (outputs.mean(1) - 100) / 10
    images = Examples(np.arange(64), np.full((64, 2, 2, 1), 100, np.uint8), np.zeros(64))
    learner, space = AdaAugment(trainer), Space("paper", ["brightness"], {"brightness": (1, 2)})
    means = [learner.choose(Lesson(images, space, draw, progress)).mean() for draw in range(60)]
    assert direction * (np.mean(means[-5:]) - np.mean(means[:5])) > 0.05


@pytest.mark.parametrize(("learned", "kept", "words"), [(0.7, 1, "adaaugment beat"), (0.6, 0, "did not beat the ramp")])
def test_learned_strengths_are_kept_only_if_they_beat_the_ramp(run, monkeypatch, learned, kept, words):
    """One epoch has five checkpoints. Their accuracies are scripted, after the original's."""
    scripted, models, verdict = iter([0.5, *[0.6] * 5, *[learned] * 5]), [], (Accuracy(1, 0.5), Accuracy(1, 0.6), True)
    monkeypatch.setattr(command, "_held_out", lambda _, model, __: models.append(model) or verdict)
    monkeypatch.setattr(command, "_accuracy", lambda _, model, __: models.append(model) or Accuracy(1, next(scripted)))
    Path("old.onnx").write_bytes(graphs.classifier().SerializeToString())
    np.savez("data.npz", images=graphs.images(100), labels=np.arange(100) % 5)
    flags = ["--strengths", "adaaugment", "--epochs", "1", "--threads", "1", "--holdout", "0.4", "--out", "run"]
    done = run("repair", "old.onnx", "data.npz", "-o", "new.onnx", *flags)
    assert words in " ".join(done.stdout.split())
    assert words in Path("run/report.html").read_text(encoding="utf-8")
    trainings = json.loads(Path("run/result.json").read_text(encoding="utf-8"))["trainings"]
    assert [(each["strengths"], each["kept"]) for each in trainings] == [("ramp", not kept), ("adaaugment", bool(kept))]
    ramp, adaaugment, written = (models[number].graph.model.proto.graph.initializer for number in (1, 6, -1))
    assert ramp != adaaugment
    assert written == (adaaugment if kept else ramp)


def test_a_second_training_starts_from_the_original_weights(monkeypatch):
    monkeypatch.setattr(Ramp, "rival", "ramp")
    runs, train = [], command._train
    monkeypatch.setattr(command, "_train", lambda *given: runs.append(train(*given)) or runs[-1])
    monkeypatch.setattr(command, "scarce_classes", lambda _: [])  # one class is sure to be learnt
    labels = np.zeros(100, int)
    dfonnx.repair(graphs.classifier(), (graphs.images(100), labels), strengths="ramp", learning_rate=0.5, **OPTIONS)
    assert runs[0].model is not None
    assert runs[0] == runs[1]


def test_the_aligned_stability_term_is_the_scans_distance():
    from dfonnx.commands.repair.training import _moved_distance

    aligner, layers = aligner_of(graphs.classifier())
    sources = aligner.sources(layers[0], Space("paper", ["basic"]).random(np.arange(12)))
    sources[1][0] = 0  # as for a mutant whose geometry is unknown
    maps = np.random.default_rng(0).random((2, 12, 4, 64), np.float32)
    expected = np.nanmean(moved_distances(*maps, *sources), axis=0)
    np.testing.assert_allclose(_moved_distance(*torch.from_numpy(maps), *sources), expected, rtol=1e-5)


def test_ranking_by_aligned_targets_and_steadies_that_score(model, data):
    options = OPTIONS | {"rank": "aligned", "learning_rate": 0.001, "stability": 20, "epochs": 2}
    result = dfonnx.repair(model, data, **options)
    assert sum(each.aligned_after for each in result.maps) < sum(each.aligned_before for each in result.maps)
    with pytest.raises(dfonnx.SettingsError, match=r"no map to target.*elastic"):
        dfonnx.repair(model, data, operators="elastic", **options)


def test_the_frames_of_a_burst_are_trained_on_or_held_out_together(model, data, monkeypatch):
    noise = np.random.default_rng(0).normal(0, 1.5, (800, 28, 28, 1))
    frames = np.clip(data[0].repeat(4, axis=0) + noise, 0, 255).astype("u1")
    monkeypatch.setattr(command, "_targets", targets := Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        dfonnx.repair(model, (frames, data[1].repeat(4)), **OPTIONS)
    trained = np.bincount(targets.call_args.args[1] // 4, minlength=200)
    assert np.isin(trained, [0, 4]).mean() > 0.98 and 0 < trained.sum() < 800
