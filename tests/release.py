"""What is measured of a version of dfonnx, through its public API alone.

tools/pin_release.py stores these measurements of a release, and test_release.py takes them again.
"""

import dataclasses
import inspect
import re
import typing

import numpy as np
from PIL import Image

import dfonnx

BOUNDS = ("paper", "mild")
OPERATORS = (
    *("shift", "rotate", "shear", "scale", "contrast", "brightness", "blur"),
    *("elastic", "occlusion", "fog", "rain", "defocus_blur", "motion_blur"),
    *("shot_noise", "gaussian_noise", "impulse_noise", "saturation", "gamma", "pixelate", "jpeg"),
)
# Written out, because the groups will grow.
MIXTURES = {name: [name] for name in OPERATORS} | {"basic": list(OPERATORS[:7]), "together": list(OPERATORS)}
SCANNED = {"default": None, "together": list(OPERATORS)}
ON_CPU = {"device": "cpu", "threads": 1}
PARTIAL_RUN = {"limit": 12, "queries": 600, "bounds": "paper", "operators": ["rotate", "contrast"], **ON_CPU}


def arguments(function):
    """Each argument's kind and default, and its position if it can be given by position."""
    described = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
        default = "required" if parameter.default is parameter.empty else f"default {parameter.default!r}"
        described[parameter.name] = f"{parameter.kind.description}{place}, {default}"
    return described


def usage(help_text):
    """The arguments and the flags that a command's --help shows."""
    names = help_text.splitlines()[0].partition("[OPTIONS]")[2].split()
    flags = []
    for spellings in re.findall(r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)", help_text, re.MULTILINE):
        flags += re.split(", | / ", spellings)
    return {"arguments": names, "flags": flags}


def fields(kind, prefix=""):
    """The dotted names of a result type's fields, methods and properties, however deep they lie."""
    if not dataclasses.is_dataclass(kind):
        return {name for part in typing.get_args(kind) for name in fields(part, prefix)}
    names = {prefix + name for name in dir(kind) if not name.startswith("_")}
    hints = typing.get_type_hints(kind)
    for field in dataclasses.fields(kind):
        names |= {prefix + field.name} | fields(hints[field.name], f"{prefix}{field.name}.")
    return names


def first_mutants(folder, bounds, mixture):
    """Each source's first mutant, as parameters and pixels. The model returns its input, so every mutant fails."""
    sources = np.load(folder / "colours.npy")
    found = dfonnx.fuzz(
        folder / "mirror.onnx",
        sources,
        task="tensor",
        scale=1 / 255,
        tolerance=1e-6,
        strategy="random",
        shrink=False,
        queries=20,
        seed=7,
        bounds=bounds,
        operators=MIXTURES[mixture],
        out=f"mutants-{bounds}-{mixture}",
        **ON_CPU,
    )
    parameters = {failure.id: failure.mutation for failure in found.failures}
    pixels = [np.asarray(Image.open(found.folder / failure.image)) for failure in found.failures]
    return parameters, np.array(pixels)


def scan_scores(folder, bounds, operators):
    """Each map's score, which depends on the pixels of several mutants of each source."""
    sources = np.load(folder / "colours.npy")
    options = {"scale": 1 / 255, "mutants": 6, "seed": 7, "bounds": bounds, "operators": operators, **ON_CPU}
    scan = dfonnx.scan(folder / "colours.onnx", sources, **options)
    return {f"{each.layer_index}:{each.channel}": each.fvs for each in scan.maps}
