"""The estimate of accuracy, corrected by whatever labels the data has."""

import numpy as np

from dfonnx.commands.drift.assessment import Assessment
from dfonnx.commands.drift.estimate import FEWEST_AUDITED, audited_estimate
from dfonnx.commands.drift.opinions import Opinions
from dfonnx.commands.drift.result import EstimatedAccuracy
from dfonnx.measures.intervals import rate


def best_estimate(found: Assessment, opinions: Opinions) -> EstimatedAccuracy | None:
    """Labels for every input leave the estimate alone, so that it can be tried out, unless they refute it."""
    study, verdicts = found.study, opinions.verdicts
    if verdicts is not None and (audited := _audited(found, opinions.index, verdicts.right >= 0)) is not None:
        return audited_estimate(verdicts.chance, verdicts.right, audited)
    if (estimate := found.estimate(opinions)) is None or verdicts is None:
        study.warn(f"The accuracy is not estimated, because {found.lacks_estimate}.")
        return None
    if (verdicts.right >= 0).all() and study.data.audit is None:
        measured = rate(verdicts.right > 0)
        if not estimate.low <= measured.value <= estimate.high or found.doubt_of_estimate:
            study.warn(
                f"Without labels, the estimate would be an unreliable {estimate.value:.1%}, so the labels are used."
            )
            return EstimatedAccuracy(measured.value, measured.low, measured.high, measured.count)
    if doubt := found.doubt_of_estimate:
        study.warn(f"The accuracy may lie anywhere under the estimate, because {doubt}. Label an audit to measure it.")
    return estimate


def _audited(found: Assessment, index: np.ndarray, labelled: np.ndarray) -> np.ndarray | None:
    """The labelled inputs that were drawn at random. If all have labels, the accuracy is simply measured."""
    study, marked = found.study, found.study.data.audit
    audited = labelled if marked is None else labelled & marked[index]
    if audited.all() or not labelled.any():
        return None
    if audited.sum() < FEWEST_AUDITED:
        study.warn(
            f"The labels play no part in the estimate: {audited.sum()} are of random inputs, and it takes "
            f"{FEWEST_AUDITED}. Draw some with the --audit of select."
        )
        return None
    if marked is None:
        study.warn(f"The interval holds only if the {audited.sum():,} labelled inputs were drawn at random.")
    elif unlabelled := int((marked[index] & ~labelled).sum()):
        study.warn(f"{unlabelled} audit inputs have no label, which may bias the estimate.")
    return np.asarray(audited)
