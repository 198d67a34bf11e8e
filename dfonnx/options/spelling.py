"""Options as a user would type them: as flags, and as lines of dfonnx.toml."""

import json
import os
from collections.abc import Mapping
from typing import Any

from dfonnx.options import values
from dfonnx.options.declaring import flag, options_of


class Unspeakable(ValueError):
    """A value that only Python can give, such as a function or an array."""


def as_flags(options: Mapping[str, Any], kind: type) -> list[str]:
    """The words that give these options to a command whose settings are of this `kind`."""
    declared, words = options_of(kind), []
    for name, value in options.items():
        if name not in declared:
            raise Unspeakable(name)
        option = declared[name]
        if isinstance(value, bool):
            words += [flag(name if value else f"no_{name}")] * (value != option.default)
            continue
        if isinstance(value, Mapping) and option.repeatable:
            texts = [_text(entry) if key == "all" else f"{key}={_text(entry)}" for key, entry in value.items()]
        elif option.parse is values.source and not isinstance(value, os.PathLike):
            raise Unspeakable(name)
        elif option.parse in (values.size, values.sizes):
            texts = ["x".join(map(str, each)) for each in (value if isinstance(value[0], tuple) else [value])]
        else:
            texts = [_text(entry) for entry in value] if option.parse is values.paths else [_text(value)]
        words += [word for text in texts for word in (option.short or flag(name), text)]
    return words


def as_toml(options: Mapping[str, Any]) -> list[str]:
    spelt = {name: "1/255" if value == 1 / 255 else value for name, value in options.items()}
    return [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in spelt.items()]


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return json.dumps(value) if any(isinstance(each, list) for each in value) else ",".join(map(_text, value))
    if isinstance(value, float):
        return "1/255" if value == 1 / 255 else repr(value).removesuffix(".0")
    if isinstance(value, str | int | os.PathLike):
        return str(value)
    raise Unspeakable(repr(value))
