"""JSON files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from dfonnx.errors import DataError
from dfonnx.files import read_text


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as cause:
        raise DataError(f"{path}: line {cause.lineno} is not valid JSON ({cause.msg}). Mend the file.") from None
    except RecursionError:
        raise DataError(f"{path} is JSON that is nested too deeply. Check that it is the right file.") from None
    except ValueError:
        raise DataError(f"{path} holds a number of thousands of digits. Check that it is the right file.") from None
