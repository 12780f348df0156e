"""Leaving out what was never filmed. A little is completed; more fades away past a solid end."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from flex4d.avatar.binding import OPACITY, BoundGaussians
from flex4d.avatar.refinement.template import Template
from flex4d.meshes.geometry import adjacency

_MOST_COMPLETED = 0.25  # metres beyond the pictures, at a scale of 1: a hand, a crown, or a foot and half its shin
_FADE = 0.12  # the length of the soft edge, as a share of the height that was filmed...
_FADE_LIMITS = (0.03, 0.1)  # ...within these metres, at a scale of 1
_OPAQUE = 0.15  # the share of that length before the fading starts, which allows for the fit's error
_LEAST_OPACITY = 0.02  # of a Gaussian that is worth keeping
_EDGE_NEIGHBOURS = 16  # filmed Gaussians whose colours one in the soft edge averages
_VOXEL = 0.01  # metres between the Gaussians that close the end, at a scale of 1
# In voxels:
_PLUG_THICKNESS = 3
_PLUG_WIDTH = 0.6  # a standard deviation
_PLUG_INSET = 1.3  # under the surface, so that none shows through it
_PLUG_REACH = 20  # from the surface to the middle of the widest trunk or skirt
_PLUG_SAMPLES, _PLUG_NEIGHBOURS = 400, 24  # Gaussians about the edge, and how many of them a voxel averages
_PLUG_VOTERS = 8  # Gaussians whose normals say whether a voxel is inside
_NAMED_SHARE = 0.4  # of a part's area must be left out for it to be named
# From the trunk outwards, what to call one and both if that part is the first that is left out.
_LIMBS = {
    "human": (
        (("upper_arm", "arm", "arms"), ("forearm", "forearm", "forearms"), ("hand", "hand", "hands")),
        (("thigh", "leg", "legs"), ("shin", "lower leg", "lower legs"), ("foot", "foot", "feet")),
    ),
    "quadruped": (
        (("forearm", "foreleg", "forelegs"), ("hand", "forefoot", "forefeet")),
        (("shin", "hind leg", "hind legs"), ("foot", "hind foot", "hind feet")),
    ),
}
_MIDDLE_PARTS = {"head": "the head", "torso": "much of the trunk", "tail": "the tail"}

Unseen = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From points (N, 3) at rest and their skinning weights, the fewest metres that each lay beyond the pictures."""


