"""Baking a texture: each texel blends the Gaussians that a look along the surface's normal meets.

A texel's colour depends only on its place on the surface, so the two sides of a seam agree.
"""

from dataclasses import replace
from itertools import chain

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from flex4d.avatar.binding import BoundGaussians
from flex4d.cameras import Camera
from flex4d.exporting.glb.surface import ShownSurface, is_disc
from flex4d.exporting.glb.unwrap import Unwrapped
from flex4d.meshes import rasterise, unit, vertex_normals
from flex4d.runtime.kernels import fast_math_kernel
from flex4d.runtime.threads import mapped

_REACH = 3.0  # standard deviations within which a Gaussian counts
_DILATION = 0.3  # of the usual Gaussian's width. The rasteriser widened the small ones as they were learnt
_MOST_HEIGHT = 2.0  # standard deviations above a texel, beyond which a Gaussian is of another layer
_CONE = 0.7  # the tangent of the spread of the looks about the normal, over which the order in depth is averaged
_FILL_NEIGHBOURS = 8  # Gaussians whose mean colour a vertex takes where none covers it
_FILL_WEIGHT = 1e-3
_BAND = 64  # rows of texels that a thread takes


def bake(gaussians: BoundGaussians, surface: ShownSurface, unwrapped: Unwrapped, side: int) -> np.ndarray:
    """uint8 RGB (side, side, 3). Texels between the charts take the nearest chart's colour."""
    vertices = surface.mix @ gaussians.vertices
    normals = surface.mix @ vertex_normals(gaussians.vertices, gaussians.faces)
    discs = gaussians.select(is_disc(gaussians))
    discs = replace(discs, scales=np.hypot(discs.scales, _DILATION * np.median(discs.scales[:, :2])))
    nearest = KDTree(discs.origins).query(vertices, range(1, min(_FILL_NEIGHBOURS, len(discs.anchors)) + 1))[1]
    attributes = np.c_[vertices, unit(normals), discs.colours[nearest].mean(1)].astype(np.float32)

    sheet = np.c_[unwrapped.uvs, np.ones(len(unwrapped.uvs))]
    texels = rasterise(sheet, unwrapped.faces, Camera(np.eye(4), side, side, 0, 0, side, side))
    near = _near_faces(discs, vertices[surface.faces], surface.is_cap)
    axes = Rotation.from_quat(discs.quats, scalar_first=True).as_matrix().mT
    whitening = (axes / discs.scales[..., None]).reshape(-1, 9)
    ceilings = _MOST_HEIGHT * discs.scales.max(1)
    columns = discs.origins + discs.means, discs.normals, discs.colours, discs.opacities, whitening, ceilings
    table = np.column_stack(columns).astype(np.float32)

    def blend(top: int) -> np.ndarray:
        band = texels.face[top : top + _BAND], texels.barycentrics[top : top + _BAND]
        return _blend(*band, surface.faces, attributes, near.indptr, near.indices, table)

    picture = np.concatenate(mapped(blend, range(0, side, _BAND)))
    rows, columns = ndimage.distance_transform_edt(~texels.mask, return_distances=False, return_indices=True)
    return picture[rows, columns]


def _near_faces(gaussians: BoundGaussians, corners: np.ndarray, is_cap: np.ndarray) -> sparse.csr_array:
    """(F, N), with an entry for each Gaussian that may reach a face of corners (F, 3, 3). None reaches a cap."""
    centres = corners.mean(1)
    radii = np.linalg.norm(corners - centres[:, None], axis=2).max(1) * ~is_cap
    across = gaussians.means - np.vecdot(gaussians.means, gaussians.normals)[:, None] * gaussians.normals
    places = gaussians.origins + across
    reaches = _REACH * gaussians.scales.max(1)

    def within(points: np.ndarray, others: np.ndarray, distances: np.ndarray) -> np.ndarray:
        found = KDTree(others).query_ball_point(points, distances, return_sorted=False)
        return np.array([np.repeat(np.arange(len(points)), list(map(len, found))), list(chain(*found))], np.int32)

    # Two balls that touch are within twice the larger one's radius.
    faces, rows = np.c_[within(centres, places, 2 * radii), within(places, centres, 2 * reaches)[::-1]]
    touches = (np.linalg.norm(centres[faces] - places[rows], axis=1) < radii[faces] + reaches[rows]) & ~is_cap[faces]
    return sparse.csr_array((touches[touches], (faces[touches], rows[touches])), (len(corners), len(places)))


