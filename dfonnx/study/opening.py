"""Loading a study's models and data, and settling what they leave open (docs/methods.md, "Preprocessing")."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.images.decode import decode
from dfonnx.data.images.fitting import Frame
from dfonnx.data.labels.matching import LabelKind, find_names
from dfonnx.data.loading import load_data
from dfonnx.data.tables.columns import Columns
from dfonnx.errors import DataError, ModelError
from dfonnx.feeding.recipe import FIT, ORDER
from dfonnx.feeding.usual import unknown_preprocessing
from dfonnx.graph.model import Model
from dfonnx.graph.signature import zipmap_names
from dfonnx.mutations import keyed
from dfonnx.mutations.space import Space
from dfonnx.options.declaring import pick
from dfonnx.options.shared import KnownSettings, ModelSettings, Settings
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.describing import Hints
from dfonnx.runtime.dumps.describing import shared_recipe
from dfonnx.runtime.dumps.manifest import Dump, digest_of
from dfonnx.runtime.dumps.runner import DumpRunner
from dfonnx.runtime.executor import Executor, Source
from dfonnx.runtime.subject import Subject
from dfonnx.study import saved
from dfonnx.study.label_readings import Reading, best_reading, read_labels, readings_of, refusal
from dfonnx.study.models import AnyModel, Models, open_model
from dfonnx.study.protecting import protect, protect_weights
from dfonnx.study.saved import is_profile
from dfonnx.study.settling import find_recipe, open_parts
from dfonnx.study.snapshots import predict
from dfonnx.study.study import Recorder, Study
from dfonnx.tasks.abilities import Settling
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task

__all__ = ["AnyModel", "open_more_data", "open_study", "require_known"]

PROBES = 16  # images, among which some should hold an object
S = TypeVar("S", bound=ModelSettings)


@contextmanager
def open_study(
    command: str,
    model: AnyModel,
    data: Any,
    settings: S,
    *,
    bounds: str = "paper",
    baseline: AnyModel | None = None,
    may_stay_open: bool = False,
    rereads_labels: bool = False,
) -> Iterator[Study[S]]:
    """`bounds` is the command's default.

    Unknown preprocessing is refused, unless it `may_stay_open` for a caller that shows it not to matter. So are labels
    that fit the model only when read in another way, unless the caller `rereads_labels`.
    """
    loaded = open_model(model)
    source = settings.reference if isinstance(settings, KnownSettings) else None
    profile = Path(str(source)) if is_profile(source) else None
    if profile and isinstance(loaded, Model):
        settings = saved.with_profile(settings, profile, loaded)
    shared = _shared(settings)
    dataset, reference = _open_data(data, shared), _open_reference(settings)
    labelled = reference if reference and dataset.labels is None else dataset
    recipe = shared_recipe(loaded) if isinstance(loaded, Dump) else saved.of_failures(dataset)
    hints = Hints(dataset.shape, LabelKind.of(labelled.whole), partial(_first_images, dataset), recipe=recipe)
    models = Models(loaded, None if baseline is None else open_model(baseline), settings, hints)
    recorder = Recorder(
        inputs=[*models.files, *dataset.files, *(reference.files if reference else filter(None, [profile]))]
    )
    recorder.data_path = Path(data) if isinstance(data, str | os.PathLike) else None
    protect(settings, recorder.inputs)
    if isinstance(loaded, Model) and loaded.weight_files:
        protect_weights(settings, recorder.inputs)
    subject, old = models.described()
    for images in filter(None, (dataset, reference)):
        for each in filter(None, (subject, old)):
            _check_channels(images, each)
    operators = shared.operators or [subject.task.operators, *(shared.ranges or ())]
    space = Space(shared.bounds or bounds, operators, shared.ranges, shared.seed)
    with closing(Executor(settings, shared.scheduler, shared.strict)) as executor:
        names = _names(subject, dataset)
        study = Study(
            command, settings, shared, subject, dataset, names, None, space, executor, recorder, models, old, reference
        )
        if len(dataset):
            study = _admitted(_with_recipe(_admitted(study), rereads_labels))  # that may describe the model again
            recorder.search_passes = executor.passes
            if not may_stay_open:
                require_known(study)
            study = _with_labels(_with_settled_task(study), rereads_labels)
        yield study


def open_more_data(study: Study[ModelSettings], source: Any, *, unlabelled: bool = False) -> Dataset:
    data = load_data(source, unlabelled=unlabelled, bit_depth=study.shared.bit_depth)
    study.protect(data.files)
    _check_channels(data, study.subject)
    study.recorder.other_data.append(data)
    return data


def require_known(study: Study[ModelSettings], why: str = "") -> None:
    """Refuse preprocessing that is still a guess."""
    lacks = "no labels that could show it" if study.data.labels is not None else "no labels to find that out by"
    for subject in study.subjects:
        if subject.feed.unknown:
            raise unknown_preprocessing(
                subject.name, subject.feed, why or f"{study.data.name} has {lacks}", study.settings
            )


def _first_images(data: Dataset, frame: Frame) -> np.ndarray:
    return decode(data.take(keyed.sample(0, "probes", np.arange(len(data)), PROBES)), frame)[0].pixels


def _admitted(study: Study[S]) -> Study[S]:
    """A device's outputs must be those of this data."""
    runner = study.subject.function
    if isinstance(runner, DumpRunner) and not runner.files:
        seen = study.executor.run(_digests, study.sources(), counted=False)
        runner.admit([study.data.id(index) for index in seen["index"].tolist()], seen["pixels"].tolist())
    return study


