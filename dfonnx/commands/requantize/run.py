"""Can a quantized model get its accuracy back?"""

import math
import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from dfonnx.commands.advice import Advice
from dfonnx.commands.compare.interventions import Laboratory
from dfonnx.commands.compare.noise import decibels, sample_size
from dfonnx.commands.compare.origin import Divergence
from dfonnx.commands.requantize import advice
from dfonnx.commands.requantize.halves import widen
from dfonnx.commands.requantize.mends import Mender
from dfonnx.commands.requantize.options import RequantizeSettings
from dfonnx.commands.requantize.result import Change, Quality, RequantizeResult
from dfonnx.errors import DataError, ModelError
from dfonnx.graph.integer_share import integer_multiplications
from dfonnx.graph.model import ModelSource, load_model
from dfonnx.graph.quantization.anatomy import Weight
from dfonnx.graph.quantization.plan import Plan, apply
from dfonnx.graph.saving import save_model
from dfonnx.measures.sufficiency import ALLOWED_LOSS, FEWEST, require_evidence
from dfonnx.measures.tally import agreement_of, metric_of
from dfonnx.mutations import keyed
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.result import NextStep
from dfonnx.runtime.runners.sessions import open_session
from dfonnx.runtime.subject import Subject
from dfonnx.study import outcomes
from dfonnx.study.concluding import conclude
from dfonnx.study.health.overflow import overflowing_tensors
from dfonnx.study.health.saturation import risky_nodes
from dfonnx.study.models import described_like
from dfonnx.study.opening import open_study
from dfonnx.study.protecting import model_to_write
from dfonnx.study.study import Study

FEWEST_USED, MOST_USED, MOST_HELD_OUT = 10, 256, 2000
CLEAR_GAIN = 3.0  # dB
UNRELATED = 0.01  # a loss that undoing all quantization should get under
RISK_SAMPLE, TIMED_RUNS = 8, 9


@dataclass(frozen=True)
class _Mended:
    proto: onnx.ModelProto | None = None
    changes: list[Change] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    portable: bool = False  # it removes a fault that this processor may hide
    obstacle: str = ""  # why the file cannot be edited


def requantize(
    baseline: ModelSource, candidate: ModelSource, data: Any, settings: RequantizeSettings
) -> RequantizeResult:
    target = model_to_write(settings.to)
    with open_study("requantize", candidate, data, settings, baseline=baseline) as study:
        source, old = study.subject.require_graph("requantize").model, study.baseline
        assert old
        old.require_graph("its float weights")
        used, held_out = _split(study)
        seen = outcomes.measure(study, old, [], held_out)
        before = _quality(study, study.subject, seen)
        mended = _mend(study, old, used, before.agreement < settings.min_agreement)
        after, helped = before, False
        if (proto := mended.proto) is not None:
            with tempfile.TemporaryDirectory() as folder:
                copy = onnx.ModelProto()
                copy.CopyFrom(proto)
                save_model(copy, source, Path(folder, target.name), "requantize")
                written = described_like(study.subject, load_model(Path(folder, target.name)))
                now = outcomes.measure(replace(study, subject=written), old, [], held_out)
                after = _quality(study, written, now)
                if not now.candidate.finite.all() or overflowing_tensors(study, written):
                    mended = replace(mended, obstacle="Keeping the nodes that overflow in float32 does not mend it.")
            helped = not mended.obstacle and _is_better(before, after, mended.portable)
            if helped:
                _require_evidence(study, seen, now, after.sqnr_db - before.sqnr_db)
                save_model(proto, source, target, "requantize")
        if helped and after.agreement < settings.min_agreement:
            study.warn(
                f"The mended model agrees on {after.agreement:.1%}, under --min-agreement {settings.min_agreement:g}."
                " Nothing else helped within nine tenths of its integer multiplications."
            )
        return conclude(
            study,
            RequantizeResult,
            _next_steps,
            baseline=old.file,
            helped=helped,
            before=before,
            after=after,
            held_out=len(seen.index),
            written=str(target) if helped else None,
            changes=mended.changes,
            nodes_to_exclude=mended.excluded,
            quantizer_settings=mended.settings,
            integer_share=after.integer_multiplications / before.integer_multiplications
            if before.integer_multiplications
            else 1.0,
            obstacle=mended.obstacle,
            origin=None if helped else Divergence(study, old, seen, sample_size(study.subject)).origin([]),
        )


def _is_better(before: Quality, after: Quality, portable: bool) -> bool:
    """On a few hundred images, a point of agreement either way is chance, so the outputs' noise must bear it out."""
    gain = after.sqnr_db - before.sqnr_db
    if portable or gain > CLEAR_GAIN:
        return after.agreement >= before.agreement - ALLOWED_LOSS and gain > -1.5
    return after.agreement >= before.agreement and gain > 0.5


