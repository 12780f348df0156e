"""Reading a surface's colours out of a reference picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.avatar.perception.silhouette import Silhouette, nearest, sample, subject_window
from flex4d.cameras import Camera
from flex4d.media.pictures import premultiplied
from flex4d.meshes import Lattice, rasterise, unit, vertex_normals

# Where a point goes from unusable to usable.
_DEPTH_TEST = (-0.06, -0.03)  # metres in front of the depth buffer
_ALPHA_TEST = (100, 200)
_FACING_TEST = (0.08, 0.38)  # cosines


@dataclass(frozen=True)
class Projection:
    """What one photo shows of a surface."""

    colours: np.ndarray  # (N, 3) behind each of the lattice's points, whether or not the point itself shows
    visible: np.ndarray  # (N,) from 0 to 1
    facing: np.ndarray  # (V,) the cosine between each vertex's normal and the way to the camera
    unoccluded: np.ndarray  # (N,) from 0 to 1: the part of `visible` that is down to the surface itself


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray  # premultiplied RGBA
    camera: Camera
    silhouette: Silhouette

    @classmethod
    def of(cls, picture: np.ndarray, camera: Camera, silhouette: Silhouette, longest: int) -> Photo:
        """The subject's part of a picture, at no more than `longest` pixels a side, so that sampling cannot alias."""
        return cls(*subject_window(picture, camera, longest, premultiplied), silhouette)

    def colours_at(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Straight colours (N, 3) and alpha (N,) at pixels (N, 2 or more)."""
        values = sample(self.pixels, pixels).astype(np.float32)
        return (values[:, :3] * (255 / (values[:, 3:] + 0.01))).clip(0, 255), values[:, 3]

    def project(self, vertices: np.ndarray, faces: np.ndarray, lattice: Lattice, margin: float = 0) -> Projection:
        """Points within `margin` metres of the edge of something in front count as hidden."""
        camera = self.camera
        seen = camera.project(vertices)
        pixels_per_metre = camera.fx / max(np.median(seen[:, 2]), 0.1)
        inside = ((seen[:, :2] >= 0) & (seen[:, :2] <= (camera.width, camera.height))).all(1)
        # The outline's own pixels may hold some backdrop, so sample a little inside it.
        distance, outward = self.silhouette.at(self.silhouette.camera.project(vertices))
        inward = distance * camera.fx / self.silhouette.camera.fx + max(1.5, 0.005 * pixels_per_metre)
        seen[:, :2] -= outward * inward.clip(0, 2 + 0.02 * pixels_per_metre)[:, None]
        points = lattice.spread(np.c_[seen, inside])

        kernel_size = 2 * int(min(margin * pixels_per_metre, 40)) + 1
        depth = rasterise(vertices, faces, camera, side="front").depth.clip(max=1e6)
        front = cv2.erode(depth, np.ones((kernel_size, kernel_size), np.uint8))
        unoccluded = ramp(nearest(front, points) - points[:, 2], _DEPTH_TEST[0] - margin, _DEPTH_TEST[1] - margin)
        colours, alpha = self.colours_at(points)
        facing = (unit(camera.position - vertices) * vertex_normals(vertices, faces)).sum(1)
        visible = unoccluded * ramp(alpha, *_ALPHA_TEST) * (points[:, 3] > 0.99)
        return Projection(colours, visible, facing, unoccluded)


def ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return ((values - low) / (high - low)).clip(0, 1)


def painted_over(under: np.ndarray, lattice: Lattice, projections: list[Projection]) -> np.ndarray:
    """Colours (N, 3) with each projection laid over them where it shows. Of several, the most frontal leads."""
    total = np.zeros_like(under)
    weight, cover = np.full((2, len(under)), 1e-12, np.float32)
    for projection in projections:
        usable = ramp(projection.facing, *_FACING_TEST)
        shown, blend_weight = lattice.spread(np.c_[usable, usable * projection.facing**4]).T * projection.visible
        total += projection.colours * blend_weight[:, None]
        weight = weight + blend_weight
        cover = np.maximum(cover, shown)
    return total * (cover / weight)[:, None] + under * (1 - cover)[:, None]
