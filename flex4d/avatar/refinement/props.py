"""Things that are carried, which stand too far off the body to grow from it: carved in the frame of a bone."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from flex4d.avatar.perception.silhouette import nearest
from flex4d.avatar.refinement.matching import Reference
from flex4d.avatar.refinement.template import Prop, Template
from flex4d.bodies.skinning import Bones
from flex4d.meshes import rasterise, unit

_VOXEL, _REACH = 0.03, 0.6  # metres: a voxel's side, and the farthest that a prop lies from its joint
_THINNEST = 0.04  # metres; a narrower gap in the cover is the fit's own error
_MOST_PICTURES = 16
_INSIDE = 0.93  # of the pictures must have a voxel in their matte...
_UNCOVERED = 0.25  # ...and this many must have it where the surface is not
_LEAST_VOXELS = 12
_LEAST_TURN = np.radians(50)  # between the views of a bone: with less, nothing bounds a prop's depth
_MOST_PROPS = 2
_SUBDIVISIONS = 3  # of the icosahedron that is a prop's mesh


def find_props(template: Template, bones: Bones, references: Sequence[Sequence[Reference]]) -> list[Prop]:
    """The convex solids that move with one bone, and that explain what the surface leaves of the mattes."""
    pictures = [(frame, reference) for frame, own in enumerate(references) for reference in own]
    pictures = [pictures[i] for i in np.unique(np.linspace(0, len(pictures) - 1, _MOST_PICTURES).astype(int))]
    uncovered = [_uncovered(template, bones[frame], reference) for frame, reference in pictures]
    if np.mean([mask.any() for mask in uncovered]) < _UNCOVERED:
        return []
    steps = np.arange(-_REACH, _REACH + _VOXEL / 2, _VOXEL, dtype=np.float32)
    grid = np.stack(np.meshgrid(steps, steps, steps, indexing="ij"), -1).reshape(-1, 3)

    def pixels(joint: int, voxels: np.ndarray, index: int) -> np.ndarray:
        frame, reference = pictures[index]
        return reference.camera.project(grid[voxels] @ bones.rotations[frame, joint].T + bones.joints[frame, joint])

    def carve(joint: int) -> tuple[int, np.ndarray]:
        """The largest solid on a joint, and how many uncovered pixels it explains."""
        rays = unit(
            np.array([(r.camera.position - bones.joints[f, joint]) @ bones.rotations[f, joint] for f, r in pictures])
        )
        voxels = np.flatnonzero(np.linalg.norm(grid, axis=1) < _REACH)
        if np.abs(rays @ rays.T).min() > np.cos(_LEAST_TURN):
            return 0, voxels[:0]
        misses, needs = np.zeros((2, len(grid)), np.int32)
        for index, (_, reference) in enumerate(pictures):
            seen = pixels(joint, voxels, index)
            misses[voxels] += reference.silhouette.at(seen)[0] > 1
            needs[voxels] += nearest(uncovered[index], seen) & reference.silhouette.knows(seen)
            voxels = voxels[misses[voxels] <= (1 - _INSIDE) * len(pictures)]
        solid = np.zeros(len(grid), bool)
        solid[voxels] = needs[voxels] >= _UNCOVERED * len(pictures)
        labels = ndimage.label(solid.reshape((len(steps),) * 3))[0].ravel()
        voxels = np.flatnonzero(solid & (labels == np.bincount(labels, solid).argmax()))
        return int(needs[voxels].sum()), voxels

    props: list[Prop] = []
    while len(props) < _MOST_PROPS:
        carved = [carve(joint) for joint in range(len(template.shape.body.anatomy.joints))]
        best = max(score for score, _ in carved)
        # In a pose that is held, every bone explains it alike, and the nearest is the one that carries it.
        good = [j for j, (score, voxels) in enumerate(carved) if score >= 0.85 * best and len(voxels) >= _LEAST_VOXELS]
        if not good:
            break
        joint = min(good, key=lambda j: np.linalg.norm(grid[carved[j][1]].mean(0)))
        voxels = carved[joint][1]
        props.append(Prop(joint, *_wrapped(grid[voxels])))
        for index, mask in enumerate(uncovered):
            cv2.fillConvexPoly(mask, cv2.convexHull(pixels(joint, voxels, index)[:, :2].astype(np.int32)), 0)
            uncovered[index] = _opened(mask, bones[pictures[index][0]], pictures[index][1])
    return props


def _uncovered(template: Template, bones: Bones, reference: Reference) -> np.ndarray:
    covered = rasterise(template.posed(bones)[0], template.topology.faces, reference.camera, side="front").mask
    return _opened((reference.silhouette.mask & ~covered).astype(np.uint8), bones, reference)


def _opened(mask: np.ndarray, bones: Bones, reference: Reference) -> np.ndarray:
    camera = reference.camera
    size = int(np.clip(_THINNEST * camera.fx / max(camera.project(bones.joints[0])[2], 0.1), 3, 41)) | 1
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size)))


def _wrapped(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and faces of a sphere that is drawn in to the convex hull of points (N, 3)."""
    from trimesh.creation import icosphere

    sphere = icosphere(_SUBDIVISIONS)
    directions, middle = np.asarray(sphere.vertices), points.mean(0)
    support = (directions @ (points - middle).T).max(1) + _VOXEL / 2
    radii = (support / np.maximum(directions @ directions.T, 1e-3)).min(1)
    return (middle + radii[:, None] * directions).astype(np.float32), np.asarray(sphere.faces, np.int32)
