"""How far the trunk turns between two pictures, from the optical flow of its near side across the spine.

A body and its reversal in depth have one outline, but they turn opposite ways. The flow tells which is which.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.avatar.perception.observation import Observation
from flex4d.cameras import Camera
from flex4d.media.pictures import premultiplied, resize
from flex4d.meshes import unit

_SIDE = 64  # pixels across a patch
_SPAN = 0.6  # metres across it
_STRIP = np.s_[12:52, 26:38]  # its part along the spine, where the surface moves fastest
_RADIUS = 0.15  # metres from the spine to that surface
_SHADING_BLUR = 3.0  # pixels: what is smoother may be shading, which does not turn with the body
_NOISE = 2.0  # grey levels


@dataclass(frozen=True)
class TrunkPatch:
    """A picture of the trunk, with the spine upright in its middle."""

    greys: np.ndarray  # (_SIDE, _SIDE) uint8
    sight: np.ndarray  # (3,) the line of sight, in the world
    right: np.ndarray  # (3,) across the patch, in the world
    breadth: float  # from 1 for a spine that lies across the view, to 0 for one that points along it

    @classmethod
    def of(cls, picture: np.ndarray, camera: Camera, observation: Observation, distance: float) -> TrunkPatch:
        """`distance` is the subject's from the camera, in metres."""
        ends = observation.keypoints[observation.framing.indices(observation.framing.upright)]
        pelvis, neck = camera.project(observation.camera.unproject(ends[:, :2], np.ones(2)))[:, :2]
        roll = np.arctan2(neck[0] - pelvis[0], pelvis[1] - neck[1])
        side = int(np.clip(_SPAN * camera.fx / distance, 1, max(picture.shape)))
        axes = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
        corner = (pelvis + neck - 1) / 2 - axes.sum(1) * (side - 1) / 2
        pixels = cv2.warpAffine(
            picture, np.c_[axes, corner], (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        greys = cv2.cvtColor(resize(premultiplied(pixels), _SIDE, _SIDE), cv2.COLOR_RGBA2GRAY)
        crop_axes = observation.camera.camera_to_world[:3, :3]
        spine = unit(ends[1] - ends[0])
        right = unit(crop_axes @ (-spine[1], spine[0], 0))
        return cls(greys, crop_axes[:, 2], right, float(np.hypot(*spine[:2])))

    def turn_to(self, later: TrunkPatch) -> complex:
        """Its angle is the turn, anticlockwise from over the head. Its length, up to 1, is how well the flow fits."""
        finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        finder.setFinestScale(0)
        flow = finder.calc(self.greys, later.greys, np.zeros((_SIDE, _SIDE, 2), np.float32))
        # One shift for the strip: a free flow could make any two textures alike.
        right, down = np.median(flow[_STRIP], (0, 1))
        followed = cv2.warpAffine(_texture(later.greys), np.array([[1, 0, -right], [0, 1, -down]]), (_SIDE, _SIDE))
        before, after = _texture(self.greys)[_STRIP], followed[_STRIP]
        correlation = (before * after).mean() / ((before**2 + after**2).mean() / 2 + _NOISE**2)
        cameras_turn = np.arctan2(-later.sight @ self.right, later.sight @ self.sight)
        turn = right * _SPAN / _SIDE / _RADIUS + cameras_turn
        return complex(max(correlation, 0) * self.breadth * later.breadth * np.exp(1j * turn))


def _texture(greys: np.ndarray) -> np.ndarray:
    values = greys.astype(np.float32)
    return values - cv2.GaussianBlur(values, (0, 0), _SHADING_BLUR)
