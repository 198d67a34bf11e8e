"""The labels that are likeliest to be wrong: those that the model contradicts most firmly."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfonnx.commands.select.options import SelectSettings
from dfonnx.commands.select.result import Suspect
from dfonnx.commands.slices.shortcuts import shortcut_classes
from dfonnx.errors import some
from dfonnx.runtime.batches import Batch
from dfonnx.study.pictures import portraits
from dfonnx.study.profile import Traces
from dfonnx.study.snapshots import predict
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import Selectable, able
from dfonnx.tasks.misfit import class_title
from dfonnx.tasks.predictions import as_rows

MOST = 500


@dataclass(frozen=True)
class _Objections:
    index: np.ndarray
    score: np.ndarray
    words: np.ndarray  # the label, the model's answer and the reason


def find_suspects(study: Study[SelectSettings], traces: Traces) -> list[Suspect]:
    """The traces keep too little of a prediction to weigh it against a label, so the disputed inputs run again."""
    # An embedding says nothing of a label by itself, only by its neighbours.
    if not study.labels or traces.errors is None or study.task.collective:
        return []
    disputed = traces.index[(traces.errors > 0) & traces.finite & study.labels.known[traces.index]]
    disputed = _unexplained(study, disputed) if len(disputed) else disputed
    if not len(disputed):
        return []
    found = study.run(partial(_object, study.names), study.sources(), disputed, counted=False)
    rows = [row for row in np.argsort(-found.score, kind="stable").tolist() if 0 < found.score[row] < np.inf]
    if len(rows) > MOST:
        study.warn(f"The model contradicts {len(rows):,} labels, and only the {MOST} most suspect are listed.")
    index = found.index[rows[:MOST]].tolist()
    pictures = portraits(study, index, MOST)
    return [
        replace(Suspect(study.data.id(at), at, float(found.score[row]), *found.words[row]), picture=pictures.get(at))
        for row, at in zip(rows, index, strict=False)
    ]


def _unexplained(study: Study[SelectSettings], disputed: np.ndarray) -> np.ndarray:
    """A model that knows a class by a shortcut has no opinion on it worth hearing."""
    if not (study.task.exclusive and study.labels and study.subject.layers):
        return disputed
    classes = shortcut_classes(study)
    if not classes:
        return disputed
    answers = study.task.answers(study.run(predict, study.sources(), disputed, counted=False))
    is_explained = np.isin(answers, classes) | np.isin(study.labels.values[disputed], classes)
    names = some(class_title(each, study.names) for each in classes)
    study.warn(
        f"The model knows {names} by a shortcut, so {is_explained.sum():,} labels that it disputes there are not "
        "listed as suspect. The command slices shows the patch."
    )
    return np.asarray(disputed[~is_explained])


def _object(names: list[str], batch: Batch) -> _Objections:
    assert batch.labels
    task, clean, truth = able(batch.model.task, Selectable, "select"), batch.model.predict(), batch.labels.values
    scores, reasons = task.objections(clean, truth, names)
    words = [
        (task.name(task.plain(label), names), task.name(task.plain(answer), names), reason)
        for label, answer, reason in zip(truth, task.answers(clean), reasons, strict=True)
    ]
    return _Objections(batch.indices, np.asarray(scores, np.float64), as_rows(words))
