"""All that exists only so that files of earlier releases open. tests/test_release.py opens those of 0.1.0."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

# The noise of these operators is keyed by their place here, so that a saved run's mutants can be made again.
# Any other operator's is keyed by its name.
NUMBERED_OPERATORS = (
    *("elastic", "occlusion", "fog", "rain", "defocus_blur", "motion_blur", "shot_noise", "gaussian_noise"),
    *("impulse_noise", "saturation", "gamma", "pixelate", "jpeg"),
)
LATER_PARTS = ("requantize", "adapt")  # of a demo, which its saved run may lack


def result(document: dict[str, Any]) -> dict[str, Any]:
    """A parsed result.json, as this release would write it. A field that is merely missing takes its default."""
    checks = document.get("checks")
    for check in checks if isinstance(checks, list) else ():
        if isinstance(check, dict) and isinstance(limit := check.get("limit"), int | float):
            value = f"{value:.4g}" if isinstance(value := check.get("value"), int | float) else "not measured"
            check.setdefault(
                "sentence", f"it is {value}, and must be {'≥' if check.get('at_least') else '≤'} {limit:g}"
            )
    if "mistakes" not in document and isinstance(changed := document.get("changed"), list):
        with suppress(KeyError, TypeError, IndexError):  # a damaged one is refused when its fields are read
            document["mistakes"] = [_as_mistake(each, document["class_names"]) for each in changed]
            document["mistake_count"] = len(changed)
    return document


def _as_mistake(changed: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """A comparison's changed answer. Boxes and masks are drawn on its picture."""

    def words(answer: Any) -> str:
        if isinstance(answer, int):
            return names[answer] if names else str(answer)
        return ";".join(map(str, answer)) if isinstance(answer, list) else ""

    whose = [each for each in ("label", "baseline", "candidate") if changed[each] is not None]
    answers = [{"whose": each, "words": words(changed[each])} for each in whose]
    return {key: changed[key] for key in ("id", "index", "picture")} | {"kind": "changed", "answers": answers}


def settings_table(table: dict[str, Any], unused: Collection[str]) -> dict[str, Any]:
    """A command's table of dfonnx.toml, without the options that the command once accepted and ignored."""
    return {key: value for key, value in table.items() if key.replace("-", "_") not in unused}


def checkpoint(arrays: dict[str, Any]) -> dict[str, Any]:
    """The arrays of a partial fuzz run. Without its evidence, the guided strategy's sums have other weights."""
    stale = "strategy.products" if "strategy.evidence" not in arrays else None
    return {"search.flipped": arrays["search.broken"]} | {key: each for key, each in arrays.items() if key != stale}
