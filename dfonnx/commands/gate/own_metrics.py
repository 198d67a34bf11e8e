"""A measure of the user's own: the mean of a function of one image's outputs, and the baseline's or the label."""

from __future__ import annotations

import inspect
from collections import Counter, UserDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dfonnx.data.labels.annotations import Annotations, Objects
from dfonnx.errors import DataError, SettingsError, suggest, users_code
from dfonnx.feeding.feed import as_array
from dfonnx.options.code import FileFunction, function_of, name_of
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.batches import BASELINE, MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.merging import total
from dfonnx.study import pairing
from dfonnx.study.study import Study
from dfonnx.tasks import tensor
from dfonnx.tasks.predictions import as_rows

LABEL_NAMES = ("label", "labels", "truth", "target")  # of a second argument that asks for the label


@dataclass(frozen=True)
class Taken:
    values: np.ndarray  # [image, candidate or baseline]. The second is only there for a drop
    read: Counter[str] = total()  # the outputs that the function looked at


@dataclass(frozen=True)
class OwnMetric:
    name: str
    function: Callable[..., Any]
    takes_label: bool
    is_drop: bool

    @classmethod
    def of(cls, given: str | Callable[..., Any], has_baseline: bool, *, is_drop: bool) -> OwnMetric:
        name, function = name_of(given), function_of("--metric", given)
        arguments = list(
            inspect.signature(function.load() if isinstance(function, FileFunction) else function).parameters
        )
        if len(arguments) < 2:
            raise SettingsError(f"--metric: define it as {name}(outputs, baseline), or as {name}(outputs, label).")
        if is_drop and arguments[1] == "baseline":
            raise SettingsError(f"--max-drop: {name} compares with the baseline already. Use --min or --max.")
        takes_label = arguments[1] != "baseline" and (is_drop or arguments[1] in LABEL_NAMES or not has_baseline)
        return cls(name, function, takes_label, is_drop)

    def take(self, study: Study[ModelSettings], indices: np.ndarray) -> Taken:
        subject, baseline = study.subject, study.baseline if self.is_drop or not self.takes_label else None
        sources = {MODEL: Source(subject.giving(tensor.whole(subject.clues.outputs)), study.data)}
        names = [each.name for each in subject.clues.outputs]
        if baseline:  # its outputs go by the names of their partners
            sources[BASELINE] = Source(baseline.giving(tensor.whole(baseline.clues.outputs)), study.data)
            partners = {other: own.name for own, other in pairing.paired_outputs(subject, baseline)}
        theirs = [partners.get(each, each.name) for each in baseline.clues.outputs] if baseline else []
        given = {"label": self._labels(study)[indices]} if self.takes_label else None
        job = partial(self._on_batch, names, theirs)
        return study.executor.run(job, sources, indices, given=given, step=f"Measuring {self.name}")

    def _labels(self, study: Study[ModelSettings]) -> np.ndarray:
        """As the task reads them, or else as the data holds them."""
        given = study.data.labels
        labels: Any = given.masks if isinstance(given, Annotations) else given
        if study.labels:
            pairs = zip(study.labels.values, study.labels.known, strict=True)
            labels = [
                (study.task.plain(each) if isinstance(each, Objects) else each) if known else None
                for each, known in pairs
            ]
        if labels is None or any(each is None for each in labels):
            raise DataError(
                f"--metric: {self.name} needs a label for every image of {study.data.name}. Add --labels FILE."
            )
        return as_rows(list(labels))

    def _on_batch(self, names: list[str], theirs: list[str], batch: Batch) -> Taken:
        read, values = Counter[str](), []
        own, other = batch.model.predict().rows, batch.baseline.predict().rows if batch.baseline else None
        for row in range(len(own)):
            sides = [
                _Outputs(names, own[row], read),
                *([] if other is None else [_Outputs(theirs, other[row], Counter())]),
            ]
            expected = batch.given["label"][row] if self.takes_label else sides.pop()
            values.append([self._value(each, expected) for each in sides])
        return Taken(np.array(values), read)

    def _value(self, outputs: _Outputs, expected: Any) -> float:
        with users_code(f"the metric {self.name}"):
            value = as_array(self.function(outputs, expected))
        if value is None or value.size != 1:
            raise SettingsError(f"--metric: {self.name} must return one number for one image.")
        return float(value.item())


class _Outputs(UserDict[str, np.ndarray]):
    """Copies of one image's, each as a batch of one. It counts what is looked at."""

    def __init__(self, names: list[str], values: tuple[np.ndarray, ...], read: Counter[str]) -> None:
        super().__init__({name: np.array(each)[None] for name, each in zip(names, values, strict=True)})
        self._read = read

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.data:
            raise KeyError(f"{name} is no output. {suggest(str(name), list(self.data))}")
        self._read[name] += 1
        return self.data[name]
