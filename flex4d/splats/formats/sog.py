"""PlayCanvas's SOG: WebP pictures and a meta.json, zipped or loose.

Versions 2 and 3 turn bytes into values by codebooks, and the unnumbered version 1 by ranges. gsply's reader needs
imagecodecs, a large package, and its kernels do not check their indices. Version 2 is written.
"""

import json
import math
import zipfile
import zlib
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.special import expit

from flex4d.splats.formats.fields import arrays, check_room, from_arrays, log_scales, spatial_order, to_bytes
from flex4d.splats.splats import Splats

META = "meta.json"
_PALETTE_COLUMNS = 64  # entries in a row of the picture of higher harmonics
_OPAQUE = 204  # the byte for an opacity of 1 in version 3, which stores its square root, and may exceed it
_FIRST_QUAT_TAG = 252  # alpha is this plus the index of the component that is left out
_KEPT_COMPONENTS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])
_MAX_PALETTE = 1 << 16  # entries
_LOG_SCALE_RANGE = 12  # below the largest, so that a few flat splats do not coarsen the codebook
_FAST_WEBP = {"lossless": True, "exact": True, "method": 1, "quality": 0}


def write(path: Path, splats: Splats) -> None:
    fields = arrays(splats)
    order = spatial_order(fields[0])  # neighbours compress better
    means, quats, scales, opacities, sh = (field.take(order, 0) for field in fields)
    log_means = np.sign(means) * np.log1p(np.abs(means))
    steps, bounds = _quantised(log_means, 65535, axis=0)
    scales = log_scales(scales)
    scale_codes, scale_book = _coded(scales.clip(scales.max() - _LOG_SCALE_RANGE))
    colour_codes, colour_book = _coded(sh[:, 0])
    pictures = {
        "means": {"means_l": _rows(steps & 255), "means_u": _rows(steps >> 8)},
        "scales": {"scales": _rows(scale_codes)},
        "quats": {"quats": _rows(_to_smallest_three(quats))},
        "sh0": {"sh0": _rows(np.c_[colour_codes, to_bytes(255 * opacities)])},
    }
    meta: dict[str, Any] = {
        "version": 2,
        "count": len(means),
        "means": {"mins": bounds[0].tolist(), "maxs": bounds[1].tolist()},
        "scales": {"codebook": scale_book},
        "quats": {},
        "sh0": {"codebook": colour_book},
    }
    if sh.shape[1] > 1:
        palette, labels = _palette(sh[:, 1:].reshape(len(sh), -1))
        codes, book = _coded(palette)
        meta["shN"] = {"count": len(palette), "bands": math.isqrt(sh.shape[1]) - 1, "codebook": book}
        pictures["shN"] = {
            "shN_centroids": _rows(codes.reshape(-1, 3), _PALETTE_COLUMNS * (sh.shape[1] - 1)),
            "shN_labels": _rows(np.c_[labels & 255, labels >> 8, 0 * labels]),
        }
    with zipfile.ZipFile(path, "w") as archive:
        for field, named in pictures.items():
            meta[field]["files"] = [f"{name}.webp" for name in named]
            for name, picture in named.items():
                encoded = BytesIO()
                Image.fromarray(picture).save(encoded, "WEBP", **_FAST_WEBP)
                archive.writestr(zipfile.ZipInfo(f"{name}.webp"), encoded.getvalue())
        archive.writestr(zipfile.ZipInfo(META), json.dumps(meta))


