"""dfonnx.toml: shared options at the top, a table for each command, and [baseline]."""

import tomllib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from dfonnx import migrations
from dfonnx.commands.table import COMMANDS, settings_of
from dfonnx.errors import SettingsError, suggest
from dfonnx.files import read_text
from dfonnx.options import values
from dfonnx.options.declaring import Option, options_of
from dfonnx.options.shared import BASELINE_KEYS, ModelSettings, PairSettings, Settings, override


def read_config(path: Path, command: str, ignore: Collection[str] = ()) -> dict[str, Any]:
    """The options that the file gives `command`, less the shared ones in `ignore`. The whole file is checked."""
    try:
        document = tomllib.loads(read_text(path, SettingsError))
    except (tomllib.TOMLDecodeError, RecursionError) as cause:
        raise SettingsError(
            f"{path} is not valid TOML: {cause}. Use straight quotes and decimal points, "
            "and write Windows paths with / or inside 'single quotes'."
        ) from None
    shared = options_of(Settings)
    tables = {name: options_of(kind) for name in COMMANDS if issubclass(kind := settings_of(name), ModelSettings)}
    tables["baseline"] = {name: shared[name] for name in BASELINE_KEYS if name in shared}
    given = {name: document.pop(name) for name in tables if isinstance(document.get(name), dict)}
    for name in given.keys() & COMMANDS:
        given[name] = migrations.settings_table(given[name], settings_of(name).unused)
    parsed = {name: _parse(path, f" under [{name}]", table, tables[name], {}) for name, table in given.items()}
    top = _parse(path, "", document, shared, tables)
    options = {name: value for name, value in top.items() if name in tables[command] and name not in ignore}
    if "baseline" in parsed and issubclass(settings_of(command), PairSettings):
        options["baseline_options"] = parsed["baseline"]
    return override(options, parsed.get(command, {}))


def out_of(path: Path, command: str) -> Path | None:
    """The run folder that the file gives `command`, even if the rest of the file is wrong."""
    with suppress(SettingsError, tomllib.TOMLDecodeError, RecursionError, AttributeError):
        document = tomllib.loads(read_text(path, SettingsError))
        out = document.get(command, {}).get("out") or document.get("out")
        return _beside(path, Path(out)) if isinstance(out, str) else None
    return None


def _parse(
    path: Path, where: str, table: dict[str, Any], known: dict[str, Option], tables: dict[str, dict[str, Option]]
) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known:
            homes = [f"[{home}]" for home, options in tables.items() if name in options]
            remedy = f"Put it under {' or '.join(homes)}." if homes else suggest(name, [*known, *tables])
            raise SettingsError(f"{path}: the key '{key}'{where} is unknown. {remedy}")
        if name == "config":
            raise SettingsError(f"{path}: a settings file cannot name another. Drop '{key}'.")
        if name in parsed:
            raise SettingsError(f"{path}: '{key}'{where} is set twice. Keep one.")
        try:
            parsed[name] = known[name].parse(value)
        except ValueError as cause:
            raise SettingsError(f"{path}: {key}{where}: {cause}") from None
        if name == "metric" or (name == "decoder" and values.names_code(parsed[name])):
            raise SettingsError(
                f"{path}: {name}{where} names code, which a settings file may not run. Give it with --{name}."
            )
        if known[name].parse is values.paths:
            parsed[name] = tuple(_beside(path, entry) for entry in parsed[name])
        elif isinstance(parsed[name], Path):
            parsed[name] = _beside(path, parsed[name])
    return parsed


def _beside(config: Path, target: Path) -> Path:
    return config.parent / str(target).replace("\\", "/")
