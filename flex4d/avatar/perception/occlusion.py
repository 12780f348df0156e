"""Silhouettes that say nothing of the pixels in which another subject is in front."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from flex4d.avatar.perception.silhouette import Silhouette, nearest
from flex4d.cameras import Camera
from flex4d.media.pictures import resize

_MARGIN = np.ones((5, 5), np.uint8)  # takes in the outline that the nearer subject gives this one


@dataclass(frozen=True, eq=False)
class OccludedSilhouette(Silhouette):
    hidden: np.ndarray  # (H, W) bool

    @cached_property
    def field(self) -> np.ndarray:
        return super().field * ~self.hidden[..., None]

    @cached_property
    def outline(self) -> np.ndarray:
        points = super().outline
        return points[~nearest(self.hidden, points)]

    def knows(self, pixels: np.ndarray) -> np.ndarray:
        return super().knows(pixels) & ~nearest(self.hidden, pixels)


def unhidden(silhouette: Silhouette) -> np.ndarray | bool:
    return ~silhouette.hidden if isinstance(silhouette, OccludedSilhouette) else True


def occluded(silhouette: Silhouette, camera: Camera, hidden: np.ndarray | None) -> Silhouette:
    """`hidden` (H, W) is of the picture of `camera`, and the silhouette of a window in that."""
    if hidden is None:
        return silhouette
    window = silhouette.camera
    corners = camera.project(window.unproject([(0, 0), (window.width, window.height)], np.ones(2)))[:, :2]
    (left, top), (right, bottom) = corners.round().astype(int).clip(0)
    part = hidden[top:bottom, left:right]
    if not part.any():
        return silhouette
    shrunk = cv2.dilate(resize(255 * part.astype(np.uint8), window.width, window.height), _MARGIN)
    return OccludedSilhouette(window, silhouette.alpha, shrunk > 0)
