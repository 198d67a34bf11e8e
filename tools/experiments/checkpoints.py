"""What repair's default settings do to a large model's clean accuracy, at every checkpoint.

With few photos the validation part is tiny, so `unseen=DATA` names more labelled data to try each checkpoint on.
"""

import tempfile
from argparse import Namespace
from pathlib import Path
from unittest import mock

import numpy as np

import dfonnx
from dfonnx.options.shared import Settings
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import take_snapshot
from experiments.common import Subject, table

HEADER = ("Epoch", "Share", "Validation, clean, %", "On mutants, %", "Unseen, clean, %", "Unseen, same answer, %", "")


def run(subjects: list[Subject], args: Namespace) -> None:
    for subject in subjects:
        for seed in range(args.seeds):
            _repair(subject, seed)


def _repair(subject: Subject, seed: int) -> None:
    from dfonnx.commands.repair.training import Trainer  # the other experiments need no PyTorch

    options, checkpoints = dict(subject.options), Trainer.checkpoints
    unseen = options.pop("unseen", None)
    original, tried = _answers(subject.model, unseen, options) if unseen else None, []

    def tried_too(trainer: Trainer, strengths: object):
        for epoch, share, model in checkpoints(trainer, strengths):
            tried.append(_answers(model, unseen, options) if unseen else None)
            yield epoch, share, model

    def figures(clean: float, mutated: float, answers: tuple[np.ndarray, float] | None) -> list[str]:
        shares = [clean, mutated, *((answers[1], np.mean(answers[0] == original[0])) if answers else ())]
        return [f"{100 * share:.1f}" for share in shares] + [""] * (4 - len(shares))

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Trainer, "checkpoints", tried_too):
        result = dfonnx.repair(subject.model, subject.data, to=Path(folder, "new.onnx"), seed=seed, **options)
    start, before, after = result.start, result.before, result.after
    rows = [["original", "", *figures(start.clean, start.mutated, original), ""]]
    for each, answers in zip(result.checkpoints, tried, strict=True):
        rows.append([each.epoch, f"{each.share:.0%}", *figures(each.clean, each.mutated, answers), "kept" * each.kept])
    table(f"{subject.name}, seed {seed}, {result.held_out} validation images", HEADER, rows)
    print(f"\nThe largest drop is {100 * (start.clean - min(each.clean for each in result.checkpoints)):.1f} points.")
    print(f"On the other held-out half, from {before} to {after}.")


def _answers(model: object, data: str, options: dict) -> tuple[np.ndarray, float]:
    """And their accuracy."""
    settings = Settings(**{key: value for key, value in options.items() if key not in ("labels", "sample")})
    with open_study("repair", model, data, settings) as study:
        seen = take_snapshot(study, study.subject, np.arange(len(study.data)))
        answers = study.task.answers(seen.predictions)
        return answers, float(np.mean(answers == study.labels.values[seen.index]))
