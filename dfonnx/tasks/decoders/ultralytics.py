"""Which of the columns of an Ultralytics head are no classes."""

from dfonnx.tasks.clues import Clues

MASK_COEFFICIENTS = 32
OTHER_TASKS = ("pose", "obb", "classify")  # their extra columns would pass for classes


def mask_columns(clues: Clues) -> int:
    """How many of a row's last columns are mask coefficients. A segmenter has a prototype map for each."""
    maps = [output.shape for output in clues.outputs if len(output.shape) == 3]
    has_prototypes = any(MASK_COEFFICIENTS in (shape[0], shape[2]) and min(shape) > 3 for shape in maps)
    return MASK_COEFFICIENTS if has_prototypes or clues.metadata.get("task") == "segment" else 0
