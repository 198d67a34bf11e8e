"""Which tests kill which mutants. Mutants run in groups that share the part of the graph before their edits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, sparse

from dfonnx.commands.adequacy.mutants import ModelMutant, Mutator
from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import DataError
from dfonnx.graph.edits.weights import weight_tensors
from dfonnx.graph.taps import Tap
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import EVERY, MAPS, Batch, label_rows
from dfonnx.runtime.executor import Source
from dfonnx.runtime.variants import Variant
from dfonnx.study.study import Study, Tallied, tally
from dfonnx.tasks.abilities import Fuzzable, able

GROUP = 32  # mutants in one graph. Their shared part then adds about 2% of a forward pass to each
GROUP_BYTES = 512 << 20  # of the weights and outputs of one graph's mutants, unless --max-memory is set

MOST_SECONDS = 10  # for one class. It takes milliseconds as a rule


@dataclass(frozen=True)
class Tests:
    """The images that the model gets right, or that have no label. Only those can show damage."""

    data: Dataset
    index: np.ndarray
    labels: Labels | None
    expected: np.ndarray | None  # their answers, unless those are bulky


@dataclass(frozen=True)
class _Examined(Tallied):
    index: np.ndarray
    is_test: np.ndarray
    expected: np.ndarray | None


def find_tests(
    study: Study[Settings], data: Dataset, labels: Labels | None, indices: np.ndarray | None = None
) -> Tests:
    own = label_rows(labels, EVERY if indices is None else indices)
    found = study.executor.run(_examine, study.sources((), data), indices, labels=own, step="Running the model")
    if data is study.data:
        study.recorder.count(found.tally)
    if found.tally.non_finite == found.tally.inputs:
        raise DataError(f"The model gives NaN or infinity on all of {data.name}. Check the preprocessing.")
    if not found.is_test.any():
        raise DataError(
            f"The model gets no image of {data.name} right, so none can show damage. Check the preprocessing and "
            "the labels."
        )
    index, expected = found.index[found.is_test], None if found.expected is None else found.expected[found.is_test]
    return Tests(data, index, label_rows(labels, index), expected)


def measure_kills(
    study: Study[Settings], mutator: Mutator, mutants: Sequence[ModelMutant], suites: Sequence[Tests]
) -> list[sparse.csr_array]:
    """For each suite, [test, mutant]: whether the mutant gets that test wrong."""
    columns: list[list[sparse.csr_array]] = [[] for _ in suites]
    done, types = 0, {each.name: study.subject.clues.samples[each.name][0].dtype for each in study.task.outputs}
    for group in _groups(study, mutants):
        variant = _variant(mutator, group, types)
        step = f"Running mutants {done + 1} to {done + len(group)} of {len(mutants)}"
        done += len(group)
        for tests, parts in zip(suites, columns, strict=True):
            kills = study.executor.run(
                partial(_kill, types),
                study.sources((), tests.data) | {MAPS: Source(variant, tests.data)},
                tests.index,
                labels=tests.labels,
                given={} if tests.expected is None else {"expected": tests.expected},
                step=step,
                passes=len(group),
                keeps_maps=True,
            )
            if len(kills) < len(tests.index):
                raise DataError(f"Images of {tests.data.name} became unreadable during the run. Run it again.")
            study.executor.passes += (len(group) - 1) * len(kills)
            parts.append(sparse.csr_array(kills))
    return [sparse.hstack(parts, format="csr") for parts in columns]


def _groups(study: Study[Settings], mutants: Sequence[ModelMutant]) -> Iterator[Sequence[ModelMutant]]:
    graph = study.subject.require_graph("adequacy")
    # ONNX Runtime may keep a packed copy of the weights for each branch.
    each = sum(4 * math.prod(tensor.dims) for tensor in weight_tensors(graph.flat).values())
    each += 4 * sum(output.size for output in study.task.outputs) * study.subject.untouched.program.batch
    most = min(GROUP, max(1, int(study.settings.max_memory or GROUP_BYTES) // each))
    if graph.quantized or graph.placement.provider:
        most = 1  # a tensor with a second reader can undo a fusion, and there that changes answers
    size = math.ceil(len(mutants) / math.ceil(len(mutants) / most))
    return (mutants[start : start + size] for start in range(0, len(mutants), size))


def _variant(mutator: Mutator, mutants: Sequence[ModelMutant], types: Mapping[str, np.dtype]) -> Variant:
    """The pipeline reads each output of each mutant as a layer with one map."""
    subject = mutator.subject
    proto, names = mutator.graph(mutants)
    taps = [
        Tap(name, (0, 1, 2), shape=(1, output.size), dtype=types[output.name].name, view=(-1, 1, output.size))
        for own in names
        for name, output in zip(own, subject.task.outputs, strict=True)
    ]
    variant = subject.maps_only(taps, proto)
    return variant.with_program(weight=variant.program.weight + 4 * sum(tap.shape[1] for tap in taps))


def _examine(batch: Batch) -> _Examined:
    task, clean = batch.model.task, batch.model.predict()
    expected = None if task.bulky else task.expected(clean, batch.labels)
    return _Examined(
        batch.indices, able(task, Fuzzable, "adequacy").seeds(clean, batch.labels), expected, tally=tally(batch, clean)
    )


def _kill(types: Mapping[str, np.dtype], batch: Batch) -> np.ndarray:
    task, expected = batch.model.task, batch.given.get("expected")
    if expected is None:
        expected = task.expected(batch.model.predict(), batch.labels)
    values, kills = batch.watched.observe(keep_maps=True).maps, []
    for start in range(0, len(values), len(task.outputs)):
        outputs = {
            output.name: own[0].reshape(-1, *output.shape).astype(types[output.name], copy=False)
            for output, own in zip(task.outputs, values[start:], strict=False)
        }
        kills.append(~task.correct(task.decode(outputs, batch.model.images.transform), expected))
    return np.stack(kills, axis=1)


def fewest_tests(kills: sparse.csr_array) -> tuple[np.ndarray, bool]:
    """Rows of [test, mutant], and whether it is proved that no fewer will do."""
    rows, killed = np.flatnonzero(kills.sum(axis=1)), np.flatnonzero(kills.sum(axis=0))
    if len(rows) <= 1:
        return rows, True
    each_killed = optimize.LinearConstraint(kills[rows][:, killed].T.astype(float), lb=1)
    ones = np.ones(len(rows))
    found = optimize.milp(
        ones, constraints=each_killed, integrality=ones, bounds=(0, 1), options={"time_limit": MOST_SECONDS}
    )
    return (rows, False) if found.x is None else (rows[found.x > 0.5], bool(found.success))
