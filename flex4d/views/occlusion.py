"""Where one subject may hide another. A matte cannot tell a hidden part from one that is not there."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from flex4d.views.views import Track, Views

_DEPTH_SLACK = 0.15  # metres behind a subject's middle within which another's may be, and still have a part in front
_SEAM = 0.003  # of the picture's longer side: the gap that two mattes may leave between them
_SOLID_ALPHA = 250  # of 255


def with_occlusion(subjects: Sequence[Views], centres: Sequence[np.ndarray] | None = None) -> list[Views]:
    """The subjects, whose real tracks then know what is `hidden`.

    Without each one's `centres` [frames, 3], any of them may be in front.
    """

    def occluded(index: int, label: str, track: Track) -> Track:
        def is_in_front(other: int, frame: int) -> bool:
            if centres is None:
                return True
            return (centres[other][frame] - centres[index][frame]) @ track.cameras[frame].forward < _DEPTH_SLACK

        @cache  # a fit asks for each frame many times, and a mask packs into a few kilobytes
        def packed(frame: int) -> bytes:
            nearer = [s for other, s in enumerate(subjects) if other != index and is_in_front(other, frame)]
            if not nearer:
                return b""
            covered = np.any([subject.picture(label, frame)[..., 3] > 127 for subject in nearer], 0)
            seam = np.ones((2 * round(_SEAM * max(covered.shape)) + 1,) * 2, np.uint8)
            mask = (cv2.dilate(covered.view(np.uint8), seam) > 0) & (track.read(frame)[..., 3] < _SOLID_ALPHA)
            return zlib.compress(np.packbits(mask).tobytes()) if mask.any() else b""

        def hidden(frame: int) -> np.ndarray | None:
            if not packed(frame):
                return None
            camera = track.cameras[frame]
            bits = np.unpackbits(np.frombuffer(zlib.decompress(packed(frame)), np.uint8))
            return bits[: camera.height * camera.width].reshape(camera.height, camera.width).view(bool)

        return replace(track, hidden=hidden) if track.real else track

    return [
        replace(subject, tracks={label: occluded(index, label, track) for label, track in subject.tracks.items()})
        for index, subject in enumerate(subjects)
    ]


def is_partly_hidden(picture: np.ndarray, hidden: np.ndarray | None) -> bool:
    """Whether the subject's matte touches the pixels that may hide more of it."""
    if hidden is None:
        return False
    return bool((picture[..., 3][cv2.dilate(hidden.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0] > 127).any())
