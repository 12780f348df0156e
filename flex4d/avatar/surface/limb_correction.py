"""Limbs that the body's fit has missed by more than their width. Left there, they would show twice."""

import cv2
import numpy as np

from flex4d.avatar.perception.observations import Observation
from flex4d.bodies.human.skeleton import PART
from flex4d.meshes import rasterise

_LIMBS = [
    [[PART[f"{side}_{name}"] for name in names] for side in ("left", "right")]
    for names in (("upper_arm", "forearm", "hand"), ("thigh", "shin", "foot"))
]
_MARGIN, _SMALLEST = 0.015, 0.004  # metres, and square metres: anything less is the outline's own error
_FOUND, _FURTHEST = 0.5, 0.25  # of a stray limb's area, that the picture must show within this many metres


def limb_correction(vertices: np.ndarray, faces: np.ndarray, parts: np.ndarray, observation: Observation) -> np.ndarray:
    """Moves (V, 3), across the view, that take what is outside the matte of each stray limb to the true limb.

    A limb outside the matte may just be hidden. It has strayed if the matte shows such a limb where the body has none.
    """
    silhouette, camera = observation.silhouette, observation.silhouette.camera
    drawn, seen = rasterise(vertices, faces, camera, side="front"), camera.project(vertices)
    metres = max(np.median(seen[:, 2]), 0.1) / camera.fx
    outside = drawn.mask & (silhouette.field[..., 0] * metres > _MARGIN)
    fitted, true = np.where(outside, parts[faces[drawn.face, 0]], -1), np.full(outside.shape, -1)
    rows, columns = np.nonzero(silhouette.mask & ~drawn.mask)
    true[rows, columns] = observation.parts_at(camera.unproject(np.c_[columns, rows] + 0.5, np.ones(len(rows))))
    moves, reach = np.zeros_like(vertices), min(round(_FURTHEST / metres), max(outside.shape))
    for pair in _LIMBS:
        limb = max(pair, key=lambda limb: np.isin(fitted[outside], limb).sum())
        if (area := np.isin(fitted[outside], limb).sum()) * metres**2 > _SMALLEST:
            found, stray = np.pad(np.isin(true, pair), reach), np.isin(fitted, limb)
            _, overlap, _, place = cv2.minMaxLoc(cv2.matchTemplate(np.float32(found), np.float32(stray), cv2.TM_CCORR))
            if overlap > _FOUND * area:
                is_out = np.isin(parts, limb) & (silhouette.at(seen)[0] > 0)
                moves[is_out] = camera.camera_to_world[:3, :2] @ np.subtract(place, reach) * metres
    return moves
