"""Limbs that the body's fit has missed by more than their width. Left there, they would show twice."""

import numpy as np
from scipy.spatial import KDTree

from flex4d.body.skeleton import PART
from flex4d.generation.proxy.sighting import Sighting
from flex4d.meshes import rasterise

_LIMBS = [
    [[PART[f"{side}_{name}"] for name in names] for side in ("left", "right")]
    for names in (("upper_arm", "forearm", "hand"), ("thigh", "shin", "foot"))
]
_MARGIN, _SMALLEST = 0.015, 0.004  # metres, and square metres: anything less is the outline's own error
_FOUND, _FURTHEST = 0.5, 0.25  # of a stray limb's area, that the picture must show within this many metres


def stray_moves(vertices: np.ndarray, faces: np.ndarray, parts: np.ndarray, sighting: Sighting) -> np.ndarray:
    """Moves (V, 3), across the view, that take what is outside the matte of each stray limb to the true limb.

    A limb outside the matte may just be hidden. It has strayed if the matte shows such a limb where the body has none.
    """
    silhouette, camera = sighting.silhouette, sighting.silhouette.camera
    drawn, seen = rasterise(vertices, faces, camera, side="front"), camera.project(vertices)
    metres = max(np.median(seen[:, 2]), 0.1) / camera.fx
    distances = silhouette.field[..., 0] * metres
    is_outside = drawn.mask & (distances > _MARGIN)
    outside, bare = (
        np.argwhere(mask)[:, ::-1] + 0.5 for mask in (is_outside, ~drawn.mask & (distances < -_MARGIN / 2))
    )
    fitted, true = (
        parts[faces[drawn.face[is_outside], 0]],
        sighting.parts_at(camera.unproject(bare, np.ones(len(bare)))),
    )
    moves, is_out = np.zeros_like(vertices), silhouette.at(seen)[0] > 0
    for pair in _LIMBS:
        found = bare[np.isin(true, pair)]
        limb = max(pair, key=lambda limb: np.isin(fitted, limb).sum())
        stray = outside[np.isin(fitted, limb)]
        if len(stray) * metres**2 > _SMALLEST:
            near = found[KDTree(stray).query(found)[0] * metres < _FURTHEST]
            if len(near) > _FOUND * len(stray):
                moves[np.isin(parts, limb) & is_out] = (
                    camera.camera_to_world[:3, :2] @ (near.mean(0) - stray.mean(0)) * metres
                )
    return moves
