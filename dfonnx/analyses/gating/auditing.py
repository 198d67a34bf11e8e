"""A gate on the labels of a selection, whose ranked picks were chosen for being answered wrongly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dfonnx.analyses.common.study import Study
from dfonnx.analyses.gating.readings import Rule
from dfonnx.data.labels import Labels
from dfonnx.data.sampling import keep
from dfonnx.settings.commands import GateSettings


def on_audit(study: Study[GateSettings], rules: Mapping[str, Rule]) -> tuple[Study[GateSettings], list[str]]:
    """The study with only the audit's images, if a check reads the labels, and the verdict's caveats."""
    audit, labels = study.data.audit, study.labels
    if audit is None or audit.all() or not labels or not any(rule.needs_labels for rule in rules.values()):
        return study, []
    if not audit.any():
        return study, ["select picked these images for being hard, so they say little about the others"]
    rows, data = np.flatnonzero(audit), replace(study.data)
    keep(data, rows)
    caveat = f"only the {len(rows):,} random picks of the selection's audit are judged, of {len(audit):,} images"
    return replace(study, data=data, labels=Labels(labels.values[rows], labels.known[rows])), [caveat]
