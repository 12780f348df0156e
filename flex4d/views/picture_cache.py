"""The pictures that one run has lately written or read, which its stages then need not decode again.

They are found by their files' contents, so a file may be moved or edited meanwhile. Most of a matte is zeros, which the
fastest compression takes out.
"""

import threading
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from flex4d.media.pictures import read_picture
from flex4d.storage.keys import file_digest

_BYTES = 0.3e9
_LEVEL = -5

_caches: list[LRUCache[str, tuple[tuple[int, ...], bytes]]] = []
_lock = threading.Lock()


@contextmanager
def caching_pictures() -> Iterator[None]:
    _caches.append(LRUCache(_BYTES, lambda entry: len(entry[1])))
    try:
        yield
    finally:
        _caches.pop()


def remember(path: Path, picture: np.ndarray) -> None:
    """Say what a file that has just been written shows."""
    for cache in _caches[:1]:
        digest, packed = file_digest(path), zstd.compress(np.ascontiguousarray(picture).data, _LEVEL)
        with _lock:
            cache[digest] = picture.shape, packed


def cached_picture(path: Path) -> np.ndarray:
    for cache in _caches[:1]:
        digest = file_digest(path)
        with _lock:
            entry = cache.get(digest)
        if entry:
            return np.frombuffer(zstd.decompress(entry[1]), np.uint8).reshape(entry[0]).copy()
    picture = read_picture(path)
    remember(path, picture)
    return picture
