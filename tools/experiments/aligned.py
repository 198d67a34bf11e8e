"""Which score predicts a map's impact best? Every map's impact is measured, so `sample=N` sets the cost."""

import itertools
from argparse import Namespace

import numpy as np
from scipy.stats import spearmanr

import dfonnx
from experiments.common import Subject, spread, table

SCORES = ("fvs", "relative", "aligned")
EVERY_MAP, TOP = 1 << 30, 5


def run(subjects: list[Subject], args: Namespace) -> None:
    rows = []
    for subject in subjects:
        scans = [_scan(subject, seed) for seed in range(args.seeds)]
        pairs = {f"`{name}`": [(scan[name], scan) for scan in scans] for name in SCORES}
        # No score can be expected to predict an impact better than a second measurement of it does.
        if len(scans) > 1:
            pairs["`impact` with another seed"] = [(a["impact"], b) for a, b in itertools.pairwise([*scans, scans[0]])]
        for name, each in pairs.items():
            overall, within, top = np.array([_foresight(*pair) for pair in each]).T
            rows.append([subject.name, name, spread(overall, 1, 2), spread(within, 1, 2), spread(top, 100)])
    header = ["Model", "Score", "Spearman, all maps", "Within layers", f"Mean `impact` of its top {TOP}, %"]
    table("How well each score predicts impact", header, rows)


def _scan(subject: Subject, seed: int) -> dict[str, np.ndarray]:
    """Each field of the maps, by layer and channel."""
    result = dfonnx.scan(subject.model, subject.data, aligned=True, impact=EVERY_MAP, seed=seed, **subject.options)
    maps = sorted(result.maps, key=lambda each: (each.layer_index, each.channel))
    flips, dead = round(result.flip_rate * result.data.count), sum(each.dead for each in maps)
    print(f"{subject.name}, seed {seed}: {len(maps)} maps, {dead} dead, {flips} changed answers", flush=True)
    fields = (*SCORES, "impact", "layer_index", "dead")
    return {name: np.array([getattr(each, name) for each in maps], float) for name in fields}


def _foresight(score: np.ndarray, scan: dict[str, np.ndarray]) -> tuple[float, float, float]:
    """The rank correlation over all maps, its mean over the layers, and the mean impact of the highest scores."""
    usable = (scan["dead"] == 0) & ~np.isnan(scan["aligned"])  # dead maps are 0 by every score, which flatters all
    score, impact, layers = score[usable], scan["impact"][usable], scan["layer_index"][usable]
    within = [spearmanr(score[layers == layer], impact[layers == layer])[0] for layer in np.unique(layers)]
    return spearmanr(score, impact)[0], np.nanmean(within), impact[np.argsort(-score)[:TOP]].mean()
