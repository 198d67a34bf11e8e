"""The same graph with more robust weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from dfonnx.commands.repair.balancing import mend_slices
from dfonnx.commands.repair.options import RepairSettings
from dfonnx.commands.repair.result import GATE_IT, Checkpoint, FailuresUsed, RepairResult, TargetedMap, Training
from dfonnx.commands.scan.aligned import Aligner, measure_aligned
from dfonnx.commands.scan.result import Accuracy
from dfonnx.commands.scan.run import rank_maps
from dfonnx.commands.scan.vulnerability import measure_vulnerability
from dfonnx.commands.slices.groups import FEWEST_OF_A_CLASS, scarce_classes
from dfonnx.commands.slices.leaks import families
from dfonnx.errors import DataError, SettingsError, some
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.model import ModelSource
from dfonnx.graph.saving import save_model
from dfonnx.measures.intervals import drop_of
from dfonnx.measures.sufficiency import FEWEST, require_evidence
from dfonnx.measures.tally import metric_of
from dfonnx.mutations import keyed
from dfonnx.options.shared import ModelSettings
from dfonnx.options.techniques import FAILURE_PICKS, STRENGTHS
from dfonnx.options.values import budget_count
from dfonnx.runs.result import NextStep
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.study import outcomes
from dfonnx.study.concluding import conclude
from dfonnx.study.failures import Saved, load_failures
from dfonnx.study.gradients import differentiable
from dfonnx.study.models import described_like
from dfonnx.study.opening import open_study
from dfonnx.study.protecting import model_to_write
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import Trainable

if TYPE_CHECKING:
    from dfonnx.commands.repair.training import Examples, Trainer

FEWEST_INPUTS = 40
SCAN_SAMPLE = 4000
_MORE = "Add labelled images, or raise --holdout or --max-accuracy-drop."


@dataclass(frozen=True)
class _Read:
    index: np.ndarray
    pixels: dict[str, np.ndarray]


@dataclass(frozen=True)
class _Run:
    """One run of training, and the model of its best checkpoint."""

    training: Training
    checkpoints: list[Checkpoint]
    model: onnx.ModelProto | None


def repair(model: ModelSource, data: Any, settings: RepairSettings) -> RepairResult:
    target = model_to_write(settings.to)
    if settings.pick_failures and not settings.failures:
        raise SettingsError("--pick-failures has no failures to pick from. Name a fuzz run with --failures RUN.")
    if settings.group_by and settings.mend != "slices":
        raise SettingsError("--group-by names the groups to balance. Add --mend slices, or drop it.")
    saved = [load_failures(run) for run in settings.failures or ()]
    with open_study("repair", model, data, settings) as opened:
        # It trains on all of a selection's picks, so what it holds out cannot be the audit alone.
        study = replace(opened, labels=opened.labels and replace(opened.labels, audit=None))
        subject, source = study.subject, study.subject.require_graph("repair").model
        study.protect([file for run in saved for file in (run.folder, *run.folder.rglob("*"))])
        if not isinstance(study.task, Trainable):
            raise SettingsError(
                f"repair cannot train the {study.task.kind} task. Train the model in its own framework."
            )
        if study.doubt:
            raise SettingsError(f"repair must know which answers are right. {study.doubt}")
        if not settings.pick_failures and settings.failure_budget != RepairSettings.failure_budget:
            study.warn("--failure-budget is ignored without --pick-failures, so all the failures are used.")
        study.recorder.resolved["max_accuracy_drop"] = settings.allowed_drop
        if scarce := scarce_classes(study):
            raise DataError(
                f"{study.data.name} has under {FEWEST_OF_A_CLASS} labelled images of {some(scarce)}. The new model "
                "would forget what it is not shown, and no test here would tell. Add images of every class."
            )
        if settings.mend == "slices":
            return mend_slices(study, target)
        network = differentiable(subject)
        from dfonnx.commands.repair.training import Trainer  # PyTorch is known to be there only now

        training, validation, test = _split(study)
        aligner = Aligner.of(subject, subject.layers, study.space) if settings.rank == "aligned" else None
        maps, hard = _targets(study, training, aligner), _hard(study, saved, np.union1d(validation, test))
        trainer = Trainer(study, network, maps, _examples(study, training), hard, aligner)
        if hard and settings.pick_failures:
            trainer.hard = _picked(trainer, hard, settings.pick_failures)
        # The original is measured first, so that the result's own accuracy is the original's.
        start = _accuracy(study, subject, validation)
        winner, trainings = _compete(trainer, validation, start)
        repaired = winner.model and described_like(subject, replace(source, proto=winner.model))
        before, after, helped = _held_out(study, repaired, test)
        if winner.model and helped:
            save_model(winner.model, source, target, "repair")
        was = _scores(study, subject, maps, test, aligner)
        now = was if repaired is None else _scores(study, repaired, maps, test, aligner)
        targeted = [
            TargetedMap(layer.name, layer.index, channel, old[0], new[0], old[1], new[1])
            for (layer, channel), old, new in zip(maps, was, now, strict=True)
        ]
        used = FailuresUsed(*(len(each.index) if each else 0 for each in (hard, trainer.hard)))
        return conclude(
            study,
            RepairResult,
            _next_steps,
            maps_named=[(layer.index, channel) for layer, channel in maps],
            helped=helped,
            before=before,
            after=after,
            held_out=len(test),
            written=str(target) if helped else None,
            maps=targeted,
            checkpoints=winner.checkpoints,
            start=start,
            trainings=trainings,
            failures_used=used if saved else None,
        )


def _held_out(
    study: Study[RepairSettings], repaired: Subject | None, test: np.ndarray
) -> tuple[Accuracy, Accuracy, bool]:
    """Before and after, and whether the gain and the limit hold on images that did not choose the checkpoint."""
    metric, limit = metric_of(study.task, "accuracy"), study.settings.allowed_drop
    old = _outcomes(study, study.subject, test)
    new = _outcomes(study, repaired, test) if repaired else old
    before, after = _accuracy_of(study, old), _accuracy_of(study, new)
    drop = metric.drop(old.candidate.measured["accuracy"][0], new.candidate.measured["accuracy"][0], old.digests)
    if not drop or drop.rate.value > limit + 1e-12 or after.mutated <= before.mutated:
        return before, after, False
    require_evidence(drop, limit, study.settings.holdout / 2, _MORE)
    return before, after, True


def _compete(trainer: Trainer, validation: np.ndarray, start: Accuracy) -> tuple[_Run, list[Training]]:
    """The winning run, and the figures of all. Strengths that have a rival must beat it, and a tie will not do."""
    asked = trainer.settings.strengths
    rival = STRENGTHS[asked].load().rival
    runs = [_train(trainer, name, validation, start) for name in (rival, asked) if name]
    winner = max(runs, key=lambda run: run.training.best.mutated if run.training.best else 0)
    return winner, [replace(run.training, kept=run is winner and run.model is not None) for run in runs]


def _train(trainer: Trainer, strengths: str, validation: np.ndarray, start: Accuracy) -> _Run:
    """The best checkpoint is the most robust one within the limit, if any beats the original."""
    study, best, record, kept, checkpoints = trainer.study, None, None, -1, list[Checkpoint]()
    source = study.subject.require_graph("repair").model
    for epoch, share, proto in trainer.checkpoints(STRENGTHS[strengths].load()(trainer).choose):
        now = _accuracy(study, described_like(study.subject, replace(source, proto=proto)), validation)
        allowed = start.clean - now.clean <= study.settings.allowed_drop + 1e-12
        if allowed and now.mutated > (record or start).mutated:
            best, record, kept = proto, now, len(checkpoints)
        checkpoints.append(Checkpoint(epoch, share, now.clean, now.mutated, False))
    marked = [replace(each, kept=number == kept) for number, each in enumerate(checkpoints)]
    return _Run(Training(strengths, trainer.mean_strengths, record, False), marked, best)


def _split(study: Study[RepairSettings]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs to train on, to choose the checkpoint by, and to report on."""
    labelled = np.flatnonzero(study.labels.known) if study.labels else np.zeros(0, int)
    if len(labelled) < FEWEST_INPUTS:
        raise DataError(
            f"Repair needs at least {FEWEST_INPUTS} labelled images, and {study.data.name} has {len(labelled)}. "
            "Add --labels FILE."
        )
    # Near copies stay together, or the held-out images would be known from training.
    order = labelled[np.argsort(keyed.uniform(study.settings.seed, "holdout", families(study)[labelled])[:, 0])]
    half = max(1, round(len(order) * study.settings.holdout / 2))
    if half < FEWEST:  # no training could settle it
        unchanged = np.ones(half, bool)
        limit, share = study.settings.allowed_drop, study.settings.holdout / 2
        require_evidence(drop_of(unchanged, unchanged, np.arange(half)), limit, share, _MORE)
    return np.sort(order[2 * half :]), np.sort(order[:half]), np.sort(order[half : 2 * half])


