"""Cameras drawn as pyramids, to check a rig in any glTF viewer."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import trimesh

from flex4d.cameras.camera import WORLD_TO_Y_UP, Camera
from flex4d.storage.files import write_bytes

_FACES = [(0, 2, 1), (0, 3, 2), (0, 4, 3), (0, 1, 4), (1, 2, 3), (1, 3, 4)]


def write_frusta(cameras: Mapping[str, Camera], path: Path, depth: float = 0.3) -> None:
    """Write a .glb with one node per camera, named by its label. The top edge of each picture is red."""
    scene = trimesh.Scene()
    for label, camera in cameras.items():
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (camera.width, camera.height)
        vertices = np.vstack([camera.position, camera.unproject(corners, depth)]) @ WORLD_TO_Y_UP.T
        colours = [(60, 60, 60)] + [(230, 70, 50)] * 2 + [(80, 140, 230)] * 2
        scene.add_geometry(trimesh.Trimesh(vertices, _FACES, vertex_colors=colours), node_name=label, geom_name=label)
    write_bytes(path, scene.export(file_type="glb"))
