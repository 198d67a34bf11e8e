"""Mending a slice or a shortcut: the last layer is fitted again on balanced groups (docs/methods.md, "Mending")."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dfonnx.commands.repair.options import RepairSettings
from dfonnx.commands.repair.refitting import FOLDS, Examples, refitted
from dfonnx.commands.repair.result import GAIN, GATE_IT, MendedGroup, RepairResult
from dfonnx.commands.scan.result import Accuracy
from dfonnx.commands.slices.groups import group_rows
from dfonnx.commands.slices.leaks import families
from dfonnx.commands.slices.shortcuts import Proof, Shortcuts
from dfonnx.commands.slices.survey import Surveyed, take_survey
from dfonnx.commands.slices.weak import Slicing, Worth
from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError, SettingsError
from dfonnx.geometry import Fitted
from dfonnx.graph.editor import with_outputs
from dfonnx.graph.edits.last_layer import find_last_layer
from dfonnx.graph.saving import save_model
from dfonnx.measures.intervals import drop_of
from dfonnx.measures.sufficiency import FEWEST, require_evidence
from dfonnx.mutations import keyed
from dfonnx.runs.result import NextStep
from dfonnx.runtime.batches import MODEL, Job, R
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.variants import Variant
from dfonnx.study.concluding import conclude
from dfonnx.study.models import described_like
from dfonnx.study.snapshots import fitted_images, map_means, predict
from dfonnx.study.study import Study
from dfonnx.tasks.misfit import class_title

TESTED = 0.4  # of the images. One layer needs few, and the proof of a small loss many
MOST_EDITED, MOST_PASTED = 6000, 1500  # images, which are held in memory
STEPS = (1.0, 0.9, 0.75)  # of the change. A smaller one is tried where the held-out images lose too much
_MORE = "Add labelled images, or raise --max-accuracy-drop."


@dataclass(frozen=True, eq=False)
class _Images:
    """Some inputs of the study, as they are or edited. An edited one is held out if its source is."""

    name: str
    index: np.ndarray
    edited: Dataset | None = None


def mend_slices(study: Study[RepairSettings], target: Path) -> RepairResult:
    subject, graph, limit = study.subject, study.subject.require_graph("repair"), study.settings.allowed_drop
    if not (study.task.exclusive and study.labels):
        raise SettingsError("--mend slices needs a classifier with one class an image, and labels. Add --labels FILE.")
    layer = find_last_layer(graph.model, study.task.outputs[0].tensor)
    whole, weak, digests = _groups(study)
    digests = digests[families(study)]
    draws = keyed.uniform(study.settings.seed, "holdout", digests, count=2)  # by digest, so that copies stay together
    is_tested, folds = draws[:, 0] < TESTED, (draws[:, 1] * FOLDS).astype(int)
    weak = [each for each in weak if np.bincount(is_tested[each.index], minlength=2).min() >= FEWEST / 2]
    if not weak:
        raise DataError(
            f"{study.data.name} shows no slice or shortcut with enough images to mend. Add labelled images, or name "
            "the groups with --group-by."
        )
    groups = [whole, *weak]
    (entry,) = subject.probe(with_outputs(graph.flat, [layer.entry]), [layer.entry])
    reader = subject.maps_only([layer.tap(entry.shape, entry.dtype.name)])
    features = np.concatenate([_run(study, map_means, reader, each) for each in groups], dtype=np.float64)
    index, numbers = (
        np.concatenate([each.index for each in groups]),
        np.repeat(range(len(groups)), [len(each.index) for each in groups]),
    )
    features, numbers, index = (each[~is_tested[index]] for each in (features, numbers, index))
    examples = Examples(features, study.labels.values[index], numbers, folds[index])
    start = layer.read()
    change = refitted(start, examples, 0.75 * limit, layer.bias is not None) - start  # some of the limit is for chance
    groups += [_Images("all images as they are", whole.index)] * bool(whole.edited)
    old = [_hits(study, subject, each)[is_tested[each.index]] for each in groups]
    for share in STEPS:
        proto = layer.written(start + share * change)
        mended = described_like(subject, replace(graph.model, proto=proto))
        new = [_hits(study, mended, each)[is_tested[each.index]] for each in groups]
        drop = drop_of(old[0], new[0], digests[whole.index][is_tested[whole.index]])
        if drop.rate.value <= limit + 1e-12:
            break
    worst = [min(each.mean() for each in hits[1 : 1 + len(weak)]) for hits in (old, new)]
    if helped := bool(worst[1] >= worst[0] + GAIN and drop.rate.value <= limit + 1e-12):
        require_evidence(drop, limit, TESTED, _MORE)
        save_model(proto, graph.model, target, "repair")
    rows = [
        MendedGroup(each.name, len(before), float(before.mean()), float(after.mean()), each in weak)
        for each, before, after in zip(groups, old, new, strict=True)
    ]
    retry = f"Try more labelled images{' or a larger --max-accuracy-drop' * bool(drop.rate.value > 0)}."
    plain = rows[-1 if whole.edited else 0]
    return conclude(
        study,
        RepairResult,
        helped=helped,
        before=Accuracy(plain.before, np.nan),
        after=Accuracy(plain.after, np.nan),
        held_out=plain.count,
        written=str(target) if helped else None,
        maps=[],
        checkpoints=[],
        groups=rows,
        next_steps=[NextStep(GATE_IT if helped else retry)],
    )


def _groups(study: Study[RepairSettings]) -> tuple[_Images, list[_Images], np.ndarray]:
    """The images as a whole, the weak groups, and each input's digest."""
    surveyed = Surveyed.among(study.subject.require_layers("finding slices"))
    survey = take_survey(study, surveyed)
    seen, worth = survey.outcomes, Worth.of(study, survey.outcomes)
    assert worth and seen.candidate.answers is not None
    digests, labelled = np.zeros(len(study.data), np.uint64), seen.index[worth.rows]
    digests[seen.index] = seen.digests
    known = [_Images(f"group {name}", seen.index[rows]) for name, rows in group_rows(study, seen).items()]
    search = Shortcuts(study, surveyed, seen.index, seen.candidate.answers, survey.looks)
    if proofs := search.proofs():  # any slices are then its doing
        whole, *weak = _edits(study, search, proofs, keyed.sample(study.settings.seed, "edits", labelled, MOST_EDITED))
        return whole, [*weak, *known], digests
    found = Slicing(study, surveyed, seen, survey.looks, worth).members()
    weak = [_Images(f"slice {at}", each) for at, each in enumerate(found, 1)]
    return _Images("all images", labelled), [*weak, *known], digests


