"""Finding out, once, how a model is fed and what it gives: from what it declares, and from made-up images."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx

from dfonnx.errors import ModelError, PlatformError, SettingsError
from dfonnx.graph import signature
from dfonnx.graph.conversion import conversion_advice
from dfonnx.graph.editor import with_outputs
from dfonnx.graph.flat_input import unflatten
from dfonnx.graph.layers import find_layers, pick_layers
from dfonnx.graph.model import Model
from dfonnx.graph.passes import rebatch
from dfonnx.graph.passes.flatten import flatten
from dfonnx.graph.quantizers import quantized_operators
from dfonnx.protocols import ModelFunction
from dfonnx.results.base import ModelFile
from dfonnx.runtime.feeding import Feed, make_feed, sample_images
from dfonnx.runtime.metadata import declared_size, feed_with_metadata
from dfonnx.runtime.runners.function import INPUT, FunctionRunner, function_name, require_inference_mode
from dfonnx.runtime.runners.onnx_runner import OnnxRunner
from dfonnx.runtime.runners.providers import Placement, find_fallback
from dfonnx.runtime.runners.runner import Runner
from dfonnx.runtime.runners.sessions import running
from dfonnx.runtime.subject import Graph, Subject, probe
from dfonnx.settings.shared import ModelSettings
from dfonnx.tasks.clues import UNKNOWN_OPERATOR, Clues, Output
from dfonnx.tasks.inference import infer_task

DEFAULT_SIDE = 224
FUNCTION_PROBES = 4  # with no graph to read, only the values tell logits from probabilities


@dataclass(frozen=True)
class Hints:
    """What the data settles, where the model leaves it open."""

    shape: Sequence[int] = ()  # the height, width and channels that all its images share
    yes_no_labels: bool = False


def describe(model: Model | ModelFunction, settings: ModelSettings, hints: Hints = Hints()) -> Subject:
    return (
        _describe_graph(model, settings, hints)
        if isinstance(model, Model)
        else _describe_function(model, settings, hints)
    )


def _describe_graph(model: Model, settings: ModelSettings, hints: Hints) -> Subject:
    placement, advice = Placement.of(settings), conversion_advice(model.proto)
    placement = placement.for_quantized() if quantized_operators(model.proto) else placement
    image, notes = _find_image(model, settings, hints)
    tensors = signature.score_tensors(model.proto)
    declared = [value.name for value in model.proto.graph.output]
    base = model.proto if list(tensors.values()) == declared else with_outputs(model.proto, tensors.values())
    runner = OnnxRunner(model.name, base.SerializeToString(), model.folder, placement.on_cpu(), advice)
    feed, feed_notes = _find_feed(model, image, settings, hints, runner)
    operators = {name: signature.last_operator(base, tensor) for name, tensor in tensors.items()}
    clues = _gather_clues(runner, feed, settings, 2, tensors, operators, rebatch.ragged_outputs(base))
    metadata = {entry.key: entry.value for entry in model.proto.metadata_props}
    if model.config and model.config.class_names:  # where a detector's decoder looks for them
        metadata.setdefault("names", repr(model.config.class_names))
    if model.config and model.config.problem and model.preprocessor:  # alone, a file of that name may be anyone's
        notes.append(f"{model.config.problem} So it gives no class names.")
    config = model.config.values if model.config else {}
    clues = replace(clues, metadata=metadata, yes_no_labels=hints.yes_no_labels, config=config)
    task, task_notes = infer_task(clues)
    step, rebatched = _find_step(runner, base, feed, clues, task.outputs)
    inputs = feed.sample_inputs()
    fallback = find_fallback(model.name, runner.model, model.folder, placement, inputs) if placement.provider else None
    if fallback and fallback.complete:
        raise PlatformError(
            f"{fallback.words}, so a result would say nothing about it. Check its options, or drop --provider."
        )
    del runner  # its session would double the memory that the probes below take
    run_probe, raw = partial(probe, model, feed), settings.tap == "conv"
    with running(model.name, advice):
        flat = flatten(base, run_probe)
        extra = settings.tap_tensor or ()
        layers, layer_notes = find_layers(flat, image.name, image.batch or 1, run_probe, raw=raw, extra=extra)
    return Subject(
        model.name,
        ModelFile(str(model.path) if model.path else None, model.sha256),
        settings,
        feed,
        clues,
        task,
        step,
        [*notes, *feed_notes, *task_notes, *layer_notes, *([f"{fallback.words}."] if fallback else [])],
        graph=Graph(model, base, flat, rebatched, placement, fallback),
        all_layers=layers,
        layers=pick_layers(layers, settings.layers, keep_named=True),
    )


def _describe_function(function: ModelFunction, settings: ModelSettings, hints: Hints) -> Subject:
    name = function_name(function)
    require_inference_mode(function)
    size = settings.size or hints.shape[:2]
    if not size:
        raise SettingsError(f"{name} is a function, so its input size is unknown. Give it as size=(height, width).")
    channels = settings.channels or (1 if tuple(hints.shape[2:]) == (1,) else 3)
    image = signature.ImageInput(INPUT, "float32", "NCHW", None, channels, size[0], size[1])
    feed = make_feed(None, image, (size[0], size[1], channels), settings)
    runner = FunctionRunner(function, any_thread=(settings.threads or 1) > 1)
    clues = replace(_gather_clues(runner, feed, settings, FUNCTION_PROBES), yes_no_labels=hints.yes_no_labels)
    task, notes = infer_task(clues)
    lone = runner.run(feed.inputs(sample_images(feed, 1)))
    for output in task.outputs:
        if not output.ragged and len(shape := lone[output.tensor].shape) > 1 and shape[0] != 1:
            raise ModelError(
                f"For one image, {name} returned {list(shape)}. Return a row for each image. If your engine has a "
                "fixed batch, fill the batch in the function, and cut the result to the images given."
            )
    count = min(settings.batch_size or 3, 3)
    batches = (
        count > 1
        and not any(each.ragged for each in task.outputs)
        and _agrees(runner, feed, clues, task.outputs, count)
    )
    note = (
        f"{name} is a function, so it is tested without feature maps: no layer is named, and neighbours play no part."
    )
    file = ModelFile(None, hashlib.sha256(name.encode()).hexdigest())
    return Subject(name, file, settings, feed, clues, task, None if batches else 1, [note, *notes], function=runner)


def _find_image(model: Model, settings: ModelSettings, hints: Hints) -> tuple[signature.ImageInput, list[str]]:
    image = signature.find_image(model, settings.input or ())
    if image.length:
        return unflatten(model, image, settings.size, hints.shape)
    if "1" in image.layout:
        return image, [f"The input '{image.name}' has five axes, so each image is fed as a lone frame or view."]
    return image, []


def _find_feed(
    model: Model, image: signature.ImageInput, settings: ModelSettings, hints: Hints, runner: OnnxRunner
) -> tuple[Feed, list[str]]:
    size, channels = settings.size, image.channels or settings.channels
    if size and (image.height or size[0], image.width or size[1]) != tuple(size):
        raise SettingsError(f"--size: {model.name} takes only {image.height}x{image.width}. Drop --size.")
    if settings.channels not in (None, channels):
        raise SettingsError(f"--channels: {model.name} takes only {channels}. Drop --channels.")
    natural = tuple(hints.shape[:2]) if hints.shape and not settings.preset else (DEFAULT_SIDE,) * 2
    sizes = [size] if size else [natural, tuple(-(-side // 32) * 32 for side in natural), (DEFAULT_SIDE,) * 2]
    if declared := declared_size(model, settings):
        sizes.insert(0, declared)
    depths = [channels] if channels else [1, 3] if tuple(hints.shape[2:]) == (1,) else [3, 1]
    shapes = [(image.height or height, image.width or width, depth) for height, width in sizes for depth in depths]
    is_open, failures = not (image.height and image.width), []
    remedy = "Try another --size, such as a multiple of 32." if is_open else "Check its inputs, or export it again."
    session = runner.open().session
    for shape in dict.fromkeys(shapes):
        feed, notes = feed_with_metadata(model, image, shape, settings)
        try:
            with running(f"{model.name} at {shape[0]}x{shape[1]}", runner.advice or remedy):
                session.run(None, feed.sample_inputs())
        except ModelError as failure:
            failures.append(failure)
            continue
        if is_open and not size:
            used = f"{shape[0]}x{shape[1]}" + (", from the metadata," if shape[:2] == declared else "")
            notes.insert(0, f"The input size is open, so {used} is used. Set it with --size HxW.")
        return feed, notes
    raise failures[0]


def _gather_clues(
    runner: Runner,
    feed: Feed,
    settings: ModelSettings,
    count: int,
    tensors: Mapping[str, str] | None = None,
    operators: Mapping[str, str] | None = None,
    ragged: Mapping[str, int] | None = None,
) -> Clues:
    """From `count` batches. A graph also says the tensor behind each output, its operator, and a ragged one's width."""
    native, ragged = feed.image.batch or 1, ragged or {}
    runs = [runner.run(feed.inputs(part)) for part in np.split(sample_images(feed, count * native), count)]
    outputs, samples = [], {}
    for name, tensor in (tensors or {name: name for name in runs[0]}).items():
        values = [run[tensor] for run in runs]
        first, operator = values[0], operators[name] if operators else UNKNOWN_OPERATOR
        # An output that is [1, batch] is no answer of one input.
        if first.dtype.kind not in "buif" or (native > 1 and first.shape[:1] != (native,)):
            continue
        is_ragged = name in ragged or len({value.shape for value in values}) > 1 or not first.size
        if is_ragged:
            widths = {value.shape[-1] if value.ndim > 1 else 1 for value in values}
            shape: tuple[int, ...] = (ragged.get(name) or (widths.pop() or 1 if len(widths) == 1 else 1),)
            samples[name] = [value.reshape(-1, *shape) for value in values]
        else:
            shape = first.shape[1:] if first.shape[:1] == (native,) else first.shape
            samples[name] = list(np.stack(values).reshape(count * native, *shape))
        outputs.append(Output(name, tensor, shape, first.dtype.kind == "f", operator, is_ragged))
    return Clues(outputs, samples, settings, feed.frame.shape[:2])