def _require_evidence(
    study: Study[RequantizeSettings], old: outcomes.Outcomes, new: outcomes.Outcomes, gain: float
) -> None:
    """Where the outputs' error has halved, that shows more than a count of changed answers can."""
    assert old.comparison and new.comparison
    drop = agreement_of(study.task).drop(old.comparison.agreement[0], new.comparison.agreement[0], old.digests)
    if drop:
        limit = 0 if gain > CLEAR_GAIN or not old.candidate.finite.all() else ALLOWED_LOSS
        require_evidence(drop, limit, study.settings.holdout, "Add more images.")


def _split(study: Study[RequantizeSettings]) -> tuple[np.ndarray, np.ndarray]:
    """Inputs to mend by, and to report on."""
    share = study.settings.holdout
    if len(study.data) < (fewest := math.ceil(max(FEWEST / share, FEWEST_USED / (1 - share)) - 1e-9)):
        raise DataError(
            f"requantize needs at least {fewest} images, to judge the mended model on {FEWEST} that it holds out, and "
            f"{study.data.name} has {len(study.data)}. Add more."
        )
    order = keyed.shuffled(study.settings.seed, "holdout", np.arange(len(study.data)))
    count = max(1, round(len(order) * study.settings.holdout))
    return order[count:][:MOST_USED], np.sort(order[: min(count, MOST_HELD_OUT)])


def _mend(study: Study[RequantizeSettings], baseline: Subject, used: np.ndarray, is_short: bool) -> _Mended:
    graph = study.subject.require_graph("requantize")
    if not graph.quantized:
        proto, actions = widen(study, baseline)
        if not actions:
            return _Mended(obstacle=f"{study.subject.name} is not quantized, and nothing in it overflows float16.")
        changes = [Change(*each) for each in actions.items()]
        return _Mended(proto, changes, list(actions), {"node_block_list": list(actions)}, portable=True)
    try:
        lab = Laboratory(study, baseline, used)
    except ModelError as cause:
        return _Mended(obstacle=str(cause))
    if lab.loss(lab.in_float) > max(UNRELATED, lab.loss(Plan()) / 2):
        return _Mended(obstacle=f"Even in float, {study.subject.name} differs from {baseline.name}. Give its source.")
    risky = partial(_risky, lab)
    plan = Mender(lab, study.settings.min_agreement, risky).mend(is_short)
    if plan == Plan():
        return _Mended()
    known = {node.name for node in baseline.require_graph("its nodes").model.proto.graph.node}
    excluded = advice.nodes_to_exclude(lab.anatomy, plan, known)
    changes, settings = advice.changes(lab.anatomy, plan), advice.quantizer_settings(plan, excluded)
    return _Mended(apply(lab.anatomy, plan), changes, excluded, settings, bool(risky(Plan())) and not risky(plan))


def _risky(lab: Laboratory, plan: Plan) -> list[Weight]:
    names = risky_nodes(lab.study.subject, apply(lab.anatomy, plan), lab.images.pixels[:RISK_SAMPLE])
    return [weight for weight in lab.anatomy.products if weight.name in names]


def _quality(study: Study[RequantizeSettings], subject: Subject, seen: outcomes.Outcomes) -> Quality:
    assert seen.comparison
    model, task = subject.require_graph("requantize").model, study.task
    known = study.labels.counted[seen.index] if study.labels else None
    values = {name: metric_of(task, name).compute(views[0][known]) for name, views in seen.candidate.measured.items()}
    inputs = subject.feed.sample_inputs()
    return Quality(
        agreement=agreement_of(task).compute(seen.comparison.agreement[0]) or 0.0,
        accuracy=values.get("accuracy"),
        metrics={name: value for name, value in values.items() if value is not None},
        sqnr_db=float(decibels(*seen.comparison.gaps).min()),
        bytes=model.size,
        milliseconds=_milliseconds(model.proto, model.folder, inputs),
        integer_multiplications=integer_multiplications(model.proto, model.folder, inputs)[0],
    )


def _milliseconds(proto: onnx.ModelProto, folder: str | None, inputs: dict[str, np.ndarray]) -> float:
    """The fastest of a few runs on one CPU thread."""
    session, times = open_session(proto.SerializeToString(), folder), []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def _next_steps(study: Study[ModelSettings], result: RequantizeResult) -> list[NextStep]:
    advice = Advice(study)
    if result.written:
        return [advice.on_pair("To check the new model on all the images", "compare", candidate=result.written)]
    return [advice.on_pair("To see how the two differ", "compare")]
