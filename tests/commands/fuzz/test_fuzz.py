import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import Ridge

import dfonnx
from dfonnx import migrations
from dfonnx.commands.fuzz import surrogate
from dfonnx.commands.fuzz.options import FuzzSettings
from dfonnx.commands.fuzz.search import Search
from dfonnx.mutations.space import Space
from dfonnx.options.operators import OPERATORS
from dfonnx.options.techniques import STRATEGIES
from dfonnx.study.opening import open_study
from dfonnx.study.seeds import Seeds
from tests import graphs, reference

BLACK_BOX = [name for name, technique in STRATEGIES.items() if not technique.needs_gradients]


def pictures(result, field="image"):
    return np.stack([np.atleast_3d(Image.open(result.folder / getattr(each, field))) for each in result.failures])


def stop_after(queries):
    def progress(step, done, total):
        if step == "Fuzzing" and done >= queries:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("strategy", [*BLACK_BOX, "pgd"])
@pytest.mark.slow
def test_every_saved_failure_is_real_and_within_the_bounds(model, data, strategy):
    if strategy == "pgd" and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    result = dfonnx.fuzz(model, data, strategy=strategy, queries=400, out="run")
    images, chosen = pictures(result), [each.index for each in result.failures]
    assert (result.queries, len(set(chosen))) == (400, len(chosen))
    assert np.array_equal(pictures(result, "source"), data[0][chosen])
    assert (reference.run(model, data[0][chosen]).argmax(axis=1) == data[1][chosen]).all()
    for failure, image, answer in zip(
        result.failures, images, reference.run(model, images).argmax(axis=1), strict=True
    ):
        assert answer == failure.predicted != failure.expected == data[1][failure.index]
        if strategy == "pgd":
            assert np.abs(image - data[0][failure.index].astype(int)).max() <= 25
            continue
        assert np.abs(image - reference.mutate(data[0][failure.index], **failure.mutation).astype(int)).max() <= 1
        for name, value in failure.mutation.items():
            low, high = OPERATORS[name.partition("_")[0]].mild
            assert low <= value <= high


@pytest.mark.slow
def test_guided_breaks_most_seeds(model, fashion):
    broken = {name: len(dfonnx.fuzz(model, fashion, strategy=name, shrink=False).failures) for name in BLACK_BOX}
    assert broken.pop("guided") > max(2 * broken["random"], 1.3 * max(broken.values()))


def test_shrinking_leaves_few_operators_and_is_counted_apart(model, data):
    raw, shrunk = dfonnx.fuzz(model, data, shrink=False), dfonnx.fuzz(model, data)
    assert [each.mutation for each in raw.failures] == [each.found_at for each in shrunk.failures]
    assert (raw.queries, raw.shrink_passes) == (shrunk.queries, 0)
    assert shrunk.forward_passes - raw.forward_passes >= shrunk.shrink_passes * 0.9 > 0
    assert shrunk.shrink_passes <= 20 * len(shrunk.failures)  # 15 trials, and a control for those that crop and fail
    assert np.median([len(each.operators) for each in shrunk.failures]) <= 3
    for groups in (shrunk.triage.by_operator, shrunk.triage.by_fault_type):
        assert sorted(n for group in groups for n in group.failures) == list(range(len(shrunk.failures)))
        assert all(len(group.maps) == 3 for group in groups)


@pytest.mark.parametrize("operators", ["basic", "all"])
def test_shrinking_finds_the_one_operator_that_matters(operators):
    """The model only asks whether the image is bright, so among the basic operators just brightness moves it."""
    net = graphs.Net()
    level = net.op("Sub", net.op("ReduceMean", "x", axes=[1, 2, 3]), 0.54)
    model = net.model(net.op("Flatten", net.op("Mul", level, 100.0)))
    grey = np.full((8, *graphs.images(1).shape[1:]), 128, np.uint8)
    failures = dfonnx.fuzz(model, grey, task="binary", operators=operators, queries=200).failures
    assert len(failures) == 8
    for failure in failures:
        assert len(failure.operators) == 1
        if operators == "basic":
            assert (failure.operators, 0.54 * 255 / 128 < failure.mutation["brightness"] < 1.1) == (
                ["brightness"],
                True,
            )


def test_no_operator_of_a_shrunk_failure_can_go(model, data):
    failures = dfonnx.fuzz(model, data, limit=60).failures
    several = [each for each in failures if len(each.operators) > 1]
    assert len(several) > 5
    for failure in several:
        found = {name: value for name, value in failure.found_at.items() if name.split("_")[0] in failure.operators}
        fewer = [{k: v for k, v in found.items() if not k.startswith(name)} for name in failure.operators]
        scores = reference.run(model, np.stack([reference.mutate(data[0][failure.index], **each) for each in fewer]))
        # Rounding the parameters moves a margin a little.
        assert (scores[:, failure.expected] > scores.max(axis=1) - 0.25).all()


def test_the_surrogate_equals_gaussian_process_regression():
    space, chance, trust = Space("mild", ["basic"]), np.random.default_rng(0), 0.7
    model = surrogate.Surrogate(space, space.corners(256))
    own, theirs = np.array([[3, 80, 9, 200, 41, -1]]), np.array([[20, -1, 4, 20]])
    seen, borrowed = chance.normal(size=own.shape), chance.normal(size=theirs.shape)
    forecast = model.forecast(surrogate.Queries(theirs, borrowed))
    belief = model.believe(surrogate.Queries(own, seen), forecast, trust)

    rows, tried, covariance = model.features[theirs[theirs >= 0]], own[own >= 0], model._covariance[:-1, :-1]
    ridge = Ridge(surrogate.RIDGE / rows.shape[1], fit_intercept=False).fit(rows, borrowed[theirs >= 0])
    prior = trust * ridge.predict(model.features)
    gain = covariance[:, tried] @ np.linalg.inv(covariance[np.ix_(tried, tried)] + surrogate.NOISE * np.eye(5))
    np.testing.assert_allclose(belief.mean[0], prior + gain @ (seen[own >= 0] - prior[tried]), atol=1e-4)
    variance = np.diag(covariance - gain @ covariance[tried]) + surrogate.NOISE
    np.testing.assert_allclose(belief.variance[0], variance, atol=1e-4)


