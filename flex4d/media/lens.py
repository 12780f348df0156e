"""The focal length that a photo or a video states."""

from collections.abc import Iterator
from io import BytesIO
from math import hypot
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image

from flex4d.media.pictures import PICTURE_ENDINGS

FILM_WIDTH = 36
"""Millimetres along the longer side of 35 mm film."""
_FILM_DIAGONAL = hypot(FILM_WIDTH, 24)
_LIKELY = (8, 2000)  # millimetres
_QUICKTIME_KEY = b"camera.focal_length.35mm_equivalent"
_MOST_BYTES = 2**24  # of a metadata atom
_TEXT, _INTEGERS = 1, (21, 22)  # QuickTime's well-known types


def stated_focal(path: Path, width: int, height: int) -> float | None:
    """As a share of the longer side, for a file that is known to open, and whose pictures have that size."""
    if path.suffix.lower() in PICTURE_ENDINGS:
        with Image.open(path) as image:
            stated = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
        film = _FILM_DIAGONAL * max(width, height) / hypot(width, height)  # EXIF compares diagonals
    else:
        with path.open("rb") as file:
            stated = next(_quicktime_values(file, path.stat().st_size), None)
        film = FILM_WIDTH
    try:
        millimetres = float(stated or 0)
    except TypeError, ValueError:
        return None
    return millimetres / film if _LIKELY[0] <= millimetres <= _LIKELY[1] else None


def _quicktime_values(file: BinaryIO, end: int, within: tuple[bytes, ...] = ()) -> Iterator[bytes | int]:
    """An iPhone puts the key in the video track's own metadata, which FFmpeg does not report."""
    for kind, length in _atoms(file, end):
        if (*within, kind) in ((b"moov",), (b"moov", b"trak"), (b"moov", b"udta")):
            yield from _quicktime_values(file, file.tell() + length, (*within, kind))
        elif kind == b"meta" and length < _MOST_BYTES:
            parts = dict(_contents(file.read(length).removeprefix(bytes(4))))  # MP4 has a version first
            items = dict(_contents(parts.get(b"ilst", b"")))
            for number, (_, key) in enumerate(_contents(parts.get(b"keys", b"")[8:]), 1):
                data = dict(_contents(items.get(number.to_bytes(4), b""))).get(b"data", b"")
                form = int.from_bytes(data[:4])
                if key.endswith(_QUICKTIME_KEY) and form in (_TEXT, *_INTEGERS):
                    yield data[8:] if form == _TEXT else int.from_bytes(data[8:16])


def _atoms(file: BinaryIO, end: int) -> Iterator[tuple[bytes, int]]:
    """Each atom's type and length, with the file at its contents."""
    while (start := file.tell()) + 8 <= end:
        size, kind = int.from_bytes(file.read(4)), file.read(4)
        stop = start + (int.from_bytes(file.read(8)) if size == 1 else size)
        if not file.tell() <= stop <= end:
            return
        yield kind, stop - file.tell()
        file.seek(stop)


def _contents(data: bytes) -> list[tuple[bytes, bytes]]:
    file = BytesIO(data)
    return [(kind, file.read(length)) for kind, length in _atoms(file, len(data))]