@dataclass(frozen=True, eq=False)
class Trim:
    template: Template
    unseen: Unseen
    distances: np.ndarray
    """(V,) metres beyond the pictures, negative within them."""
    is_left_out: np.ndarray
    """(V,) True from where the soft edge begins."""
    length: float
    """Metres, of the soft edge."""

    @classmethod
    def of(cls, template: Template, unseen: Unseen) -> Trim:
        """Each unseen region is completed or left out as a whole. A face is never made up."""
        scale = template.shape.scale
        distances = unseen(template.vertices, template.topology.weights)
        is_unseen = distances > 0
        regions = _regions(template, is_unseen)
        is_too_far = distances > _MOST_COMPLETED * scale
        is_too_far[template.shape.body.landmarks["nose"]] = True
        is_left_out = np.isin(regions, regions[is_unseen & is_too_far])
        if is_unseen.all():  # the fit has missed the pictures, and says nothing of them
            return cls(template, unseen, distances, ~is_unseen, scale)
        length = np.clip(_FADE * np.ptp(template.vertices[~is_unseen, 2]), *np.multiply(_FADE_LIMITS, scale))
        return cls(template, unseen, distances, is_left_out, float(length))

    @property
    def kept(self) -> np.ndarray:
        """(V,) the vertices that are drawn at all."""
        return ~self.is_left_out | (self.distances < self.length)

    def applied(self, gaussians: BoundGaussians) -> BoundGaussians:
        if not self.is_left_out.any():
            return gaussians
        is_completed = (self.distances > 0) & ~self.is_left_out
        distances = gaussians.interpolation @ np.where(is_completed, -self.length, self.distances)
        # Discs overlap, so their opacity must fall faster than the surface's should.
        opacities = gaussians.opacities * np.interp(distances / self.length, (_OPAQUE, 1), (1, 0)) ** 2
        is_kept = opacities > _LEAST_OPACITY
        faded = replace(gaussians, opacities=opacities.astype(np.float32), colours=gaussians.colours.copy())
        rim = np.flatnonzero((distances > -self.length) & (distances <= 0))
        beyond = np.flatnonzero((distances > 0) & is_kept)
        if not len(rim):
            return faded.select(is_kept)
        # What is worn at the frame's edge goes on to the end: a guess at a hem or a collar would only catch the eye.
        faded.colours[beyond] = _mean_colours(gaussians, rim, gaussians.origins[beyond], _EDGE_NEIGHBOURS)
        return faded.select(is_kept).joined(self._plug(faded, np.r_[rim, beyond]))

    def names(self) -> list[str]:
        """What is left out, in a user's words."""
        if not self.is_left_out.any():
            return []
        topology = self.template.topology

        def is_gone(part: str) -> bool:
            areas = topology.areas * topology.is_of(part)
            return areas[self.is_left_out].sum() > _NAMED_SHARE * areas.sum()

        names = [name for part, name in _MIDDLE_PARTS.items() if is_gone(part)]
        for limb in _LIMBS[topology.body.name]:
            left, right = (next((row for row in limb if is_gone(f"{s}_{row[0]}")), None) for s in ("left", "right"))
            if left and left == right:
                names.append(f"the {left[2]}")
            else:
                names += [f"the {side} {row[1]}" for side, row in (("left", left), ("right", right)) if row]
        return names or ["part of the body"]

    def _plug(self, gaussians: BoundGaussians, edge: np.ndarray) -> BoundGaussians:
        """Round Gaussians that fill the body just before it fades, so that nobody looks into a hollow shell."""
        voxel = _VOXEL * self.template.shape.scale
        anchors = gaussians.origins
        inward = anchors[edge, None] - gaussians.normals[edge, None] * (voxel * np.arange(_PLUG_REACH))[:, None]
        points = voxel * np.unique(np.rint(inward.reshape(-1, 3) / voxel).astype(np.int32), axis=0)
        gaps, near = KDTree(anchors).query(points, _PLUG_VOTERS, eps=0.1)
        depths = np.vecdot(anchors[near] - points[:, None], gaussians.normals[near])
        rows = near[:, 0]
        # Beyond a finger, one normal can face away from a point that is outside. Inside, they all do.
        is_inside = (depths.sum(1) > gaps.sum(1) / 2) & (depths[:, 0] > _PLUG_INSET * voxel) & np.isin(rows, edge)
        points, rows = points[is_inside], rows[is_inside]
        distances = self.unseen(points, gaussians.interpolation[rows] @ gaussians.weights)
        is_at_end = (distances < 0) & (distances > -_PLUG_THICKNESS * voxel)
        points, rows = points[is_at_end], rows[is_at_end]
        samples = edge[:: -(-len(edge) // _PLUG_SAMPLES)]
        return replace(
            gaussians.select(rows),
            means=(points - anchors[rows]).astype(np.float32),
            scales=np.full(points.shape, _PLUG_WIDTH * voxel, np.float32),
            colours=_mean_colours(gaussians, samples, points, _PLUG_NEIGHBOURS),
            opacities=np.full(len(points), OPACITY, np.float32),
        )


def _mean_colours(gaussians: BoundGaussians, rows: np.ndarray, points: np.ndarray, count: int) -> np.ndarray:
    """(N, 3) of the `count` among the rows that lie nearest to each of the points (N, 3)."""
    neighbours = KDTree(gaussians.origins[rows]).query(points, range(1, min(count, len(rows)) + 1))[1]
    return gaussians.colours[rows[neighbours]].mean(1)


def _regions(template: Template, is_unseen: np.ndarray) -> np.ndarray:
    """(V,) a number for each connected unseen region. It takes in what is worn over it, and its mirror image."""
    vertices = template.bare
    count = len(vertices)
    skin = KDTree(vertices[: len(template.shape.body.vertices)])
    links = adjacency(template.topology.faces, count)
    for places in (vertices, vertices * (-1, 1, 1)):
        links = links + sparse.csr_array((np.ones(count), (np.arange(count), skin.query(places)[1])), (count, count))
    regions = np.full(count, -1)
    regions[is_unseen] = connected_components(links[is_unseen][:, is_unseen], directed=False)[1]
    return regions
