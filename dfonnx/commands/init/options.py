"""The options of init."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dfonnx.options import values as v
from dfonnx.options.declaring import option
from dfonnx.options.shared import MAPS, MUTATIONS, PathLike, Settings

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, kw_only=True)
class InitSettings(Settings):
    example = "model.onnx test/"
    usual = ("to", "labels", "classes", "task", "size", "sample", "force")
    always_saved = False
    unused = (*MUTATIONS, *MAPS)

    to: PathLike | None = option(None, v.path, "FILE", "Where to write the settings.", short="-o")
