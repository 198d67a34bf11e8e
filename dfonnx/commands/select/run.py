"""Which inputs should be labelled first?"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.commands.coverage.run import require
from dfonnx.commands.select import exporting, handover, second_opinion
from dfonnx.commands.select import handover as returning
from dfonnx.commands.select.diverse import diversify
from dfonnx.commands.select.options import SelectSettings
from dfonnx.commands.select.pool import Pool, Ranking, rank_by_own
from dfonnx.commands.select.result import Evaluation, Selected, SelectResult
from dfonnx.commands.select.suspects import find_suspects
from dfonnx.errors import DataError, SettingsError
from dfonnx.measures.intervals import rate
from dfonnx.mutations import keyed
from dfonnx.options.shared import ModelSettings
from dfonnx.options.techniques import SELECTORS
from dfonnx.protocols import Selector
from dfonnx.runs import folders
from dfonnx.runs.result import NextStep, Rate
from dfonnx.study.concluding import conclude
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.pictures import PICTURES, portraits
from dfonnx.study.profile import Traces
from dfonnx.study.saved import is_profile
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import Labelled, Selectable, able
from dfonnx.tasks.classes.classifier import Classifier
from dfonnx.tasks.predictions import Predictions


def select(model: AnyModel, data: Any, settings: SelectSettings) -> SelectResult:
    with open_study("select", model, data, settings) as opened:
        able(opened.task, Selectable, "select")
        study = returning.with_earlier_audit(opened)
        study.protect(map(Path, settings.exclude or ()), [folders.SELECTED])
        if settings.copy_to:
            handover.check_copy_target(Path(settings.copy_to), study.data)
        exporting.check(study)
        profile = Pool(study)
        ranking, method = _rank(profile)
        traces = _judged_together(study, ranking.traces)
        order = np.lexsort((-np.nan_to_num(ranking.scores, nan=np.inf, posinf=np.inf), traces.finite))
        order = order[profile.available(traces.index[order])]
        chosen, audited = _spend(profile, ranking, order)
        selected = _describe(study, ranking, chosen, audited)
        study.recorder.attach(folders.SELECTED, handover.table(selected, study.data, bool(study.names)))
        exporting.attach(study, selected, traces.answers[np.concatenate([chosen, audited])])
        if settings.copy_to:
            handover.copy_images(selected, study.data, Path(settings.copy_to))
        wrong = np.zeros(len(traces.index), bool) if traces.errors is None else traces.errors > 0
        rated = _with_scored_labels(study)
        return conclude(
            study,
            SelectResult,
            _next_steps,
            method=ranking.method or method,
            selected=selected,
            evaluation=_evaluate(rated, traces, wrong, order[~np.isin(order, audited)], chosen),
            pool_accuracy=_pool_accuracy(rated, traces, wrong, audited),
            safe_operators=ranking.safe_operators,
            ranked_accuracy=returning.ranked_accuracy(rated, traces, wrong),
            suspects=find_suspects(study, traces),
        )


def _rank(profile: Pool) -> tuple[Ranking, str]:
    settings = profile.settings
    has_images = settings.reference is not None and not is_profile(settings.reference)
    taught = has_images and not settings.method and profile.reference.labels is not None
    method = settings.method or ("learned" if taught else "ensemble")
    drift = second_opinion.find_drift(profile)
    if drift and method in ("ensemble", "learned") and drift.adapt_helps:
        profile.study.recorder.resolved["method"] = method
        return second_opinion.rank(profile, drift), second_opinion.METHOD
    ranking, name = _rank_by(profile, method)
    return second_opinion.with_true_chances(drift, ranking) if drift else ranking, name


def _rank_by(profile: Pool, method: str | Selector) -> tuple[Ranking, str]:
    study = profile.study
    study.recorder.resolved["method"] = method
    if not isinstance(method, str):
        return rank_by_own(profile, method), method.name
    require(study, method, SELECTORS[method])
    return SELECTORS[method].load()(profile), method


def _judged_together(study: Study[SelectSettings], traces: Traces) -> Traces:
    """Where an image is right or wrong by the others, no batch could tell its errors."""
    if not (study.task.collective and study.labels):
        return traces
    known, errors = study.labels.known[traces.index], np.zeros(len(traces.index), np.int32)
    answers = Predictions(traces.answers, traces.finite)[known]
    errors[known] = able(study.task, Labelled, "select").errors(answers, study.labels.values[traces.index[known]])
    return replace(traces, errors=errors)


def _with_scored_labels(study: Study[SelectSettings]) -> Study[SelectSettings]:
    """Where an image is judged by the others, one that is alone with its label is neither right nor wrong."""
    if not (study.task.collective and (labels := study.labels)):
        return study
    values, counts = np.unique(labels.values[labels.known], return_counts=True)
    scored = replace(labels, known=labels.known & np.isin(labels.values, values[counts > 1]))
    return replace(study, labels=scored if scored.counted.any() else None)


def _spend(profile: Pool, ranking: Ranking, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the ranking picks, and those drawn at random for the audit."""
    study, settings, pool = profile.study, profile.settings, len(ranking.scores)
    count = profile.budget(pool)
    if not len(order):
        raise DataError("Every input was picked in an earlier run, so none is left. Drop --exclude, or add data.")
    if settings.audit > count:
        raise SettingsError(
            f"--audit {settings.audit} is over the budget of {count}. Raise --budget, or lower --audit."
        )
    if count > len(order):
        study.warn(f"The budget of {count:,} is over the {len(order):,} inputs left, so all are selected.")
    if settings.audit and len(order) < pool:
        study.warn(
            "The audit is drawn from what --exclude leaves, which is easier than the whole pool. "
            "For the whole pool's accuracy, use the first round's audit."
        )
    audited = keyed.shuffled(settings.seed, "audit", order)[: settings.audit]
    order = order[~np.isin(order, audited)]
    count = min(count - len(audited), len(order))
    return diversify(ranking, order, count) if settings.diverse and count else order[:count], audited


