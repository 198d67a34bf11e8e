"""Where a page finds a run's pictures: in itself up to a budget that keeps it small, and then in the run folder."""

import base64
import io
import urllib.parse
from pathlib import Path

from PIL import Image

from dfonnx.runs import folders
from dfonnx.runs.result import Result

BUDGET = 7_000_000
SIDE = 320
LOSSLESS_BYTES = 12_000


class Pictures:
    def __init__(self) -> None:
        self.left = BUDGET

    def address(self, result: Result, folder: Path | None, name: str, home: str = "") -> str:
        """Empty for a picture that is missing or damaged. `home` leads from the page to `folder`."""
        attached = result.attachments.get(name)
        path = folders.inside(folder, name) if folder and not attached else None
        if not attached and not (path and path.is_file()):
            return ""
        if self.left <= 0:
            return "./" + urllib.parse.quote(home + name, errors="replace")
        try:
            kind, content = _small(path.read_bytes() if path else attached or b"")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return ""
        self.left -= len(content)
        return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _small(content: bytes) -> tuple[str, bytes]:
    image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG"])
    if len(content) <= LOSSLESS_BYTES or image.format == "JPEG":
        return str(image.format).lower(), content
    image.thumbnail((2 * SIDE + 8, SIDE))
    image.convert("RGB").save(file := io.BytesIO(), "jpeg", quality=82)
    return "jpeg", file.getvalue()