def _targets(study: Study[RepairSettings], training: np.ndarray, aligner: Aligner | None) -> list[tuple[Layer, int]]:
    if not study.subject.layers:
        return []
    sample = training[:SCAN_SAMPLE]
    found = measure_vulnerability(study, study.subject.layers, sample, by_operator=False)
    aligned = measure_aligned(study, aligner, found, sample) if aligner else {}
    columns = rank_maps(study, found, study.settings.rank, 0, aligned)[0].tolist()
    if aligner:
        gaps, columns = aligner.explain(found, aligned), columns[: len(aligned)]
        if not aligned:
            raise SettingsError(f"--rank aligned finds no map to target. {' '.join(gaps)}")
        for gap in gaps:
            study.warn(gap)
    return [found.maps[column] for column in columns[: study.settings.top]]


def _examples(study: Study[RepairSettings], indices: np.ndarray) -> Examples:
    from dfonnx.commands.repair.training import Examples

    assert study.labels
    read = study.run(_pixels, study.sources(), indices, step="Reading")
    return Examples(read.index, read.pixels[MODEL], study.labels.values[read.index])


def _hard(study: Study[RepairSettings], saved: list[Saved], held_out: np.ndarray) -> Examples | None:
    """The saved failures, less those that were made from a held-out image."""
    from dfonnx.commands.repair.training import Examples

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


