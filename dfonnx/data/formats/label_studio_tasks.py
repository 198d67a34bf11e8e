"""A model's answers as Label Studio's tasks with predictions, and the labelling config that shows them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from dfonnx.data.formats.label_studio import AUDIT, CLASS_FIELD, FILE, REASON
from dfonnx.data.formats.picks import Pick
from dfonnx.data.labels.brush import pack
from dfonnx.data.labels.known_classes import is_gap

FORM = "label-studio"
TASKS, CONFIG = "tasks.json", "label_config.xml"
Result = dict[str, Any]


def titles(names: Sequence[str], count: int) -> list[str]:
    """What to call each class. One whose name would not come back as that class alone gets its number."""
    padded = [*names, *[""] * (count - len(names))]
    uses = Counter(padded)
    # Label Studio would take a leading $ for a field of the task.
    usable = [not is_gap(name) and uses[name] == 1 and name.isprintable() and name[0] != "$" for name in padded]
    return [name if usable[index] else str(index) for index, name in enumerate(padded)]


def classes(picks: Sequence[Pick], given: Iterable[list[int]], names: list[str], *, several: bool) -> dict[str, bytes]:
    mode = ' choice="multiple"' if several else ' choice="single" required="true"'
    results = ([_result("choices", {"choices": [names[at] for at in each]})] if each else [] for each in given)
    return _files(picks, results, _control("Choices", "Choice", names, mode))


def numbers(picks: Sequence[Pick], given: Iterable[list[float]], count: int) -> dict[str, bytes]:
    fields = [f"value_{position}" for position in range(1, count + 1)]
    controls = [f'<Header value="{name}"/><Number name="{name}" toName="image" required="true"/>' for name in fields]
    results = (
        [_result("number", {"number": float(f"{value:.7g}")}, fields[at]) for at, value in enumerate(each)]
        for each in given
    )
    return _files(picks, results, controls)


def box(corners: np.ndarray, name: str, score: float, width: int, height: int) -> Result:
    left, top, right, bottom = (100 * np.asarray(corners, float) / (width, height, width, height)).tolist()
    value = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
    return _region("rectanglelabels", value, name, width, height) | {"score": round(float(score), 5)}


def boxes(picks: Sequence[Pick], given: Iterable[list[Result]], names: list[str]) -> dict[str, bytes]:
    return _files(picks, given, _control("RectangleLabels", "Label", names))


def masks(picks: Sequence[Pick], given: Iterable[np.ndarray], names: Mapping[int, str]) -> dict[str, bytes]:
    """`given` has each pixel's class. Only the classes in `names` are painted."""

    def regions(mask: np.ndarray) -> list[Result]:
        height, width = mask.shape
        return [
            _region("brushlabels", {"format": "rle", "rle": pack(mask == index)}, names[index], width, height)
            for index in np.unique(mask).tolist()
            if index in names
        ]

    return _files(picks, map(regions, given), _control("BrushLabels", "Label", list(names.values())))


def _result(kind: str, value: dict[str, Any], field: str = CLASS_FIELD) -> Result:
    return {"from_name": field, "to_name": "image", "type": kind, "value": value}


def _region(kind: str, value: dict[str, Any], name: str, width: int, height: int) -> Result:
    size = {"original_width": int(width), "original_height": int(height), "image_rotation": 0}
    return _result(kind, value | {kind: [name]}) | size


def _control(tag: str, option: str, names: list[str], attributes: str = "") -> list[str]:
    options = [f"  <{option} value={quoteattr(name)}/>" for name in names]
    return [f'<{tag} name="{CLASS_FIELD}" toName="image"{attributes}>', *options, f"</{tag}>"]


def _files(picks: Sequence[Pick], results: Iterable[list[Result]], controls: list[str]) -> dict[str, bytes]:
    tasks = []
    for pick, own in zip(picks, results, strict=True):
        data = {
            "image": "/data/local-files/?d=" + quote(pick.served, errors="surrogateescape"),
            FILE: pick.cell,
            AUDIT: "audit" if pick.audit else "ranked",
            REASON: pick.reason,
        }
        numbered = [{"id": f"dfonnx{position}", **result} for position, result in enumerate(own)]
        tasks.append(json.dumps({"data": data, "predictions": [{"model_version": "dfonnx", "result": numbered}]}))
    config = "\n  ".join(["<View>", '<Image name="image" value="$image" zoom="true"/>', *controls]) + "\n</View>\n"
    return {TASKS: ("[\n" + ",\n".join(tasks) + "\n]\n").encode(), CONFIG: config.encode()}
