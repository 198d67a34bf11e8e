"""File names in tables: writing any name so that it reads back, and finding the image that a cell means."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from dfonnx.data.tables.cells import clean
from dfonnx.errors import DataError, some

# What reading a table would change: space at either end, controls, backslashes, and bytes that are not UTF-8.
_FRAGILE = re.compile(r"^[\s\ufeff\u200b]|[\s\ufeff\u200b]$|[\x00-\x1f\xa0\\\udc80-\udcff]")
# Label Studio puts the first before the name of an upload, and the second before a file that it adds to an export.
_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)")
_RAW_BYTES = re.compile(r"[\udc80-\udcff]+")


def spell(id: str, all_ids: Collection[str]) -> str:
    """A cell for this file. Characters that would not survive are written as in a URL, such as %20."""
    composed = unicodedata.normalize("NFC", id)
    if composed != id and composed in all_ids:
        return quote(id, errors="surrogateescape")
    if not _FRAGILE.search(id):
        return id
    return _FRAGILE.sub(lambda match: quote(match[0], errors="surrogateescape"), id.replace("%", "%25"))


def unspell(cell: str) -> str:
    return unquote(cell, errors="surrogateescape")


def tidy(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).as_posix()


def plain(name: str) -> str:
    """The name as it arrives in a table that a person or a spreadsheet wrote."""
    text = _RAW_BYTES.sub(lambda run: run[0].encode(errors="surrogateescape").decode("cp1252", "replace"), name)
    return tidy(clean(text))


def _as_uploaded(name: str) -> str:
    """Label Studio stores an upload with _ for a space, and without other punctuation."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def match_files(ids: Sequence[str], keys: Sequence[str], table: Path) -> list[int | None]:
    """Each key's image: by its path, by a longer path that ends in it, or by a name that only one image has."""
    exact = {id: index for index, id in enumerate(ids)}
    cased, whole, loose = defaultdict(list), defaultdict(list), defaultdict(list)
    for index, id in enumerate(ids):
        name = plain(id)
        cased[name].append(index)
        whole[name.casefold()].append(index)
        parts = name.casefold().split("/")
        for tail in ("/".join(parts[at:]) for at in range(len(parts))):
            for form in {tail, tail.rpartition(".")[0]}:
                loose[form].append(index)

    def by_path(key: str) -> int | None:
        for form in (key, tidy(key), unspell(key)):
            if form in exact:
                return exact[form]
        options = cased.get(plain(key), [])
        return options[0] if len(options) == 1 else None

    def by_name(key: str) -> list[int]:
        parts = plain(key).casefold().split("/")
        longer = (whole.get("/".join(parts[at:])) for at in range(len(parts)))
        return next(filter(None, longer), None) or loose.get("/".join(parts), [])

    @functools.cache
    def uploads() -> dict[str, list[int]]:
        forms = defaultdict(list)
        for index, id in enumerate(ids):
            forms[_as_uploaded(plain(id).rpartition("/")[2])].append(index)
        return forms

    def by_upload(key: str) -> list[int]:
        """An upload has lost its folder, so every image of that name could be meant."""
        name = plain(unspell(key)).rpartition("/")[2]
        while prefix := _PREFIX.match(name):
            name = name[prefix.end() :]
            if options := uploads().get(_as_uploaded(name)):
                return options
        return []

    found = [by_path(key) if key else None for key in keys]
    taken = set(found)
    for row, key in enumerate(keys):
        if not key or found[row] is not None:
            continue
        options = by_name(key) or by_name(unspell(key)) or by_upload(key)
        if len(options) > 1:
            names = some(ids[index] for index in options)
            raise DataError(f"{table}: {key} could be any of {names}. Give each file's path inside the folder.")
        # Another folder's file of the same name must not take an image that has its own row.
        if options and options[0] not in taken:
            found[row] = options[0]
    return found
