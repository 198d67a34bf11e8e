"""Labels that come back from an earlier round: which were its audit's, and how the model did on the others."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from dfonnx.commands.select.options import SelectSettings
from dfonnx.data.labels import with_audit
from dfonnx.data.picks import Picked, recall
from dfonnx.measures.intervals import rate
from dfonnx.runs import folders
from dfonnx.runs.result import Rate
from dfonnx.study.profile import Traces
from dfonnx.study.study import Study


def with_earlier_audit(study: Study[SelectSettings]) -> Study[SelectSettings]:
    """Where a labelling tool has dropped the marks of the audit, the runs of --exclude still have them."""
    data, earlier = study.data, study.settings.exclude
    if not study.labels or data.audit is not None or not earlier:
        return study
    picked, audited = set(), set()
    for run in earlier:
        result = folders.load_run(Path(run), "select")[1]
        picked |= {each["id"] for each in result["selected"]}
        if not result["settings"].get("exclude"):  # a later round's audit is no sample of the whole pool
            audited |= {each["id"] for each in result["selected"] if each["audit"]}
    ids = [data.id(index) for index in range(len(data))]
    recall(data, Picked(np.array([id in picked for id in ids]), np.array([id in audited for id in ids])))
    return replace(study, labels=with_audit(study.labels, data))


def ranked_accuracy(study: Study[SelectSettings], traces: Traces, wrong: np.ndarray) -> Rate | None:
    if not study.labels or study.data.audit is None:
        return None
    rows = (study.labels.known & ~study.data.audit)[traces.index]
    return rate(~wrong[rows]) if rows.any() else None
