"""What the surface network makes of one picture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from flex4d.avatar.perception.crop import CELLS, PATCH
from flex4d.avatar.perception.framing import Framing
from flex4d.avatar.perception.silhouette import Silhouette, nearest
from flex4d.bodies.anatomy import other_sides
from flex4d.cameras import Camera

_OUTLINE_POINTS = 240


@dataclass(frozen=True)
class CropObservation:
    """Places are in the pixels of `camera`. Depths count from the crop's mean, in the width of a pixel there."""

    framing: Framing
    camera: Camera
    keypoints: np.ndarray  # (K, 3) those of the framing
    sigma: np.ndarray  # (K, 2) expected error across the view and in depth
    vertices: np.ndarray  # (M,) some of the body's vertices that show...
    places: np.ndarray  # (M, 3) ...where they do...
    match_sigma: np.ndarray  # (M,) ...and the expected error of that match, in metres
    parts: np.ndarray  # (GRID × CELLS)² int8 parts of the anatomy, continued past the outline; -1 outside a close-up
    hand: np.ndarray  # (2, 7) a hand's pose and its expected error, in its close-up

    def parts_at(self, points: np.ndarray) -> np.ndarray:
        """The part that the picture shows where world points (N, 3) fall in it."""
        return nearest(self.parts, self.camera.project(points) * (CELLS / PATCH))

    def tilted(self, slope: float) -> Self:
        """With that much more depth for each unit of height."""
        up = self.camera.camera_to_world[2, :2]
        middle = self.camera.cx, self.camera.cy

        def deepened(places: np.ndarray) -> np.ndarray:
            return places + np.outer((places[:, :2] - middle) @ up, (0, 0, slope))

        return replace(self, keypoints=deepened(self.keypoints), places=deepened(self.places))


@dataclass(frozen=True)
class Observation(CropObservation):
    """Of the whole subject."""

    silhouette: Silhouette
    close_ups: Sequence[CropObservation] = ()
    is_lent: bool = False
    """The network read another frame, so all but the silhouette is only roughly in place."""

    def lent(self, move: np.ndarray, silhouette: Silhouette) -> Observation:
        """To a frame nearby, by which the camera has made a rigid move (4, 4)."""
        camera = replace(self.camera, camera_to_world=move @ self.camera.camera_to_world)
        return replace(self, camera=camera, silhouette=silhouette, close_ups=(), is_lent=True)

    def parts_at(self, points: np.ndarray) -> np.ndarray:
        """Each close-up says where its own part ends."""
        parts = super().parts_at(points)
        for close_up in self.close_ups:
            fine = close_up.parts_at(points)
            (own,) = close_up.framing.parts
            parts = np.where((fine == own) | (parts == own) & (fine >= 0), fine, parts)
        return parts

    def reversed_in_depth(self) -> Observation:
        """The other body that has this outline: left and right are swapped, and so are near and far.

        Its matched vertices lie at the same pixels, but on the side that the camera does not see.
        """
        body = self.framing.body
        swap = other_sides(body.keypoint_names[: len(self.keypoints)])
        flip = np.array([1, 1, -1], np.float32)
        return replace(
            self,
            keypoints=self.keypoints[swap] * flip,
            sigma=self.sigma[swap],
            vertices=body.mirror_vertices[self.vertices],
            places=self.places * flip,
            parts=self._mirrored_parts(),
        )

    def exchanged(self, limb: str) -> Observation:
        """With the two limbs that hang from that joint in each other's place in the picture, at their own depths."""
        body = self.framing.body
        left, right = (body.keypoints_below(f"{side}_{limb}") for side in ("left", "right"))
        keypoints, sigma = self.keypoints.copy(), self.sigma.copy()
        keypoints[np.r_[left, right], :2] = keypoints[np.r_[right, left], :2]
        sigma[np.r_[left, right]] = sigma[np.r_[right, left]]
        own = body.anatomy.part_of_joint[[k for k in (*left, *right) if k < len(body.anatomy.joints)]]
        parts = np.where(np.isin(self.parts, own), self._mirrored_parts(), self.parts)
        kept = ~np.isin(body.parts[self.vertices], own)  # the matches' depths are those of the wrong limb
        matches = {name: getattr(self, name)[kept] for name in ("vertices", "places", "match_sigma")}
        return replace(self, keypoints=keypoints, sigma=sigma, parts=parts, **matches)

    def _mirrored_parts(self) -> np.ndarray:
        return np.array(other_sides(self.framing.body.anatomy.parts), np.int8)[self.parts]

    def carried(self) -> np.ndarray:
        """Which of the silhouette's pixels show something that is carried."""
        mask = self.silhouette.mask.copy()
        pixels = np.argwhere(mask)[:, ::-1] + 0.5
        parts = self.parts_at(self.silhouette.camera.unproject(pixels, np.ones(len(pixels))))
        mask[mask] = parts == self.framing.body.anatomy.part["object"]
        return mask

    @cached_property
    def body_outline(self) -> np.ndarray:
        """(N, 4) some points of the silhouette's outline, and the way out, except on hair, a skirt or an object."""
        stride = len(self.silhouette.outline) // _OUTLINE_POINTS + 1
        points = self.silhouette.outline[::stride]
        parts = self.parts_at(self.silhouette.camera.unproject(points, np.ones(len(points))))
        points = points[parts < len(self.framing.parts)]
        return np.hstack([points, self.silhouette.at(points)[1]], dtype=np.float32)
