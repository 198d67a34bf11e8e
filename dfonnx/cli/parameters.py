"""Click's parameters and help sections, made from the settings' declarations."""

from collections.abc import Sequence
from typing import Any

import click

from dfonnx.options.declaring import Option, flag, options_of, parsed
from dfonnx.options.shared import TOPICS, RunSettings


class Command(click.Command):
    """--help lists the usual options. --help-all lists the command's own, and then the shared ones by topic."""

    def __init__(self, name: str, kind: type[RunSettings], **more: Any) -> None:
        self.usual: Sequence[str] | None = kind.usual
        parameters: list[click.Parameter] = [click.Argument([each]) for each in kind.arguments]
        parameters += [*(_parameter(*each) for each in options_of(kind).items()), *general("json", "debug")]
        flags: dict[str, Any] = {"is_flag": True, "is_eager": True, "expose_value": False}
        parameters.append(click.Option(["--help-all"], callback=self._show_all, help="Show every option.", **flags))
        super().__init__(name, params=parameters, **more)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        records = {each.name: record for each in options if (record := each.get_help_record(ctx))}
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Options", *reversed(TOPICS))}
        for name in records if self.usual is None else (*self.usual, "help_all"):
            homes = (title for title, kind in TOPICS.items() if name in options_of(kind))
            topic = "Running" if name in ("json", "config", "debug", "help", "help_all") else next(homes, "Options")
            sections[topic if self.usual is None else "Options"].append(records[name])
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _show_all(self, ctx: click.Context, _: click.Parameter, given: bool) -> None:
        if given:
            self.usual = None
            click.echo(ctx.get_help())
            ctx.exit()


def given(values: dict[str, Any], kind: type) -> dict[str, Any]:
    """The options that the command line sets, parsed."""
    declared = options_of(kind)
    return {name: parsed(name, declared[name], value) for name, value in values.items() if value not in (None, ())}


def general(*names: str) -> list[click.Parameter]:
    known = {
        "json": click.Option(["--json"], is_flag=True, help="Print result.json, and nothing else, on stdout."),
        "debug": click.Option(["--debug"], is_flag=True, expose_value=False, help="Show an error's traceback."),
    }
    return [known[name] for name in names]


def _parameter(name: str, declared: Option) -> click.Option:
    """Every default is None here, so that a settings file can fill in what no flag sets."""
    if not declared.metavar:
        negation = "" if declared.default is False else f"/{flag(f'no_{name}')}"
        return click.Option([flag(name) + negation, name], is_flag=True, default=None, help=declared.help)
    words = declared.help + (f" Default {declared.default}." if declared.default else "")
    names = [flag(name), *filter(None, [declared.short]), name]
    return click.Option(names, metavar=declared.metavar, multiple=declared.repeatable, help=words)
