"""Run an experiment of docs/results.md, and print its tables as Markdown.

    python tools/evaluate.py selection --subject LeNet-5 lenet5.onnx test.npz --subject ResNet r20.onnx c.npz mean=...

A subject is NAME MODEL DATA, then any KEY=VALUE options of dfonnx. DATA is an .npz file of images and labels,
or for `detection`, `requantizing` and `defaults` any data with labels.
The pixels of an .npz file are scaled by 1/255 unless an option says otherwise, or the experiment is `defaults`.
`train=FILE` names the training data that the repair experiment needs, and `train_limit=N` how much of it to use.
`--write docs/results` also saves each table there as a CSV file, and replaces the one of the same name.
"""

import argparse
import importlib
from contextlib import nullcontext
from pathlib import Path

from experiments.common import Subject, writing

# Each is a module of `experiments`, imported when it is run: some need packages that the others do without.
EXPERIMENTS = (
    *("selection", "label_errors", "fuzzing", "attack", "repair", "checkpoints", "compare", "detection"),
    *("quantizers", "requantizing", "drift", "transformers", "embeddings", "passes"),
    *("fuzzers", "transfer", "aligned", "criteria", "defaults", "edits", "latency", "slicing", "alarms"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--subject", nargs="+", action="append", required=True, metavar="NAME MODEL DATA")
    parser.add_argument("--seeds", type=int, default=3, help="how many random seeds to repeat it with")
    parser.add_argument("--plot", type=Path, help="for fuzzing: where to write the plot")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="also write each table there, as a CSV file")
    args = parser.parse_args()
    if any(len(words) < 3 for words in args.subject):
        parser.error("--subject takes NAME MODEL DATA [KEY=VALUE ...]")
    experiment = importlib.import_module(f"experiments.{args.experiment}")
    subjects = [Subject.parse(words) for words in args.subject]
    if args.experiment != "defaults":
        subjects = [subject.scaled() for subject in subjects]
    with writing(args.write, args.experiment) if args.write else nullcontext():
        experiment.run(subjects, args)


if __name__ == "__main__":
    main()
