"""A soft contact shadow: what an actor keeps from the floor of a broad light overhead.

The actor is cut into layers. Each layer's outline from above is blurred in proportion to its height.
"""

from typing import NamedTuple

import cv2
import numpy as np

from flex4d.cameras import Camera
from flex4d.rendering.ensemble import PlacedActor
from flex4d.splats.splats import Splats

# Lengths are in the actor's radii, so that a mouse's shadow is as fine as a horse's.
_SIDE = 160  # texels
_TEXEL = 0.022
_HEIGHTS = np.array([0, 0.06, 0.15, 0.4, 1.0, 2.5])  # of the layers; what rises to the last casts no shadow
_STRENGTHS = (0.8, 0.6, 0.35, 0.3, 0.3)  # the share of the light that each layer can take
_CONTACT_BLUR = 0.025  # the standard deviation on the floor...
_BLUR_PER_HEIGHT = 0.3  # ...and its growth with height
_BORDER = 24  # texels over which the shadow fades out
_RAMP = (np.minimum(np.arange(_SIDE), np.arange(_SIDE)[::-1]) / _BORDER).clip(0, 1)
_WINDOW = np.outer(_RAMP, _RAMP).astype(np.float32)


class Shadow(NamedTuple):
    texture: np.ndarray
    """uint8 [side, side]: how much of the light is taken."""
    texel_to_world: np.ndarray
    """[4, 3], for homogeneous coordinates with texel centres at whole numbers."""

    def seen_by(self, camera: Camera) -> np.ndarray:
        """uint8 [height, width]. It shows only from above the floor."""
        size = camera.width, camera.height
        if camera.position[2] < self.texel_to_world[2, 2] + 1e-6:
            return np.zeros(size[::-1], np.uint8)
        intrinsics = camera.K - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]  # OpenCV's pixel centres are whole numbers
        texel_to_pixel = intrinsics @ camera.world_to_camera[:3] @ self.texel_to_world
        # A homography would show the texels behind the camera too, above the horizon.
        across, down, first = texel_to_pixel[2]
        texels = np.arange(_SIDE)
        is_ahead = across * texels + down * texels[:, None] + first > np.hypot(across, down) * 2
        return cv2.warpPerspective(self.texture * is_ahead, texel_to_pixel, size, flags=cv2.INTER_LINEAR)


def cast_shadow(member: PlacedActor, time: float, splats: Splats) -> Shadow:
    """From the member's splats at one of the shot's times, in the shot's world."""
    centres, radius = member.extent([time])
    texel = _TEXEL * radius
    corner = (np.round(centres[0, :2] / texel) - _SIDE // 2) * texel  # the grid is fixed, so it does not shimmer
    means, scales, opacities = (field.cpu().numpy() for field in (splats.means, splats.scales, splats.opacities))
    x, y, z = scales.T
    areas = 2 * np.pi * np.maximum(np.maximum(x * y, y * z), x * z) * opacities / texel**2
    layers = np.interp((means[:, 2] - member.floor) / radius, _HEIGHTS, np.arange(len(_HEIGHTS)))
    depths = _optical_depths((means[:, :2] - corner) / texel, layers, areas)
    light = np.ones((_SIDE, _SIDE), np.float32)
    for height, strength, depth in zip(_HEIGHTS[:-1], _STRENGTHS, depths, strict=True):
        coverage = 1 - cv2.exp(-cv2.GaussianBlur(depth, (3, 3), 0))
        sigma = (_CONTACT_BLUR + _BLUR_PER_HEIGHT * height) / _TEXEL
        light *= 1 - strength * cv2.GaussianBlur(coverage, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
    texture = cv2.convertScaleAbs((1 - light) * _WINDOW, alpha=255)
    return Shadow(texture, np.array([[texel, 0, corner[0]], [0, texel, corner[1]], [0, 0, member.floor], [0, 0, 1]]))


def _optical_depths(texels: np.ndarray, layers: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """float32 [layers, side, side]: the splats' areas in each texel, shared between the layers below and above."""
    column, row = np.rint(texels).clip(0, _SIDE - 1).astype(int).T
    below = layers.astype(int)
    rise = layers - below
    cells = (below * _SIDE + row) * _SIDE + column
    count = (len(_HEIGHTS) + 1) * _SIDE**2
    depths = np.bincount(cells, areas * (1 - rise), count) + np.bincount(cells + _SIDE**2, areas * rise, count)
    return depths.reshape(-1, _SIDE, _SIDE)[: len(_HEIGHTS) - 1].astype(np.float32)
