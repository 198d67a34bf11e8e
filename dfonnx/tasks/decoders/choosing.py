"""Which decoder a model gets. Where two fit, or none, the user must say."""

import numpy as np

from dfonnx.errors import SettingsError, some
from dfonnx.options.techniques import DECODERS
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders import grids
from dfonnx.tasks.decoders.decoder import Decoder
from dfonnx.tasks.decoders.own import Own

WRITE_ONE = (
    "write your own and give it as --decoder FILE.py:FUNCTION. It takes one image's outputs by name and the input's "
    "(height, width), and returns boxes (left, top, right, bottom in the input's pixels), scores and classes."
)
MANY_CANDIDATES = 100


def fitting(clues: Clues) -> list[Decoder]:
    """All that fit the outputs' shapes and values."""
    readings = (_read(name, clues, named=False) for name in DECODERS)
    return [decoder for decoder in readings if decoder is not None]


def chosen(clues: Clues) -> Decoder:
    """The decoder that the settings give, or else the only one that fits."""
    given, outputs = clues.settings.decoder, some(clues.outputs, 6)
    if isinstance(given, str) and given in DECODERS:
        if decoder := _read(given, clues, named=True):
            return decoder
        others = " or ".join(each.name for each in fitting(clues))
        remedy = f"Use --decoder {others}" if others else "Choose another"
        raise SettingsError(f"--decoder {given} cannot read {outputs}. {remedy}, or {WRITE_ONE}")
    if given is not None:
        return Own.of(given, clues)
    decoders = fitting(clues)
    if len(decoders) == 1:
        return decoders[0]
    if decoders:
        flags = " or ".join(f"--decoder {each.name}" for each in decoders)
        raise SettingsError(f"More than one decoder fits {outputs}. Choose with {flags}, or {WRITE_ONE}")
    raise SettingsError(
        f"No decoder recognises {outputs}. Name one with --decoder ({', '.join(DECODERS)}), or {WRITE_ONE}"
    )


def looks_like_a_detector(clues: Clues) -> bool:
    """Whether the outputs seem to hold boxes, even if no decoder can read them. It is only enough for a warning."""
    if clues.metadata.get("task") in ("detect", "segment", "pose", "obb") or fitting(clues):
        return True
    if any("box" in output.name.lower() and output.size >= 4 and not output.is_vector for output in clues.outputs):
        return True
    if any(output.ragged and output.floating and output.size >= 4 for output in clues.outputs):
        return True
    shapes = [output.shape for output in clues.outputs if len(output.shape) == 2]
    for shape in shapes:
        count, width = max(shape), min(shape)
        if count < MANY_CANDIDATES or width < 4:
            continue
        on_grid = any(grids.find_strides(clues.size, count, per_cell) for per_cell in (1, 3))
        has_partner = any(other != shape and max(other) == count for other in shapes)
        if on_grid or has_partner or width in (6, 7):
            return True
    return False


def _read(name: str, clues: Clues, named: bool) -> Decoder | None:
    with np.errstate(all="ignore"):  # a broken model gives NaN, which simply fits nothing
        return DECODERS[name].load().read(clues, named)
