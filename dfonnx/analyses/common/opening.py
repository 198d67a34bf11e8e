"""Loading a study's models and data, and checking that they fit each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dfonnx.analyses.common import pairing
from dfonnx.analyses.common.recorder import Recorder
from dfonnx.analyses.common.snapshots import predict
from dfonnx.analyses.common.study import Study, protect
from dfonnx.data.dataset import Dataset
from dfonnx.data.labels import Labels, are_yes_no, find_names, with_audit
from dfonnx.data.loading import load_data
from dfonnx.errors import DataError, ModelError, some
from dfonnx.graph.finders.named import NoSuchTensorError
from dfonnx.graph.model import Model, ModelSource, load_model
from dfonnx.graph.signature import zipmap_names
from dfonnx.mutations.space import Space
from dfonnx.protocols import ModelFunction
from dfonnx.runtime.batches import MODEL
from dfonnx.runtime.describing import Hints, describe
from dfonnx.runtime.executor import Executor, Source
from dfonnx.runtime.metadata import borrowing, follows_preprocessor
from dfonnx.runtime.subject import Subject
from dfonnx.settings.config import override
from dfonnx.settings.options import pick
from dfonnx.settings.shared import BASELINE_KEYS, ModelSettings, PairSettings, Settings
from dfonnx.tasks.predictions import Predictions

S = TypeVar("S", bound=ModelSettings)
AnyModel = ModelSource | Model | ModelFunction


@contextmanager
def open_study(
    command: str,
    model: AnyModel,
    data: Any,
    settings: S,
    *,
    bounds: str = "paper",
    labelled: bool = True,
    baseline: AnyModel | None = None,
) -> Iterator[Study[S]]:
    """`bounds` is the command's default. Without `labelled`, the caller reads the labels itself.

    `baseline` is the model that `open_baseline` will be given, if any.
    """
    recorder = Recorder()
    shared = settings if isinstance(settings, Settings) else Settings(**pick(settings, ModelSettings))
    loaded, dataset = open_model(model, baseline), _open_data(data, shared)
    protect(settings, [*_files(loaded), *dataset.files])
    subject = _describe(loaded, settings, dataset, recorder)
    operators = shared.operators or [subject.task.operators, *(shared.ranges or ())]
    space = Space(shared.bounds or bounds, operators, shared.ranges, shared.seed)
    with closing(Executor(settings, shared.scheduler, shared.strict)) as executor:
        if len(dataset):
            subject = _settled(subject, dataset, executor, recorder)
        study = Study(
            command, settings, shared, subject, dataset, _names(subject, dataset), None, space, executor, recorder
        )
        if labelled:
            labels, names = read_labels(study, dataset)
            study = replace(study, labels=labels, names=names)
        yield study


def open_model(model: AnyModel, compared_with: AnyModel | None = None) -> Model | ModelFunction:
    loaded = model if isinstance(model, Model) or callable(model) else load_model(model)
    return borrowing(loaded, compared_with) if isinstance(loaded, Model) else loaded


def open_any_baseline(study: Study[PairSettings], baseline: AnyModel | None) -> Subject | None:
    """For a command whose --baseline is optional."""
    return None if baseline is None else open_baseline(study, baseline, study.settings.baseline_options)


def open_baseline(study: Study[ModelSettings], source: AnyModel, own_options: Mapping[str, Any] | None) -> Subject:
    """A second model, judged as the first is. Defaults resolve for it on its own."""
    candidate = study.subject
    model = open_model(source, candidate.graph.model if candidate.graph else None)
    study.protect(_files(model))
    if unknown := set(own_options or ()) - set(BASELINE_KEYS):
        raise DataError(f"baseline_options: {some(unknown)} cannot differ. Choose from: {some(BASELINE_KEYS, 20)}.")
    options = pick(study.settings, ModelSettings) | study.task.for_baseline()
    if isinstance(model, Model):
        options["output"] = options["output"] or pairing.same_output(candidate, model)
    else:  # a function declares nothing, and names its outputs as it likes
        frame = candidate.feed.frame
        if candidate.graph and follows_preprocessor(candidate.graph.model, candidate.settings):
            options |= candidate.feed.options
        options |= {"size": frame.shape[:2], "channels": frame.channels}
        options["output"] = options["output"] if candidate.function else None
    options = override(options, own_options or {})
    try:
        baseline = _describe(model, ModelSettings(**options), study.data, study.recorder)
    except NoSuchTensorError as cause:
        if "tap_tensor" in (own_options or ()):
            raise
        study.warn(f"The baseline gets no named layers. {cause} Give its own names as tap_tensor under [baseline].")
        baseline = _describe(model, replace(ModelSettings(**options), tap_tensor=None), study.data, study.recorder)
    baseline, notes = pairing.ordered_like(baseline, candidate)
    notes += pairing.same_classes(baseline, candidate) + pairing.same_feeding(baseline, candidate)
    if not study.task.compares_with(baseline.task):
        raise ModelError(
            f"{baseline.name} gives {some(baseline.task.outputs)}, and {candidate.name} {some(study.task.outputs)}, "
            "so their answers cannot be compared. They must number their classes alike. If they do, pick matching "
            "outputs with --output, and under [baseline]."
        )
    study.recorder.warnings += notes
    study.recorder.baselines.append(baseline)
    return baseline


def open_more_data(
    study: Study[ModelSettings], source: Any, labels: Any = None, *, unlabelled: bool = False
) -> Dataset:
    data = load_data(source, labels, unlabelled=unlabelled, bit_depth=study.shared.bit_depth)
    study.protect(data.files)
    _check_shape(data, study.subject, study.recorder)
    study.recorder.other_data.append(data)
    return data


def read_labels(study: Study[ModelSettings], data: Dataset, shift: int = 0) -> tuple[Labels | None, list[str]]:
    """The data's labels as the task's answers, and the class names. `shift` adds to --label-offset."""
    if data.labels is None:
        return None, study.names
    offset = 0 if data.final_labels else study.shared.label_offset + shift
    labels, names = study.task.read_labels(data, study.names, offset)
    if labels is None and not data.unmatched:
        study.warn(f"The labels of {data.name} do not fit the {study.task.kind} task, and are ignored.")
    return with_audit(labels, data) if labels and labels.known.any() else None, names


def described_like(study: Study[ModelSettings], model: Model) -> Subject:
    """A mended copy of the study's model, fed and judged as that is."""
    feed = study.subject.feed
    return describe(model, replace(study.settings, **feed.options | study.task.for_baseline()), Hints(feed.frame.shape))


