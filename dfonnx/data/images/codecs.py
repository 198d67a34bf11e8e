"""Which files are images, which of those dfonnx can decode, and opening them."""

import io
from pathlib import Path, PurePosixPath

from PIL import Image, ImageFile, UnidentifiedImageError

# Not all that Pillow knows: some of its formats start other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
READABLE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".j2k"),
}
# Images that cannot be decoded still belong to the data, so that they are counted and named.
_FOREIGN_SUFFIXES = {
    "DICOM": (".dcm", ".dicom"),
    "JPEG XL": (".jxl",),
    "HEIC": (".heic", ".heif", ".hif"),
    "OpenEXR": (".exr",),
    "NIfTI": (".nii",),
    "FITS": (".fits",),
    "camera raw": (".cr2", ".cr3", ".nef", ".arw", ".dng", ".orf", ".raf", ".rw2"),
}
_FOREIGN_SIGNATURES = (
    ("DICOM", 128, (b"DICM",)),
    ("JPEG XL", 0, (b"\xff\x0a", b"\0\0\0\x0cJXL ")),
    ("HEIC", 4, (b"ftypheic", b"ftypheix", b"ftyphevc")),
    ("OpenEXR", 0, (b"v/1\x01",)),
)
IMAGE_SUFFIXES = READABLE_SUFFIXES.union(*_FOREIGN_SUFFIXES.values())
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", *TIFF_SIGNATURES)
_START_BYTES = 132


class Unreadable(Exception):
    """A sound file that cannot serve as one image. The message is the reason."""


def is_image_name(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES


def looks_like_image(path: Path) -> bool:
    """By its first bytes, for a file whose name does not tell."""
    try:
        start = _start(path) if path.is_file() else b""
    except OSError:
        return False
    return start.startswith(_SIGNATURES) or start[8:12] == b"WEBP" or bool(_foreign_by_content(start))


def open_image(source: Path | bytes) -> ImageFile.ImageFile:
    """The image with its header read, and its pixels not yet."""
    foreign = _foreign_by_name(source)
    # Most raw files are TIFFs whose first page is a small preview, which Pillow would read as the photo.
    if foreign != "camera raw":
        Image.init()
        known = [name for name in FORMATS if name in Image.OPEN]
        try:
            return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=known)
        except UnidentifiedImageError:
            start = _start(source)
        foreign = _foreign_by_content(start) or (foreign if start else None)
        if not foreign and start.startswith(_SIGNATURES):
            raise Unreadable("it is truncated or damaged, or has a pixel type that Pillow does not read")
    if foreign:
        raise Unreadable(f"it is a {foreign} file, which dfonnx does not read; convert it to PNG")
    raise Unreadable("it is empty, or not an image")


def check_one_page(image: Image.Image) -> None:
    """Refuse a stack of pictures. Smaller pages are previews of the first."""
    if image.format != "TIFF" or not getattr(image, "is_animated", False):
        return
    sizes = []
    for page in range(getattr(image, "n_frames", 1)):
        image.seek(page)
        is_preview = page and getattr(image, "tag_v2", {}).get(254, 0) & 0b101  # NewSubfileType: reduced, or a mask
        sizes.append((0, 0) if is_preview else image.size)
    image.seek(0)
    pages = sum(width >= image.width or height >= image.height for width, height in sizes)
    if pages > 1:
        raise Unreadable(f"it is a TIFF of {pages} pages; save each page as its own file")


def _start(source: Path | bytes) -> bytes:
    if isinstance(source, bytes):
        return source[:_START_BYTES]
    with source.open("rb") as file:
        return file.read(_START_BYTES)


def _foreign_by_name(source: Path | bytes) -> str | None:
    suffix = "" if isinstance(source, bytes) else source.suffix.lower()
    return next((name for name, suffixes in _FOREIGN_SUFFIXES.items() if suffix in suffixes), None)


def _foreign_by_content(start: bytes) -> str | None:
    return next((name for name, offset, marks in _FOREIGN_SIGNATURES if start.startswith(marks, offset)), None)
