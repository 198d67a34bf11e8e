"""What every analysis starts from: a model, data with labels that fit it, and a pipeline to run them on."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np

from dfonnx import runs
from dfonnx.analyses.common import pairing
from dfonnx.analyses.common.tallies import Tally
from dfonnx.data.classes import read_classes
from dfonnx.data.dataset import Dataset
from dfonnx.data.labels import Labels, are_yes_no, class_labels, number_labels
from dfonnx.data.loading import load_data
from dfonnx.data.pictures import as_objects, thumbnail
from dfonnx.errors import DataError, ModelError, install_hint, some
from dfonnx.graph.layers import Layer
from dfonnx.graph.model import Model, ModelSource, load_model
from dfonnx.graph.quantizers import quantized_operators
from dfonnx.graph.signature import zipmap_names
from dfonnx.mutations.space import Space
from dfonnx.results import base
from dfonnx.runtime import devices
from dfonnx.runtime.pipeline import Lane, Pipeline
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.units import Job, Record, Unit
from dfonnx.settings.config import override
from dfonnx.settings.options import flag, pick
from dfonnx.settings.shared import BASELINE_KEYS, ModelSettings, Settings
from dfonnx.tasks.distances import Distances
from dfonnx.tasks.task import Task, finite
from dfonnx.tasks.wording import answer_name

S = TypeVar("S", bound=ModelSettings, covariant=True)
R = TypeVar("R", bound=base.Result)

SPREAD_SAMPLE = 256


class Study(Generic[S]):
    def __init__(self, command: str, model: ModelSource | Model, data: Any, settings: S, bounds: str = "paper") -> None:
        self.command, self.settings, self.started = command, settings, time.perf_counter()
        self.shared = settings if isinstance(settings, Settings) else Settings(**pick(settings, ModelSettings))
        self.bounds = self.shared.bounds or bounds
        self.warnings: list[str] = []
        self.resolved: dict[str, Any] = {}  # what the analysis chose for options that were left open
        self.attachments: dict[str, bytes] = {}
        self.others: list[Subject | Dataset] = []
        self.tally = Tally()  # of the largest clean pass so far
        loaded = model if isinstance(model, Model) else load_model(model)
        if data is None or isinstance(data, Dataset):
            self.data = Dataset("no data", []) if data is None else data
        else:
            self.data = load_data(
                data,
                self.shared.labels,
                self.shared.limit,
                unlabelled=self.shared.unlabelled,
                sample=self.shared.sample,
                seed=self.shared.seed,
                bit_depth=self.shared.bit_depth,
            )
        self.protect([*loaded.files, *self.data.files])
        self.subject = self._subject(loaded, settings)
        self.names = self._class_names()
        self.labels = self.read_labels(self.data)
        self.pipeline = Pipeline(settings, self.shared.scheduler, self.shared.strict)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pipeline.close()

    @cached_property
    def task(self) -> Task:
        """The subject's task. A regression without --tolerance gets a quarter of each output's spread on the data."""
        task = self.subject.task
        if not isinstance(task, Distances) or self.settings.tolerance or not len(self.data):
            return task
        if task.kind == "regression":
            sample = np.arange(min(len(self.data), SPREAD_SAMPLE))
            outputs = self.pipeline.run(_outputs, [self.lane()], sample)["outputs"]
            spread = outputs[finite(outputs)].astype(float).std(axis=0) if finite(outputs).any() else np.zeros(1)
            task = dataclasses.replace(task, tolerance=tuple(float(f"{value / 4:.2g}") or 0.1 for value in spread))
        kind = "absolute" if task.kind == "regression" else "relative"
        self.warnings.append(f"A change counts from {some(task.tolerance)} ({kind}). Set that with --tolerance.")
        return task

    @cached_property
    def space(self) -> Space:
        # Moving the image changes the right answer of a steering model, a detector or a segmenter.
        default = ["basic" if self.subject.task.classes else "photometric", *(self.shared.ranges or ())]
        space = Space(self.bounds, self.shared.operators or default, self.shared.ranges, self.shared.seed)
        self.resolved |= {"bounds": self.bounds, "operators": space.operators, "ranges": space.ranges}
        return space

    def lane(self, layers: Sequence[Layer] = (), data: Dataset | None = None) -> Lane:
        return Lane(self.subject.station(layers), self.data if data is None else data)

    def watching(self, layers: Sequence[Layer], data: Dataset | None = None) -> list[Lane]:
        """Lanes whose first gives the model's true answers and whose last gives these maps. Often they are one."""
        disturbed = layers and quantized_operators(self.subject.model.proto)
        return [self.lane((), data), self.lane(layers, data)] if disturbed else [self.lane(layers, data)]

    def run(self, job: Job, lanes: Sequence[Lane], indices: np.ndarray | None = None, **options: Any) -> Record:
        """Run a job over the data, with each input's label. A `tally` in its record gives the clean accuracy."""
        part = slice(None) if indices is None else indices
        labels = {"label": self.labels.values[part], "known": self.labels.known[part]} if self.labels else {}
        record = self.pipeline.run(job, lanes, indices, given=labels | options.pop("given", {}), **options)
        if "tally" in record:
            self.tally = max(self.tally, Tally.of(record["tally"]), key=lambda each: each.inputs)
        return record

    def protect(self, inputs: Iterable[Path], names: Sequence[str] = ()) -> None:
        """Refuse now a run folder that could not be written later."""
        if self.settings.out:
            classes = [self.settings.classes] if isinstance(self.settings.classes, Path) else []
            runs.check_folder(Path(self.settings.out), [runs.RESULT, runs.REPORT, *names], [*inputs, *classes])

    def second_model(self, source: ModelSource, own_options: Mapping[str, Any] | None) -> Subject:
        """A baseline. Defaults resolve for it on its own."""
        model, task = load_model(source), self.task
        self.protect(model.files)
        if unknown := set(own_options or ()) - set(BASELINE_KEYS):
            raise DataError(f"baseline_options: {some(unknown)} cannot differ. Choose from: {some(BASELINE_KEYS, 20)}.")
        options = pick(self.settings, ModelSettings) | {"task": task.kind, "tap_tensor": None}
        options["tolerance"] = task.tolerance if isinstance(task, Distances) else None
        options["output"] = options["output"] or pairing.same_output(self.subject, model)
        baseline = self._subject(model, ModelSettings(**override(options, own_options or {})))
        self.warnings += pairing.order_like(baseline, self.subject)
        sizes = [[output.size for output in subject.outputs] for subject in (baseline, self.subject)]
        if baseline.task.classes != task.classes or (not task.classes and sizes[0] != sizes[1]):
            raise ModelError(
                f"{model.name} gives {some(sizes[0])} values and {self.subject.model.name} gives {some(sizes[1])}, "
                "so their answers cannot be compared. Pick matching outputs with --output, and under [baseline]."
            )
        self.others.append(baseline)
        self.resolved["baseline_preprocessing"] = _preprocessing(baseline)
        return baseline

    def more_data(self, source: Any, labels: Any = None, *, unlabelled: bool = False) -> Dataset:
        data = load_data(source, labels, unlabelled=unlabelled, bit_depth=self.shared.bit_depth)
        self.protect(data.files)
        self._check_shape(data, self.subject)
        self.others.append(data)
        return data

    def read_labels(self, data: Dataset) -> Labels | None:
        task = self.subject.task
        if data.labels is None:
            return None
        if task.classes:
            offset = 0 if data.final_labels else self.shared.label_offset
            labels, self.names = class_labels(data, task.classes, self.names, offset, several=task.kind == "multilabel")
            return labels if labels.known.any() else None
        size = sum(output.size for output in self.subject.outputs)
        numbers = number_labels(data, size) if task.kind == "regression" and not data.folders else None
        if numbers is None:
            self.warnings.append(f"The labels of {data.name} do not fit a {task.kind} task, and are ignored.")
        return numbers

    def name_of(self, answer: base.Answer) -> str:
        return answer_name(answer, self.subject.task.kind, self.names)

    def attach(self, name: str, content: bytes) -> str:
        self.attachments[name] = content
        return name

    def portraits(self, indices: Sequence[int], most: int) -> dict[int, str]:
        """Pictures of the first few of these inputs, if there will be a report."""
        if not self.settings.out or not len(indices):
            return {}
        record = self.pipeline.run(_thumbnails, [self.lane()], np.array(indices[:most]))
        pairs = zip(record["index"].tolist(), record["png"], strict=True)
        return {index: self.attach(f"pictures/input-{index}.png", png) for index, png in pairs}

    def result(self, kind: type[R], **fields: Any) -> R:
        subject, data = self.subject, self.data
        ran_on = {device for device, _ in self.pipeline.places}
        known = np.delete(self.labels.known, list(data.skipped)) if self.labels else np.zeros(0)
        return kind(
            command=self.command,
            model=model_file(subject.model),
            data=base.Data(
                len(data) - len(data.skipped),
                [base.Skipped(data.id(index), reason) for index, reason in sorted(data.skipped.items())],
                str(data.files[-1]) if data.files and data.name == str(data.files[-1]) else data.name,
                int(known.sum()),
            ),
            settings=self._all_settings(),
            task=subject.task.kind,
            input=base.Input(
                subject.image.name, subject.image.dtype, subject.image.layout, list(subject.feed.shape(1)), subject.step
            ),
            class_names=self.names,
            clean_accuracy=self.tally.accuracy,
            device="+".join(sorted(ran_on)) or "cpu",
            runtime=base.Runtime(devices.RUNTIME_VERSION, "all", devices.processor()),
            seconds=time.perf_counter() - self.started,
            forward_passes=self.pipeline.passes,
            warnings=list(dict.fromkeys(self._all_warnings())),
            attachments=self.attachments,
            **fields,
        )

    def _subject(self, model: Model, settings: ModelSettings) -> Subject:
        shape = self.data.images.shape[1:] if isinstance(self.data.images, np.ndarray) else ()
        subject = Subject(model, settings, shape, are_yes_no(self.data))
        self._check_shape(self.data, subject)
        return subject

    def _check_shape(self, data: Dataset, subject: Subject) -> None:
        frame, settings = subject.feed.frame, subject.settings
        if not isinstance(data.images, np.ndarray) or settings.fit or frame.resize:
            return
        shape = data.images.shape[1:]
        sizes = ["x".join(map(str, sides)) for sides in (shape, frame.shape)]
        mismatch = f"The images of {data.name} have the shape {sizes[0]}, but {subject.model.name} takes {sizes[1]}"
        if min(shape[2], 3) != frame.channels:
            raise DataError(f"{mismatch}: the channels differ. Check the data; to convert it, add --fit stretch.")
        if shape[:2] != frame.shape[:2]:
            self.warnings.append(f"{mismatch}, so they are stretched. Choose how they fit with --fit.")

    def _class_names(self) -> list[str]:
        count = self.subject.task.classes
        if self.settings.classes is not None and count:
            return read_classes(self.settings.classes, count)
        own = (zipmap_names(self.subject.model.proto), self.data.class_names)
        return next((list(names) for names in own if len(names) == count), [])

    def _all_settings(self) -> dict[str, Any]:
        subject, values = self.subject, pick(self.settings, type(self.settings))
        task = self.__dict__.get("task", subject.task)
        values |= _preprocessing(subject) | {"task": task.kind}
        values |= {"threshold": getattr(task, "thresholds", None), "tolerance": getattr(task, "tolerance", None)}
        values |= {"output": subject.outputs[0].name if len(subject.outputs) == 1 else None}
        values |= {"threads": self.pipeline.threads or None, "batch_size": self.pipeline.batch or None} | self.resolved
        for name in {"labels", "reference", "reference_labels", "originals", "baseline"} & values.keys():
            values[name] = values[name] if values[name] is None or isinstance(values[name], Path) else "in memory"
        values.pop("progress")
        return dict(base.plain(values))

    def _all_warnings(self) -> Iterable[str]:
        yield from self.tally.doubts(self.subject.task, self.names, selected=self.data.audit is not None)
        for part in (self.subject, self.data, *self.others):
            yield from part.warnings
            if isinstance(part, Dataset) and part.skipped:
                files = some(f"{part.id(index)} ({reason})" for index, reason in sorted(part.skipped.items()))
                yield f"{len(part.skipped):,} unreadable images of {part.name} were skipped: {files}."
        yield from self.warnings
        task = self.subject.task
        for name in ("tolerance",) if task.classes else ("classes", "label_offset"):
            if getattr(self.shared, name) not in (None, 0):
                yield f"{flag(name)} has no effect on a {task.kind} task. Drop it, or set --task."
        if ("cuda", "cpu") in self.pipeline.places:
            yield (
                "Inference ran on CUDA, but without numba-cuda mutation and statistics ran on the CPU, and every "
                f"feature map was copied back to it. {install_hint('cuda')}"
            )


def model_file(model: Model) -> base.ModelFile:
    return base.ModelFile(str(model.path) if model.path else None, model.sha256)


def _preprocessing(subject: Subject) -> dict[str, Any]:
    frame = subject.feed.frame
    fit = {"fit": frame.fit, "resize": frame.resize, "size": frame.shape[:2]}
    return dataclasses.asdict(subject.feed.normalisation) | fit


def _outputs(unit: Unit) -> Record:
    return {"outputs": unit.engine.observe(unit.pixels).outputs[0]}


def _thumbnails(unit: Unit) -> Record:
    return {"png": as_objects([thumbnail(pixels) for pixels in unit.pixels])}
