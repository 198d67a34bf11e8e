"""What is known of the reference. From images, each part is measured when it is first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dfonnx.commands.drift.calibration import MOST_CLASSES, Calibration
from dfonnx.commands.drift.minority import MOST_KNOWN, Crowd, take_crowd
from dfonnx.commands.drift.moments import Moments, measure_moments
from dfonnx.commands.drift.resemblance import Signatures, measure_signatures
from dfonnx.commands.drift.sample import MOST_IMAGES, Sample, drawn, take_sample
from dfonnx.data.dataset import Dataset
from dfonnx.errors import ModelError
from dfonnx.graph.edits.realigning import Site, find_sites
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.subject import Subject
from dfonnx.study.label_readings import read_labels
from dfonnx.study.neighbours import observe_features
from dfonnx.study.study import Study

MOST_CALIBRATING = 2000  # the reference's accuracy is part of every estimate, so it is worth more images than the rest
FEWEST_LABELS = 20
FEATURES = 128


@dataclass(frozen=True)
class Standing:
    """How a classifier does on the reference."""

    calibration: Calibration
    labelled: int
    accuracy: float | None


@dataclass(frozen=True)
class Targets:
    """What realigning aims at."""

    moments: list[Moments]  # for each site, by class where the classes are few
    features: np.ndarray  # each image's, at the feature layer


@dataclass(frozen=True)
class SavedProfile:
    name: str
    sample: Sample
    standing: Standing | None
    targets: Targets | None
    signatures: Signatures
    crowd: Crowd | None  # a profile of 0.1.0 has none


class KnownImages:
    def __init__(self, study: Study[Settings], data: Dataset) -> None:
        self.study, self.data, self.name = study, data, data.name
        self.labels = read_labels(study, data)[0] if study.task.exclusive else None

    @cached_property
    def sample(self) -> Sample:
        whole = self._whole
        rows = {name: getattr(whole, name)[:MOST_IMAGES] for name in ("index", "finite", "contents", "looks")}
        return replace(whole, **rows)

    @cached_property
    def standing(self) -> Standing | None:
        if not self.study.task.exclusive:
            return None
        contents, index, labels = self._whole.contents, self._whole.index, self.labels
        # Ranked picks and saved failures are mostly mistakes, so they say nothing of the accuracy on other images.
        is_random = not self.data.final_labels if self.data.audit is None else self.data.audit[index]
        truth = (
            np.where(labels.known[index] & is_random, labels.values[index], -1) if labels else np.full(len(index), -1)
        )
        if (truth >= 0).sum() < FEWEST_LABELS:
            return Standing(Calibration.fit(contents, np.full(len(index), -1)), 0, None)
        right = (contents.argmax(axis=1) == truth)[truth >= 0]
        return Standing(Calibration.fit(contents, truth), len(right), float(right.mean()))

    @cached_property
    def targets(self) -> Targets | None:
        study, index = self.study, self.sample.index
        if not (sites := sites_of(study.subject)):
            return None
        variant = study.subject.maps_only([site.tap for site in sites])
        moments = measure_moments(study, variant, sites, self.data, index, self._groups())
        features = study.executor.run(_features, study.sources(study.subject.feature_layers, self.data), index)
        return Targets(moments, features)

    @cached_property
    def signatures(self) -> Signatures:
        return measure_signatures(self.study, self.data, self.sample.index)

    @cached_property
    def crowd(self) -> Crowd | None:
        return take_crowd(self.study, self.data, drawn(self.study, self.data, MOST_KNOWN))

    @cached_property
    def _whole(self) -> Sample:
        indices = drawn(self.study, self.data, MOST_CALIBRATING if self.labels else MOST_IMAGES)
        sample = take_sample(self.study, self.data, indices)
        if broken := int((~sample.finite).sum()):
            raise ModelError(
                f"{self.study.subject.name} gives NaN or infinity on {broken:,} images of the reference {self.name}, "
                "so nothing can be compared with it. Check the model and its preprocessing."
            )
        return sample

    def _groups(self) -> np.ndarray | None:
        """Each image's class: its label, or else the model's answer."""
        contents, index = self.sample.contents, self.sample.index
        if contents.shape[1] > MOST_CLASSES:
            return None
        classes = contents.argmax(axis=1)
        if self.labels:
            classes = np.where(self.labels.known[index], self.labels.values[index], classes)
        return np.asarray(classes[:, None] == np.arange(contents.shape[1]))


Reference = KnownImages | SavedProfile


def sites_of(subject: Subject) -> list[Site]:
    """The layers that may be realigned. Only for one class an image can we tell, without labels, whether it helps."""
    graph = subject.graph
    if graph is None or graph.quantized or not subject.task.exclusive:
        return []
    chosen = {layer.index for layer in subject.layers}
    return [
        site for site in find_sites(graph.model.proto, graph.flat, subject.all_layers) if site.layer.index in chosen
    ]


def _features(batch: Batch) -> np.ndarray:
    return observe_features(batch, FEATURES)[1]
