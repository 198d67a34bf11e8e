"""Every suggested command runs as printed, and measures what the run did."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import dfonnx
from tests import graphs
from tests.variations import in_folders, saved, taking

pytestmark = pytest.mark.slow

MODEL, BROKEN, IMAGES, LABELS = "my models/it's.onnx", "my models/int 8.onnx", "my images/all", "my labels.csv"
FLAGS = ["--labels", LABELS, "--mean", "0.3", "--std", "0.4"]
RUNS = {
    "init": ["init", MODEL, IMAGES],
    "scan": ["scan", MODEL, IMAGES],
    "attack": ["attack", MODEL, IMAGES, "--steps", 2, "--seeds", 3, "--top", 1],
    "fuzz": ["fuzz", MODEL, IMAGES, "--out", "my run"],
    "compare sound": ["compare", MODEL, MODEL, IMAGES],
    "compare damaged": ["compare", MODEL, BROKEN, IMAGES],
    "requantize": ["requantize", MODEL, BROKEN, IMAGES, "-o", "new one.onnx"],
    "gate with a baseline": ["gate", BROKEN, IMAGES, "--baseline", MODEL, "--min-agreement", 0.99, "--limit", 60],
    "gate": ["gate", MODEL, IMAGES, "--min-accuracy", 0.999, "--max-flip-rate", 0.001, "--max-fuzz-rate", 0.001],
}


@pytest.fixture
def project(bare_model, data):
    """A model whose recipe is none of the usual ones, so that a command without its flags measures something else."""
    saved(taking(bare_model, mean=0.3, std=0.4), MODEL)
    graphs.quantized(MODEL, BROKEN, data[0])
    in_folders(data[0][:100], ["all"] * 100, "my images")
    Path(LABELS).write_text("file,label\n" + "".join(f"{n}.png,{label}\n" for n, label in enumerate(data[1][:100])))


def follow(run, done):
    """The result, and that of each command which it printed."""
    first = json.loads(done.stdout)
    commands = [step["command"] for step in first["next_steps"] if step["command"]]
    assert [shlex.split(line) for line in done.stderr.splitlines() if line.startswith("  dfonnx ")] == commands != []
    later = [run(*command[1:], "--json") for command in commands]
    assert [each.stderr for each in later if each.returncode > 1] == []
    return first, [json.loads(each.stdout) for each in later]


@pytest.mark.parametrize("name", RUNS)
def test_a_suggested_command_runs_with_the_runs_own_options(project, run, name):
    first, later = follow(run, run(*RUNS[name], *FLAGS, "--json"))
    for result in later:
        assert (result["settings"]["mean"], result["settings"]["std"]) == ([0.3], [0.4])
        if name not in ("fuzz", "requantize", "compare damaged", "attack"):  # those measure other images or models
            assert (result["clean_accuracy"], result["data"]["count"]) == (
                first["clean_accuracy"],
                first["data"]["count"],
            )


def test_options_that_only_a_file_can_give_travel_by_its_name(project, run):
    Path("my.toml").write_text(f"classes = {json.dumps(list('abcdefghij'))}\n[baseline]\ninterpolation = 'nearest'\n")
    words = [*RUNS["gate with a baseline"], *FLAGS, "--config", "my.toml", "--json"]
    first, (compared,) = follow(run, run(*words))
    assert (compared["class_names"], compared["agreement"]) == (list("abcdefghij"), first["metrics"]["agreement"])
    assert compared["settings"]["baseline_preprocessing"]["interpolation"] == "nearest"


def test_the_steps_after_drift_and_adapt_run(bare_model, fashion, run):
    np.savez("known set.npz", images=fashion[0][:300], labels=fashion[1][:300])
    np.save("dark.npy", fashion[0][300:600] // 4)
    _, (adapted,) = follow(run, run("drift", bare_model, "dark.npy", "--reference", "known set.npz", "--json"))
    assert Path(adapted["written"]).exists()
    (audit,) = (step["command"] for step in adapted["next_steps"] if step["command"])
    assert sum(each["audit"] for each in json.loads(run(*audit[1:], "--json").stdout)["selected"]) == 50


def test_a_step_from_python_does_not_pick_up_a_settings_file_that_the_run_ignored(model, npz, run):
    Path("dfonnx.toml").write_text("std = 5")
    result = dfonnx.scan(model, npz)
    (step,) = result.next_steps
    assert json.loads(run(*step.command[1:], "--json").stdout)["clean_accuracy"] == result.clean_accuracy


@pytest.mark.parametrize(
    "options", [{}, {"labels": np.zeros(200, int)}, {"preprocess": lambda x: x.transpose(0, 3, 1, 2) / 255}]
)
def test_there_is_no_command_for_what_only_python_can_give(model, data, npz, options):
    (step,) = dfonnx.scan(model, npz if options else data, **options).next_steps
    assert (step.command, "dfonnx.fuzz" in step.why) == (None, True)


def test_without_labels_fuzz_speaks_of_changes_and_not_of_failures(model, data, run):
    np.save("pool.npy", data[0])
    done = run("fuzz", model, "pool.npy")
    assert ("changed answer" in done.stdout, "ailure" in done.stdout, "break" in done.stdout) == (True, False, False)
