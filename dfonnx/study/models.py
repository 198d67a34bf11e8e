"""A study's model and its baseline as they were loaded, from which they are described under any recipe."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dfonnx.errors import DataError, ModelError, SettingsError, some
from dfonnx.feeding.recipe import Recipe
from dfonnx.graph.finders.named import NoSuchTensorError
from dfonnx.graph.model import Model, ModelSource, load_model
from dfonnx.options.declaring import pick
from dfonnx.options.shared import BASELINE_KEYS, ModelSettings, override
from dfonnx.protocols import ModelFunction
from dfonnx.runtime.describing import Hints, describe
from dfonnx.runtime.dumps.manifest import Dump, is_dump
from dfonnx.runtime.subject import Subject
from dfonnx.study import pairing
from dfonnx.tasks.inference import other_kind
from dfonnx.tasks.task import for_baseline

AnyModel = ModelSource | Model | ModelFunction | Dump
Loaded = Model | ModelFunction | Dump


def open_model(model: AnyModel) -> Loaded:
    if is_dump(model):
        return Dump.open(Path(str(model)))
    return model if isinstance(model, Model | Dump) or callable(model) else load_model(model)


@dataclass(frozen=True)
class Models:
    model: Loaded
    baseline: Loaded | None
    settings: ModelSettings
    hints: Hints

    @property
    def files(self) -> list[Path]:
        return [file for each in (self.model, self.baseline) if isinstance(each, Model) for file in each.files]

    def under(self, recipe: Recipe) -> Models:
        """With this recipe for the parts that are still open."""
        return replace(self, hints=replace(self.hints, recipe=self.hints.recipe.completed(recipe)))

    def alone(self) -> Models:
        """Only the one that sets the standard."""
        return replace(self, model=self.baseline or self.model, baseline=None)

    def described(self) -> tuple[Subject, Subject | None]:
        subject = describe(self.model, self.settings, self._beside(self.baseline))
        if self.baseline is None:
            return subject, None
        baseline = self._baseline(self.baseline, subject)
        # A broken candidate may no longer look like what it is, so the baseline is asked.
        with suppress(ModelError, SettingsError):
            if baseline.graph and (
                options := other_kind(subject.task, replace(baseline.clues, settings=self.settings))
            ):
                again = describe(self.model, replace(self.settings, **options), self._beside(self.baseline))
                return again, self._baseline(self.baseline, again)
        return subject, baseline

    def again(self, role: str) -> Callable[[Recipe], Subject]:
        """For the "subject" or the "baseline"."""
        return lambda recipe: self.under(recipe).described()[role == "baseline"]  # type: ignore[return-value]

    def _beside(self, partner: Loaded | None) -> Hints:
        return replace(self.hints, partner=partner if isinstance(partner, Model) else None)

    def _baseline(self, model: Loaded, candidate: Subject) -> Subject:
        """Judged as the candidate is."""
        if isinstance(model, Dump):
            raise ModelError(
                f"{model.folder} holds a device's outputs. Give it as the candidate, and a model as the baseline."
            )
        own = getattr(self.settings, "baseline_options", None) or {}
        if unknown := set(own) - set(BASELINE_KEYS):
            raise DataError(f"baseline_options: {some(unknown)} cannot differ. Choose from: {some(BASELINE_KEYS, 20)}.")
        options = pick(self.settings, ModelSettings) | for_baseline(candidate.task)
        if isinstance(model, Model):
            options["output"] = options["output"] or pairing.same_output(candidate, model)
        else:  # a function declares nothing, and names its outputs as it likes
            frame = candidate.feed.frame
            options |= {"size": frame.shape[:2], "channels": frame.channels}
            options["output"] = options["output"] if candidate.function else None
        settings, hints, notes = ModelSettings(**override(options, own)), self._beside(self.model), []
        try:
            baseline = describe(model, settings, hints)
        except NoSuchTensorError as cause:
            if "tap_tensor" in own:
                raise
            notes = [f"The baseline gets no named layers. {cause} Give its own names as tap_tensor under [baseline]."]
            baseline = describe(model, replace(settings, tap_tensor=None), hints)
        baseline = pairing.ordered_like(baseline, candidate)
        notes += pairing.same_classes(baseline, candidate)
        if not candidate.task.compares_with(baseline.task):
            raise ModelError(
                f"{baseline.name} gives {some(baseline.task.outputs)}, and {candidate.name} "
                f"{some(candidate.task.outputs)}, so their answers cannot be compared. They must number their classes "
                "alike. If they do, pick matching outputs with --output, and under [baseline]."
            )
        return replace(baseline, notes=[*baseline.notes, *notes])


def described_like(subject: Subject, model: Model) -> Subject:
    """A mended copy of a model, fed and judged as that is."""
    settings = replace(subject.settings, **subject.feed.options | for_baseline(subject.task))
    return replace(describe(model, settings, Hints(subject.feed.frame.shape)), task=subject.task)
