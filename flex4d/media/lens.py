"""The focal length that a photo or a video states."""

from collections import ChainMap
from math import hypot
from pathlib import Path

from PIL import ExifTags, Image

from flex4d.media.pictures import PICTURE_ENDINGS
from flex4d.media.video import open_container

FILM_WIDTH = 36
"""Millimetres along the longer side of 35 mm film."""
_FILM_DIAGONAL = hypot(FILM_WIDTH, 24)
_VIDEO_TAG = "camera.focal_length.35mm_equivalent"  # QuickTime's, with or without its com.apple.quicktime prefix
_LIKELY = (8, 2000)  # millimetres


def stated_focal(path: Path, width: int, height: int) -> float | None:
    """As a share of the longer side, for a file that is known to open, and whose pictures have that size."""
    if path.suffix.lower() in PICTURE_ENDINGS:
        with Image.open(path) as image:
            stated = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
        film = _FILM_DIAGONAL * max(width, height) / hypot(width, height)  # EXIF compares diagonals
    else:
        with open_container(path) as container:
            tags = ChainMap(container.metadata, *(stream.metadata for stream in container.streams.video))
        stated = next((value for key, value in tags.items() if key.endswith(_VIDEO_TAG)), None)
        film = FILM_WIDTH
    try:
        millimetres = float(stated or 0)
    except TypeError, ValueError:
        return None
    return millimetres / film if _LIKELY[0] <= millimetres <= _LIKELY[1] else None
