"""A gate on the labels of a selection, whose ranked picks were chosen for being answered wrongly."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dfonnx.analyses.common.study import Study
from dfonnx.analyses.gating.readings import Limit
from dfonnx.settings.commands import GateSettings


def on_audit(study: Study[GateSettings], limits: Sequence[Limit]) -> tuple[Study[GateSettings], list[str]]:
    """The study with only the audit's images, if a check reads the labels, and the verdict's caveats."""
    audit, labels = study.data.audit, study.labels
    if audit is None or audit.all() or not labels or not any(limit.rule.needs_labels for limit in limits):
        return study, []
    if not audit.any():
        return study, ["select picked these images for being hard, so they say little about the others"]
    rows = np.flatnonzero(audit)
    caveat = f"only the {len(rows):,} random picks of the selection's audit are judged, of {len(audit):,} images"
    return study.on_rows(rows), [caveat]
