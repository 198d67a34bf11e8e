"""Would this test set notice a damaged model?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from dfonnx.commands.adequacy.killing import Tests, fewest_tests, find_tests, measure_kills
from dfonnx.commands.adequacy.mutants import ModelMutant, Mutator
from dfonnx.commands.adequacy.options import AdequacySettings
from dfonnx.commands.adequacy.result import AdequacyResult, ClassKills, Damage, Kills, LayerKills, NeededTest
from dfonnx.errors import DataError, ModelError, some
from dfonnx.mutations import keyed
from dfonnx.options.shared import ModelSettings
from dfonnx.options.techniques import MODEL_OPERATORS, MOST_MUTANT_ERROR
from dfonnx.runs.result import NextStep
from dfonnx.study.concluding import conclude
from dfonnx.study.health.checking import signs_of_chance
from dfonnx.study.label_readings import read_labels
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.profile import Profile
from dfonnx.study.study import Study, report_weights_outside_layers
from dfonnx.tasks.misfit import class_title
from dfonnx.tasks.task import Task

REFERENCE_IMAGES = 1000


def adequacy(model: AnyModel, data: Any, settings: AdequacySettings) -> AdequacyResult:
    with open_study("adequacy", model, data, settings) as study:
        mutator = Mutator(study.subject)
        _require_repeatable(study)
        operators = [name for name in MODEL_OPERATORS if name in (settings.model_operators or MODEL_OPERATORS)]
        drawn = mutator.draw(operators, settings.mutants, settings.seed)
        report_weights_outside_layers(study)
        _warn_of_gaps(study, mutator, operators)
        tests, known = find_tests(study, study.data, study.labels), _reference_tests(study)
        kills, *on_reference = measure_kills(study, mutator, drawn, [tests, *filter(None, [known])])
        errors = on_reference[0].mean(axis=0).tolist() if known else [None] * len(drawn)
        damages, kept = np.array(list(map(_damage, drawn, errors))), _worth_scoring(errors)

        classes, count = classes_of(study.task, tests)
        by_class = [kills[classes == number][:, kept] for number in range(count)]
        killed = np.stack([each.sum(axis=0) > 0 for each in by_class], axis=1)  # [mutant, class]
        subset, is_smallest = _subset(study, tests.index, classes, by_class)
        return conclude(
            study,
            AdequacyResult,
            _next_steps,
            score=float(killed.mean()),
            mutants=int(kept.sum()),
            possible_mutants=mutator.count(operators),
            tests=len(tests.index),
            survivors=damages[kept][~killed.any(axis=1)].tolist(),
            discarded=damages[~kept].tolist(),
            operators=_by_operator(damages[kept], killed),
            layers=_by_layer(damages[kept], killed, study.task.exclusive),
            classes=_by_class(classes, killed) if study.task.exclusive else [],
            subset=subset,
            subset_is_smallest=is_smallest,
        )


def _require_repeatable(study: Study[AdequacySettings]) -> None:
    for finding in signs_of_chance(study):
        raise ModelError(f"{finding} Until then, chance would pass for damage, so there is no score.")


def _worth_scoring(errors: Sequence[float | None]) -> np.ndarray:
    kept = np.array([error is None or round(error, 9) <= MOST_MUTANT_ERROR for error in errors])
    if not kept.any():
        raise DataError(
            f"Every mutant gets over {MOST_MUTANT_ERROR:.0%} of the reference wrong, so none is left to score. "
            "Raise --mutants, or drop --reference."
        )
    return kept


def _subset(
    study: Study[AdequacySettings], indices: np.ndarray, classes: np.ndarray, by_class: Sequence[sparse.csr_array]
) -> tuple[list[NeededTest], bool]:
    """The tests that reach the same score, and whether it is proved that no fewer do."""
    needed, is_smallest = [], True
    for number, kills in enumerate(by_class):
        rows, proved = fewest_tests(kills)
        is_smallest &= proved
        for row in rows:
            index, label = int(indices[classes == number][row]), number if study.task.exclusive else None
            needed.append(NeededTest(study.data.id(index), index, label, int(kills[[row]].sum())))
    return sorted(needed, key=lambda test: test.index), is_smallest


def classes_of(task: Task, tests: Tests) -> tuple[np.ndarray, int]:
    """Each test's class, and how many the model has. Where an image has no one class, all tests are in one."""
    if task.exclusive and tests.expected is not None:
        return tests.expected, task.class_count
    return np.zeros(len(tests.index), int), 1


def _reference_tests(study: Study[AdequacySettings]) -> Tests | None:
    if study.settings.reference is None:
        return None
    data = Profile(study).reference
    indices = keyed.sample(study.settings.seed, "reference", np.arange(len(data)), REFERENCE_IMAGES)
    return find_tests(study, data, read_labels(study, data)[0], indices)


def _warn_of_gaps(study: Study[AdequacySettings], mutator: Mutator, operators: Sequence[str]) -> None:
    if fixed := [layer.index for layer in mutator.layers if "NEB" not in mutator.edits[layer.index]]:
        study.warn(
            f"No map is damaged in layers {some(fixed)}: their numbers are computed, or quantized in a way that "
            "cannot be edited. To include them, give a float export."
        )
    if study.settings.model_operators and (unused := [name for name in operators if not mutator.count([name])]):
        study.warn(f"No layer allows {', '.join(unused)}, so there is no such mutant.")


def _damage(mutant: ModelMutant, error: float | None) -> Damage:
    return Damage(mutant.operator, mutant.layer.name, mutant.layer.index, mutant.channel, mutant.partner, error)


def _count(killed: np.ndarray) -> tuple[int, int, float]:
    """The mutants, the survivors and the score."""
    return len(killed), int((~killed.any(axis=1)).sum()), float(killed.mean())


def _by_class(classes: np.ndarray, killed: np.ndarray) -> list[ClassKills]:
    return [
        ClassKills(number, int((classes == number).sum()), int((~column).sum()), float(column.mean()))
        for number, column in enumerate(killed.T)
    ]


def _by_operator(damages: np.ndarray, killed: np.ndarray) -> dict[str, Kills]:
    operators = np.array([each.operator for each in damages])
    return {name: Kills(*_count(killed[operators == name])) for name in MODEL_OPERATORS if name in operators}


def _by_layer(damages: np.ndarray, killed: np.ndarray, has_classes: bool) -> list[LayerKills]:
    indices, layers = np.array([each.layer_index for each in damages]), []
    for index, name in sorted({(each.layer_index, each.layer) for each in damages}):
        own = killed[indices == index]
        layers.append(LayerKills(*_count(own), name, index, (~own).sum(axis=0).tolist() if has_classes else []))
    return layers


def _next_steps(study: Study[ModelSettings], result: AdequacyResult) -> list[NextStep]:
    if result.score == 1:
        tried_all = result.mutants + len(result.discarded) == result.possible_mutants
        return [NextStep(f"To try more damage, {'name more --model-operators' if tried_all else 'raise --mutants'}.")]
    weakest = min(result.classes, key=lambda each: each.score, default=None)
    wanted = f"images of {class_title(weakest.label, result.class_names)}" if weakest else "images"
    return [NextStep(f"To raise the score, add {wanted} that the model is unsure of. The command select finds them.")]
