"""Where the damage between two models starts (docs/methods.md, "Comparing two models")."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfonnx.commands.compare.alignment import align
from dfonnx.commands.compare.interventions import MOST, Laboratory
from dfonnx.commands.compare.noise import Noise, decibels, measure_clipping, measure_noise, sample_size
from dfonnx.commands.compare.operators import find_operator
from dfonnx.commands.compare.options import CompareSettings
from dfonnx.commands.compare.preprocessing import find_step
from dfonnx.commands.compare.quantized import Cause, find_cause
from dfonnx.commands.compare.result import Origin
from dfonnx.errors import ModelError
from dfonnx.graph.codes import has_narrow_weights
from dfonnx.graph.finders import convolutions
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.quantizers import Quantizer
from dfonnx.measures.tally import agreement_of
from dfonnx.mutations import keyed
from dfonnx.notes import Note
from dfonnx.runtime.subject import Subject
from dfonnx.study.health.exam import spread
from dfonnx.study.outcomes import Outcomes
from dfonnx.study.study import Study

# By the coarser model's precision: the SQNR under which a map is damaged, and that from which outputs agree.
LIMITS = {"float32": (40.0, 90.0), "float16": (40.0, 50.0), "quantized": (15.0, 22.0)}
TRIAL_IMAGES = 12  # on which a node or a step of the preprocessing is undone
STANDS_OUT = 8.0  # dB under the next worst map
CARRIED = 6.0  # dB that an error may grow by in one layer
# The same in float32 for layers that are no convolution. A branch's error is small beside the stream that it joins, and
# large again in the next heads. Rounding in float32 is far enough below any damage to allow for that.
AMPLIFIED = 30.0
ROUNDED = 20.0  # dB. Rounding to float16 leaves every map above this, also in a deep model


def least_agreement(study: Study[CompareSettings]) -> float:
    given = (getattr(study.settings, "min", None) or {}).get("agreement", study.settings.min_agreement)
    return study.task.sound_agreement if given is None else given


class Divergence:
    def __init__(
        self, study: Study[CompareSettings], baseline: Subject, seen: Outcomes, most: int | None = None
    ) -> None:
        assert seen.comparison
        self.study, self.baseline, self.index = study, baseline, seen.index
        self.min_agreement = least_agreement(study)
        changed = spread(seen.index[~seen.comparison.agrees], TRIAL_IMAGES // 2)
        self.trial_images = np.union1d(changed, spread(seen.index, TRIAL_IMAGES - len(changed)))
        agreement = agreement_of(study.task).estimate(seen.comparison.agreement[0], seen.digests)
        self.is_lost = agreement is not None and agreement.rate.high < self.min_agreement
        self.returned: dict[str, float] = {}  # by the quantizers that `origin` tried without
        self.precision, by_output = _precision(baseline, study.subject), decibels(*seen.comparison.gaps)
        self.output_sqnr, self.tells_outputs_apart = float(by_output.min()), len(by_output) > 1
        self.worst_output = study.subject.task.outputs[int(by_output.argmin())].name
        self.limit, self.agreeing = LIMITS[self.precision]
        self.limit = study.recorder.resolved["min_sqnr"] = (
            self.limit if study.settings.min_sqnr is None else study.settings.min_sqnr
        )
        if baseline.graph and study.subject.graph and baseline.graph.quantized > study.subject.graph.quantized:
            study.warn(
                "The baseline is quantized, and the candidate is not. If they are swapped, give the float one first."
            )
        aligned = sorted(align(study, baseline), key=lambda pair: (pair[0].depth, pair[0].index))
        self.pairs = {old.index: (old, new) for old, new in aligned if old in baseline.layers}
        taps = [(old.tap, new.tap) for old, new in self.pairs.values()]
        noises = zip(self.pairs.values(), measure_noise(study, baseline, taps, most) if taps else [], strict=True)
        self.noise = {old.index: _judged(old, noise) for (old, _), noise in noises}
        if not taps and baseline.graph and study.subject.graph:
            study.warn("The models' layers do not align, so only their outputs are compared.")
        elif taps and (unpaired := len(baseline.layers) - len(taps)):
            study.warn(f"{unpaired} of the baseline's layers have no partner of their shape, and are left out.")

    @functools.cached_property
    def clipping(self) -> list[tuple[Quantizer, float]]:
        return measure_clipping(self.study)

    def origin(self, findings: Sequence[Note], lost: bool = False) -> Origin | None:
        """`lost` says that the loss is known to be too large."""
        lost = lost or self.is_lost
        is_apart = self.output_sqnr < self.limit
        if (lost or is_apart) and (step := find_step(self.study, self.baseline, self.trial_images)):
            return step
        by_maps = self._by_maps(findings, lost)
        if self.precision == "float32" or (self.precision == "float16" and self.study.settings.min_sqnr is not None):
            return by_maps
        if by_maps and by_maps.kind == "operator":
            return by_maps
        if self.precision == "float16":
            return by_maps if lost or any(self._worst(index) < ROUNDED for index in self.pairs) else None
        if (graph := self.study.subject.graph) and has_narrow_weights(graph.flat):
            return self._of_narrow(by_maps) if lost else None
        outliers = {index: found for index in self.pairs if by_maps and (found := self._outlier(index))}
        if not (lost or outliers):
            return None
        cause = self._cause()
        if cause is None:
            return by_maps if lost or (by_maps and by_maps.kind == "channel") else None
        found = cause.origin
        outlier = outliers.get(found.layer_index) if found.kind == "layer" and found.layer_index is not None else None
        if outlier and (found.returned or 0) > 0.5:
            words = f"{outlier.explanation} The baseline's weights there return {found.returned:.0%} of the loss."
            return replace(outlier, explanation=words, returned=found.returned)
        self.returned = cause.returned
        return found if lost else None

    def _of_narrow(self, by_maps: Origin | None) -> Origin | None:
        """Rounding weights to 4 bits leaves some maps far noisier than others, so no map stands out as a fault."""
        cause = self._cause()
        found, self.returned = (cause.origin, cause.returned) if cause else (by_maps, {})
        if found is None or found.kind in ("input", "quantizer", "saturation"):
            return found
        words = "The candidate has weights of under 8 bits, which round coarsely. Quantize them with 8."
        return replace(found, explanation=f"{found.explanation} {words}")

    def _cause(self) -> Cause | None:
        if not (self.baseline.graph and self.study.subject.graph and self.study.subject.graph.quantized):
            return None
        indices = keyed.shuffled(0, "trials", self.index)[: min(sample_size(self.study.subject), MOST)]
        try:
            return find_cause(Laboratory(self.study, self.baseline, indices))
        except ModelError as cause:
            self.study.warn(f"The cause comes from the maps alone, and could not be confirmed by undoing it. {cause}")
            return None

    def _by_maps(self, findings: Sequence[Note], lost: bool) -> Origin | None:
        if self.output_sqnr >= max(self.agreeing, self.limit):
            return None
        for finding in findings:
            # The maps would blame the convolution beside such a node.
            if finding.fails and finding.kind in ("random", "training_mode"):
                words = f"The difference starts at the {finding.model}'s node '{finding.node}' ({finding.kind})."
                return Origin("operator", finding.node, None, None, words)
        is_damaged = min([self.output_sqnr, *map(self._worst, self.pairs)]) < self.limit
        is_damaged = lost or (is_damaged and self.precision != "quantized")
        if is_damaged and (operator := find_operator(self.study, self.baseline, self.limit, self.trial_images)):
            return operator
        if not self.pairs:
            return None
        undone = self._undone()
        first = next((index for index in self.pairs if self._worst(index) < self.limit and index not in undone), None)
        if first is None and self.output_sqnr < self.limit:
            first = self._amplified_at_end()
        if first is not None:
            found = self._trace(first)
            if self.tells_outputs_apart:
                return replace(
                    found, explanation=f"{found.explanation} Of the outputs, '{self.worst_output}' differs most."
                )
            return found
        if self.output_sqnr >= self.limit or len(self.pairs) < len(self.baseline.all_layers):
            return None
        words = f"Every map agrees, and '{self.worst_output}' does not: the damage is after the last layer."
        if self.precision != "quantized" and (
            weights := find_operator(self.study, self.baseline, self.limit, self.trial_images, True)
        ):
            return replace(weights, kind="head", explanation=f"{words} {weights.explanation}")
        return Origin("head", self.worst_output, None, None, words)

    def _worst(self, index: int) -> float:
        return float(self.noise[index].sqnr.min())

    def _carried(self, layer: Layer) -> float:
        return AMPLIFIED if layer.kind != convolutions.KIND and self.precision == "float32" else CARRIED

    def _amplified_at_end(self) -> int | None:
        """A last block whose error is under the limit only once a norm and the class token are all that is left."""
        read = {parent for old, _ in self.pairs.values() for parent in old.parents}
        ends = [index for index, (old, _) in self.pairs.items() if index not in read and self._carried(old) > CARRIED]
        return next((index for index in ends if self._worst(index) < self.output_sqnr + AMPLIFIED), None)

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
        if entering < ratios[0] + self._carried(old) or (entering < self.limit and not stands_out):
            if not old.parents and old.kind == convolutions.KIND:
                return self._at_input(index)
            sources = [
                parent for parent in old.parents if parent in self.pairs and self._worst(parent) < entering + CARRIED
            ]
            if sources:  # it began in an earlier layer, and crossed the limit only here
                return self._trace(min(sources, key=self._worst))
            words = f"The earlier layers agree, but what enters layer {index} ({old.name}) differs ({entering:.1f} dB)."
            return Origin("between", old.name, index, None, words)
        if outlier := self._outlier(index, np.inf):
            return outlier
        words = f"The damage starts in layer {index} ({self._name(index)}), across its maps (worst {ratios[0]:.1f} dB)."
        return Origin("layer", self._name(index), index, None, words)

    def _name(self, index: int) -> str:
        """As the file to mend has it. A quantizer renames its nodes after the float ones."""
        return self.pairs[index][self.precision != "quantized"].name

    def _outlier(self, index: int, limit: float | None = None) -> Origin | None:
        """The layer's worst map, if it is under the limit and far under the others."""
        sqnr, name = self.noise[index].sqnr, self._name(index)
        worst, *others = np.sort(sqnr)
        if worst >= (limit or self.limit) or (others and others[0] - worst < STANDS_OUT):
            return None
        words = f"The damage starts in layer {index} ({name}), channel {sqnr.argmin()} ({worst:.1f} dB)."
        return Origin("channel", name, index, int(sqnr.argmin()), words)

    def _entering(self, old: Layer, new: Layer) -> float:
        undone = self._undone()
        # A convolution reads only its entry. Other layers also take in their heads, or another stream.
        others = [] if old.kind == convolutions.KIND else (self.pairs.keys() & old.parents) - undone
        worst = min(map(self._worst, others), default=np.inf)
        if not (old.entry and new.entry and old.entry.shape == new.entry.shape):
            return worst
        noise = measure_noise(self.study, self.baseline, [(old.entry, new.entry)], sample_size(self.study.subject))[0]
        noise, equalised = _judged(old, noise), not undone.isdisjoint(old.parents)
        return min(worst, float((noise.rescaled if equalised else noise.sqnr).min()))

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


def _judged(layer: Layer, noise: Noise) -> Noise:
    return noise if layer.kind == convolutions.KIND else noise.by_own_power()


def _precision(*subjects: Subject) -> str:
    if any(subject.graph and subject.graph.quantized for subject in subjects):
        return "quantized"
    types = {layer.tap.dtype for subject in subjects for layer in subject.all_layers}
    return "float16" if "float16" in types | {subject.feed.image.dtype for subject in subjects} else "float32"
