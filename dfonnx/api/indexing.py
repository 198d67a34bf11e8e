"""The index of a folder of runs."""

import os
from datetime import datetime
from pathlib import Path

from dfonnx.api.saving import load
from dfonnx.errors import DataError, SettingsError
from dfonnx.files import write_file
from dfonnx.report.history import Entry, headline, history
from dfonnx.runs import folders

INDEX, MARK = "index.html", b'<meta name="generator" content="dfonnx history">'
DEPTH = 3  # of folders in which runs are looked for


def runs_in(folder: Path, depth: int = DEPTH) -> list[Path]:
    """None for what is a run itself."""
    if not depth or not os.path.isdir(folder) or os.path.lexists(folder / folders.RESULT):
        return []
    inner = sorted(each for each in folder.glob("[!.]*") if os.path.isdir(each))
    return [
        run
        for each in inner
        for run in ([each] if os.path.lexists(each / folders.RESULT) else runs_in(each, depth - 1))
    ]


def write_index(folder: Path) -> tuple[list[Entry], str]:
    """Returns the runs from the oldest on, and the index's headline."""
    if os.path.lexists(index := folder / INDEX) and not (index.is_file() and MARK in index.read_bytes()):
        raise SettingsError(f"{index} was not written by dfonnx, so it stays. Move it away, and run this again.")
    entries, unread = [], []
    for run in runs_in(folder):
        try:
            result, written = load(run), (run / folders.RESULT).stat().st_mtime
        except DataError as cause:
            unread.append(str(cause))
        else:
            entries.append(Entry(run.relative_to(folder).as_posix(), datetime.fromtimestamp(written), result))
    if not entries:
        raise DataError(unread[0])
    entries.sort(key=lambda each: (each.written, len(each.folder), each.folder))
    write_file(index, history(entries, unread).encode())
    return entries, " ".join([headline(entries), *unread])
