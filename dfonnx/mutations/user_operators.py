"""A user's own operators, as entries like the table's."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dfonnx import protocols
from dfonnx.errors import SettingsError
from dfonnx.options.operators import GROUPS, OPERATORS, Operator, by_severity

BRIGHT = 32  # an image with a level this high is unlikely to be darkened to 1 or less on purpose
_RESULT_WORDS = ("mirror", "key", "gradient", "several")  # results use these where they also use operators' names


def as_entries(operators: Iterable[protocols.Operator]) -> list[Operator]:
    """An entry for each operator, in the order given."""
    parameters = [name for operator in OPERATORS.values() for name in operator.parameters]
    taken = {*OPERATORS, *GROUPS, *parameters, *_RESULT_WORDS}
    by_name: dict[str, protocols.Operator] = {}
    for operator in operators:
        # Options read "Motion-Blur" as motion_blur, so a range for it would go to the wrong operator.
        if operator.name.strip().lower().replace("-", "_") in taken:
            raise SettingsError(f"operators: dfonnx itself uses the name '{operator.name}'. Give yours another.")
        if by_name.setdefault(operator.name, operator) is not operator:
            raise SettingsError(f"operators: two of them are named '{operator.name}'. Give each its own name.")
    return [by_severity(name, _Render(operator)) for name, operator in by_name.items()]


@dataclass(frozen=True)
class _Render:
    """Calls the user's `apply` in place of a kernel. It is a class so that it can be pickled for a worker."""

    operator: protocols.Operator

    def __call__(self, image: np.ndarray, severity: float, key: int) -> None:
        levels = (image + 0.5).astype(np.uint8)
        returned = self.operator.apply(levels, severity, np.random.default_rng(key))
        image[:] = self._checked(returned, image)

    def _checked(self, returned: object, source: np.ndarray) -> np.ndarray:
        start = f"The operator '{self.operator.name}' returned"
        result = _as_numbers(returned)
        if result is None:
            what = f"an array of {returned.dtype}" if isinstance(returned, np.ndarray) else type(returned).__name__
            raise SettingsError(f"{start} {what}. Make `apply` return the changed image, as numbers from 0 to 255.")
        if source.shape == (*result.shape, 1):
            result = result[..., None]  # OpenCV and Pillow drop a grey image's channel axis
        if result.shape != source.shape:
            raise SettingsError(
                f"{start} the shape {list(result.shape)} for an image of {list(source.shape)}. "
                "Make `apply` keep the image's height, width and channels."
            )
        if not np.isfinite(result).all():
            raise SettingsError(f"{start} NaN or infinite values. Make `apply` return numbers from 0 to 255.")
        if result.dtype.kind == "f" and 0 < result.max() <= 1 and source.max() >= BRIGHT:
            raise SettingsError(
                f"{start} floats from 0 to 1 for an image with levels up to {source.max():.0f}, so the mutant would "
                "be black. Multiply the result of `apply` by 255."
            )
        return result


def _as_numbers(returned: object) -> np.ndarray | None:
    try:
        result = np.asarray(returned)
    except (TypeError, ValueError):
        return None
    return result if result.dtype.kind in "uif" else None