def _digests(batch: Batch) -> dict[str, np.ndarray]:
    return {"index": batch.indices, "pixels": np.array([digest_of(each) for each in batch.model.pixels])}


def _shared(settings: ModelSettings) -> Settings:
    if not isinstance(settings, Settings):
        return Settings(**pick(settings, ModelSettings))
    if settings.limit and settings.decides:  # data is often sorted by class, camera or time
        return replace(settings, limit=None, sample=min(settings.limit, settings.sample or settings.limit))
    return settings


def _open_data(data: Any, shared: Settings) -> Dataset:
    if data is None or isinstance(data, Dataset):
        return Dataset("no data", []) if data is None else data
    return load_data(
        data,
        shared.labels,
        shared.limit,
        unlabelled=shared.unlabelled,
        sample=shared.sample,
        seed=shared.seed,
        bit_depth=shared.bit_depth,
        columns=Columns(shared.file_column, shared.label_column, getattr(shared, "group_by", None)),
        label_format=shared.label_format,
        class_map=shared.class_map,
    )


def _open_reference(settings: ModelSettings) -> Dataset | None:
    if not isinstance(settings, KnownSettings) or settings.reference is None:
        return None
    if is_profile(settings.reference):
        return None
    known = settings.reference, settings.reference_labels
    return load_data(*known, bit_depth=settings.bit_depth, class_map=settings.class_map)


def _with_recipe(study: Study[S], lenient: bool) -> Study[S]:
    """With what labels show of the open parts.

    The baseline is raced, because a miscalibrated candidate prefers a wrong recipe. The reference's labels come first,
    because data that has drifted would favour a recipe that undoes the drift.
    """
    for role in ("baseline", "subject") if study.baseline else ("subject",):
        subject: Subject = getattr(study, role)
        for data in filter(None, (study.reference, study.data.whole)):
            parts = open_parts(subject, data)
            if role == "subject" and study.baseline:  # what the baseline was given apart is not meant for this one
                parts = parts - {FIT} if subject.feed.unknown else parts - {FIT, ORDER}
            own = replace(study, names=_names(study.subject, data))
            if (parts or lenient) and (readings := readings_of(own, data, lenient=lenient)):
                found = find_recipe(own, subject, study.models.again(role), data, readings, parts)
                if found.values:
                    study = study.under(found)
                    break
    for subject in study.subjects:
        if subject.feed.image.assumed and not subject.feed.preprocess and study.command != "replay":
            _require_flat_order(study, subject)
    return study


