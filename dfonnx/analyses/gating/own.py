"""A gate check of the user's own."""

from __future__ import annotations

import math
import numbers
from functools import partial
from typing import Any

from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.readings import Limit, Reading, Rule
from dfonnx.errors import SettingsError, users_code
from dfonnx.feeding.feed import as_array
from dfonnx.protocols import Answers, GateCheck
from dfonnx.results.base import NextStep

_OWN = NextStep("That is a check of your own.")


def own_rules(checks: Any) -> list[Limit]:
    rules = []
    for check in checks if isinstance(checks, list | tuple) else [checks] if checks else ():
        name, limit, at_least = (getattr(check, each, None) for each in ("name", "limit", "at_least"))
        complete = isinstance(name, str) and isinstance(at_least, bool) and callable(getattr(check, "measure", None))
        if not (complete and isinstance(limit, numbers.Real) and math.isfinite(limit)):
            raise SettingsError(f"checks: {check!r} needs a name, a finite limit, at_least and the method measure.")
        rule = Rule(partial(_measure, check), lambda _: _OWN, bool(at_least), "{:g}".format, None, reads_answers=False)
        rules.append(Limit(str(name), "all", rule, float(limit)))
    return rules


def _measure(check: GateCheck, evidence: Evidence, _: str) -> Reading:
    study, index = evidence.study, evidence.outcomes.index
    labelled = study.labels is not None and study.labels.known[index].all()
    answers = Answers(
        [study.data.id(each) for each in index.tolist()],
        evidence.answers().copy(),
        evidence.answers(baseline=True).copy() if evidence.baseline else None,
        study.labels.values[index] if study.labels and labelled else None,
    )
    with users_code(f"the check {check.name}"):
        given = as_array(check.measure(answers))
    if given is None or given.size != 1:
        raise SettingsError(f"checks: the method measure of {check.name} must return one number.")
    value = float(given.item())
    return Reading(value if math.isfinite(value) else None, f"{check.name} is {value:g}")
