"""Putting the maps' statistics back, layer after layer, and choosing how far to go (docs/methods.md, "Realigning")."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.commands.drift.calibration import Calibration, apart
from dfonnx.commands.drift.moments import correction, measure_moments
from dfonnx.commands.drift.reference import FEATURES, Targets, sites_of
from dfonnx.data.dataset import Dataset
from dfonnx.graph.edits.realigning import Correction, Site, realigned
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.study.neighbours import directions, nearest, observe_features
from dfonnx.study.snapshots import fitted_images
from dfonnx.study.study import Study
from dfonnx.tasks.classes.classifier import probabilities

CAUTIOUS = 2 / 3
DEPTHS = (0, 1 / 3, CAUTIOUS, 1)  # as shares of the whole. The first stands for the first layer alone
# Fitting runs once for each depth, so a large model fits on fewer images. Its maps have more positions to average.
FEWEST_FITTED, MOST_FITTED, FITTED_BYTES = 48, 256, 256 << 20
MIX_ROUNDS = 2
MIX_MOVED = 0.15  # a class mix that differs less from the last is not worth fitting again
FEWEST_OF_CLASS = 8
NEIGHBOURS = 3
STRANGENESS_WEIGHT = 0.25
LEAST_GAIN = 0.02
USUAL_DISAGREEMENT = 0.2  # beyond it, the untouched model's confidence is in doubt too
MOST_UNRESOLVED, TRUSTED_UP_TO = 0.06, 0.08
FAMILIAR = 0.2  # the most strangeness at which the estimates were sound
SAME_MIX = 0.3


@dataclass(frozen=True, eq=False)
class Candidate:
    corrections: dict[Site, Correction]
    probabilities: np.ndarray  # on the data's sample
    calibration: Calibration  # with the class mix that this model sees there
    confidence: float
    strangeness: float  # the log of how much further its features lie from the reference's than those from each other

    @property
    def merit(self) -> float:
        return self.confidence - STRANGENESS_WEIGHT * self.strangeness

    def disagreement(self, other: Candidate) -> float:
        return float(np.mean(self.probabilities.argmax(axis=1) != other.probabilities.argmax(axis=1)))


@dataclass(frozen=True)
class Realignment:
    untouched: Candidate
    cautious: Candidate  # it assumes no class mix, and spares the last layers, which a changed mix would mislead
    candidates: list[Candidate]

    @property
    def strangeness(self) -> float:
        """What no realignment removes."""
        return max(min(each.strangeness for each in self.candidates), 0)

    @property
    def unresolved(self) -> float:
        """High where the shift changes many answers, and the features stay unfamiliar."""
        return self.strangeness * self.cautious.disagreement(self.untouched)

    @property
    def belief(self) -> float:
        """Under 1 where the realigned model is likely to share the untouched one's mistakes."""
        return min(
            TRUSTED_UP_TO / max(self.unresolved, TRUSTED_UP_TO), (FAMILIAR / max(self.strangeness, FAMILIAR)) ** 2
        )

    @property
    def gain(self) -> float:
        """In accuracy, by the best candidate's own opinion."""
        best, old = self.best, self.untouched.probabilities.argmax(axis=1)
        return best.confidence - float(best.calibration.chances(best.probabilities)[np.arange(len(old)), old].mean())

    @property
    def is_lost(self) -> bool:
        """Then every candidate may be sure and wrong, so confidence cannot choose among them."""
        return self.unresolved > MOST_UNRESOLVED

    @property
    def is_unfamiliar(self) -> bool:
        """Whether either sign says that the realigned model may be sure and wrong."""
        return self.is_lost or self.strangeness > FAMILIAR

    @property
    def surest(self) -> Candidate:
        return max(self.candidates, key=lambda each: each.merit)

    @property
    def best(self) -> Candidate:
        return self.cautious if self.is_lost else self.surest

    @property
    def helps(self) -> bool:
        doubt = max(self.best.disagreement(self.untouched) - USUAL_DISAGREEMENT, 0) / 2
        is_surer = self.is_lost or self.best.merit > self.untouched.merit - doubt + LEAST_GAIN
        return is_surer and self.gain > LEAST_GAIN / 2


@dataclass(frozen=True)
class _Seen:
    finite: np.ndarray
    probabilities: np.ndarray
    features: np.ndarray