def _require_flat_order(study: Study[ModelSettings], subject: Subject) -> None:
    data = study.data.whole
    if readings := readings_of(study, data, lenient=False):
        study.recorder.tried = []
        find_recipe(study, subject, study.models.again("subject"), data, readings, ())
        if study.recorder.tried:
            return
    raise ModelError(
        f"{subject.name} takes a colour image as one row, and nothing says whether that holds one channel after "
        "another or one pixel after another. Give labelled images that it gets right, export it with an input of four "
        "axes, or in Python give preprocess=."
    )


def _with_settled_task(study: Study[S]) -> Study[S]:
    task, baseline = _settled(study, study.subject), study.baseline
    if baseline:
        theirs = _settled(study, baseline) if task.guessed else baseline.task
        if study.subject.feed.normalisation.bgr == baseline.feed.normalisation.bgr:
            task = replace(task, **{name: getattr(theirs, name) for name in task.guessed})
        baseline = replace(baseline, task=replace(theirs, **{name: getattr(task, name) for name in task.binding}))
    return replace(study, subject=replace(study.subject, task=task), baseline=baseline)


def _settled(study: Study[ModelSettings], subject: Subject) -> Task:
    def sample(count: int) -> Predictions:
        sources = {MODEL: Source(subject.untouched, study.data)}
        return study.executor.run(predict, sources, np.arange(len(study.data))[:count])

    return subject.task.settled(sample, study.data) if isinstance(subject.task, Settling) else subject.task


def _with_labels(study: Study[S], rereads: bool) -> Study[S]:
    if reading := _confirmed(study, study.data.whole, rereads):
        study.recorder.resolved |= {"label_offset": reading.offset} | (
            {"classes": reading.classes} if reading.classes else {}
        )
        study = replace(study, names=reading.classes or study.names)
    labels, names = read_labels(study, study.data, reading.offset if reading else None)
    study = replace(study, labels=labels, names=names)
    if study.reference:
        _confirmed(study, study.reference, rereads=False)
    return study


def _confirmed(study: Study[ModelSettings], data: Dataset, rereads: bool) -> Reading | None:
    """A reading of the labels that fits better than the plain one. It is refused, unless the caller `rereads`."""
    judge = study.baseline or study.subject
    readings = readings_of(study, data, lenient=rereads)
    if not readings or (reading := best_reading(study, judge, data, readings)).is_plain:
        return None
    if rereads:
        return reading
    raise refusal(reading, judge, data)


def _check_channels(data: Dataset, subject: Subject) -> None:
    frame = subject.feed.frame
    if data.shape and not subject.feed.recipe.source_of(FIT) and min(data.shape[2], 3) != frame.channels:
        sizes = ["x".join(map(str, sides)) for sides in (data.shape, frame.shape)]
        raise DataError(
            f"The images of {data.name} have the shape {sizes[0]}, but {subject.name} takes {sizes[1]}: the channels "
            "differ. Check the data; to convert it, add --fit stretch."
        )


def _names(subject: Subject, data: Dataset) -> list[str]:
    if subject.settings.classes is None and (configured := _configured_names(subject, data)):
        return configured
    count, names = subject.task.class_count, subject.class_names(subject.settings.classes)
    if names is not None:
        return names
    own = zipmap_names(subject.graph.model.proto) if subject.graph else []
    return next((list(names) for names in (own, data.class_names) if len(names) == count), [])


def _configured_names(subject: Subject, data: Dataset) -> list[str]:
    """The model's own, unless the data has a folder for each class under other names, such as WordNet's ids."""
    names, folders = subject.configured_names, data.folders
    if not names or len(folders) != len(names) or any(find_names(folders, names).values()):
        return names
    return names if all(folder.isdecimal() for folder in folders) else []
