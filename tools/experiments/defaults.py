"""What a gate says where it is told nothing of the preprocessing.

A subject's options are the gate's, with at least one limit. `known=FIGURE` is what its first check should measure.
"""

import argparse
from collections.abc import Sequence

import dfonnx
from experiments.common import Subject, table


def row(subject: Subject) -> list[object]:
    options = dict(subject.options)
    known = options.pop("known", "")
    try:
        result = dfonnx.gate(subject.model, subject.data, **options)
    except dfonnx.DfonnxError as refusal:
        return [subject.name, "refused", "", known, "", "", str(refusal).partition(". ")[0]]
    ratios = [each.noise_ratio for each in result.outputs if each.noise_ratio is not None]
    return [
        subject.name,
        "passed" if result.passed else "failed",
        f"{result.checks[0].value:.4f}",
        known,
        result.search_passes,
        f"{max(ratios):.2f}" if ratios else "",
        ", ".join(check.name for check in result.checks if not check.passed),
    ]


def run(subjects: Sequence[Subject], args: argparse.Namespace) -> None:
    header = ["Model", "Verdict", "Measured", "Known", "Search passes", "Noise ratio", "Cause"]
    title = "Pairs" if any("baseline" in subject.options for subject in subjects) else "Models"
    table(title, header, map(row, subjects))
