"""Which preprocessing does a model need? Find it by the labels, and write it down."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dfonnx.commands.advice import Advice
from dfonnx.commands.init.options import InitSettings
from dfonnx.commands.init.result import InitResult, Preprocessing, Trial
from dfonnx.errors import DataError, SettingsError
from dfonnx.feeding.feed import Feed
from dfonnx.feeding.recipe import FILTER, FIT, ORDER, SIZE
from dfonnx.files import write_file
from dfonnx.measures.table import title_of
from dfonnx.mutations import keyed
from dfonnx.options.spelling import as_toml
from dfonnx.options.techniques import DECODERS
from dfonnx.runs.result import NextStep
from dfonnx.runtime.batches import Batch
from dfonnx.study.concluding import conclude
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study, require_known
from dfonnx.study.study import Study, Tallied, tally
from dfonnx.tasks import inference

_KEPT = ("task", "output", "threshold", "tolerance", "nms_iou", "bit_depth", "channels")
IMAGES, SCENES = 2000, 300  # on which the chosen recipe is measured


def init(model: AnyModel, data: Any, settings: InitSettings) -> InitResult:
    with open_study("init", model, data, settings, may_stay_open=True, rereads_labels=True) as study:
        alternatives = inference.alternatives(study.task, study.subject.clues) if study.data.labels is not None else []
        results = [] if alternatives else [_result(study)]
    refusals = []
    for options in alternatives:  # such as each of two decoders that fit
        try:
            with open_study("init", model, data, replace(settings, **options), rereads_labels=True) as study:
                results.append(_result(study))
        except (DataError, SettingsError) as refusal:
            refusals.append(refusal)
    if not results:
        raise refusals[0]
    result, study = max(results, key=lambda pair: pair[0].trials[0].accuracy if pair[0].trials else 0)
    if settings.to:
        write_file(Path(settings.to), result.toml.encode())
        advice = Advice(replace(study, settings=replace(settings, config=settings.to)))
        command = "scan" if study.subject.layers else "fuzz"
        result.next_steps = [advice.on_data("Check that against your training code. Then", command)]
    else:
        result.next_steps = [NextStep("Save these settings as dfonnx.toml, and give that file as config.")]
    return result


def _result(study: Study[InitSettings]) -> tuple[InitResult, Study[InitSettings]]:
    require_known(study)
    settings, feed, trials = study.settings, study.subject.feed, []
    name = study.task.leading
    offset = study.recorder.resolved.get("label_offset", settings.label_offset)
    if study.labels:
        known = keyed.sample(
            settings.seed, "init", study.labels.known.nonzero()[0], SCENES if study.task.draws else IMAGES
        )
        score = study.run(_tally, study.sources(), known, step="Measuring").tally.values.get(name, 0.0)
        winner = study.recorder.tried[0].name if study.recorder.tried else "as given"
        trials = [Trial(winner, _as_result(feed), offset, score)]
        trials += [Trial(each.name, _as_result(each.feed), offset, each.score) for each in study.recorder.tried[1:]]
    result = conclude(
        study,
        InitResult,
        preprocessing=_as_result(feed),
        label_offset=offset,
        accuracy=trials[0].accuracy if trials and name == "accuracy" else None,
        trials=trials,
        measure=title_of(name),
        toml=_toml(study, trials[0] if trials else None, offset),
        written=str(settings.to) if settings.to else None,
    )
    return result, study


def _tally(batch: Batch) -> Tallied:
    return Tallied(tally=tally(batch, batch.model.predict()))


def _as_result(feed: Feed) -> Preprocessing:
    numbers, frame = feed.normalisation, feed.frame
    return Preprocessing(
        numbers.scale, list(numbers.mean), list(numbers.std), numbers.bgr, frame.fit, frame.resize, frame.pad_value
    )


def _toml(study: Study[InitSettings], best: Trial | None, offset: int) -> str:
    """Only what is known. A default that nothing has confirmed would come back as if the user had given it."""
    feed, name = study.subject.feed, study.task.leading
    found = f" The recipe '{best.recipe}' scores {best.accuracy:.1%} {title_of(name)}." if best else ""
    numbers = {} if feed.preprocess else {key: feed.options[key] for key in ("scale", "mean", "std")}
    others = {key: getattr(study.settings, key) for key in _KEPT}
    others |= {"decoder": decoder} if (decoder := study.task.settings().get("decoder")) in DECODERS else {}
    sections = {
        "The model's input is (pixel * scale - mean) / std, with lists in the model's channel order.": (
            numbers | ({"bgr": feed.normalisation.bgr} if best or feed.recipe.source_of(ORDER) else {})
        ),
        "How an image meets the input. `resize` is the shorter side before a crop.": (
            feed.recipe.only(FIT, FILTER, *[SIZE] * (feed.image.height is None)).values
        ),
        "Added to each label, to give the index of its output.": {"label_offset": offset} if best else {},
        "The classes in the order of the model's outputs.": {"classes": study.recorder.resolved.get("classes")},
        "How the outputs are read.": others,
    }
    lines = [
        f"# Written by dfonnx init.{found}",
        "# Where you know how the model was trained, trust that. Flags win over this file.",
    ]
    for title, options in sections.items():
        given = as_toml({key: value for key, value in options.items() if value is not None})
        lines += ["", f"# {title}", *given] * bool(given)
    floor = round(0.95 * best.accuracy, 2) if best else 0.9
    lines += ["", "# What a gate requires.", "# [gate]", f"# min_{name} = {floor}", "# max_flip_rate = 0.05"]
    return "\n".join(lines) + "\n"
