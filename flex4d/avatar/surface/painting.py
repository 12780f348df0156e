"""Colouring a turning subject's hull from its own frame and from key frames."""

from collections.abc import Sequence

import numpy as np

from flex4d.avatar.perception.silhouette import sample
from flex4d.avatar.surface.hull import Hull
from flex4d.avatar.surface.photo import ramp
from flex4d.avatar.surface.side import Side
from flex4d.meshes import Lattice, neighbour_mean, smooth

# Cosines towards a camera, over which its picture comes to be used.
_FILMED = (0.0, 0.25)
_REMEMBERED = (0.15, 0.45)
_OPAQUE = (200, 255)  # alpha, as the outline's own pixels may hold some backdrop
_RIVALRY = 0.8  # a key frame that faces a place less squarely than this share of the best has no say there
_FEATHER = 3  # rounds of smoothing, which hide the joins


def painted(hull: Hull, lattice: Lattice, own: Side, keys: Sequence[Side], trusts: np.ndarray) -> np.ndarray:
    """Colours (N, 3): the frame's own where it shows them, or else the key frames', or else those of their outlines."""
    vertices, faces = hull.vertices, hull.faces
    mean = neighbour_mean(faces, len(vertices))
    at_vertices = Lattice(faces, len(vertices), 1)
    projections = [key.photo.project(vertices, faces, at_vertices) for key in keys]
    facings = smooth(np.stack([each.facing for each in projections], 1, dtype=np.float32), mean, _FEATHER)
    visible = np.stack([each.visible for each in projections], 1, dtype=np.float32)
    shown = visible * smooth(visible, mean, _FEATHER) * ramp(facings, *_REMEMBERED) * trusts

    # A flank takes most from the side that saw the opposite flank.
    backs = [sample(key.back, key.photo.silhouette.camera.project(vertices)) for key in keys]
    back_weights = (facings**4 + 0.01) * trusts
    back = np.einsum("kvc,vk->vc", backs, back_weights / back_weights.sum(1, keepdims=True))

    merits = shown * facings.clip(0)
    weights = smooth((merits - _RIVALRY * merits.max(1, keepdims=True)).clip(0), mean, 1)
    cover = shown.max(1, keepdims=True)
    weights *= cover / (weights.sum(1, keepdims=True) + 1e-12)
    under = lattice.spread(back)
    colours = under.copy()
    for key, weight in zip(keys, weights.T, strict=True):
        points = np.flatnonzero(lattice.spread(weight))
        places = lattice.spread(np.c_[key.photo.camera.project(vertices)[:, :2], weight], points)
        remembered, alpha = key.photo.colours_at(places)
        colours[points] += (remembered - under[points]) * (places[:, 2] * ramp(alpha, *_OPAQUE))[:, None]

    filmed = own.photo.project(vertices, faces, lattice)
    share = filmed.unoccluded * lattice.spread(ramp(filmed.facing, *_FILMED))
    return colours + share[:, None] * (filmed.colours - colours)