def _edits(study: Study[RepairSettings], search: Shortcuts, proofs: list[Proof], index: np.ndarray) -> list[_Images]:
    """The images that the data lacks: of a class without its patch, and of other classes with it.

    Before them come the images as a whole, with the patch left on half of the class. On more, it pays to use it.
    """
    assert study.labels
    images, found = fitted_images(study, study.subject, index), []
    fair = images.pixels.copy()

    def edited(name: str, rows: np.ndarray, pixels: np.ndarray) -> _Images:
        return _Images(name, index[rows], Dataset(name, Fitted.as_they_are(pixels)))

    for proof in proofs:
        is_own, name = study.labels.values[index] == proof.patch.number, class_title(proof.patch.number, study.names)
        own, others = np.flatnonzero(is_own), np.flatnonzero(~is_own)[:: 1 + len(index) // MOST_PASTED]
        if len(own) and len(others):
            bare = search.without(proof, images[own], images.pixels[others])
            known = np.flatnonzero(search.answers[np.searchsorted(search.index, index[own])] == proof.patch.number)
            spare = known[len(own) // 2 :]
            fair[own[spare]] = bare[spare]
            found.append(edited(f"{name} with its patch covered", own, bare))
            found.append(edited(f"others with the patch of {name}", others, proof.pasted_on(images.pixels[others])))
    return [edited("all images with the patch on half of its class", np.arange(len(index)), fair), *found]


def _run(study: Study[RepairSettings], job: Job[R], variant: Variant, images: _Images) -> R:
    source = Source(variant, images.edited or study.data)
    return study.executor.run(job, {MODEL: source}, None if images.edited else images.index)


def _hits(study: Study[RepairSettings], subject: Subject, images: _Images) -> np.ndarray:
    assert study.labels
    return study.task.correct(_run(study, predict, subject.untouched, images), study.labels.values[images.index])
