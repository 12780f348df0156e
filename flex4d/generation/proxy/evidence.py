"""What one sighting says about where the body is, as linear wishes about its points."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from flex4d.body.skeleton import PART
from flex4d.cameras import Camera
from flex4d.generation.proxy.motion import handles
from flex4d.generation.proxy.sighting import Sighting
from flex4d.meshes import unit

# How many independent measurements each kind is worth. Neighbouring pixels share most of their error.
_MATCHES, _MATCH_DEPTHS, _OUTLINE = 60, 30, 400
_OUTLINE_ERROR = 0.012  # metres
_OUTLINE_POINTS = 240


@dataclass(frozen=True)
class Wishes:
    """Each wants a handle to move by `-errors` metres along a unit direction, with the weight 1 / variance."""

    handles: np.ndarray  # (N,)
    directions: np.ndarray  # (N, 3)
    errors: np.ndarray  # (N,)
    weights: np.ndarray  # (N,)
    from_pelvis: bool = False  # it is about the handle's place relative to the pelvis


def robust(errors: np.ndarray, deviation: np.ndarray | float) -> np.ndarray:
    """The weight of a residual under a heavy-tailed distribution: 1 / variance, less for outliers."""
    return 1 / (np.square(deviation) + np.square(errors) / 4)


def from_network(sighting: Sighting, keypoints: np.ndarray, vertices: np.ndarray | None) -> list[Wishes]:
    """The keypoints' wishes and, given the posed vertices, the dense matches'."""
    camera = sighting.camera
    metres = max(camera.project(keypoints[0])[2], 0.1) / camera.fx
    spread = metres * sighting.spread
    wishes = _pins(camera, keypoints[0], np.arange(len(keypoints)), keypoints, sighting.keypoints, spread, (1, 1))
    if vertices is not None and (count := len(sighting.vertices)):
        spread = np.c_[sighting.doubts, 0.02 + 0.7 * sighting.doubts]
        worth = _MATCHES / max(count, 200), _MATCH_DEPTHS / max(count, 200)
        held, points = handles().of_vertex[sighting.vertices], vertices[sighting.vertices]
        wishes += _pins(camera, keypoints[0], held, points, sighting.places, spread, worth)
    return wishes


def _pins(
    camera: Camera,
    pelvis: np.ndarray,
    held: np.ndarray,
    points: np.ndarray,
    places: np.ndarray,
    spread: np.ndarray,
    worth: tuple[float, float],
) -> list[Wishes]:
    """Points should project to their places (N, 3), and lie at those depths behind the pelvis."""
    seen, root = camera.project(points), camera.project(pelvis)[2]
    misses = (seen[:, :2] - places[:, :2]) * seen[:, 2:] / camera.fx
    weights = worth[0] * robust(np.linalg.norm(misses, axis=1), spread[:, 0])
    deep = seen[:, 2] - root - places[:, 2] * root / camera.fx
    across = _across(camera, seen)
    return [
        Wishes(held, across[:, 0], misses[:, 0], weights),
        Wishes(held, across[:, 1], misses[:, 1], weights),
        Wishes(
            held, np.tile(camera.forward, (len(held), 1)), deep, worth[1] * robust(deep, spread[:, 1] + 0.005), True
        ),
    ]


def from_outline(sighting: Sighting, vertices: np.ndarray, normals: np.ndarray) -> list[Wishes]:
    """The body should stay inside the silhouette, and reach its outline except where that is a skirt's or a ball's."""
    silhouette, camera = sighting.silhouette, sighting.silhouette.camera
    rim = np.flatnonzero(np.abs((unit(vertices - camera.position) * normals).sum(1)) < 0.3)
    seen = camera.project(vertices[rim])
    metres, across, held = seen[:, 2] / camera.fx, _across(camera, seen), handles().of_vertex[rim]
    distance, outward = silhouette.at(seen)
    out = np.flatnonzero(distance > 0)
    errors = distance[out] * metres[out]
    weights = _OUTLINE / _OUTLINE_POINTS * 0.5 * robust(errors, _OUTLINE_ERROR) * (errors < 0.12)
    wishes = [Wishes(held[out], np.einsum("na,nax->nx", outward[out], across[out]), errors, weights)]

    points = silhouette.outline[:: len(silhouette.outline) // _OUTLINE_POINTS + 1]
    parts = sighting.parts_at(camera.unproject(points, np.ones(len(points))))
    points = points[(parts != PART["skirt"]) & (parts != PART["object"])]
    if not len(points) or not len(rim):
        return wishes
    outward, facing = silhouette.at(points)[1], unit(normals[rim] @ camera.camera_to_world[:3, :2])
    turn = 0.05 / np.median(metres)  # facing the wrong way counts as much as being 10 cm off
    gaps, match = KDTree(np.c_[seen[:, :2], turn * facing]).query(np.c_[points, turn * outward], k=3)
    # Of the few nearest, the outermost is the one on the body's own outline.
    beyond = ((seen[match, :2] - points[:, None]) * outward[:, None]).sum(-1)
    match, errors = match[np.arange(len(match)), beyond.argmax(1)], beyond.max(1)
    errors = errors * metres[match]
    weights = _OUTLINE / _OUTLINE_POINTS * robust(2 * errors, _OUTLINE_ERROR) * (gaps[:, 0] < 2 * turn) * (errors < 0)
    return [*wishes, Wishes(held[match], np.einsum("na,nax->nx", outward, across[match]), errors, weights)]


def _across(camera: Camera, seen: np.ndarray) -> np.ndarray:
    """(N, 2, 3): the world directions in which projected points move right and down in the picture."""
    slants = (seen[:, :2] - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    return camera.camera_to_world[:3, :2].T - slants[..., None] * camera.forward