def _describe(
    study: Study[SelectSettings], ranking: Ranking, chosen: np.ndarray, audited: np.ndarray
) -> list[Selected]:
    traces, task, labels = ranking.traces, study.task, study.labels
    rows = [*chosen.tolist(), *audited.tolist()]
    pictures, selected = portraits(study, traces.index[rows].tolist(), PICTURES), []
    for position, row in enumerate(rows):
        index, audit, answer = int(traces.index[row]), position >= len(chosen), task.plain(traces.answers[row])
        score = float(ranking.scores[row])
        reason = ranking.reason(row) if traces.finite[row] else "its output holds NaN or infinity"
        selected.append(
            Selected(
                study.data.id(index),
                index,
                score if math.isfinite(score) else None,
                answer,
                study.name_of(answer),
                "drawn at random, to estimate accuracy" if audit else reason,
                audit,
                None if ranking.error_probability is None else float(ranking.error_probability[row]),
                task.plain(labels.values[index]) if labels and labels.known[index] else None,
                pictures.get(index),
            )
        )
    return selected


def _evaluate(
    study: Study[SelectSettings], traces: Traces, wrong: np.ndarray, order: np.ndarray, picked: np.ndarray
) -> Evaluation | None:
    if not study.labels:
        return None
    known, truth = study.labels.known[traces.index], study.labels.values[traces.index]
    order = np.concatenate([picked, order[~np.isin(order, picked)]])
    order, picked = order[known[order]], picked[known[picked]]
    if not len(picked):
        return None
    faults, ranks = picked[wrong[picked]], 1 + np.flatnonzero(wrong[order])
    mistaken = zip(truth[faults], traces.answers[faults], strict=True) if isinstance(study.task, Classifier) else ()
    types = len({(right.tobytes(), given.tobytes()) for right, given in mistaken})
    apfd = float(1 - ranks.mean() / len(order) + 0.5 / len(order)) if len(ranks) else None
    assert traces.errors is not None
    pool = study.labels.counted[traces.index]
    mistakes = float(traces.errors[picked].mean()), float(traces.errors[pool].mean())
    return Evaluation(len(faults) / len(picked), types, apfd, len(faults), float(wrong[pool].mean()), *mistakes)


def _pool_accuracy(study: Study[SelectSettings], traces: Traces, wrong: np.ndarray, audited: np.ndarray) -> Rate | None:
    """From an earlier run's audit if the labels are its filled-in table, and otherwise from this run's."""
    if not study.labels:
        return None
    rows = audited if study.data.audit is None else np.flatnonzero(study.data.audit[traces.index])
    labelled = rows[study.labels.known[traces.index[rows]]]
    if 0 < len(labelled) < len(rows):
        study.warn(f"{len(rows) - len(labelled)} audit inputs have no label, which may bias the pool's accuracy.")
    return rate(~wrong[labelled]) if len(labelled) else None


def _next_steps(study: Study[ModelSettings], result: SelectResult) -> list[NextStep]:
    form, folder = result.settings.get("export"), result.settings.get("served_folder")
    if folder:
        words = (
            f"In Label Studio, add {folder} as local storage, with the folder above it as the document root. "
            "Paste in label_config.xml, and import tasks.json."
        )
    elif form:
        words = f"Correct the boxes in {'annotations.json' if form == 'coco' else 'labels/'} in your labelling tool."
    elif result.settings.get("decoder"):
        words = "To start labelling from the model's boxes, run this again with --export label-studio, coco or yolo."
    else:
        words = "Fill in the label column of selected.csv."
    return [NextStep(words), NextStep("For a second round, give those labels as --labels, and this run as --exclude.")]
