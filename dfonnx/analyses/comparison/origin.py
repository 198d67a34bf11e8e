"""Where the damage between two models starts (docs/methods.md, "Comparing two models")."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfonnx.analyses.common.outcomes import Comparison
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.comparison.alignment import align
from dfonnx.analyses.comparison.noise import SAMPLE, decibels, measure_clipping, measure_noise
from dfonnx.analyses.comparison.operators import find_operator
from dfonnx.graph.layers import Layer
from dfonnx.graph.quantizers import Quantizer
from dfonnx.results.base import Finding
from dfonnx.results.shipping import Origin
from dfonnx.runtime.subject import Subject
from dfonnx.settings.commands import CompareSettings

# By the coarser model's precision: the SQNR under which a map is damaged, and that from which outputs agree.
LIMITS = {"float32": (40.0, 90.0), "float16": (40.0, 50.0), "quantized": (15.0, 22.0)}
STANDS_OUT = 8.0  # dB under the next worst map
CARRIED = 6.0  # dB that an error may grow by in one layer


class Divergence:
    def __init__(
        self, study: Study[CompareSettings], baseline: Subject, comparison: Comparison, most: int | None = None
    ) -> None:
        self.study, self.baseline = study, baseline
        by_output = decibels(*comparison.gaps)
        self.output_sqnr, self.worst_output = (
            float(by_output.min()),
            study.subject.task.outputs[int(by_output.argmin())].name,
        )
        self.limit, self.agreeing = LIMITS[_precision(baseline, study.subject)]
        self.limit = study.recorder.resolved["min_sqnr"] = (
            self.limit if study.settings.min_sqnr is None else study.settings.min_sqnr
        )
        self.pairs = {old.index: (old, new) for old, new in align(study, baseline) if old in baseline.layers}
        taps = [(old.tap, new.tap) for old, new in self.pairs.values()]
        self.noise = dict(zip(self.pairs, measure_noise(study, baseline, taps, most), strict=True)) if taps else {}
        if not taps and baseline.graph and study.subject.graph:
            study.warn("The models' layers do not align, so only their outputs are compared.")
        elif taps and (unpaired := len(baseline.layers) - len(taps)):
            study.warn(f"{unpaired} of the baseline's layers have no partner of their shape, and are left out.")

    @functools.cached_property
    def clipping(self) -> list[tuple[Quantizer, float]]:
        return measure_clipping(self.study)

    def origin(self, findings: Sequence[Finding]) -> Origin | None:
        if self.output_sqnr >= max(self.agreeing, self.limit):
            return None
        for finding in findings:
            # The maps would blame the convolution beside such a node.
            if finding.fails and finding.kind in ("random", "training_mode"):
                words = f"The difference starts at the {finding.model}'s node '{finding.node}' ({finding.kind})."
                return Origin("operator", finding.node, None, None, words)
        is_damaged = min([self.output_sqnr, *map(self._worst, self.pairs)]) < self.limit
        if is_damaged and (operator := find_operator(self.study, self.baseline, self.limit)):
            return operator
        if not self.pairs:
            return None
        undone = self._undone()
        first = next((index for index in self.pairs if self._worst(index) < self.limit and index not in undone), None)
        if first is not None:
            found = self._trace(first)
            if len(self.study.subject.task.outputs) > 1:
                return replace(
                    found, explanation=f"{found.explanation} Of the outputs, '{self.worst_output}' differs most."
                )
            return found
        if self.output_sqnr >= self.limit or len(self.pairs) < len(self.baseline.all_layers):
            return None
        node = self.worst_output
        return Origin(
            "head", node, None, None, f"Every map agrees, and '{node}' does not: the damage is after the last layer."
        )

    def _worst(self, index: int) -> float:
        return float(self.noise[index].sqnr.min())

    def _undone(self) -> set[int]:
        """Layers that are only rescaled, which later layers make up for, as after channel equalisation."""
        undone: set[int] = set()
        for index in reversed(self.pairs):
            readers = [other for other, (old, _) in self.pairs.items() if index in old.parents]
            mended = readers and all(self._worst(other) >= self.limit or other in undone for other in readers)
            if mended and self._worst(index) < self.limit <= self.noise[index].rescaled.min():
                undone.add(index)
        return undone

    def _trace(self, index: int) -> Origin:
        old, new = self.pairs[index]
        ratios, entering = np.sort(self.noise[index].sqnr), self._entering(old, new)
        stands_out = len(ratios) == 1 or ratios[1] - ratios[0] >= STANDS_OUT
        if entering < ratios[0] + CARRIED or (entering < self.limit and not stands_out):
            if not old.parents:
                return self._at_input(index)
            sources = [
                parent for parent in old.parents if parent in self.pairs and self._worst(parent) < entering + CARRIED
            ]
            if sources:  # it began in an earlier layer, and crossed the limit only here
                return self._trace(min(sources, key=self._worst))
            words = f"The earlier layers agree, but what enters layer {index} ({old.name}) differs ({entering:.1f} dB)."
            return Origin("between", old.name, index, None, words)
        if stands_out:
            channel = int(self.noise[index].sqnr.argmin())
            return Origin(
                "channel",
                old.name,
                index,
                channel,
                f"The damage starts in layer {index} ({old.name}), channel {channel} ({ratios[0]:.1f} dB).",
            )
        words = f"The damage starts in layer {index} ({old.name}), across its maps (worst {ratios[0]:.1f} dB)."
        return Origin("layer", old.name, index, None, words)

    def _entering(self, old: Layer, new: Layer) -> float:
        if not (old.entry and new.entry and old.entry.shape == new.entry.shape):
            return np.inf
        noise = measure_noise(self.study, self.baseline, [(old.entry, new.entry)], SAMPLE)[0]
        equalised = not self._undone().isdisjoint(old.parents)
        return float((noise.rescaled if equalised else noise.sqnr).min())

    def _at_input(self, index: int) -> Origin:
        early = [pair for pair in self.clipping if pair[0].before_layers]
        if not early:
            name = self.study.subject.feed.image.name
            return Origin(
                "input",
                name,
                index,
                None,
                f"What enters the first layer from '{name}' already differs. Check the preprocessing.",
            )
        quantizer, share = max(early, key=lambda pair: pair[1])
        span = f"{quantizer.low:.3g} to {quantizer.high:.3g}"
        fault = (
            f"which clips {share:.0%} of the values to {span}"
            if share >= 0.005
            else f"whose range, {span}, is too wide"
        )
        words = (
            f"The damage starts at the input quantizer {quantizer.node}, {fault}. "
            "Calibrate it again, on inputs preprocessed as these are."
        )
        return Origin("input", quantizer.node, index, None, words)


def _precision(*subjects: Subject) -> str:
    if any(subject.graph and subject.graph.quantized for subject in subjects):
        return "quantized"
    types = {layer.tap.dtype for subject in subjects for layer in subject.all_layers}
    return "float16" if "float16" in types | {subject.feed.image.dtype for subject in subjects} else "float32"
