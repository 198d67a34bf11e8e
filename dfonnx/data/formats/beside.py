"""Telling the masks and annotations in a folder from its photos."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from dfonnx.data.images.codecs import open_image

PHOTO_FOLDER = re.compile(r"(jpeg|png)?(images?|imgs?|photos)|(val|train|test)20\d\d", re.IGNORECASE)
MASK_ENDING = re.compile(r"[_.-](masks?|seg|segmentation|gt|labels?|labelids|anno|annotation)$", re.IGNORECASE)
_LABEL_FOLDER = re.compile(
    r"(.*[_ -])?(masks?|labels?|annotations?|segs?|gt|gtfine|ground[_ -]?truth|trimaps?|segmentation[a-z]*)([_ -].*)?",
    re.IGNORECASE,
)
_LOOKED_AT = 8
_FEW_VALUES = 24  # a grey photo has more, however small it is


def stem_of(id: str) -> str:
    return id.removesuffix(PurePosixPath(id).suffix)


def annotations_beside(root: Path) -> list[str]:
    """The entries of `root` whose names say that they hold labels."""
    return sorted(
        path.name
        for path in root.glob("[!.]*")
        if path.suffix in (".json", ".yaml", ".yml") or (path.is_dir() and _LABEL_FOLDER.fullmatch(path.name))
    )


def masks_among(root: Path, ids: Sequence[str], mask_folder: Path | None) -> set[str]:
    """The images that are masks of the others. Names alone do not decide: "mask" is also a class of photos."""
    masks = _in_mask_folders(root, ids) | _next_to_photos(root, ids)
    if mask_folder and root.resolve() in mask_folder.resolve().parents:
        prefix = mask_folder.resolve().relative_to(root.resolve()).as_posix() + "/"
        named = {id for id in ids if id.startswith(prefix)}
        if len(named | masks) < len(ids):  # or else the labels lie in the folder of the photos
            masks |= named
    return masks


def _in_mask_folders(root: Path, ids: Sequence[str]) -> set[str]:
    folders = defaultdict(list)
    for id in ids:
        folders[id.rpartition("/")[0]].append(id)
    named = {folder for folder in folders if any(map(_LABEL_FOLDER.fullmatch, folder.split("/")))}
    for_photos = {folder for folder in folders if any(map(PHOTO_FOLDER.fullmatch, folder.split("/")))} - named
    if not named and not for_photos:
        return set()
    photos = {_photo_stem(id): id for folder in for_photos or folders.keys() - named for id in folders[folder]}
    masks: set[str] = set()
    for folder in folders.keys() - for_photos if for_photos else named:
        files = folders[folder]
        partners = [photos[stem] for stem in map(_photo_stem, files) if stem in photos]
        if for_photos and folder in named:
            are_masks = look_like_masks(root, files)
        else:
            are_masks = bool(partners) and _are_masks_of(root, files, partners)
        if are_masks:
            masks.update(files)
    return masks


def _next_to_photos(root: Path, ids: Sequence[str]) -> set[str]:
    """Such as a_mask.png or a.png beside a.jpg."""
    photos = {stem_of(id): id for id in sorted(ids, key=lambda id: not id.lower().endswith(".png"))}
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for id in ids:
        stem = MASK_ENDING.sub("", stem_of(id))
        if photos.get(stem, id) != id:
            kinds[id[len(stem) :]][id] = photos[stem]
    return {id for pairs in kinds.values() if _are_masks_of(root, list(pairs), list(pairs.values())) for id in pairs}


def _photo_stem(id: str) -> str:
    return MASK_ENDING.sub("", PurePosixPath(id).stem)


def _are_masks_of(root: Path, files: list[str], photos: list[str]) -> bool:
    return look_like_masks(root, files) and not look_like_masks(root, photos)


def look_like_masks(root: Path, ids: list[str]) -> bool:
    sample = ids[:: -(-len(ids) // _LOOKED_AT)]
    return 2 * sum(_looks_like_mask(root / id) for id in sample) > len(sample)


def _looks_like_mask(path: Path) -> bool:
    """A mask has very few values, or few colours in flat regions."""
    try:
        with open_image(path) as image:
            pixels = np.atleast_3d(np.asarray(image))
            if image.format == "JPEG":  # compression blurs the edges of black and white
                return bool(((pixels < 16) | (pixels > 239)).mean() > 0.97)
            if pixels.shape[2] == 1 and len(np.unique(pixels)) <= _FEW_VALUES:
                return True
            has_few_colours = pixels.shape[2] == 1 or image.getcolors(256) is not None
    except Exception:  # a damaged file stays among the photos, where it is reported
        return False
    flat = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
    return has_few_colours and flat.size > 0 and bool(flat.mean() > 0.8)