class Realigner:
    def __init__(self, study: Study[Settings], indices: np.ndarray, targets: Targets, known: Calibration) -> None:
        subject = study.subject
        graph, self.sites = subject.require_graph("realigning"), sites_of(subject)
        self.study, self.known, self.flat, self.folder = study, known, graph.flat, graph.model.folder
        self.wanted = dict(zip(self.sites, targets.moments, strict=True))
        self.centre = targets.features.mean(axis=0, dtype=np.float64)
        self.anchors = directions(targets.features, self.centre)
        self.usual_gap = self._gap(self.anchors)
        self.images = Dataset("the images in memory", fitted_images(study, subject, indices))
        count = np.clip(FITTED_BYTES // subject.untouched.program.weight, FEWEST_FITTED, MOST_FITTED)
        self.fitted = np.arange(min(count, len(self.images)))
        self.depths = sorted({site.depth for site in self.sites})

    def search(self) -> Realignment:
        """Aim at the reference as it is, and then at the reference with the class mix that the best model sees."""
        plain, mix = list(self._fit(None, DEPTHS)), self.known.shares
        cautious = plain[self._stops(DEPTHS).index(self._stops([CAUTIOUS])[0])]
        shares = cautious.calibration.chances(cautious.probabilities).mean(axis=0)
        if apart(shares, mix) > SAME_MIX:  # going deeper would spread the answers over classes that are not there
            plain = plain[: plain.index(cautious) + 1]
        found, seen = Realignment(self._judge({}), cautious, plain), cautious.calibration.mix
        for _ in range(MIX_ROUNDS):
            if apart(seen, mix) < MIX_MOVED or not self._knows(seen):
                break
            more = list(self._fit(seen / self.known.shares, (CAUTIOUS, 1)))
            found = replace(found, candidates=[*found.candidates, *more])
            mix, seen = seen, found.surest.calibration.mix
        return found

    def _stops(self, shares: Sequence[float]) -> list[int]:
        return sorted({max(1, math.ceil(share * len(self.depths))) for share in shares})

    def _gap(self, points: np.ndarray) -> float:
        """The mean log distance to the nearest of the reference's features. One of those does not count itself."""
        near = nearest(points, NEIGHBOURS, None if points is self.anchors else self.anchors)
        return float(np.log(np.linalg.norm(self.anchors[near] - points[:, None], axis=2).mean(axis=1) + 1e-3).mean())

    def _knows(self, mix: np.ndarray) -> bool:
        """Whether the reference has enough images of the classes that make up this mix."""
        counts = self.wanted[self.sites[0]].counts
        return len(counts) == len(mix) and mix[counts >= FEWEST_OF_CLASS].sum() > 0.9

    def _fit(self, weights: np.ndarray | None, shares: Sequence[float]) -> Iterator[Candidate]:
        """Each layer is measured with those before it corrected, so that no shift is undone twice."""
        study, corrections = self.study, dict[Site, Correction]()
        for done, depth in enumerate(self.depths, 1):
            sites = [site for site in self.sites if site.depth == depth]
            proto = realigned(self.flat, corrections, self.folder)
            variant = study.subject.maps_only([site.tap for site in sites], proto)
            for site, found in zip(
                sites, measure_moments(study, variant, sites, self.images, self.fitted), strict=True
            ):
                corrections[site] = correction(found, self.wanted[site], weights)
            if study.settings.progress:
                study.settings.progress("Realigning", done, len(self.depths))
            if done in self._stops(shares):
                yield self._judge(dict(corrections))

    def _judge(self, corrections: dict[Site, Correction]) -> Candidate:
        subject = self.study.subject
        taps = [layer.tap for layer in subject.feature_layers]
        variant = subject.rewritten(realigned(self.flat, corrections, self.folder), taps)
        seen = self.study.executor.run(_see, {MODEL: Source(variant, self.images)})
        calibration = self.known.for_pool(seen.probabilities)
        own = calibration.chances(seen.probabilities)[np.arange(len(seen.finite)), seen.probabilities.argmax(axis=1)]
        strangeness = self._gap(directions(seen.features, self.centre)) - self.usual_gap
        return Candidate(corrections, seen.probabilities, calibration, float((own * seen.finite).mean()), strangeness)


def _see(batch: Batch) -> _Seen:
    clean, features = observe_features(batch, FEATURES)
    return _Seen(clean.finite, probabilities(batch.model.task, clean).astype(np.float32), features)