def _quantised(values: np.ndarray, steps: int, axis: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers from 0 to `steps`, and the values at those two ends."""
    low, high = values.min(axis), values.max(axis)
    return np.rint((values - low) / np.maximum(high - low, 1e-9) * steps).astype(np.uint16), np.array([low, high])


def _coded(values: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """A byte for each value, and the codebook. Even steps need no clustering, and compress better."""
    codes, (low, high) = _quantised(values, 255)
    return codes, np.linspace(float(low), float(high), 256).round(6).tolist()


def _palette(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Entries, and each row's label. If there are too many rows, neighbours in a k-d tree share their mean."""
    share = math.ceil(len(rows) / _MAX_PALETTE)
    order = KDTree(rows, leafsize=share).indices if share > 1 else np.arange(len(rows))
    labels = np.argsort(order) // share
    return np.add.reduceat(rows[order], np.arange(0, len(rows), share)) / np.bincount(labels)[:, None], labels


def _rows(pixels: np.ndarray, width: int | None = None) -> np.ndarray:
    """Pixels [N, channels] as a picture, about square unless its width is given."""
    width = width or 4 * math.ceil(math.sqrt(len(pixels)) / 4)
    return np.pad(pixels.astype(np.uint8), ((0, -len(pixels) % width), (0, 0))).reshape(-1, width, pixels.shape[1])


def _to_smallest_three(quats: np.ndarray) -> np.ndarray:
    largest = np.abs(quats).argmax(1)
    signs = np.sign(np.take_along_axis(quats, largest[:, None], 1))
    smallest = signs * np.take_along_axis(quats, _KEPT_COMPONENTS[largest], 1)
    return np.c_[to_bytes(255 * (smallest / 2**0.5 + 0.5)), _FIRST_QUAT_TAG + largest]


def read(path: Path) -> Splats:
    """From a .sog, or from the meta.json of loose files."""
    try:
        if path.suffix.lower() == ".json":
            return _decode(json.loads(path.read_bytes()), lambda name: path.with_name(name).read_bytes())
        with zipfile.ZipFile(path) as archive:
            return _decode(json.loads(archive.read(META)), archive.read)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, Image.DecompressionBombError) as error:
        raise ValueError(error) from error
    except (TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"its {META} does not describe SOG: {error}") from error


def _decode(meta: dict[str, Any], load: Callable[[str], bytes]) -> Splats:
    version = meta.get("version", 1)
    if version not in (1, 2, 3):
        raise ValueError(f"it is SOG of version {version}, and only 1 to 3 are known")
    count = meta["count"] if version > 1 else meta["means"]["shape"][0]

    def picture(field: str, index: int = 0) -> np.ndarray:
        with Image.open(BytesIO(load(meta[field]["files"][index])), formats=["WEBP"]) as stored:
            return np.asarray(stored.convert("RGBA"))

    def pixels(field: str, index: int = 0) -> np.ndarray:
        """uint8 [count, 4]."""
        rows = picture(field, index).reshape(-1, 4)
        if not 0 <= count <= len(rows):
            raise ValueError(f"its {field} picture does not hold {count} splats")
        return rows[:count]

    def values(field: str, codes: np.ndarray) -> np.ndarray:
        return np.array(meta[field]["codebook"], np.float32)[codes] if version > 1 else _lerp(meta[field], codes / 255)

    low, high = pixels("means", 0)[:, :3], pixels("means", 1)[:, :3]
    check_room(count, 16 if "shN" in meta else 1)
    log_means = _lerp(meta["means"], (low + 256.0 * high) / 65535)
    means = np.sign(log_means) * np.expm1(np.abs(log_means))
    scales = np.exp(values("scales", pixels("scales")[:, :3]))
    codes = pixels("sh0")
    colours = values("sh0", codes)
    opacities = {1: expit(colours[:, 3]), 2: codes[:, 3] / 255, 3: np.square(codes[:, 3] / _OPAQUE).clip(max=1)}[
        version
    ]
    sh = colours[:, None, :3]
    if "shN" in meta:
        centroids = picture("shN", 0)[..., :3]
        palette = values("shN", centroids).reshape(len(centroids) * _PALETTE_COLUMNS, -1, 3)
        labels = pixels("shN", 1)[:, :3] @ np.array([1, 256, 256**2 * (version == 3)])
        sh = np.concatenate([sh, palette[labels]], 1)
    quats = _from_vectors(pixels("quats")) if version == 3 else _from_smallest_three(pixels("quats"))
    return from_arrays(means, quats, scales, opacities, sh)


def _lerp(field: dict[str, Any], weights: np.ndarray) -> np.ndarray:
    low, high = np.array(field["mins"], np.float32), np.array(field["maxs"], np.float32)
    return low + (high - low) * weights.astype(np.float32)


def _from_vectors(codes: np.ndarray) -> np.ndarray:
    """wxyz from rotation vectors, in which 127 steps are a half turn."""
    return Rotation.from_rotvec((codes[:, :3] - 128.0) * (np.pi / 127)).as_quat(scalar_first=True)


def _from_smallest_three(codes: np.ndarray) -> np.ndarray:
    """wxyz."""
    if (codes[:, 3] < _FIRST_QUAT_TAG).any():
        raise ValueError("its rotations are not packed as the smallest three")
    smallest = (codes[:, :3] / np.float32(255) - 0.5) * 2**0.5
    largest = np.sqrt(np.maximum(1 - np.square(smallest).sum(1, keepdims=True), 0))
    quats = largest.repeat(4, 1)
    np.put_along_axis(quats, _KEPT_COMPONENTS[codes[:, 3] - _FIRST_QUAT_TAG], smallest, 1)
    return quats
