"""The pictures that one run has lately written or read, which its stages then need not decode again.

They are found by their files' contents, so a file may be moved or edited meanwhile.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from cachetools import LRUCache

from flex4d.media.pictures import Box, crop, read_picture
from flex4d.storage.keys import file_digest

_BYTES = 0.32e9  # more than the largest picture takes


class _Trimmed(NamedTuple):
    """A picture without the zeros round its subject."""

    shape: tuple[int, ...]
    box: Box
    pixels: np.ndarray


_caches: list[LRUCache[str, _Trimmed]] = []
_lock = threading.Lock()


@contextmanager
def caching_pictures() -> Iterator[None]:
    """Outside the block, nothing is kept."""
    _caches.append(LRUCache(_BYTES, lambda entry: entry.pixels.nbytes))
    try:
        yield
    finally:
        _caches.pop()


def remember(path: Path, picture: np.ndarray) -> None:
    """Say what a file shows."""
    for cache in _caches[:1]:
        box = cv2.boundingRect((np.ascontiguousarray(picture).view(np.uint32) != 0).view(np.uint8))
        digest, entry = file_digest(path), _Trimmed(picture.shape, box, crop(picture, box).copy())
        with _lock:
            cache[digest] = entry


def cached_picture(path: Path) -> np.ndarray:
    for cache in _caches[:1]:
        digest = file_digest(path)
        with _lock:
            entry = cache.get(digest)
        if entry:
            picture = np.zeros(entry.shape, np.uint8)
            crop(picture, entry.box)[:] = entry.pixels
            return picture
    picture = read_picture(path)
    remember(path, picture)
    return picture
