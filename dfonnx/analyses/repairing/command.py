"""The same graph with more robust weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from dfonnx.analyses.common import outcomes
from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.failures import Saved, load_failures
from dfonnx.analyses.common.gradients import differentiable
from dfonnx.analyses.common.opening import described_like, open_study
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.scanning.command import rank_maps
from dfonnx.analyses.scanning.vulnerability import measure_vulnerability
from dfonnx.errors import DataError, SettingsError
from dfonnx.graph.layers import Layer
from dfonnx.graph.model import ModelSource, load_model
from dfonnx.graph.saving import check_target, save_model
from dfonnx.mutations import keyed
from dfonnx.results.maps import Accuracy
from dfonnx.results.shipping import Checkpoint, RepairResult, TargetedMap
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.settings.commands import RepairSettings

if TYPE_CHECKING:
    from dfonnx.analyses.repairing.training import Examples, Trainer

FEWEST_INPUTS = 40
SCAN_SAMPLE = 4000


@dataclass(frozen=True)
class _Read:
    index: np.ndarray
    pixels: dict[str, np.ndarray]


def repair(model: ModelSource, data: Any, settings: RepairSettings) -> RepairResult:
    if not settings.to:
        raise SettingsError("Name the model to write with -o OUT.onnx.")
    saved, target = [load_failures(run) for run in settings.failures or ()], Path(settings.to)
    with open_study("repair", model, data, settings) as opened:
        # It trains on all of a selection's picks, so what it holds out cannot be the audit alone.
        study = replace(opened, labels=opened.labels and replace(opened.labels, audit=None))
        subject, source = study.subject, study.subject.require_graph("repair").model
        study.protect([run.folder for run in saved])
        check_target(target, source, [*study.data.files, *(file for run in saved for file in run.folder.rglob("*"))])
        study.task.require_trainable()
        network = differentiable(subject)
        from dfonnx.analyses.repairing.training import Trainer  # PyTorch is known to be there only now

        training, validation, test = _split(study)
        maps = _targets(study, training)
        trainer = Trainer(
            study, network, maps, _examples(study, training), _hard(study, saved, np.union1d(validation, test))
        )
        # The original is measured first, so that the result's own accuracy is the original's.
        start = _accuracy(study, subject, validation)
        best, checkpoints = _choose(study, trainer, validation, start)
        if best is not None:
            save_model(best, source, target)
        repaired = subject if best is None else described_like(study, load_model(target))
        before = _accuracy(study, subject, test)
        after = before if best is None else _accuracy(study, repaired, test)
        if after.clean < before.clean - settings.max_accuracy_drop or (best and after.mutated <= before.mutated):
            study.warn("On the other held-out half the gain or the limit does not hold. Check on more data.")
        was = _relative(study, subject, maps, test)
        scores = zip(maps, was, was if best is None else _relative(study, repaired, maps, test), strict=True)
        return conclude(
            study,
            RepairResult,
            helped=best is not None,
            before=before,
            after=after,
            held_out=len(test),
            written=str(target) if best else None,
            maps=[TargetedMap(layer.name, layer.index, channel, old, new) for (layer, channel), old, new in scores],
            checkpoints=checkpoints,
            start=start,
        )


def _choose(
    study: Study[RepairSettings], trainer: Trainer, validation: np.ndarray, start: Accuracy
) -> tuple[onnx.ModelProto | None, list[Checkpoint]]:
    """The most robust checkpoint within the limit, if any beats the original, and the figures of all."""
    best, record, kept, checkpoints = None, 0.0, -1, list[Checkpoint]()
    source = study.subject.require_graph("repair").model
    for epoch, share, proto in trainer.checkpoints():
        now = _accuracy(study, described_like(study, replace(source, proto=proto)), validation)
        allowed = start.clean - now.clean <= study.settings.max_accuracy_drop + 1e-12
        if allowed and now.mutated > max(start.mutated, record):
            best, record, kept = proto, now.mutated, len(checkpoints)
        checkpoints.append(Checkpoint(epoch, share, now.clean, now.mutated, False))
    return best, [replace(each, kept=number == kept) for number, each in enumerate(checkpoints)]


def _split(study: Study[RepairSettings]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs to train on, to choose the checkpoint by, and to report on."""
    labelled = np.flatnonzero(study.labels.known) if study.labels else np.zeros(0, int)
    if len(labelled) < FEWEST_INPUTS:
        raise DataError(
            f"Repair needs at least {FEWEST_INPUTS} labelled images, and {study.data.name} has {len(labelled)}. "
            "Add --labels FILE."
        )
    order = keyed.shuffled(study.settings.seed, "holdout", labelled)
    half = max(1, round(len(order) * study.settings.holdout / 2))
    return np.sort(order[2 * half :]), np.sort(order[:half]), np.sort(order[half : 2 * half])


def _targets(study: Study[RepairSettings], training: np.ndarray) -> list[tuple[Layer, int]]:
    if not study.subject.layers:
        return []
    found = measure_vulnerability(study, study.subject.layers, training[:SCAN_SAMPLE], by_operator=False)
    return [found.maps[column] for column in rank_maps(study, found, study.settings.rank, 0)[0][: study.settings.top]]


def _examples(study: Study[RepairSettings], indices: np.ndarray) -> Examples:
    from dfonnx.analyses.repairing.training import Examples

    assert study.labels
    read = study.run(_pixels, study.sources(), indices, step="Reading")
    return Examples(read.index, read.pixels[MODEL], study.labels.values[read.index])


def _hard(study: Study[RepairSettings], saved: list[Saved], held_out: np.ndarray) -> Examples | None:
    """The saved failures, less those that were made from a held-out image."""
    from dfonnx.analyses.repairing.training import Examples

    pixels, labels = [], []
    secret = {hash(image.tobytes()) for image in _examples(study, held_out).pixels} if saved else set()
    for run in (run for run in saved if run.entries):
        expected = run.expected(study.task, clean=True)
        assert expected is not None
        sources = study.sources(data=run.images) | {"source": Source(study.subject.untouched, run.sources)}
        read = study.executor.run(_pixels, sources)
        for index, image, source in zip(read.index, read.pixels[MODEL], read.pixels["source"], strict=True):
            if hash(source.tobytes()) not in secret:
                pixels.append(image)
                labels.append(expected[index])
    return Examples(np.arange(len(pixels)), np.array(pixels), np.array(labels)) if pixels else None


def _pixels(batch: Batch) -> _Read:
    return _Read(batch.indices, {name: model.pixels for name, model in batch.models.items()})


def _accuracy(study: Study[RepairSettings], subject: Subject, indices: np.ndarray) -> Accuracy:
    seen = outcomes.measure(replace(study, subject=subject), None, [study.space], indices).candidate
    return Accuracy(*(study.task.metrics["accuracy"].compute(rows) or 0.0 for rows in seen.measured["accuracy"]))


def _relative(
    study: Study[RepairSettings], subject: Subject, maps: list[tuple[Layer, int]], indices: np.ndarray
) -> list[float]:
    if not maps:
        return []
    layers = [subject.all_layers[index] for index in sorted({layer.index for layer, _ in maps})]
    found = measure_vulnerability(study, layers, indices, by_operator=False, subject=subject)
    scores = {
        (layer.index, channel): score
        for (layer, channel), score in zip(found.maps, found.relative.tolist(), strict=True)
    }
    return [scores[layer.index, channel] for layer, channel in maps]
