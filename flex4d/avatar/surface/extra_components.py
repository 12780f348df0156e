"""What one frame's matte holds beyond the avatar, such as a ball in flight: each piece is inflated."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.avatar.surface.balloon import Balloon
from flex4d.avatar.surface.mesh import Surface
from flex4d.avatar.surface.photo import Photo
from flex4d.meshes import Lattice, rasterise

# Anything less is the fit's own error.
_THINNEST = 0.022  # metres
_SMALLEST = 0.0015  # square metres
_DEPTH_SEARCH = 0.4  # metres before and behind the body
_MIN_AGREEMENT = 0.7  # the share of a piece that must lie within the other cameras' mattes
_HIDING = 0.15  # the share of a piece in which the body may lie nearer than the piece's middle
_FULLNESS = 1.2
_DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))


def extra_components(
    vertices: np.ndarray, faces: np.ndarray, photos: Sequence[Photo], carried: Sequence[np.ndarray], detail: int
) -> Iterator[Surface]:
    """Each piece lies as deep as the body beside it, or where the other cameras see something too.

    A piece goes on in front of the body over those pixels of its silhouette that are marked in `carried`.
    """
    for photo, is_carried in zip(photos, carried, strict=True):
        silhouette = photo.silhouette
        camera = silhouette.camera
        drawn = rasterise(vertices, faces, camera, side="front")
        seen = camera.project(vertices)
        metres_per_pixel = max(np.median(seen[:, 2]), 0.1) / camera.fx
        rounds = int(np.clip(round(_THINNEST / metres_per_pixel / 2 - 0.5), 1, 8))
        beyond = np.uint8(silhouette.mask & ~drawn.mask | is_carried)
        beyond = cv2.morphologyEx(beyond, cv2.MORPH_OPEN, _DISC, iterations=rounds)
        count, pieces, boxes, _ = cv2.connectedComponentsWithStats(beyond)
        others = [other.silhouette for other in photos if other is not photo]
        for index in range(1, count):
            behind = drawn.depth[pieces == index]
            if np.isinf(behind).sum() * metres_per_pixel**2 < _SMALLEST:
                continue
            # Grown into the body, so that it is attached.
            alpha = silhouette.alpha * cv2.dilate(np.uint8(pieces == index), _DISC, iterations=rounds + 1)
            piece = Silhouette.of(np.dstack([alpha] * 4), camera, int(max(boxes[index, 2:4]) * 0.7) + 10)
            surface = _inflated(piece, vertices, behind, photo, others, detail) if piece else None
            if surface:
                vertices, faces = np.r_[vertices, surface.vertices], np.r_[faces, surface.faces + len(vertices)]
                yield surface


def _inflated(
    piece: Silhouette, body: np.ndarray, behind: np.ndarray, photo: Photo, others: list[Silhouette], detail: int
) -> Surface | None:
    """`behind` is the body's depth at each of the piece's pixels, infinite where there is none."""
    balloon = Balloon.of(piece)
    if not balloon:
        return None
    seen = piece.camera.project(body)
    gaps, near = KDTree(seen[:, :2]).query(balloon.pixels[::4], k=6)
    beside = near[gaps <= np.quantile(gaps, 0.15)]
    depth = max(min(float(np.median(seen[beside, 2])), float(np.sort(behind)[int(_HIDING * len(behind))])), 0.1)
    if others:
        shifts = np.linspace(-_DEPTH_SEARCH, _DEPTH_SEARCH, 21)
        candidates = piece.camera.unproject(balloon.pixels[::4], depth + shifts[:, None] + 0 * gaps[:, 0]).reshape(
            -1, 3
        )
        inside = np.all([other.at(other.camera.project(candidates))[0] < 1.5 for other in others], 0)
        shares = inside.reshape(len(shifts), -1).mean(1)
        if shares.max() < _MIN_AGREEMENT:  # only one camera's matte has it: a bystander, or some backdrop
            return None
        depth += shifts[(shares - np.abs(shifts)).argmax()]
    vertices = balloon.placed(piece.camera, depth, _FULLNESS)
    lattice = Lattice(balloon.faces, len(vertices), detail)
    colours = photo.project(vertices, balloon.faces, lattice).colours
    return Surface(vertices, balloon.faces, lattice, colours, np.zeros_like(vertices))