def _find_step(
    runner: OnnxRunner, base: onnx.ModelProto, feed: Feed, clues: Clues, outputs: Sequence[Output]
) -> tuple[int | None, bool]:
    """The only batch size that gives the right answers, if there is one, and whether the graph needs rebatching."""
    image = feed.image
    native = image.batch or 1
    is_ragged = any(output.ragged for output in clues.outputs)
    if "N" not in image.layout or is_ragged or rebatch.mixes_batch_mates(base, image.name):
        return native, False
    if not image.batch:
        with suppress(ModelError):  # whatever is baked in, the native batch still works
            if _agrees(runner, feed, clues, outputs, 3):
                return None, False
    with suppress(ModelError), running(runner.name):
        freed = replace(runner, model=rebatch.rebatch(base, image.name, native).SerializeToString())
        if _agrees(freed, feed, clues, outputs, 2 * native + 1):
            return None, True
    return native, False


def _agrees(runner: Runner, feed: Feed, clues: Clues, outputs: Sequence[Output], count: int) -> bool:
    """Whether a batch of `count` gives what its images gave in smaller ones."""
    known = len(clues.samples[outputs[0].name])
    order = np.arange(count) % known
    values = runner.run(feed.inputs(sample_images(feed, known)[order]))
    slack = 1e-2 if feed.image.dtype == "float16" else 1e-4
    for output in outputs:
        value, expected = values[output.tensor], clues.values(output)[order]
        floor = slack * float(np.abs(np.nan_to_num(expected)).max())
        if value.shape[:1] != (count,) or value.size != expected.size:
            return False
        if not np.allclose(value.reshape(expected.shape), expected, rtol=0, atol=floor, equal_nan=True):
            return False
    return True
