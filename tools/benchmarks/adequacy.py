"""The time of `adequacy`, against that of running each of its mutants whole in plain ONNX Runtime.

Its words are MODEL DATA.npz, then any of images=N, mutants=N, threads=N and the preprocessing options of dfonnx.
The plain way gets its best batch size, finished float inputs, finished models and only the images that the model gets
right. It spends its threads on different mutants. dfonnx is timed from opening the file to the finished result.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime

import dfonnx
from benchmarks.common import medians, timed
from dfonnx.commands.adequacy.killing import find_tests, measure_kills
from dfonnx.commands.adequacy.mutants import Mutator
from dfonnx.commands.adequacy.options import AdequacySettings
from dfonnx.options.techniques import MODEL_OPERATORS
from dfonnx.runtime.devices import usable_cores
from dfonnx.study.opening import open_study
from experiments.common import Subject, part, table

BATCHES = (1, 4, 16, 64)


def run(words: list[str], rounds: int) -> None:
    subject = Subject.parse(["", *words])
    options = {"mutants": 200, "threads": usable_cores(), "device": "cpu"} | subject.options
    data = part(subject.data, slice(int(options.pop("images", 1000))))
    settings = AdequacySettings(**options)
    with open_study("adequacy", subject.model, data, settings) as study:
        mutator, tests = Mutator(study.subject), find_tests(study, study.data, study.labels)
        mutants = mutator.draw(list(MODEL_OPERATORS), settings.mutants, settings.seed)
        kills = measure_kills(study, mutator, mutants, [tests])[0].toarray()  # which also warms everything up
        models = [mutator.graph([each])[0].SerializeToString() for each in mutants]
        inputs = study.subject.feed.image_input(data[0][tests.index])
    trials = medians({size: timed(partial(_answers, inputs[:128], size, models[0])) for size in BATCHES}, 3)
    batch, rows = min(trials, key=trials.get), []

    def plain() -> np.ndarray:
        with ThreadPoolExecutor(settings.threads) as pool:
            return np.stack(list(pool.map(partial(_answers, inputs, batch), models)), axis=1) != tests.expected[:, None]

    for number in range(1, rounds + 1):
        own, result = _clocked(partial(dfonnx.adequacy, subject.model, data, **options))
        whole, wanted = _clocked(plain)
        rows.append([*own, *whole, *(own / whole)])
        print(f"Round {number}: {own[0]:.1f} s against {whole[0]:.1f} s", flush=True)
    times = np.median(rows, axis=0).reshape(3, 2).T
    table(
        f"{len(data[0]):,} images, of which {len(inputs):,} are right, and {len(mutants)} mutants, on "
        f"{settings.threads} threads. The score is {result.score:.3f}. The two ways differ on "
        f"{(kills != wanted).sum()} of {kills.size:,} verdicts.",
        ["Seconds", "adequacy", f"Each mutant whole, in batches of {batch}", "Ratio"],
        [[name, *(f"{each:.2f}" for each in row)] for name, row in zip(("wall", "CPU"), times, strict=True)],
    )


def _answers(inputs: np.ndarray, batch: int, model: bytes) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    name, parts = session.get_inputs()[0].name, np.split(inputs, range(batch, len(inputs), batch))
    return np.concatenate([session.run(None, {name: each})[0] for each in parts]).argmax(axis=1)


def _clocked(work: Callable[[], object]) -> tuple[np.ndarray, object]:
    """The seconds on the wall and on the CPU, and the result."""
    start = np.array([time.perf_counter(), time.process_time()])
    result = work()
    return np.array([time.perf_counter(), time.process_time()]) - start, result
