"""What the matte holds beyond the dressed body, such as a ball, a bag or a ponytail: each piece is inflated."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.avatar.surface.inflate import Balloon
from flex4d.avatar.surface.mesh import Surface
from flex4d.avatar.surface.photo import Photo
from flex4d.meshes import Lattice, rasterise

_THINNEST, _SMALLEST = 0.022, 0.0015  # metres, and square metres: anything less is the fit's own error
_DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))


def with_extra_components(body: Surface, photos: Sequence[Photo]) -> Surface:
    """Each piece lies as deep as the body beside it, or where the other cameras see something too."""
    for photo in photos:
        silhouette, camera = photo.silhouette, photo.silhouette.camera
        drawn, seen = rasterise(body.vertices, body.faces, camera, side="front").mask, camera.project(body.vertices)
        metres = max(np.median(seen[:, 2]), 0.1) / camera.fx
        rounds = int(np.clip(round(_THINNEST / metres / 2 - 0.5), 1, 8))
        bare = cv2.morphologyEx(np.uint8(silhouette.mask & ~drawn), cv2.MORPH_OPEN, _DISC, iterations=rounds)
        count, pieces, boxes, _ = cv2.connectedComponentsWithStats(bare)
        others = [other.silhouette for other in photos if other is not photo]
        for index in range(1, count):
            if boxes[index, cv2.CC_STAT_AREA] * metres**2 < _SMALLEST:
                continue
            # Grown into the body, so that it is attached.
            alpha = silhouette.alpha * cv2.dilate(np.uint8(pieces == index), _DISC, iterations=rounds + 1)
            piece = Silhouette.of(np.dstack([alpha] * 4), camera, int(max(boxes[index, 2:4]) * 0.7) + 10)
            if piece and (surface := _inflated(piece, body, photo, others)):
                body += surface
    return body


def _inflated(piece: Silhouette, body: Surface, photo: Photo, others: list[Silhouette]) -> Surface | None:
    if not (balloon := Balloon.of(piece)):
        return None
    seen = piece.camera.project(body.vertices)
    gaps, near = KDTree(seen[:, :2]).query(balloon.pixels[::4], k=6)
    beside = near[gaps <= np.quantile(gaps, 0.15)]
    depth = max(float(np.median(seen[beside, 2])), 0.1)
    if others:
        shifts = np.linspace(-0.4, 0.4, 21)
        tries = piece.camera.unproject(balloon.pixels[::4], depth + shifts[:, None] + 0 * gaps[:, 0]).reshape(-1, 3)
        inside = np.all([other.at(other.camera.project(tries))[0] < 1.5 for other in others], 0)
        shares = inside.reshape(len(shifts), -1).mean(1)
        if shares.max() < 0.7:  # only one camera's matte has it: a bystander, or some backdrop
            return None
        depth += shifts[(shares - np.abs(shifts)).argmax()]
    vertices = balloon.placed(piece.camera, depth, 1.2)
    lattice = Lattice(balloon.faces, len(vertices), body.lattice.steps)
    velocities = np.tile(body.velocities[beside].mean(0), (len(vertices), 1))
    colours = photo.project(vertices, balloon.faces, lattice).colours
    return Surface(vertices, balloon.faces, lattice, colours, velocities, np.ones(len(vertices), bool))
