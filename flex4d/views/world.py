"""Bringing another tool's world into ours: metres, with +Z up."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from flex4d.cameras import Camera
from flex4d.cameras.units import UNITS_PER_METRE, length_unit
from flex4d.cameras.upright import upright_turn
from flex4d.errors import InputError
from flex4d.views.views import Views


def in_our_world(views: Views, source: Path, turn: np.ndarray | None = None) -> Views:
    """The views scaled and turned about the origin. Without a `turn` [3, 3], the cameras tell which way is up."""
    cameras = [track[0] for track in views.cameras.values()]
    unit = length_unit(cameras)
    if unit is None:
        raise InputError(
            f"The cameras in {source} stand too far apart to be in metres, and look at no common point that would "
            "show their unit. Give their positions in metres."
        )
    to_our_world = np.eye(4)
    to_our_world[:3, :3] = upright_turn(cameras) if turn is None else turn
    notes = []
    if unit != "metres":
        notes.append(f"The cameras' units were taken for {unit}, and converted to metres.")
    if not np.array_equal(to_our_world, np.eye(4)):
        up = ", ".join(f"{round(value, 2) + 0:g}" for value in to_our_world[2, :3])
        notes.append(f"The world was turned so that ({up}) is +Z, up.")
    if not notes:
        return views

    @cache  # a camera that stands still is one object in every frame
    def converted(camera: Camera) -> Camera:
        pose = to_our_world @ camera.camera_to_world
        pose[:3, 3] /= UNITS_PER_METRE[unit]
        return replace(camera, camera_to_world=pose)

    tracks = {label: replace(t, cameras=list(map(converted, t.cameras))) for label, t in views.tracks.items()}
    return replace(views, tracks=tracks, origin=views.origin.but(*notes), point_files=(), avatar_folder=None)
