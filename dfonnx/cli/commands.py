"""The commands."""

from __future__ import annotations

import dataclasses
import gc
import itertools
import json as json_text
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dfonnx
from dfonnx.cli.parameters import Command, general, given
from dfonnx.cli.progress import progress_bar
from dfonnx.commands.config import out_of, read_config
from dfonnx.commands.table import COMMANDS, settings_of
from dfonnx.commands.table import Command as Entry
from dfonnx.errors import printable, suggest
from dfonnx.options.shared import PREPROCESSING, USUAL_FILE, override

if TYPE_CHECKING:
    from dfonnx.commands.gate.result import GateResult
    from dfonnx.runs.result import Result

CONFIG = Path(USUAL_FILE)
# What a file that merely lies in the folder may not decide, and why.
_ONLY_WHEN_NAMED = {"scheduler": "send your images to another machine", "force": "replace your files"}
_OTHERS = "Other commands:"
_MODEL = "A model is an ONNX file, or a Hugging Face folder that holds one."
_DATA = "DATA is a folder of images, an .npz, .npy, IDX or Parquet file, or a CSV that lists images."


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, *self.commands]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return _command(name) if name in COMMANDS else self.commands.get(name)

    def resolve_command(self, ctx: click.Context, words: list[str]) -> Any:
        if (
            not words[0].startswith("-")
            and words[0] not in (names := self.list_commands(ctx))
            and not ctx.resilient_parsing
        ):
            ctx.fail(f"No such command '{words[0]}'. {suggest(words[0], names)}")
        return super().resolve_command(ctx, words)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        width = max(map(len, self.list_commands(ctx)))  # so that the sections line up
        others = {name: Entry(_OTHERS, each.get_short_help_str(limit=80)) for name, each in self.commands.items()}
        for name, each in (COMMANDS | others).items():
            sections.setdefault(each.group, []).append((name.ljust(width), each.question))
        for title, rows in sections.items():
            # Not a `section`, which would put a colon after the question mark.
            formatter.write_paragraph()
            formatter.write_text(title)
            with formatter.indentation():
                formatter.write_dl(rows)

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


@group.command(params=[click.Argument(["run"]), *general("json", "debug")])
def report(run: str, json: bool) -> int:
    """Render a saved run again, or index a folder of runs."""
    from dfonnx.api.indexing import INDEX, runs_in, write_index

    if not runs_in(Path(run)):
        _show(dfonnx.render(run), json)
        return 0
    entries, words = write_index(Path(run))
    click.echo(f"{printable(words)}\nIndex: {printable(str(Path(run, INDEX)))}", err=json)
    if json:
        rows = [{"run": each.folder, "verdict": each.verdict or None, "metrics": each.measures} for each in entries]
        click.echo(json_text.dumps(rows, indent=1))
    return 0


@group.command(params=general("json", "debug"))
def doctor(json: bool) -> int:
    """Is CUDA really usable here, and if not, why?"""
    diagnosis = dfonnx.doctor()
    if json:
        click.echo(json_text.dumps(dataclasses.asdict(diagnosis), indent=1))
        return 0
    for finding in diagnosis.findings:
        click.echo(f"{'ok' if finding.ok else 'no'}  {finding.name}: {finding.detail}")
    click.echo(f"--device auto uses: {diagnosis.device}")
    return 0


def _analyse(command: str, /, json: bool, **values: Any) -> int:
    function = _loaded(command)
    from dfonnx.runs import folders

    declared = settings_of(command)
    sources = [values.pop(name) for name in declared.arguments]
    options = _with_file(command, given(values, declared))
    if command == "init":
        options.setdefault("to", CONFIG)
    if command == "gate":
        options["on_verdict"] = _show_early
    needs_folder = declared.always_saved and "out" not in options and not options.get("resume")
    fresh = folders.next_folder(command) if needs_folder else None
    try:
        with progress_bar() as progress:
            result = function(*sources, **{"out": fresh} | options, progress=progress)
    except dfonnx.Interrupted as interruption:
        _show(interruption.result, json)
        return 130
    finally:
        for folder in (fresh, fresh.parent) if fresh else ():
            with suppress(OSError):
                folder.rmdir()  # only if the run left it empty
    _show(result, json)
    return int(result.failed)


def _loaded(command: str) -> Any:
    """Imports make no garbage, and the collector would walk through all their objects again and again."""
    if "onnxruntime" in sys.modules:
        return getattr(dfonnx, command)
    gc.disable()
    try:
        return getattr(dfonnx, command)
    finally:
        gc.freeze()
        gc.enable()


def _show_early(result: GateResult) -> None:
    click.echo(printable(f"The gate fails: {result.reason} Looking for the cause, which Ctrl-C skips."), err=True)


def _retract(words: list[str], cause: Exception) -> None:
    """For a gate whose options could not even be read, so that only its words say where an earlier verdict lies."""
    from dfonnx.api.saving import retract

    split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    given = dict(itertools.pairwise(split))
    out = given.get("--out") or out_of(Path(given.get("--config", CONFIG)), "gate")
    if out:
        retract(Path(out), cause)


def _with_file(command: str, flags: dict[str, Any]) -> dict[str, Any]:
    if "config" in flags:
        return override(read_config(flags["config"], command), flags)
    if command in ("demo", "init") or not CONFIG.exists():
        return flags
    # A saved run knows its own preprocessing, and this folder's file may belong to another model.
    found = read_config(CONFIG, command, ignore=PREPROCESSING if command == "replay" else ())
    for name, effect in _ONLY_WHEN_NAMED.items():
        if found.get(name) and name not in flags:
            raise dfonnx.SettingsError(
                f"{CONFIG} sets {name}, which would {effect}, and you did not name that file. "
                f"If you mean it, add --config {CONFIG}. If not, remove {name} from it."
            )
    return override(found, flags) | ({} if command == "replay" else {"config": CONFIG})


def _show(result: Result, json: bool) -> None:
    from dfonnx.report.terminal import show

    show(result, stderr=json)
    if json:
        click.echo(result.to_json(), nl=False)


def _command(name: str) -> Command:
    kind = settings_of(name)
    words = [COMMANDS[name].question, f"\b\nExample:\n  dfonnx {name} {kind.example}".rstrip()]
    words += [_DATA] * ("data" in kind.arguments) + [_MODEL] * bool(kind.arguments)
    return Command(name, kind, callback=partial(_analyse, name), help="\n\n".join(words))
