"""Real cameras as glTF's, which have no principal point."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.cameras import Camera
from flex4d.cameras.camera import WORLD_TO_Y_UP
from flex4d.cameras.paths import camera_at
from flex4d.exporting.glb.document import Document
from flex4d.meshes import unit
from flex4d.runtime.progress import notify
from flex4d.views import Views

_CLIPPING = {"znear": 0.05, "zfar": 1000.0}  # metres
_GRID = np.stack(np.meshgrid(*[np.linspace(0.25, 0.75, 3)] * 2), -1).reshape(-1, 2)  # where a subject mostly is
_STILL = 1e-7  # metres or radians: a change that is only rounding
_NOTICED_ERROR = 1  # pixels
_OPENCV_TO_OPENGL = np.diag([1, -1, -1])


def add_cameras(document: Document, views: Views, times: np.ndarray) -> None:
    """At the document's keys, which are at these `times` of the views. What does not change is not animated."""
    filmed = np.array(views.times)
    for label, track in views.tracks.items():
        if track.real:
            _add_camera(document, label, [camera_at(filmed, track.cameras, time) for time in times])


def _add_camera(document: Document, label: str, cameras: Sequence[Camera]) -> None:
    turns, errors = zip(*(_centring(c.fx, c.fy, c.cx, c.cy, c.width, c.height) for c in cameras), strict=True)
    if max(errors) > _NOTICED_ERROR:
        notify(
            f"Camera {label}'s principal point is off its centre, which glTF cannot store. It is turned instead, and "
            f"is up to {max(errors):.0f} pixels off in the middle of its picture."
        )
    first = cameras[0]
    fovs = np.array([2 * np.arctan(camera.height / 2 / camera.fy) for camera in cameras])
    aspect = first.width * first.fy / (first.height * first.fx)
    lens = document.add(
        "cameras",
        name=label,
        type="perspective",
        perspective={"yfov": float(np.median(fovs)), "aspectRatio": aspect, **_CLIPPING},
        extras={"width": first.width, "height": first.height},
    )
    poses = WORLD_TO_Y_UP @ np.array([camera.camera_to_world[:3] for camera in cameras])
    rotations = poses[..., :3] @ np.array(turns) @ _OPENCV_TO_OPENGL
    tracks = {"translation": poses[..., 3], "rotation": Rotation.from_matrix(rotations).as_quat()}
    node = document.add_root(
        name=f"camera_{label}", camera=lens, **{path: values[0].tolist() for path, values in tracks.items()}
    )
    for path, values in tracks.items():
        if np.ptp(values, axis=0).max() > _STILL:
            document.animate(values, node=node, path=path)
    if np.ptp(fovs) > _STILL:
        pointer = {"pointer": f"/cameras/{lens}/perspective/yfov"}
        document.animate(fovs, path="pointer", extensions={"KHR_animation_pointer": pointer})


@lru_cache(64)
def _centring(fx: float, fy: float, cx: float, cy: float, width: int, height: int) -> tuple[np.ndarray, float]:
    """The turn (3, 3) after which a camera with a central principal point sees most alike, and its error in pixels."""
    pixels = _GRID * (width, height)
    own = np.c_[(pixels - (cx, cy)) / (fx, fy), np.ones(len(pixels))]
    central = np.c_[(pixels - (width / 2, height / 2)) / (fx, fy), np.ones(len(pixels))]
    turn = Rotation.align_vectors(unit(own), unit(central))[0].as_matrix()
    seen = own @ turn
    return turn, np.linalg.norm((seen[:, :2] / seen[:, 2:] - central[:, :2]) * (fx, fy), axis=1).max()
