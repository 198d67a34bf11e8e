"""Selection where the pool has drifted from the reference, so that the model's own confidence misleads."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from dfonnx.commands.drift.assessment import Assessment
from dfonnx.commands.drift.opinions import gather_opinions
from dfonnx.commands.drift.sample import FEWEST_IMAGES
from dfonnx.commands.select.pool import Pool, Ranking
from dfonnx.study.saved import is_profile

METHOD = "second opinion"


def find_drift(profile: Pool) -> Assessment | None:
    """The assessment, if there is a reference and the images have changed. It warns of that."""
    study, source = profile.study, profile.settings.reference
    if source is None or not study.subject.layers:
        return None
    if len(study.data) < FEWEST_IMAGES or (not is_profile(source) and len(profile.reference) < FEWEST_IMAGES):
        if is_profile(source):  # which serves nothing else
            study.warn(f"Drift is not tested, because that takes {FEWEST_IMAGES} images or more.")
        return None
    found = Assessment(profile)
    if not found.drifted:
        return None
    study.warn(
        f"The images have drifted from the reference (p = {found.difference.p_value:.2g}), so the model may be sure "
        "of wrong answers. The command drift says how, and what it costs."
    )
    return found


def rank(profile: Pool, found: Assessment) -> Ranking:
    """By the realigned model's doubt of the model's answer."""
    study, diverse = profile.study, profile.settings.diverse
    opinions = gather_opinions(study, found.judge, traced=not diverse)
    verdicts, traces = opinions.verdicts, opinions.traces or profile.tested
    assert verdicts

    def reason(row: int) -> str:
        theirs = study.name_of(study.task.plain(verdicts.second_answers[row]))
        opinion = f"gives its answer {verdicts.chance[row]:.0%}" if verdicts.agrees[row] else f"says {theirs}"
        return f"confidence {traces.probabilities.confidence[row]:.0%}, and the realigned model {opinion}"

    if doubt := found.doubt_of_estimate:
        study.warn(f"The error probabilities are rough and may be far too low, because {doubt}.")
    wrong = np.clip(1 - verdicts.chance, 0, 1)
    return Ranking(traces, wrong, reason, None if found.lacks_estimate else wrong, method=METHOD)


def with_true_chances(found: Assessment, ranking: Ranking) -> Ranking:
    """Error probabilities that were learnt on the reference, moved so that they add up to the estimated errors."""
    if ranking.error_probability is None:
        return ranking
    if doubt := found.doubt_of_estimate or found.lacks_estimate:
        found.study.warn(f"No error probabilities are given, because {doubt}.")
        return replace(ranking, error_probability=None)
    estimate = found.estimate(gather_opinions(found.study, found.judge))
    assert estimate
    odds, wanted = logit(np.clip(ranking.error_probability, 1e-6, 1 - 1e-6)), np.clip(1 - estimate.value, 1e-4, 0.9999)
    move = brentq(lambda move: expit(odds + move).mean() - wanted, -40, 40)
    return replace(ranking, error_probability=expit(odds + move))