@fast_math_kernel
def _blend(
    face: np.ndarray,
    barycentrics: np.ndarray,
    faces: np.ndarray,
    attributes: np.ndarray,
    starts: np.ndarray,
    near: np.ndarray,
    gaussians: np.ndarray,
) -> np.ndarray:
    """A vertex's attributes are its place, normal and fill colour.

    A Gaussian's row is its centre, the surface's normal, its colour, its opacity, the matrix that makes it round, and
    how far above a texel it may be.
    """
    picture = np.zeros((*face.shape, 3), np.uint8)
    texel = np.empty(9, np.float32)
    met = np.empty((np.diff(starts).max() + 1, 5), np.float32)  # offset, height along the normal, alpha
    rows = np.empty(len(met), np.int32)
    for y in range(face.shape[0]):
        for x in range(face.shape[1]):
            f = face[y, x]
            if f < 0:
                continue
            a, b, c = barycentrics[y, x, 0], barycentrics[y, x, 1], barycentrics[y, x, 2]
            for k in range(9):
                texel[k] = a * attributes[faces[f, 0], k] + b * attributes[faces[f, 1], k]
                texel[k] += c * attributes[faces[f, 2], k]
            nx, ny, nz = texel[3], texel[4], texel[5]

            count = 0
            for entry in range(starts[f], starts[f + 1]):
                g = near[entry]
                if nx * gaussians[g, 3] + ny * gaussians[g, 4] + nz * gaussians[g, 5] <= 0:  # it faces away
                    continue
                dx, dy, dz = gaussians[g, 0] - texel[0], gaussians[g, 1] - texel[1], gaussians[g, 2] - texel[2]
                height = dx * nx + dy * ny + dz * nz
                if height > gaussians[g, 19]:
                    continue
                dd = dn = nn = np.float32(0)
                for k in range(10, 19, 3):
                    d = gaussians[g, k] * dx + gaussians[g, k + 1] * dy + gaussians[g, k + 2] * dz
                    n = gaussians[g, k] * nx + gaussians[g, k + 1] * ny + gaussians[g, k + 2] * nz
                    dd, dn, nn = dd + d * d, dn + d * n, nn + n * n
                squared_distance = dd - dn * dn / nn
                if squared_distance < _REACH**2:
                    met[count, 0], met[count, 1], met[count, 2] = dx, dy, dz
                    met[count, 3] = height
                    met[count, 4] = gaussians[g, 9] * np.exp(np.float32(-0.5) * squared_distance)
                    rows[count] = g
                    count += 1

            total = _FILL_WEIGHT
            red, green, blue = total * texel[6], total * texel[7], total * texel[8]
            for i in range(count):
                weight = met[i, 4]
                for j in range(count):
                    if j != i:
                        gap = (met[j, 0] - met[i, 0]) ** 2 + (met[j, 1] - met[i, 1]) ** 2 + (met[j, 2] - met[i, 2]) ** 2
                        in_front = 0.5 + (met[j, 3] - met[i, 3]) / (2 * _CONE * np.sqrt(gap) + 1e-9)
                        weight *= 1 - met[j, 4] * min(max(in_front, 0), 1)
                g = rows[i]
                red += weight * gaussians[g, 6]
                green += weight * gaussians[g, 7]
                blue += weight * gaussians[g, 8]
                total += weight
            for k, value in enumerate((red, green, blue)):
                picture[y, x, k] = 255 * value / total + 0.5
    return picture
