"""What release 0.1.0 promised still holds. tools/pin_release.py made the data by running that release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dfonnx
from dfonnx.options.declaring import flag
from tests import reference, release

SAVED = Path(__file__).parent / "saved/0.1.0"
SURFACE = json.loads((SAVED / "surface.json").read_bytes())
MUTANTS = json.loads((SAVED / "mutants.json").read_bytes())
TASKS = ("binary", "multilabel", "regression", "tensor")
# The options that a command accepted and ignored, which CHANGELOG.md lists.
MUTATING, TAPPING = ("bounds", "operators", "ranges"), ("layers", "tap", "tap_tensor")
IGNORED = dict.fromkeys(("coverage", "adequacy", "requantize"), MUTATING) | {
    "init": MUTATING + TAPPING,
    "replay": TAPPING,
}
RUNS = sorted(path.name for path in (SAVED / "runs").iterdir())


def copy_of(name):
    return Path(shutil.copytree(SAVED / "runs" / name, name))


def stored(folder):
    return json.loads((folder / "result.json").read_bytes())


def assert_keeps(old, new, where):
    """`new` may have more fields than `old`, at any depth."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where}.{key} is gone"
            assert_keeps(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for position, value in enumerate(old):
            assert_keeps(value, new[position], f"{where}[{position}]")
    else:
        assert new == old, where


def test_public_names_remain():
    assert set(SURFACE["names"]) <= set(dfonnx.__all__)
    assert [name for name in SURFACE["names"] if not hasattr(dfonnx, name)] == []


@pytest.mark.parametrize("name", SURFACE["functions"])
def test_a_function_keeps_its_arguments(name):
    before, now = SURFACE["functions"][name], release.arguments(getattr(dfonnx, name))
    if "pad_value" in before:  # it is None now, so that a given 0 can be told from the model's own
        before = before | {"pad_value": now["pad_value"]}
    if name == "repair":  # it ranks as scan does, and its allowed loss depends on --mend
        before = before | {key: now[key] for key in ("rank", "max_accuracy_drop")}
    assert_keeps({key: each for key, each in before.items() if key not in IGNORED.get(name, ())}, now, name)
    assert [added for added in now.keys() - before.keys() if now[added].endswith("required")] == []


@pytest.mark.parametrize("name", SURFACE["commands"])
def test_a_command_keeps_its_arguments_and_flags(run, name):
    before, now = (
        SURFACE["commands"][name],
        release.usage(run(name, "--help" if name in ("report", "doctor") else "--help-all").stdout),
    )
    assert now["arguments"] == before["arguments"]
    assert set(before["flags"]) - set(now["flags"]) == set(map(flag, IGNORED.get(name, ())))


@pytest.mark.parametrize("name", SURFACE["fields"])
def test_a_result_keeps_its_fields(name):
    result = dfonnx.doctor() if name == "doctor" else dfonnx.render(copy_of(name))
    assert set(SURFACE["fields"][name]) - release.fields(type(result)) == set()


@pytest.mark.parametrize("name", RUNS)
def test_a_saved_run_opens_with_every_value(name):
    folder = copy_of(name)
    result = dfonnx.render(folder)
    assert_keeps(stored(SAVED / "runs" / name), result.to_dict(), name)
    assert (folder / "report.html").stat().st_size > 1000


def test_the_demo_opens_with_its_parts():
    parts = dfonnx.render(copy_of("demo")).parts
    assert [part.command for part in parts] == ["scan", "select", "fuzz", "gate"]
    for part in parts:
        assert_keeps(stored(SAVED / "runs/demo" / part.command), part.to_dict(), part.command)


@pytest.mark.parametrize("name", ["demo/fuzz", *(name for name in RUNS if name.startswith("fuzz"))])
def test_saved_failures_still_fail(bare_model, name):
    folder = SAVED / "runs" / name
    before = stored(folder)
    fuzzed = SAVED / f"{before['task']}.onnx" if before["task"] in TASKS else bare_model
    replay = dfonnx.replay(fuzzed, folder, device="cpu")
    assert replay.task == before["task"]
    assert replay.still_failing == len(before["failures"]) > 0
    for now, failure in zip(replay.replayed, before["failures"], strict=True):
        assert now.predicted == pytest.approx(failure["predicted"], abs=1e-4)


@pytest.mark.slow
def test_a_partial_run_resumes_to_the_seeds_that_an_unbroken_one_breaks(bare_model, data):
    """The release filled with black, so its first queries were not those of today."""
    folder = copy_of("fuzz-partial")
    before = stored(folder)
    assert before["partial"]
    assert 0 < before["queries"] < release.PARTIAL_RUN["queries"]
    resumed = dfonnx.fuzz(bare_model, data, resume=True, out=folder, **release.PARTIAL_RUN)
    unbroken = dfonnx.fuzz(bare_model, data, **release.PARTIAL_RUN)
    assert (resumed.partial, resumed.queries > before["queries"]) == (False, True)
    found = {failure.id: failure.query for failure in resumed.failures}
    assert found.keys() == {failure.id for failure in unbroken.failures}
    assert_keeps({failure["id"]: failure["query"] for failure in before["failures"]}, found, "failures")
    assert dfonnx.replay(bare_model, folder, device="cpu").still_failing == len(found)


def test_the_settings_that_init_wrote_are_read(run, model, npz):
    done = run("scan", model, npz, "--limit", 12, "--config", SAVED / "dfonnx.toml", "--json")
    scan, init = json.loads(done.stdout), stored(SAVED / "runs/init")
    assert scan["clean_accuracy"] == pytest.approx(init["accuracy"])
    for name in ("scale", "mean", "std"):
        assert scan["settings"][name] == pytest.approx(init["preprocessing"][name])


def shows_photo(mutation, size):
    """The pixels of a mutant that nothing from outside its source has a part in."""
    moves = {name: mutation[name] for name in reference.NAMES[:5]}
    framed = np.pad(np.full((size - 2, size - 2), 255), 1)[..., None]
    return reference.mutate(framed, **moves)[..., 0] > 0


@pytest.mark.parametrize("mixture", release.MIXTURES)
@pytest.mark.parametrize("bounds", release.BOUNDS)
def test_a_seed_gives_the_same_mutants(bounds, mixture):
    key = f"{bounds}-{mixture}"
    parameters, pixels = release.first_mutants(SAVED, bounds, mixture)
    assert list(parameters) == list(MUTANTS["parameters"][key]) != []
    for source, before in MUTANTS["parameters"][key].items():
        assert parameters[source] == pytest.approx(before, rel=1e-6)
    with np.load(SAVED / "mutants.npz") as file:
        errors = np.abs(pixels.astype(int) - file[key])
    for error, mutation in zip(errors, parameters.values(), strict=True):
        # Under paper bounds the release filled with black. Processors round differently, by a grey level at most.
        assert (error[shows_photo(mutation, len(error))] if bounds == "paper" else error).max() <= 1


@pytest.mark.parametrize("mixture", release.SCANNED)
def test_a_seed_gives_the_same_scan_under_mild_bounds(mixture):
    scores = release.scan_scores(SAVED, "mild", release.SCANNED[mixture])
    assert scores == pytest.approx(MUTANTS["scores"][f"mild-{mixture}"], rel=0.005)
