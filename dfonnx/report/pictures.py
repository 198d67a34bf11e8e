"""A run's pictures as data URIs, within a budget that keeps the page small."""

from __future__ import annotations

import base64
import io
from pathlib import Path

from PIL import Image

from dfonnx import runs
from dfonnx.results.base import Result

BUDGET = 2_500_000
SIDE = 320
LOSSLESS_BYTES = 12_000


class Pictures:
    def __init__(self) -> None:
        self.left = BUDGET

    def embed(self, result: Result, folder: Path | None, name: str) -> str:
        """Empty for a picture that is missing, damaged or over the budget."""
        if self.left <= 0:
            return ""
        path = runs.inside(folder, name) if folder else None
        try:
            content = result.attachments.get(name) or (path.read_bytes() if path else b"")
            image, kind = Image.open(io.BytesIO(content), formats=["PNG"]), "png"
            if len(content) > LOSSLESS_BYTES:
                image.thumbnail((2 * SIDE + 8, SIDE))
                image.convert("RGB").save(file := io.BytesIO(), kind := "jpeg", quality=82)
                content = file.getvalue()
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return ""
        self.left -= len(content)
        return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