def _files(model: Model | ModelFunction) -> tuple[Path, ...]:
    return model.files if isinstance(model, Model) else ()


def _open_data(data: Any, shared: Settings) -> Dataset:
    if data is None or isinstance(data, Dataset):
        return Dataset("no data", []) if data is None else data
    dataset = load_data(
        data,
        shared.labels,
        shared.limit,
        unlabelled=shared.unlabelled,
        sample=shared.sample,
        seed=shared.seed,
        bit_depth=shared.bit_depth,
    )
    dataset.class_map = shared.class_map
    return dataset


def _describe(model: Model | ModelFunction, settings: ModelSettings, data: Dataset, recorder: Recorder) -> Subject:
    subject = describe(model, settings, Hints(data.shape, are_yes_no(data)))
    _check_shape(data, subject, recorder)
    return subject


def _settled(subject: Subject, data: Dataset, executor: Executor, recorder: Recorder) -> Subject:
    def sample(count: int) -> Predictions:
        return executor.run(predict, {MODEL: Source(subject.untouched, data)}, np.arange(len(data))[:count])

    task, notes = subject.task.settled(sample)
    recorder.warnings += notes
    return subject if task is subject.task else replace(subject, task=task)


def _check_shape(data: Dataset, subject: Subject, recorder: Recorder) -> None:
    frame = subject.feed.frame
    if not data.shape or subject.settings.fit or frame.resize:
        return
    sizes = ["x".join(map(str, sides)) for sides in (data.shape, frame.shape)]
    mismatch = f"The images of {data.name} have the shape {sizes[0]}, but {subject.name} takes {sizes[1]}"
    if min(data.shape[2], 3) != frame.channels:
        raise DataError(f"{mismatch}: the channels differ. Check the data; to convert it, add --fit stretch.")
    if data.shape[:2] != frame.shape[:2] and frame.fit == "stretch":
        recorder.warnings.append(f"{mismatch}, so they are stretched. Choose how they fit with --fit.")


def _names(subject: Subject, data: Dataset) -> list[str]:
    if subject.settings.classes is None and (configured := _configured_names(subject, data)):
        return configured
    count, names = subject.task.class_count, subject.task.class_names(subject.settings.classes)
    if names is not None:
        return names
    own = zipmap_names(subject.graph.model.proto) if subject.graph else []
    return next((list(names) for names in (own, data.class_names) if len(names) == count), [])


def _configured_names(subject: Subject, data: Dataset) -> list[str]:
    """Those of config.json, unless the data has a folder for each class under other names, such as WordNet's ids."""
    names, folders = subject.configured_names, data.folders
    if not names or len(folders) != len(names) or any(find_names(folders, names).values()):
        return names
    if all(folder.isdecimal() for folder in folders):
        return names
    data.warn(
        f"No class folder of {data.name} has a name from config.json ({some(names, 3)}), so they are numbered in "
        "sorted order. If that is wrong, list them in the model's order with --classes."
    )
    return []
