"""The commands."""

from __future__ import annotations

import dataclasses
import itertools
import json as json_text
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dfonnx
from dfonnx.cli.parameters import Command, general, given, parameters_of
from dfonnx.cli.progress import progress_bar
from dfonnx.settings.commands import COMMANDS, QUESTIONS
from dfonnx.settings.config import out_of, override, read_config
from dfonnx.settings.shared import PREPROCESSING, RunSettings

if TYPE_CHECKING:
    from dfonnx.results.base import Result

CONFIG = Path("dfonnx.toml")
_ARGUMENTS = {
    "demo": (),
    "inspect": ("model",),
    "expose": ("model",),
    "replay": ("model", "run"),
    "compare": ("baseline", "candidate", "data"),
}
_UNSAVED = ("inspect", "expose", "init")  # they make a run folder only when --out asks for one
_DATA = "DATA is a folder of images, an .npz, .npy, IDX or Parquet file, or a CSV that lists images."


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(QUESTIONS)

    def invoke(self, ctx: click.Context) -> Any:
        words = list(ctx.args)
        try:
            return super().invoke(ctx)
        except (click.UsageError, dfonnx.SettingsError) as cause:
            if ctx.invoked_subcommand == "gate":
                _retract(words, cause)
            raise
        except BrokenPipeError as cause:  # Click would exit with 1, which is a failed check's code
            raise dfonnx.PlatformError(
                f"A pipe or a connection closed early: {cause}. Run the command again."
            ) from cause


@click.group(
    cls=_Group,
    params=general("debug"),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(dfonnx.__version__, prog_name="dfonnx")
def group() -> None:
    """Test exported ONNX image models by their feature maps. Start with: dfonnx demo"""


@group.command(
    help=QUESTIONS["report"],
    short_help=QUESTIONS["report"],
    params=[click.Argument(["run"]), *general("json", "debug")],
)
def report(run: str, json: bool) -> int:
    _show(dfonnx.render(run), json)
    return 0


@group.command(help=QUESTIONS["doctor"], short_help=QUESTIONS["doctor"], params=general("json", "debug"))
def doctor(json: bool) -> int:
    diagnosis = dfonnx.doctor()
    if json:
        click.echo(json_text.dumps(dataclasses.asdict(diagnosis), indent=1))
        return 0
    for finding in diagnosis.findings:
        click.echo(f"{'ok' if finding.ok else 'no'}  {finding.name}: {finding.detail}")
    click.echo(f"--device auto uses: {diagnosis.device}")
    return 0


def _analyse(command: str, names: tuple[str, ...], /, json: bool, config: str | None = None, **values: Any) -> int:
    from dfonnx import runs

    sources = [values.pop(name) for name in names]
    options = override(_from_file(command, config), given(values, COMMANDS.get(command, RunSettings)))
    if command == "init":
        options.setdefault("to", CONFIG)
    fresh = None if "out" in options or command in _UNSAVED or options.get("resume") else runs.next_folder(command)
    try:
        with progress_bar() as progress:
            result = getattr(dfonnx, command)(*sources, **{"out": fresh} | options, progress=progress)
    except dfonnx.Interrupted as interruption:
        _show(interruption.result, json)
        return 130
    finally:
        for folder in (fresh, fresh.parent) if fresh else ():
            with suppress(OSError):
                folder.rmdir()  # only if the run left it empty
    _show(result, json)
    return int(result.failed)


def _retract(words: list[str], cause: Exception) -> None:
    """For a gate whose options could not even be read, so that only its words say where an earlier verdict lies."""
    from dfonnx.report.retraction import retract

    split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    given = dict(itertools.pairwise(split))
    out = given.get("--out") or out_of(Path(given.get("--config", CONFIG)), "gate")
    if out:
        retract(Path(out), cause)


def _from_file(command: str, config: str | None) -> dict[str, Any]:
    if config:
        return read_config(Path(config), command)
    if command in ("demo", "init") or not CONFIG.exists():
        return {}
    # A saved run knows its own preprocessing, and this folder's file may belong to another model.
    return read_config(CONFIG, command, ignore=PREPROCESSING if command == "replay" else ())


def _show(result: Result, json: bool) -> None:
    from dfonnx.report.terminal import show

    show(result, stderr=json)
    if json:
        click.echo(result.to_json(), nl=False)


def _command(name: str) -> Command:
    names, question = _ARGUMENTS.get(name, ("model", "data")), QUESTIONS[name]
    shared = general(*["config"] * (name in COMMANDS), "json", "debug")
    parameters = [*(click.Argument([each]) for each in names), *parameters_of(COMMANDS.get(name, RunSettings)), *shared]
    words = f"{question}\n\n{_DATA}" if "data" in names else question
    return Command(name, callback=partial(_analyse, name, names), params=parameters, help=words, short_help=question)


for _name in ("demo", *COMMANDS):
    group.add_command(_command(_name))
