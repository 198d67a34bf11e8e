"""False alarms on clean models and unchanged data: shortcuts, slices, and drift of the whole pool or of a minority."""

import argparse
from collections.abc import Sequence

import numpy as np

import dfonnx
from experiments.common import Subject, table

KNOWN, POOL, IMAGES = 1000, 600, 3000


def run(subjects: Sequence[Subject], args: argparse.Namespace) -> None:
    """`--seeds` is the number of pools for each subject."""
    rows = []
    for subject in subjects:
        assert not isinstance(subject.data, str), "this experiment needs an .npz file"
        images, labels = subject.data
        found, alarms = dfonnx.slices(subject.model, (images[:IMAGES], labels[:IMAGES]), **subject.options), []
        for seed in range(args.seeds):
            known, pool = np.split(
                np.random.default_rng([seed, len(rows)]).permutation(len(images))[: KNOWN + POOL], [KNOWN]
            )
            result = dfonnx.drift(subject.model, images[pool], reference=images[known], **subject.options)
            alarms.append((result.drifted, len(result.outliers) / POOL))
        drifted, outliers = np.sum(alarms, axis=0)
        rows.append(
            [
                subject.name,
                len(found.shortcuts),
                len(found.slices),
                f"{drifted:.0f} of {args.seeds}",
                f"{outliers / args.seeds:.1%}",
            ]
        )
    table("False alarms", ("Model", "Shortcuts", "Slices", "Pools called drifted", "Outliers"), rows)
