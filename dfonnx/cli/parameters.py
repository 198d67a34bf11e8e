"""Click's parameters and help sections, made from the settings' declarations."""

from __future__ import annotations

from typing import Any

import click

from dfonnx.settings.options import Option, flag, options_of, parsed
from dfonnx.settings.shared import ModelSettings, RunSettings, Settings

_SECTIONS = {"Running": RunSettings, "Feeding and reading the model": ModelSettings, "Data and mutations": Settings}


class Command(click.Command):
    """Lists a command's own options first, and then the shared ones by topic."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []} | {title: [] for title in reversed(_SECTIONS)}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                homes = (title for title, kind in _SECTIONS.items() if parameter.name in options_of(kind))
                general = parameter.name in ("json", "config", "debug", "help")
                sections["Running" if general else next(homes, "Options")].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def parameters_of(kind: type) -> list[click.Parameter]:
    return [_parameter(name, declared) for name, declared in options_of(kind).items()]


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
