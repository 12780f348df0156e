"""The subjects' views, opened on demand and cached within the configuration's bounds."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from flex4d.runtime.resources import free_host_memory
from flex4d.training.curriculum import Config
from flex4d.training.subjects import Subject
from flex4d.views import Views

_OPEN_BYTES_PER_PICTURE = 1000  # its paths and its camera
_OPEN_MEMORY_SHARE = 0.1  # of what is free, for all of a machine's loading processes together


class Sequences:
    """Item n is the views of subject n. Each process has caches of its own, which never change what is read."""

    def __init__(self, subjects: Sequence[Subject], config: Config) -> None:
        self.subjects = subjects
        self.config = config
        self._open: dict[int, Views] = {}  # the least recently used comes first
        self._open_pictures = 0
        self._open_limit = _open_limit(config)
        self._pictures: dict[tuple[int, str, int], np.ndarray] = {}
        self._free_bytes = config.cache_megabytes * 10**6

    def __reduce__(self) -> tuple[type, tuple[Sequence[Subject], Config]]:
        """Views hold closures and decoders, so a spawned worker gets the paths and starts with empty caches."""
        return Sequences, (self.subjects, self.config)

    def __getitem__(self, index: int) -> Views:
        views = self._open.pop(index, None)
        if views is None:
            views = self._opened(index)
            self._open_pictures += _picture_count(views)
        while self._open and self._open_pictures > self._open_limit:
            oldest = next(iter(self._open))
            self._open_pictures -= _picture_count(self._open.pop(oldest))
        self._open[index] = views
        return views

    def _opened(self, index: int) -> Views:
        views = self.subjects[index].open()
        tracks = {
            label: replace(track, read=partial(self._read, index, label, track.read))
            for label, track in views.tracks.items()
        }
        return replace(views, tracks=tracks)

    def _read(self, index: int, label: str, read: Callable[[int], np.ndarray], frame: int) -> np.ndarray:
        """Clips are drawn uniformly, so keeping the first pictures that fit serves as well as any eviction."""
        picture = self._pictures.get((index, label, frame))
        if picture is None:
            picture = read(frame)
            if picture.nbytes <= self._free_bytes:
                self._free_bytes -= picture.nbytes
                self._pictures[index, label, frame] = picture
        return picture


def _open_limit(config: Config) -> int:
    """Opening a large sequence costs as much as many clips, so a machine with memory to spare keeps more of them."""
    if config.open_pictures is not None:
        return config.open_pictures
    loaders = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) * max(config.workers, 1)
    return int(_OPEN_MEMORY_SHARE * free_host_memory() / loaders / _OPEN_BYTES_PER_PICTURE)


def _picture_count(views: Views) -> int:
    return len(views.tracks) * len(views)
