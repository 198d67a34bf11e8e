"""Edits of a quantized candidate, each measured by how far it then is from the float baseline on a few images."""

import functools
import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from dfonnx.commands.compare.activations import Activations, observe
from dfonnx.commands.compare.noise import sample_size
from dfonnx.errors import ModelError
from dfonnx.graph.quantization.anatomy import Anatomy, Site
from dfonnx.graph.quantization.plan import Coding, Plan, apply
from dfonnx.graph.quantization.twins import FloatModel
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.runners.sessions import running
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.variants import Variant
from dfonnx.study.snapshots import fitted_images, predict_on, take_snapshot
from dfonnx.study.study import Study
from dfonnx.tasks.predictions import Predictions

Part = TypeVar("Part")

CLEAR = 0.3  # how far from an even share of the harm a half must lie
MOST, CALIBRATION = 128, 32  # images: of a trial, and for the ranges


class Laboratory:
    """Raises ModelError for a pair whose parts cannot be edited."""

    def __init__(self, study: Study[ModelSettings], baseline: Subject, indices: np.ndarray) -> None:
        subject = study.subject
        own, other = subject.require_graph("editing"), baseline.require_graph("its float weights")
        if other.quantized:
            raise ModelError(f"The baseline {baseline.name} is quantized itself. Give the float model.")
        with running(subject.name):
            floats = FloatModel(other.flat, other.model.folder)
            self.anatomy = Anatomy(subject.name, own.model.proto, own.model.folder, floats, subject.feed.image.name)
        self.study, self.baseline = study, baseline
        self.images = fitted_images(study, subject, indices)
        self.wanted = take_snapshot(study, baseline, indices).predictions
        self.few = min(sample_size(subject), MOST)
        self.fewer = max(self.few // 3, min(self.few, 4))  # enough to tell which of two halves is the worse

    @property
    def exact(self) -> Plan:
        """The candidate as a processor runs it that never saturates."""
        return Plan().coded(self.anatomy.products, Coding.UNSIGNED)

    @property
    def in_float(self) -> Plan:
        return Plan().without(self.anatomy.sites).coded(self.anatomy.weights, Coding.FLOAT)

    @functools.cached_property
    def activations(self) -> dict[Site, Activations]:
        """What reaches each quantizer where none before it has done harm."""
        proto, pixels = apply(self.anatomy, self.in_float, sorts=False), self.images.pixels[:CALIBRATION]
        return observe(self.study.subject, proto, self.anatomy.sites, pixels)

    def variant(self, plan: Plan) -> Variant:
        if plan == Plan():
            return self.study.subject.untouched
        graph = self.study.subject.require_graph("editing")
        return self.study.subject.rewritten(graph.scoring(apply(self.anatomy, plan, sorts=False)))

    def loss(self, plan: Plan, count: int | None = None) -> float:
        """On the first few images."""
        return self.distance(predict_on(self.study, self.variant(plan), self.images[: count or self.few]))

    def distance(self, predictions: Predictions) -> float:
        """Noise over signal, in the task's terms. Unlike agreement, it moves with every change."""
        signal, noise = self.study.task.gaps(predictions, self.baseline.task, self.wanted[: len(predictions)])
        return float(np.nan_to_num(noise / np.maximum(signal, 1e-30), nan=1e6).sum())

    def harmful_sites(self, plan: Plan, among: Sequence[Site]) -> Iterator[Site]:
        """Each is tried with all the others removed, so that one fault cannot hide behind another."""
        return worst_first(among, lambda kept: self.loss(plan.without(set(self.anatomy.sites) - set(kept)), self.fewer))


def worst_first(parts: Sequence[Part], harm: Callable[[Sequence[Part]], float]) -> Iterator[Part]:
    """By bisection. Each further one goes on from the worst half left.

    Harm roughly adds up, so where one half has little or nearly all of it, the other needs no trial.
    """
    left: list[tuple[float, int, int]] = [(0.0, 0, len(parts))] if parts else []
    while left:
        negated, start, stop = heapq.heappop(left)
        while stop - start > 1:
            middle, whole = (start + stop) // 2, -negated
            first = harm(parts[start:middle])
            is_clear = whole > 0 and abs(first / whole - 0.5) > CLEAR
            second = whole - first if is_clear else harm(parts[middle:stop])
            halves = sorted([(-first, start, middle), (-second, middle, stop)])
            heapq.heappush(left, halves[1])
            negated, start, stop = halves[0]
        yield parts[start]
