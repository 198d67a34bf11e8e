"""Commands to suggest after a run. Each carries the run's own options, so it runs as printed and measures the same."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dfonnx.commands.config import read_config
from dfonnx.commands.table import settings_of
from dfonnx.feeding.recipe import GIVEN, IRRELEVANT, MODEL
from dfonnx.options.declaring import pick
from dfonnx.options.shared import DEVICE, USUAL_FILE, DeviceSettings, ModelSettings, PairSettings, Settings
from dfonnx.options.spelling import Unspeakable, as_flags
from dfonnx.runs.result import NextStep
from dfonnx.runtime.subject import Subject
from dfonnx.study.study import Study

_OF_THIS_RUN = ("out", "force", "config", "progress")

AUDIT = 50  # images


class Advice:
    """A step has no command where only Python could give it, as for images in memory."""

    def __init__(self, study: Study[ModelSettings]) -> None:
        self.study, self.model, self.baseline = study, _path(study.subject), _path(study.baseline)

    def find_the_cause(self) -> NextStep:
        return self.on_pair("To find the cause", "compare")

    def find_slices(self) -> NextStep:
        own = {name: getattr(self.study.settings, name) for name in ("group_by", "seen")}
        return self.on_data("To see the kinds of image on which it does worse", "slices", baseline=self.baseline, **own)

    def on_data(self, why: str, command: str, /, model: Any = None, **options: Any) -> NextStep:
        return self._step(why, command, [model or self.model, self.study.recorder.data_path], options)

    def on_pair(
        self, why: str, command: str, /, candidate: Any = None, baseline: Any = None, **options: Any
    ) -> NextStep:
        sources = [baseline or self.baseline, candidate or self.model, self.study.recorder.data_path]
        return self._step(why, command, sources, options)

    def with_reference(self, why: str, command: str, /, **options: Any) -> NextStep:
        known = {name: getattr(self.study.settings, name) for name in ("reference", "reference_labels")}
        return self.on_data(why, command, **known | options)

    def replay(self, why: str, run: Any) -> NextStep:
        return self._step(why, "replay", [self.model, run], {})

    def new_file(self, ending: str) -> Path:
        """A name in the working folder that no file has."""
        stem = Path(self.model or "model").stem
        names = (f"{stem}-{ending}{f'-{number}' * (number > 1)}.onnx" for number in itertools.count(1))
        return Path(next(name for name in names if not os.path.lexists(name)))

    def _step(self, why: str, command: str, sources: Sequence[Any], options: dict[str, Any]) -> NextStep:
        # Where no verdict depended on the preprocessing, neither does its cause. Anything else would rest on a guess.
        if command != "compare" and any(each.feed.recipe.source == IRRELEVANT for each in self.study.subjects):
            return NextStep(f"{why}, give the preprocessing and use the command {command}.")
        if self.study.subject.is_recorded and command not in ("gate", "compare"):
            return NextStep(f"{why}, give the model itself to the command {command}.")
        try:
            words = [*map(_argument, sources), *self._flags(command, options)]
        except Unspeakable:
            return NextStep(f"{why}, call dfonnx.{command} with the same arguments.")
        return NextStep(why, ["dfonnx", command, *words])

    def _flags(self, command: str, own: dict[str, Any]) -> list[str]:
        study, kind = self.study, settings_of(command)
        defaults, config = pick(Settings(), Settings), study.settings.config
        shared = pick(study.shared, kind if not issubclass(kind, Settings) else Settings)
        options = {name: value for name, value in shared.items() if name not in (*_OF_THIS_RUN, *kind.unused)}
        options = {name: value for name, value in options.items() if _differs(value, defaults[name])}
        recipe = study.subject.feed.recipe
        options |= {
            name: recipe.values[name] for name, source in recipe.sources.items() if source not in (GIVEN, MODEL)
        }
        if issubclass(kind, PairSettings) and study.baseline:
            options["baseline_options"] = getattr(study.settings, "baseline_options", None)
        if issubclass(kind, DeviceSettings) and study.subject.is_recorded:
            options |= {name: getattr(study.settings, name) for name in DEVICE}
        options = {name: value for name, value in (options | own).items() if value is not None}
        in_file = read_config(Path(config), command) if config else {}
        options = {name: value for name, value in options.items() if _differs(value, in_file.get(name))}
        # The command line would read the usual file, whether or not this run did.
        if config and (Path(config) != Path(USUAL_FILE) or "scheduler" in in_file):
            options["config"] = config
        elif not config and Path(USUAL_FILE).exists():
            options["config"] = Path(os.devnull)
        return as_flags(options, kind)


def _path(subject: Subject | None) -> Path | None:
    return Path(subject.file.path) if subject and subject.file.path else None


def _argument(source: Any) -> str:
    if source is None:
        raise Unspeakable
    return os.path.join(".", source) if str(source).startswith("-") else str(source)


def _differs(value: Any, other: Any) -> bool:
    return type(value) is not type(other) or bool(value != other)


def draw_an_audit(advice: Advice, why: str) -> NextStep:
    count = min(AUDIT, len(advice.study.data))
    return advice.with_reference(why, "select", budget=count, audit=count)
