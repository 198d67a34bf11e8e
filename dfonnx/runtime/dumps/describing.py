"""A dump as the subject of a study."""

from __future__ import annotations

from dataclasses import replace

from dfonnx.data.formats.arrays import read_arrays
from dfonnx.data.labels.matching import LabelKind
from dfonnx.errors import ModelError, SettingsError
from dfonnx.feeding.feed import make_feed
from dfonnx.feeding.recipe import GIVEN, NUMBERS, Recipe
from dfonnx.options.shared import DeviceSettings, ModelSettings
from dfonnx.options.values import names_code
from dfonnx.runs.result import ModelFile
from dfonnx.runtime.dumps.manifest import CARRIED, SAMPLES, Dump, digest_of
from dfonnx.runtime.dumps.outputs import Reader
from dfonnx.runtime.dumps.runner import DumpRunner
from dfonnx.runtime.subject import Subject
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.inference import infer_task


def recipe_of(dump: Dump) -> Recipe:
    """How its inputs were made."""
    values = {
        name: tuple(each) if isinstance(each, list) else each for name, each in dump.manifest.preprocessing.items()
    }
    return Recipe.of(values, GIVEN)


def shared_recipe(dump: Dump) -> Recipe:
    """What a baseline takes from it. An integer input's numbers are not those of a float one."""
    return recipe_of(dump).without(*[NUMBERS] * dump.manifest.input.is_integer)


def describe_dump(dump: Dump, settings: ModelSettings, labels: LabelKind) -> Subject:
    manifest, name = dump.manifest, dump.folder.name or str(dump.folder)
    if not isinstance(settings, DeviceSettings) or settings.needs_graph:
        raise ModelError(f"{dump.folder} holds a device's outputs, which serve as the candidate of gate or compare.")
    if {tuple(each) for each in (settings.size, *(getattr(settings, "other_sizes", None) or ())) if each} - {
        manifest.frame[:2]
    }:
        size = "x".join(map(str, manifest.frame[:2]))
        raise SettingsError(f"--size: {dump.folder} was dumped at {size}. Drop --size, or make a dump for each size.")
    recipe = recipe_of(dump).merged(Recipe.of({"scale": 1.0}, GIVEN))
    feed = make_feed(None, replace(manifest.input, batch=1), manifest.frame, settings, recipe)
    arrays = read_arrays(dump.folder / SAMPLES)
    outputs = [each.output for each in manifest.outputs]
    samples = {
        each.name: [values for key, values in arrays.items() if key.startswith(f"made_up_{at}_")]
        for at, each in enumerate(outputs)
    }
    open_options = {
        key: each for key, each in manifest.task_options.items() if key in CARRIED and getattr(settings, key) is None
    }
    if names_code(open_options.get("decoder")):
        raise SettingsError(f"{dump.folder} was dumped with your own decoder, and may not load code. Give --decoder.")
    settings = replace(settings, **open_options)
    clues = Clues(
        outputs, samples, settings, manifest.frame[:2], manifest.metadata, labels, manifest.config, arrays["pixels"]
    )
    task, doubt = infer_task(clues)
    file = ModelFile(str(dump.folder), digest_of(*(each.name for each in manifest.images)))
    runner = DumpRunner(dump, Reader.of(dump, settings))
    return Subject(name, file, settings, feed, clues, task, 1, [], doubt, function=runner)
