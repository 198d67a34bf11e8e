"""Which small, harmless changes break the model?"""

from pathlib import Path
from typing import Any

from dfonnx.commands.advice import Advice
from dfonnx.commands.fuzz import resuming
from dfonnx.commands.fuzz.collecting import Collected, collect, label_files
from dfonnx.commands.fuzz.options import FuzzSettings
from dfonnx.commands.fuzz.result import FailureMap, FuzzResult, Triage
from dfonnx.commands.fuzz.search import Search
from dfonnx.commands.fuzz.triage import triage
from dfonnx.errors import DataError, Interrupted, ModelError, SettingsError
from dfonnx.options.shared import ModelSettings
from dfonnx.options.techniques import STRATEGIES
from dfonnx.runs.result import NextStep
from dfonnx.study import failures as saved
from dfonnx.study.concluding import conclude
from dfonnx.study.health.checking import signs_of_chance
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.seeds import Seeds
from dfonnx.study.study import Study
from dfonnx.tasks.inference import is_trainable


def fuzz(model: AnyModel, data: Any, settings: FuzzSettings) -> FuzzResult:
    earlier = resuming.find_partial(Path(settings.out) if settings.out else None) if settings.resume else None
    given = settings
    settings = resuming.as_saved(settings, earlier[1]) if earlier else settings
    with open_study("fuzz", model, data, settings, bounds="mild", baseline=settings.baseline) as study:
        study.recorder.resolved["baseline_options"] = given.baseline_options
        study.protect([], [saved.LABELS])
        technique = STRATEGIES[settings.strategy]
        if technique.needs_maps:
            study.subject.require_layers(f"--strategy {settings.strategy}")
        if settings.conditions and settings.strategy != "hyperion":
            raise SettingsError(
                f"--strategy {settings.strategy} has no --conditions. Drop them, or use --strategy hyperion."
            )
        baseline = study.baseline
        if chance := signs_of_chance(study):
            raise ModelError(f"{study.subject.name} cannot be fuzzed: a failure could be chance. {chance[0]}")
        seeds = Seeds(study, baseline, features=technique.load().uses_features)
        if not len(seeds):
            raise DataError(
                f"The model answers none of {study.data.name} rightly{', and as the baseline does' * bool(baseline)}, "
                "so there is nothing to break. Check the preprocessing and the labels."
            )
        search = Search(seeds, study.space, settings)
        study.recorder.resolved["queries"] = search.budget
        if earlier:
            resuming.resume(search, *earlier, _result(study, search, Collected(), Triage([], [])).to_dict())
        try:
            search.run()
            if not search.finished:
                study.warn("The run is partial: --time ran out. Carry on with --resume and this --out.")
            else:
                _judge_effort(study, search)
            return _finish(study, search, complete=True)
        except KeyboardInterrupt:
            study.warn("The run is partial: it was interrupted. Carry on with --resume and this --out.")
            raise Interrupted(_finish(study, search, complete=False)) from None


def _judge_effort(study: Study[FuzzSettings], search: Search) -> None:
    """A search that gave up must not read as a model that held."""
    name, strategy = study.settings.strategy, search.strategy
    if search.budget < strategy.cost:
        raise SettingsError(
            f"One attempt of {name} takes {strategy.cost} queries, so it could make none. Raise --queries."
        )
    if not search.spent:
        raise SettingsError(
            f"{name} found nothing to try on these images. Give more, or use --strategy guided or dlfuzz."
        )
    if strategy.exhausted and not search.broken.all():
        study.warn(
            f"{name} had nothing left to try after {int(search.spent):,} of {search.budget:,} queries. "
            "--strategy guided and dlfuzz go on for as long as a seed image holds."
        )


def _finish(study: Study[FuzzSettings], search: Search, *, complete: bool) -> FuzzResult:
    """After an interruption it neither shrinks nor measures maps, so that it ends soon."""
    recorder = study.recorder
    recorder.attachments.clear()
    collected = collect(search, shrink=complete and study.settings.shrink)
    recorder.attachments |= label_files(collected.failures, study.task)
    unfinished = not (complete and search.finished)
    if unfinished:
        recorder.attach(resuming.CHECKPOINT, search.checkpoint())
    groups = triage(search.seeds, collected, measure=complete)
    return _result(study, search, collected, groups, unfinished, search.strategy.failure_map(sample=complete))


def _result(
    study: Study[FuzzSettings],
    search: Search,
    collected: Collected,
    groups: Triage,
    unfinished: bool = False,
    failure_map: FailureMap | None = None,
) -> FuzzResult:
    baseline = search.seeds.baseline
    return conclude(
        study,
        FuzzResult,
        _next_steps,
        partial=unfinished,
        strategy=study.settings.strategy,
        queries=int(search.spent),
        seeds=len(search.seeds),
        fault_types=len(groups.by_fault_type),
        failures=collected.failures,
        shrink_passes=collected.shrink_passes,
        triage=groups,
        baseline=baseline.file if baseline else None,
        coverage=search.strategy.coverage(),
        failure_map=failure_map,
    )


def _next_steps(study: Study[ModelSettings], result: FuzzResult) -> list[NextStep]:
    if not result.failures:
        is_crafted = STRATEGIES[result.strategy].needs_gradients
        more = " or --epsilon" if is_crafted else ", --operators all or --bounds paper"
        return [NextStep(f"Search harder with --queries{more}.")]
    out = study.settings.out
    if not out or result.partial or (result.baseline and study.task.bulky and study.task.relative):
        return []
    can_train = is_trainable(result.task) and bool(study.labels)
    steps = [Advice(study).replay("To try them again, on this or any later model", Path(out))]
    return steps + [NextStep("To train on them, give this run to repair as --failures.")] * can_train
