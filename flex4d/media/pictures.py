"""Single pictures: uint8 [height, width, 4], sRGB with straight alpha."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener

from flex4d.errors import InputError
from flex4d.media.hdr import HLG, PQ, tone_map
from flex4d.settings import MAX_SIDE
from flex4d.storage.files import write_bytes

PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".tga", ".avif", ".heic", ".heif", ".hif")
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF", "TGA")
# libheif's failures arrive as EOFError and RuntimeError too.
_UNREADABLE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    ImageCms.PyCMSError,
    Image.DecompressionBombError,
)
_FAST_PNG = cv2.IMWRITE_PNG_STRATEGY_DEFAULT, cv2.IMWRITE_PNG_FILTER_UP
_COMPACT_PNG = cv2.IMWRITE_PNG_STRATEGY_RLE, cv2.IMWRITE_PNG_FILTER_PAETH

register_heif_opener()

Box = tuple[int, int, int, int]
"""Left, top, width and height in pixels."""
_MIN_TRANSPARENT_SHARE = 0.01  # of a cut-out picture


def check_size(width: int, height: int, source: Path) -> None:
    if max(width, height) > MAX_SIDE:
        raise InputError(f"{source} is {width}×{height}, and the limit is {MAX_SIDE} pixels a side. Scale it down.")


def read_picture(path: Path) -> np.ndarray:
    """The picture as a viewer shows it: turned by its EXIF tag and converted from its colour profile."""
    try:
        with Image.open(path, formats=_FORMATS) as stored:
            check_size(*stored.size, path)
            ImageOps.exif_transpose(stored, in_place=True)
            image: Image.Image = stored
            if image.mode.startswith("I;16"):  # rounded up, so that a mask's small labels stay apart from 0
                image = Image.fromarray(np.ceil(np.asarray(image) / 257).astype(np.uint8))
            elif (transfer := image.info.get("nclx_profile", {}).get("transfer_characteristics")) in (PQ, HLG):
                picture = np.array(image.convert("RGBA"))
                picture[..., :3] = tone_map(picture[..., :3] * np.uint16(257), transfer)
                return picture
            elif (profile := image.info.get("icc_profile")) and image.mode in ("RGB", "RGBA"):
                ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True)
            return np.array(image if image.mode == "RGBA" else image.convert("RGBA"))
    except InputError:
        raise
    except _UNREADABLE as error:
        raise InputError(f"Cannot read the picture {path}: {error}. Replace it with a whole PNG or JPEG.") from error


def write_picture(path: Path, picture: np.ndarray, *, is_compact: bool = False) -> None:
    """As PNG. A compact one is a fifth smaller, and takes about half as long again to write and to read."""
    strategy, row_filter = _COMPACT_PNG if is_compact else _FAST_PNG
    options = [cv2.IMWRITE_PNG_COMPRESSION, 1, cv2.IMWRITE_PNG_STRATEGY, strategy, cv2.IMWRITE_PNG_FILTER, row_filter]
    write_bytes(path, cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGBA2BGRA), options)[1].data)


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted with numbers by their value, so that 2.png comes before 10.png."""
    return sorted(paths, key=lambda p: [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", p.stem.casefold())])


def pictures_in(folder: Path) -> list[Path]:
    return natural_order(p for p in folder.iterdir() if p.suffix.lower() in PICTURE_ENDINGS and p.name[0] != ".")


def is_cut_out(picture: np.ndarray) -> bool:
    """Whether alpha outlines something. Many files carry an alpha channel that is opaque throughout."""
    return bool((picture[..., 3] < 128).mean() > _MIN_TRANSPARENT_SHARE)


def spread_frames(length: int, count: int) -> list[int]:
    """Up to `count` frames from all over a clip, the first and last among them."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()


def alpha_box(picture: np.ndarray, threshold: int = 127) -> Box | None:
    """The box around the pixels whose alpha is above the threshold, if there are any."""
    box = cv2.boundingRect(cv2.compare(cv2.extractChannel(picture, 3), threshold, cv2.CMP_GT))
    return tuple(box) if box[2] else None


def grown(box: Box, margin: int, width: int, height: int) -> Box:
    """The box with a margin all round, kept inside a picture."""
    left, top = max(box[0] - margin, 0), max(box[1] - margin, 0)
    return left, top, min(box[0] + box[2] + margin, width) - left, min(box[1] + box[3] + margin, height) - top


def union(boxes: Iterable[Box]) -> Box:
    """The box around one or more."""
    corners = np.array(list(boxes)).reshape(-1, 2, 2).cumsum(1).reshape(-1, 2)
    left, top = corners.min(0).tolist()
    width, height = np.ptp(corners, axis=0).tolist()
    return left, top, width, height


def crop(picture: np.ndarray, box: Box) -> np.ndarray:
    return picture[box[1] : box[1] + box[3], box[0] : box[0] + box[2]]


def premultiplied(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGBA2mRGBA)


def straight(picture: np.ndarray) -> np.ndarray:
    """The inverse of `premultiplied`."""
    return cv2.cvtColor(picture, cv2.COLOR_mRGBA2RGBA)


def resize(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resample an array of any channels: by area when shrinking, so that it does not alias."""
    shrinks = width * height < picture.shape[0] * picture.shape[1]
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
