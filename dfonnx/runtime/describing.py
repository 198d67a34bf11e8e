"""Finding out, once, how a model is fed and what it gives: from what it declares, and from made-up images."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import onnx

from dfonnx.data.images.fitting import Frame
from dfonnx.data.labels.matching import LabelKind
from dfonnx.errors import ModelError, PlatformError, SettingsError
from dfonnx.feeding.declared import declared_by, declared_size
from dfonnx.feeding.feed import Feed, can_take, make_feed, sample_images
from dfonnx.feeding.recipe import GIVEN, MODEL, NUMBERS, SIZE, Recipe
from dfonnx.graph import signature
from dfonnx.graph.conversion import conversion_advice
from dfonnx.graph.editor import with_outputs
from dfonnx.graph.flat_input import unflatten
from dfonnx.graph.layers import find_layers, pick_layers
from dfonnx.graph.model import Model, operator_names
from dfonnx.graph.passes import rebatch
from dfonnx.graph.passes.flatten import flatten
from dfonnx.graph.passes.half import computes_in_half
from dfonnx.graph.quantizers import quantized_operators
from dfonnx.options.shared import ModelSettings
from dfonnx.protocols import ModelFunction
from dfonnx.runs.result import ModelFile
from dfonnx.runtime.dumps.describing import describe_dump
from dfonnx.runtime.dumps.manifest import Dump
from dfonnx.runtime.runners.function import INPUT, FunctionRunner, function_name, require_inference_mode
from dfonnx.runtime.runners.onnx_runner import OnnxRunner
from dfonnx.runtime.runners.providers import Placement, find_fallback
from dfonnx.runtime.runners.runner import Runner
from dfonnx.runtime.runners.sessions import Session, running
from dfonnx.runtime.subject import Graph, Subject, probe
from dfonnx.tasks.clues import HUGE, UNKNOWN_OPERATOR, Clues, Output
from dfonnx.tasks.inference import infer_task

DEFAULT_SIDE = 224
KEPT_BYTES = 32 << 20
_SHAPED_BY_VALUES = {"NonZero", "Compress", "NonMaxSuppression", "Unique", "If", "Loop"}
FUNCTION_PROBES = 4  # with no graph to read, only the values tell logits from probabilities


@dataclass(frozen=True)
class Hints:
    """What comes from elsewhere, and counts where neither the options nor the model say it."""

    shape: Sequence[int] = ()  # the height, width and channels that all the data's images share
    labels: LabelKind = LabelKind()
    images: Callable[[Frame], np.ndarray] | None = None  # a few of the data's, for a model that stops on made-up ones
    partner: Model | None = None  # the model that it is compared with, whose input it is meant to take
    recipe: Recipe = Recipe()


def describe(model: Model | ModelFunction | Dump, settings: ModelSettings, hints: Hints = Hints()) -> Subject:
    if isinstance(model, Dump):
        return describe_dump(model, settings, hints.labels)
    return (
        _describe_graph(model, settings, hints)
        if isinstance(model, Model)
        else _describe_function(model, settings, hints)
    )


def _describe_graph(model: Model, settings: ModelSettings, hints: Hints) -> Subject:
    placement, advice = Placement.of(settings), conversion_advice(model.proto)
    placement = placement.for_quantized() if quantized_operators(model.proto) else placement
    placement = placement.for_half() if computes_in_half(model.proto) else placement
    image = _find_image(model, settings, hints)
    tensors = signature.score_tensors(model.proto)
    declared = [value.name for value in model.proto.graph.output]
    base = model.proto if list(tensors.values()) == declared else with_outputs(model.proto, tensors.values())
    runner = OnnxRunner(model.name, base.SerializeToString(), model.folder, placement.on_cpu(), advice)
    feed, notes = _find_feed(model, image, settings, hints, runner)
    operators = {name: signature.last_operator(base, tensor) for name, tensor in tensors.items()}
    clues = _gather_clues(runner, feed, settings, 2, tensors, operators, rebatch.ragged_outputs(base))
    if is_huge := any(each.is_huge for each in clues.outputs):
        placement = replace(placement, keeps_memory=False)
        runner = replace(runner, placement=placement.on_cpu())
        clues = replace(clues, samples={name: [each.copy() for each in own] for name, own in clues.samples.items()})
    metadata, config = model.metadata, model.config or (hints.partner and hints.partner.config)
    if config and config.class_names:  # where a task looks for them
        metadata.setdefault("names", repr(config.class_names))
    if config and config.problem and model.preprocessor:  # alone, a file of that name may be anyone's
        notes.append(f"{config.problem} So it gives no class names.")
    clues = replace(clues, metadata=metadata, labels=hints.labels, config=config.values if config else {})
    task, doubt = infer_task(clues)
    can_batch = _may_batch(base, feed, clues)
    is_batched = can_batch and not image.batch and _runs_batches(runner, feed, clues, task.outputs, 3 - is_huge)
    inputs = feed.sample_inputs()
    fallback = find_fallback(model.name, runner.model, model.folder, placement, inputs) if placement.provider else None
    if fallback and fallback.complete:
        raise PlatformError(
            f"{fallback.words}, so a result would say nothing about it. Check its options, or drop --provider."
        )
    if len(runner.model) > KEPT_BYTES:  # its session would double the memory that the probes below take
        runner = replace(runner)
    run_probe, raw = partial(probe, model, feed), settings.tap == "conv"
    with running(model.name, advice):
        flat = flatten(base, run_probe)
        extra = settings.tap_tensor or ()
        layers, layer_notes = find_layers(flat, image.name, image.batch or 1, run_probe, raw=raw, extra=extra)
    subject = Subject(
        model.name,
        ModelFile(str(model.path) if model.path else None, model.sha256),
        settings,
        feed,
        clues,
        task,
        None,
        [*notes, *layer_notes, *([f"{fallback.words}."] if fallback else [])],
        doubt,
        graph=(graph := Graph(model, base, flat, False, placement, fallback, layer_notes, runner)),
        all_layers=layers,
        layers=pick_layers(layers, settings.layers, keep_named=True),
    )
    if is_batched:
        return subject
    native = image.batch or 1
    if can_batch and (native > 1 or not subject.runs_singly):
        with suppress(ModelError), running(runner.name):
            freed = replace(runner, model=rebatch.rebatch(base, image.name, native).SerializeToString())
            if _runs_batches(freed, feed, clues, task.outputs, 2 * native + 1):
                return replace(subject, graph=replace(graph, rebatched=True, as_saved=replace(runner)))
    return replace(subject, step=native)


def _describe_function(function: ModelFunction, settings: ModelSettings, hints: Hints) -> Subject:
    name = function_name(function)
    require_inference_mode(function)
    size = settings.size or hints.shape[:2]
    if not size:
        raise SettingsError(f"{name} is a function, so its input size is unknown. Give it as size=(height, width).")
    channels = settings.channels or (1 if tuple(hints.shape[2:]) == (1,) else 3)
    image = signature.ImageInput(INPUT, "float32", "NCHW", None, channels, size[0], size[1])
    feed, notes = _feed(None, image, (size[0], size[1], channels), settings, hints, GIVEN)
    runner = FunctionRunner(function, any_thread=(settings.threads or 1) > 1)
    clues = replace(_gather_clues(runner, feed, settings, FUNCTION_PROBES), labels=hints.labels)
    task, doubt = infer_task(clues)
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
    file = ModelFile(None, hashlib.sha256(name.encode()).hexdigest())
    return Subject(name, file, settings, feed, clues, task, None if batches else 1, notes, doubt, function=runner)


def _find_image(model: Model, settings: ModelSettings, hints: Hints) -> signature.ImageInput:
    image = signature.find_image(model, settings.input or ())
    return unflatten(model, image, settings.size, hints.shape) if image.length else image


def _find_feed(
    model: Model, image: signature.ImageInput, settings: ModelSettings, hints: Hints, runner: OnnxRunner
) -> tuple[Feed, list[str]]:
    size, channels = settings.size, image.channels or settings.channels
    if size and (image.height or size[0], image.width or size[1]) != tuple(size):
        raise SettingsError(f"--size: {model.name} takes only {image.height}x{image.width}. Drop --size.")
    if settings.channels not in (None, channels):
        raise SettingsError(f"--channels: {model.name} takes only {channels}. Drop --channels.")
    depths = [channels] if channels else [1, 3] if tuple(hints.shape[2:]) == (1,) else [3, 1]
    failures, session = [], runner.open().session
    is_open = not (image.height and image.width)
    remedy = "Try another --size, such as a multiple of 32." if is_open else "Check its inputs, or export it again."
    for (height, width), source in _sizes(model, image, settings, hints).items():
        for depth in depths:
            shape = (image.height or height, image.width or width, depth)
            feed, notes = _feed(model, image, shape, settings, hints, source)
            try:
                with running(f"{model.name} at {shape[0]}x{shape[1]}", runner.advice or remedy):
                    return _with_probes(feed, session, hints, model), notes
            except ModelError as failure:
                failures.append(failure)
    raise failures[0]


def _with_probes(feed: Feed, session: Session, hints: Hints, model: Model) -> Feed:
    """A graph whose shapes depend on what it finds may stop where it finds nothing. It is then probed with others."""
    if not _SHAPED_BY_VALUES & operator_names(model.proto):
        session.run(None, feed.sample_inputs())
        return feed
    stops: list[Exception] = []

    def runs(image: np.ndarray) -> bool:
        try:
            return bool(session.run(None, feed.inputs(feed.alone(image))))
        except Exception as cause:  # ONNX Runtime's errors share no base class
            stops.append(cause)
            return False

    made_up = sample_images(feed, 3)
    probes = [each for each in made_up if runs(each)]
    if not stops and runs(np.zeros_like(made_up[0])):
        return feed
    probes += islice(filter(runs, hints.images(feed.frame) if hints.images and not probes else ()), len(made_up))
    if not probes:
        raise stops[0]
    return replace(feed, probes=np.stack(probes))


def _sizes(
    model: Model, image: signature.ImageInput, settings: ModelSettings, hints: Hints
) -> dict[tuple[int, ...], str | None]:
    """Those to try in turn, each with its source, or None for a guess. An array gives its own size."""
    if image.height and image.width:
        return {(image.height, image.width): MODEL}
    if settings.size:
        return {tuple(settings.size): GIVEN}
    if declared := declared_size(model) or (hints.partner and _size_of(hints.partner, settings)):
        return {declared: MODEL}
    if found := hints.recipe.values.get("size"):
        return {found: hints.recipe.source_of(SIZE)}
    usual = (DEFAULT_SIDE, DEFAULT_SIDE)
    if settings.preset or not hints.shape:
        return {usual: GIVEN if settings.preset else None}
    own = tuple(hints.shape[:2])
    sizes: dict[tuple[int, ...], str | None] = {own: GIVEN, tuple(-(-side // 32) * 32 for side in own): GIVEN}
    return sizes if usual in sizes else sizes | {usual: None}


def _size_of(partner: Model, settings: ModelSettings) -> tuple[int, int] | None:
    image = signature.find_image(partner, settings.input or ())
    return (image.height, image.width) if image.height and image.width else declared_size(partner)


def _feed(
    model: Model | None,
    image: signature.ImageInput,
    shape: tuple[int, int, int],
    settings: ModelSettings,
    hints: Hints,
    size_source: str | None,
) -> tuple[Feed, list[str]]:
    """Each value from the first source that has it: the options, the model, its partner, and then the hints."""
    recipe, notes = Recipe.given(settings, shape).without(SIZE), list[str]()
    other = hints.partner and signature.find_image(hints.partner, settings.input or ())
    if image.is_integer and other and not other.is_integer and not can_take(image, shape[2], recipe):
        recipe = recipe.without(NUMBERS)  # they are meant for the float model
    if size_source:
        recipe = recipe.merged(Recipe.of({"size": shape[:2]}, size_source))
    if model:
        declared, notes = declared_by(model, image, shape, recipe)
        recipe = recipe.merged(declared)
    if image.is_integer:
        recipe = recipe.merged(Recipe.of({"scale": 1.0}, MODEL))
    if hints.partner and other:
        theirs = declared_by(hints.partner, other, shape, recipe)[0]
        borrows_all = not (model and declared.source_of(NUMBERS)) and not image.is_integer
        recipe = recipe.merged(theirs) if borrows_all else recipe.completed(theirs)
    return make_feed(model, image, shape, settings, recipe.completed(hints.recipe.without(SIZE))), notes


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
    pixels = sample_images(feed, count * native)
    runs = [runner.run(feed.inputs(pixels[:native]))]
    count = 1 if any(np.size(each) > native * HUGE for each in runs[0].values()) else count
    runs += [runner.run(feed.inputs(part)) for part in np.split(pixels[: count * native], count)[1:]]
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
            samples[name] = [each for value in values for each in value.reshape(native, *shape)]
        outputs.append(Output(name, tensor, shape, first.dtype.kind == "f", operator, is_ragged))
    return Clues(outputs, samples, settings, feed.frame.shape[:2], pixels=pixels)


def _may_batch(base: onnx.ModelProto, feed: Feed, clues: Clues) -> bool:
    is_ragged = any(output.ragged for output in clues.outputs)
    return "N" in feed.image.layout and not is_ragged and not rebatch.mixes_batch_mates(base, feed.image.name)


def _runs_batches(runner: Runner, feed: Feed, clues: Clues, outputs: Sequence[Output], count: int) -> bool:
    with suppress(ModelError):  # whatever is baked in, the native batch still works
        return _agrees(runner, feed, clues, outputs, count)
    return False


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
