"""Telling the unit of length in another tool's world."""

from collections.abc import Sequence

import numpy as np

from flex4d.cameras.camera import Camera, convergence

UNITS_PER_METRE = {"metres": 1, "centimetres": 100, "millimetres": 1000}
_MAX_STAGE_METRES = 50
_MAX_STAGE_CENTIMETRES = 1000
_MAX_OFF_AXIS_DEGREES = 30


def length_unit(cameras: Sequence[Camera]) -> str | None:
    """The unit in which the cameras frame a few metres at the point that they look at. None if that cannot be told.

    Cameras that do not converge are measured at the origin, if they face it.
    """
    for target in (convergence(cameras), np.zeros(3)):
        if target is not None and np.mean([_faces(camera, target) for camera in cameras]) >= 0.5:
            stage = np.median([_framed_length(camera, target) for camera in cameras])
            if stage < _MAX_STAGE_METRES:
                return "metres"
            # A close-up in millimetres frames as much as a body in centimetres, but lies far above the floor.
            return "centimetres" if max(stage, np.linalg.norm(target)) < _MAX_STAGE_CENTIMETRES else "millimetres"
    extent = np.ptp([camera.position for camera in cameras], axis=0).max()
    return "metres" if extent < _MAX_STAGE_METRES else None


def _faces(camera: Camera, point: np.ndarray) -> bool:
    offset = point - camera.position
    return bool(offset @ camera.forward > np.linalg.norm(offset) * np.cos(np.radians(_MAX_OFF_AXIS_DEGREES)) + 1e-6)


def _framed_length(camera: Camera, point: np.ndarray) -> float:
    """The side of a square as large as what the camera sees at the point's distance."""
    distance = np.linalg.norm(point - camera.position)
    return float(distance * np.sqrt(camera.width / camera.fx * camera.height / camera.fy))
