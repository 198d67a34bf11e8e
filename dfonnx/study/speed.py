"""A candidate's latency and size beside its baseline's, on this machine."""

from __future__ import annotations

import json
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dfonnx.notes import Note, finding
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.runners.sessions import open_session
from dfonnx.runtime.subject import Subject
from dfonnx.study.study import Study

FEWEST_ROUNDS, MOST_ROUNDS, WARM_UP = 5, 200, 2
SECONDS, CAREFUL_SECONDS = 0.3, 3.0  # the second for a gate with a limit on the latency
# A model is called slower where the whole interval is over this ratio, and it takes so many milliseconds more.
SLOWER, NOTICEABLE = 1.2, 0.2
DRAWS, NAMED = 200, 3


@dataclass(frozen=True)
class Speed:
    """Of one image on one thread. Each pair has the baseline's figure, and then the candidate's."""

    milliseconds: list[float]
    latency_ratio: float
    interval: list[float]
    rounds: int
    bytes: list[int]
    size_ratio: float

    @property
    def is_slower(self) -> bool:
        return self.interval[0] > SLOWER and self.milliseconds[1] - self.milliseconds[0] > NOTICEABLE


def measure_speed(study: Study[ModelSettings], seconds: float = SECONDS) -> Speed | None:
    """None unless both are files. They take turns, so that whatever else the machine does slows both alike."""
    subjects = study.subjects[::-1]
    if len(subjects) < 2 or not all(each.graph for each in subjects):
        return None
    runs = [(each.untouched.runner, each.feed.sample_inputs()) for each in subjects]
    times: list[list[float]] = []
    while len(times) < WARM_UP + FEWEST_ROUNDS or (len(times) < MOST_ROUNDS and np.sum(times[WARM_UP:]) < seconds):
        taken = [0.0, 0.0]
        for side in (0, 1) if len(times) % 2 else (1, 0):
            start = time.perf_counter()
            runs[side][0].run(runs[side][1])
            taken[side] = time.perf_counter() - start
        times.append(taken)
    kept = np.array(times[WARM_UP:])
    medians = np.median(kept, axis=0)
    drawn = np.median(kept[np.random.default_rng(0).integers(0, len(kept), (DRAWS, len(kept)))], axis=1)
    interval = np.quantile(drawn[:, 1] / drawn[:, 0], (0.025, 0.975)).tolist()
    sizes = [each.require_graph("its size").model.size for each in subjects]
    return Speed(
        (1000 * medians).tolist(), float(medians[1] / medians[0]), interval, len(kept), sizes, sizes[1] / sizes[0]
    )


def ratios(speed: Speed | None) -> dict[str, float | None]:
    return {"latency_ratio": speed.latency_ratio, "size_ratio": speed.size_ratio} if speed else {}


def slowness(study: Study[ModelSettings], speed: Speed | None) -> list[Note]:
    """It fails no gate, because it depends on the machine."""
    graph = study.subject.graph
    if not (speed and speed.is_slower and graph and graph.quantized):
        return []
    shares = list(_time_by_operator(study.subject).items())[:NAMED]
    spent = ", ".join(f"{share:.0%} in {operator}" for operator, share in shares)
    words = (
        f"the quantized model is the slower one here: it takes {speed.latency_ratio:.1f} times the baseline's time, "
        f"and spends {spent}"
    )
    remedy = "Measure it on the machine that will serve it. Static QDQ with uint8 activations is fastest on most CPUs."
    return [replace(finding("slower", shares[0][0], words, remedy), model="candidate")]


def _time_by_operator(subject: Subject) -> dict[str, float]:
    """The shares, after ONNX Runtime's own fusions."""
    graph, inputs, spent = subject.require_graph("profiling"), subject.feed.sample_inputs(), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        provider = graph.placement.provider_choice()
        session = open_session(graph.base.SerializeToString(), graph.model.folder, provider, profile_to=f"{folder}/run")
        for _ in range(WARM_UP + 1):
            session.run(None, inputs)
        for event in json.loads(Path(session.end_profiling()).read_bytes()):
            if event.get("cat") == "Node":
                spent[event["args"]["op_name"]] += event["dur"]
    return {operator: each / max(spent.total(), 1) for operator, each in spent.most_common()}