def test_no_failure_of_a_quantized_model_is_a_tie(model, data):
    small = graphs.quantized(model, "small.onnx", data[0])
    result = dfonnx.fuzz(small, data, strategy="fvs", out="run")
    scores = reference.run(small, pictures(result))
    assert (scores.max(axis=1) > scores[np.arange(len(scores)), [each.expected for each in result.failures]]).all()


@pytest.mark.parametrize("strategy", BLACK_BOX)
@pytest.mark.parametrize("task", ["binary", "multilabel", "regression", "tensor"])
@pytest.mark.slow
def test_every_strategy_breaks_every_task_and_replays(task, strategy):
    net, pixels = graphs.Net(), graphs.images(30)
    body = net.body()
    end = body if task == "tensor" else net.head(body, 6, 1 if task == "binary" else 3)
    middle = np.median(reference.run(net.model(end), pixels), axis=0)
    model = net.model(end if task == "tensor" else net.op("Sub", end, middle))
    result = dfonnx.fuzz(model, pixels, task=task, strategy=strategy, out="run")
    assert dfonnx.replay(model, "run").still_failing == len(result.failures) > 0


@pytest.mark.slow
def test_replay_needs_neither_the_data_nor_the_flags(run, model, data):
    large = data[0].repeat(2, axis=1).repeat(2, axis=2)
    found = dfonnx.fuzz(model, (large, data[1]), resize=32, std=0.9, operators="all", out="run")
    Path("dfonnx.toml").write_text("scale = 1")
    done = run("replay", model, "run", "--json")
    assert (done.returncode, json.loads(done.stdout)["still_failing"]) == (1, len(found.failures))
    assert dfonnx.scan(model, "run/failures", resize=32, std=0.9).clean_accuracy == 0
    other = graphs.with_weight(model, "Gemm", 0, lambda bias: bias.__setitem__(4, 1e3), position=2)
    assert dfonnx.replay(other, "run").still_failing == sum(each.expected != 4 for each in found.failures)
    (Path("run") / found.failures[0].image).unlink()
    assert run("replay", model, "run").returncode == 2


@pytest.mark.parametrize("strategy", BLACK_BOX)
@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(model, data, strategy):
    with pytest.raises(dfonnx.Interrupted):
        dfonnx.fuzz(model, data, strategy=strategy, out="run", progress=stop_after(300))
    saved = json.loads(Path("run/result.json").read_text())
    assert (saved["partial"], 300 <= saved["queries"] < 400, bool(saved["failures"])) == (True, True, True)
    with pytest.raises(dfonnx.SettingsError, match="--seed"):
        dfonnx.fuzz(model, data, strategy=strategy, out="run", resume=True, seed=1)
    resumed = dfonnx.fuzz(model, data, strategy=strategy, out="run", resume=True, threads=1, batch_size=5)
    assert (resumed.failures, resumed.partial) == (dfonnx.fuzz(model, data, strategy=strategy).failures, False)


def test_the_first_releases_sums_are_made_again_from_its_log(model, data):
    with open_study("fuzz", model, data, FuzzSettings(queries=300), bounds="mild") as study:
        seeds = Seeds(study, features=True)
        ended, resumed = (Search(seeds, study.space, study.settings) for _ in range(2))
        ended.run()
    saved = vars(ended.strategy) | {"products": np.ones_like(ended.strategy.products)}
    old = {f"strategy.{name}": values for name, values in saved.items() if name != "evidence"} | {"search.broken": None}
    resumed.strategy.restore({key.removeprefix("strategy."): each for key, each in migrations.checkpoint(old).items()})
    np.testing.assert_allclose(resumed.strategy.products, ended.strategy.products, atol=1e-6)


def test_an_interrupted_run_never_replaces_a_complete_one(model, data):
    dfonnx.fuzz(model, data, limit=30, out="run")
    before = Path("run/result.json").read_bytes()
    with pytest.raises(dfonnx.Interrupted):
        dfonnx.fuzz(model, data, out="run", progress=stop_after(100))
    assert Path("run/result.json").read_bytes() == before
    assert dfonnx.fuzz(model, data, out="run", resume=True).data.count == 200
    assert not Path("run/partial").exists()


def test_out_of_time_is_partial(model, data):
    result = dfonnx.fuzz(model, data, queries=10**9, time=0.2)
    assert (result.partial, "--time ran out" in result.warnings[0]) == (True, True)


def test_a_baseline_turns_it_to_disagreements(model, data):
    damaged = graphs.with_weight(model, "Conv", 1, lambda weights: weights[:3].fill(0))
    result = dfonnx.fuzz(damaged, data, baseline=model, out="run")
    old, new = (reference.run(each, pictures(result)).argmax(axis=1) for each in (model, damaged))
    assert (old != new).all()
    assert dfonnx.fuzz(model, data, baseline=model).failures == []


def test_conditions_are_refused_by_a_strategy_that_has_none(model, data):
    with pytest.raises(dfonnx.SettingsError, match="--strategy guided has no --conditions"):
        dfonnx.fuzz(model, data, conditions=["rotate", "blur"], scale=1 / 255)
