import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest

import dfonnx
from dfonnx.cli.commands import group
from dfonnx.commands.table import COMMANDS, settings_of
from dfonnx.options.declaring import flag, options_of
from tests import release


def test_help_imports_nothing_heavy():
    code = "import sys, atexit, dfonnx.cli; atexit.register(lambda: print(*sys.modules)); dfonnx.cli.main()"
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "click" in loaded
    assert loaded & {"numpy", "numba", "onnx", "rich", "PIL", "dfonnx.api", "dfonnx.runs"} == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example_and_the_usual_options_and_help_all_the_rest(run, command):
    kind, short, whole = settings_of(command), run(command, "--help").stdout, run(command, "--help-all").stdout
    assert COMMANDS[command].question in short and f"Example:\n    dfonnx {command}" in short
    shown, every = ({each for each in release.usage(text)["flags"] if each.startswith("--")} for text in (short, whole))
    assert {*map(flag, kind.usual), "--help-all"} == shown and len(shown) <= 13
    assert set(map(flag, options_of(kind))) <= every


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_example_is_a_whole_command_line(command):
    context = click.Context(group)
    parsed = group.get_command(context, command).make_context(command, shlex.split(settings_of(command).example))
    assert all(parsed.params[name] for name in settings_of(command).arguments)


def test_a_mistyped_command_gets_the_nearest(run):
    assert "Did you mean 'gate'?" in run("gaet").stderr


def test_an_option_that_a_command_would_ignore_is_refused_but_its_old_settings_file_opens(run, model, npz):
    assert "No such option" in run("coverage", model, npz, "--bounds", "mild").stderr
    with pytest.raises(dfonnx.SettingsError, match="has no option 'bounds'"):
        dfonnx.coverage(model, npz, bounds="mild")
    Path("dfonnx.toml").write_text("operators = 'blur'\n[coverage]\nbounds = 'mild'\nlimit = 7\n")
    assert json.loads(run("coverage", model, npz, "--json").stdout)["data"]["count"] == 7


def test_help_groups_the_commands_by_their_question(run):
    sections = {}
    for paragraph in run("--help").stdout.split("\n\n"):
        title, *rows = paragraph.splitlines()
        sections[title] = [row.split()[0] for row in rows]
    assert list(sections.values())[3] == ["inspect", "gate", "compare", "requantize", "dump"]
    for title in {command.group for command in COMMANDS.values()}:
        assert sections[title] == [name for name, command in COMMANDS.items() if command.group == title]
    assert sections["Other commands:"] == ["report", "doctor"]


@pytest.mark.parametrize("name", ["progress", "preprocess", "checks", "baseline_options"])
def test_a_python_only_argument_is_neither_a_flag_nor_a_key(run, model, npz, name):
    assert "No such option" in run("gate", model, npz, "--" + name.replace("_", "-"), "x").stderr
    Path("dfonnx.toml").write_text(f"[gate]\n{name} = 'x'\n")
    assert f"the key '{name}' under [gate] is unknown" in run("gate", model, npz).stderr


def test_json_is_alone_on_stdout_and_runs_are_numbered(run, model, npz):
    run("scan", model, npz)
    done = run("scan", model, npz, "--json")
    assert done.stdout == Path("runs/scan-2/result.json").read_text()
    assert done.stderr.splitlines()[1].startswith("Clean accuracy")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_win_over_a_commands_table_which_wins_over_the_top(run, model, npz, encoding):
    text = "seed = 1\r\nlimit = 9\r\nstd = 2\r\n[ranges]\r\nrotate = [1, 2]\r\n[scan]\r\nlimit = 7\r\nmutants = 2\r\n"
    Path("dfonnx.toml").write_bytes(text.encode(encoding))
    used = json.loads(run("scan", model, npz, "--mutants", 3, "--json").stdout)["settings"]
    assert [used[key] for key in ("seed", "limit", "mutants", "std")] == [1, 7, 3, [2]]
    assert used["ranges"]["rotate"] == [1, 2]
    assert dfonnx.scan(model, npz).settings["limit"] is None


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--budget", "ten"], "--budget: expected a count"),
        (["--method", "ginny"], "Did you mean 'gini'"),
        (["--budgte", "1"], "--budget"),
        (["--config", "none.toml"], "none.toml cannot be read"),
        (["--mean", "1,2"], "2 values"),
    ],
)
def test_bad_usage_is_exit_2(run, model, npz, words, cause):
    done = run("select", model, npz, *words)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_a_fault_of_the_tool_is_exit_3_with_a_traceback_only_on_request(run, model, monkeypatch):
    monkeypatch.setattr("dfonnx.commands.inspect.run.described", lambda *_: 1 / 0)
    plain, debugged = run("inspect", model), run("inspect", model, "--debug")
    assert (plain.returncode, "Traceback" in plain.stderr, "Traceback" in debugged.stderr) == (3, False, True)


@pytest.mark.skipif(os.name != "posix", reason="it needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_shows_progress_and_ctrl_c_saves_the_search(model, npz):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "dfonnx", "fuzz", model, npz, "--queries", "1000000000", "--out", "run"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        shown = b""
        while b"Fuzzing" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    os.close(ours)
    assert json.loads(Path("run/result.json").read_text())["partial"]