def _picked(trainer: Trainer, failures: Examples, method: str) -> Examples:
    settings, available = trainer.settings, len(failures.index)
    count = min(budget_count(settings.failure_budget, available), available)
    return failures[np.sort(FAILURE_PICKS[method].load()(trainer, failures, count))]


def _pixels(batch: Batch) -> _Read:
    return _Read(batch.indices, {name: model.pixels for name, model in batch.models.items()})


def _outcomes(study: Study[RepairSettings], subject: Subject, indices: np.ndarray) -> outcomes.Outcomes:
    return outcomes.measure(replace(study, subject=subject), None, [study.space], indices)


def _accuracy_of(study: Study[RepairSettings], seen: outcomes.Outcomes) -> Accuracy:
    metric = metric_of(study.task, "accuracy")
    return Accuracy(*(metric.compute(rows) or 0.0 for rows in seen.candidate.measured["accuracy"]))


def _accuracy(study: Study[RepairSettings], subject: Subject, indices: np.ndarray) -> Accuracy:
    return _accuracy_of(study, _outcomes(study, subject, indices))


def _scores(
    study: Study[RepairSettings],
    subject: Subject,
    maps: list[tuple[Layer, int]],
    indices: np.ndarray,
    aligner: Aligner | None,
) -> list[tuple[float, float | None]]:
    """Each map's `relative` and `aligned`."""
    if not maps:
        return []
    layers = [subject.all_layers[index] for index in sorted({layer.index for layer, _ in maps})]
    found = measure_vulnerability(study, layers, indices, by_operator=False, subject=subject)
    aligned = measure_aligned(study, aligner, found, indices, subject=subject) if aligner else {}
    scores = {
        (layer.index, channel): (float(found.relative[column]), aligned.get(column))
        for column, (layer, channel) in enumerate(found.maps)
    }
    return [scores[layer.index, channel] for layer, channel in maps]


def _next_steps(study: Study[ModelSettings], result: RepairResult) -> list[NextStep]:
    if not result.written:
        return [NextStep("Try more data, more --epochs or a larger --max-accuracy-drop.")]
    return [NextStep(GATE_IT)]
