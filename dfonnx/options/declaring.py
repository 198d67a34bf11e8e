"""An option is a dataclass field. Its one declaration yields the flag, the TOML key and the Python argument."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from dfonnx.errors import SettingsError
from dfonnx.options import values


@dataclass(frozen=True)
class Option:
    default: Any
    parse: values.Parser
    metavar: str
    help: str
    repeatable: bool = False
    short: str | None = None


def option(
    default: Any,
    parse: values.Parser,
    metavar: str,
    help: str,
    *,
    repeatable: bool = False,
    short: str | None = None,
    accepts: str | None = None,
) -> Any:
    """`accepts` is the Python argument's type, where that is not the field's: a field holds the parsed value."""
    declared = Option(default, parse, metavar, help, repeatable, short)
    return dataclasses.field(default=default, metadata={"option": declared, "help": help, "accepts": accepts})


def python_only(help: str) -> Any:
    """An argument that has no flag and no TOML key, such as a function. It is None by default, and is not parsed."""
    return dataclasses.field(default=None, metadata={"help": help})


def one_of(default: str | None, names: Collection[str], help: str) -> Any:
    if len(names) > 3:
        return option(default, values.choice(names), "NAME", f"{help} One of: {', '.join(names)}.")
    return option(default, values.choice(names), "|".join(names), help)


def switch(default: bool | None, help: str) -> Any:
    return option(default, values.switch, "", help)


def arguments_of(settings: Any) -> dict[str, dataclasses.Field[Any]]:
    """What Python may give a settings class or instance, by name."""
    return {field.name: field for field in dataclasses.fields(settings) if field.name not in settings.unused}


def options_of(settings: Any) -> dict[str, Option]:
    """The same, without the arguments that only Python can give."""
    fields = arguments_of(settings).items()
    return {name: field.metadata["option"] for name, field in fields if "option" in field.metadata}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parsed(name: str, declared: Option, value: Any) -> Any:
    try:
        return declared.parse(value)
    except ValueError as cause:
        raise SettingsError(f"{flag(name)}: {cause}") from None


@dataclass(frozen=True, kw_only=True)
class Checked:
    """Settings that parse their options as they are built. None stands for the default."""

    unused: ClassVar[tuple[str, ...]] = ()  # inherited options that the command does not take. They keep their defaults

    def __post_init__(self) -> None:
        for name, declared in options_of(self).items():
            value = getattr(self, name)
            object.__setattr__(self, name, declared.default if value is None else parsed(name, declared, value))


def pick(settings: Checked, kind: type[Checked]) -> dict[str, Any]:
    """The values of those fields of `settings` that `kind` has too."""
    return {
        field.name: getattr(settings, field.name) for field in dataclasses.fields(kind) if hasattr(settings, field.name)
    }
