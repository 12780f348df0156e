"""The data terms of the body fit: what one observation says of the control points, as linearised residuals.

A residual asks a control point to move by `-error` metres along a direction d, with the weight 1 / variance. It is
added to sums [control points, 3, 4] as weight × d ⊗ (d, error), which are that point's normal equations.
"""

import numpy as np

from flex4d.avatar.perception.observation import CropObservation, Observation
from flex4d.avatar.perception.silhouette import field_at
from flex4d.avatar.pose.kinematics import control_points
from flex4d.bodies.model import BodyModel
from flex4d.cameras import Camera
from flex4d.runtime.kernels import fast_math_kernel

# How many independent measurements each kind is worth. Neighbouring pixels share most of their error.
_MATCHES = 60  # all of an observation's dense matches
_MATCH_DEPTHS = 30  # and their depths
_CLOSE_UP = 0.25  # all of a close-up's measurements, against those of the whole subject
_OUTLINE_POINT = 400 / 240  # one point of its outline

_MODEL_SIGMA = 0.0025  # of a crop's field: what the body model itself cannot fit
_OUTLINE_SIGMA = 0.012  # metres
_NEAREST = 0.05  # metres in front of a camera
_MAX_OUTSIDE = 0.12  # metres: a vertex farther outside the matte is taken to be hidden
_RIM_COSINE_SQUARED = 0.3**2  # between a normal and its ray, below which a vertex is seen edge-on
_NORMAL_DISTANCE = 0.05  # metres for a unit of difference in normals: facing the wrong way counts as 10 cm off


def no_residuals(body: BodyModel) -> np.ndarray:
    return np.zeros((len(control_points(body).rest), 3, 4))


def robust_weight(errors: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    """The weight of a residual under a Cauchy loss: 1 / variance, less for outliers."""
    return 1 / (np.square(sigma) + np.square(errors) / 4)


_robust_weight = fast_math_kernel(robust_weight)


def add_network_term(
    sums: np.ndarray, observation: CropObservation, controls: np.ndarray, vertices: np.ndarray | None
) -> np.ndarray:
    """Add the keypoints' residuals and, given the posed vertices, the dense matches'. `controls` are posed too.

    A crop's depths share an unknown offset and a doubtful scale. Eliminating these takes from the Hessian the squares
    of two residuals, whose directions (2, P, 3) on the control points are returned.
    """
    framing, camera = observation.framing, observation.camera
    rows, points, places = framing.keypoints, controls[framing.keypoints], observation.keypoints
    depths = (points - camera.position) @ camera.forward
    typical = np.average(depths, weights=observation.sigma[:, 1] ** -2.0)
    pixel_width = max(typical, 0.1) / camera.fx
    sigma = observation.sigma * pixel_width
    worth = np.ones((len(rows), 2))
    if vertices is not None and len(matched := observation.vertices):
        rows = np.r_[rows, control_points(framing.body).of_vertex[matched]]
        points = np.r_[points, vertices[matched]]
        places = np.r_[places, observation.places]
        sigma = np.r_[sigma, observation.match_sigma[:, None] * (1, 0.7) + (0, 0.0075 * framing.field)]
        count = max(len(matched), framing.tokens)  # a few matches do not get the weight of a whole body's
        worth = np.r_[worth, np.tile((_MATCHES / count, _MATCH_DEPTHS / count), (len(matched), 1))]
    if framing.part:
        worth *= _CLOSE_UP
        sigma = np.hypot(sigma, _MODEL_SIGMA * framing.field)
    sigma[:, 1] += _MODEL_SIGMA * framing.field
    relief = float(framing.body.relief_sigma)
    shared = _add_reprojection(
        sums, _view(camera), pixel_width, relief, rows, points, places.astype(float), sigma, worth
    )
    return np.array([np.outer(np.bincount(rows, own, len(sums)), camera.forward) for own in shared])


def add_silhouette_term(sums: np.ndarray, observation: Observation, vertices: np.ndarray, normals: np.ndarray) -> None:
    """The body should stay inside the silhouette, and reach its outline except where that is a skirt's or a ball's."""
    silhouette = observation.silhouette
    points = control_points(observation.framing.body)
    even = points.even_vertices
    controls = points.of_vertex[even]
    view = _view(silhouette.camera)
    rim, seen = _add_containment(sums, view, controls, vertices[even], normals[even], silhouette.field, silhouette.cuts)
    if len(rim) > 2:
        normal_scale = _NORMAL_DISTANCE * silhouette.camera.fx / np.median(seen[2, : len(rim)])
        _add_coverage(sums, view, controls[rim], seen, normal_scale, observation.body_outline)


def _view(camera: Camera) -> np.ndarray:
    """[6, 3]: the camera's right, down and forward, its position, its focal lengths and its centre."""
    return np.array([*camera.camera_to_world[:3].T, (camera.fx, camera.fy, 0), (camera.cx, camera.cy, 0)])


@fast_math_kernel
def _along(view: np.ndarray, axis: int, x: float, y: float, z: float) -> float:
    return view[axis, 0] * x + view[axis, 1] * y + view[axis, 2] * z


@fast_math_kernel
def _project(view: np.ndarray, point: np.ndarray) -> tuple[float, float, float]:
    x, y, z = point[0] - view[3, 0], point[1] - view[3, 1], point[2] - view[3, 2]
    depth = _along(view, 2, x, y, z)
    scale = 1 / (depth if abs(depth) > 1e-9 else 1e-9)
    column = _along(view, 0, x, y, z) * scale * view[4, 0] + view[5, 0]
    row = _along(view, 1, x, y, z) * scale * view[4, 1] + view[5, 1]
    return column, row, depth


@fast_math_kernel
def _add_residual(
    sums: np.ndarray, view: np.ndarray, local: tuple[float, float, float], error: float, weight: float
) -> None:
    """Add to one control point's sums [3, 4] a residual whose direction is in the camera's axes."""
    x = view[0, 0] * local[0] + view[1, 0] * local[1] + view[2, 0] * local[2]
    y = view[0, 1] * local[0] + view[1, 1] * local[1] + view[2, 1] * local[2]
    z = view[0, 2] * local[0] + view[1, 2] * local[1] + view[2, 2] * local[2]
    for i, a in enumerate((x, y, z)):
        for j, b in enumerate((x, y, z, error)):
            sums[i, j] += weight * a * b


@fast_math_kernel
def _across(view: np.ndarray, x: float, y: float, right: float, down: float) -> tuple[float, float, float]:
    """The direction, in the camera's axes, that moves a point at a pixel right and down in the picture."""
    return right, down, -right * (x - view[5, 0]) / view[4, 0] - down * (y - view[5, 1]) / view[4, 1]


@fast_math_kernel
def _add_reprojection(
    sums: np.ndarray,
    view: np.ndarray,
    pixel_width: float,
    relief_sigma: float,
    controls: np.ndarray,
    points: np.ndarray,
    places: np.ndarray,
    sigma: np.ndarray,
    worth: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Points should project to their places (N, 3), and lie at those depths but for an offset and a stretch.

    Returns each depth's part in the two residuals that eliminate those.
    """
    depth_errors = np.empty(len(controls))
    for n in range(len(controls)):
        x, y, depth = _project(view, points[n])
        depth_errors[n] = depth - places[n, 2] * pixel_width
        if depth > _NEAREST:
            right, down = (x - places[n, 0]) * depth / view[4, 0], (y - places[n, 1]) * depth / view[4, 0]
            weight = worth[n, 0] * _robust_weight(np.sqrt(right**2 + down**2), sigma[n, 0])
            _add_residual(sums[controls[n]], view, _across(view, x, y, 1.0, 0.0), right, weight)
            _add_residual(sums[controls[n]], view, _across(view, x, y, 0.0, 1.0), down, weight)
    weights = worth[:, 1] / sigma[:, 1] ** 2
    for attempt in range(3):  # a robust mean
        for n in range(len(controls) if attempt else 0):
            weights[n] = worth[n, 1] * _robust_weight(depth_errors[n], sigma[n, 1])
        depth_errors -= (weights * depth_errors).sum() / weights.sum()
    reliefs = relief_sigma * pixel_width * (places[:, 2] - (weights * places[:, 2]).sum() / weights.sum())
    firmness = 1 + (weights * reliefs**2).sum()
    depth_errors -= reliefs * (weights * reliefs * depth_errors).sum() / firmness
    for n in range(len(controls)):
        _add_residual(sums[controls[n]], view, (0.0, 0.0, 1.0), depth_errors[n], weights[n])
    return weights / np.sqrt(weights.sum()), weights * reliefs / np.sqrt(firmness)


@fast_math_kernel
def _add_containment(
    sums: np.ndarray,
    view: np.ndarray,
    controls: np.ndarray,
    vertices: np.ndarray,
    normals: np.ndarray,
    field: np.ndarray,
    cuts: tuple,
) -> tuple[np.ndarray, np.ndarray]:
    """Vertices that are seen edge-on should lie inside the silhouette.

    Returns those vertices, and in as many columns their pixel, depth and 2D normal.
    """
    rim = np.empty(len(vertices), np.int64)
    seen = np.empty((5, len(vertices)), np.float32)
    count = 0
    for n in range(len(vertices)):
        dx, dy, dz = vertices[n, 0] - view[3, 0], vertices[n, 1] - view[3, 1], vertices[n, 2] - view[3, 2]
        nx, ny, nz = normals[n, 0], normals[n, 1], normals[n, 2]
        if (dx * nx + dy * ny + dz * nz) ** 2 >= _RIM_COSINE_SQUARED * (dx**2 + dy**2 + dz**2):
            continue
        x, y, depth = _project(view, vertices[n])
        distance, right, down = field_at(field, cuts, x, y)
        error = distance * depth / view[4, 0]
        if distance > 0 and error < _MAX_OUTSIDE:
            weight = 0.5 * _OUTLINE_POINT * _robust_weight(error, _OUTLINE_SIGMA)
            _add_residual(sums[controls[n]], view, _across(view, x, y, right, down), error, weight)
        right, down = _along(view, 0, nx, ny, nz), _along(view, 1, nx, ny, nz)
        length = np.sqrt(right**2 + down**2) + 1e-20
        for k, value in enumerate((x, y, depth, right / length, down / length)):
            seen[k, count] = value
        rim[count] = n
        count += 1
    return rim[:count], seen


@fast_math_kernel
def _add_coverage(
    sums: np.ndarray, view: np.ndarray, controls: np.ndarray, seen: np.ndarray, normal_scale: float, outline: np.ndarray
) -> None:
    """Each point of the outline, with its outward direction, draws a vertex that is near it and faces the same way."""
    gaps = np.empty(len(controls), np.float32)
    squared_scale = np.float32(normal_scale**2)
    nearest, least = np.empty(3, np.int64), np.empty(3, np.float32)
    for point in range(len(outline)):
        x, y, right, down = outline[point, 0], outline[point, 1], outline[point, 2], outline[point, 3]
        for n in range(len(gaps)):
            normal_gap = (seen[3, n] - right) ** 2 + (seen[4, n] - down) ** 2
            gaps[n] = (seen[0, n] - x) ** 2 + (seen[1, n] - y) ** 2 + squared_scale * normal_gap
        # Of the three nearest, the outermost is the one on the body's own outline.
        nearest[:], least[:] = 0, 1e30
        for n in range(len(gaps)):
            if gaps[n] < least[2]:
                place = 2
                while place and gaps[n] < least[place - 1]:
                    nearest[place], least[place] = nearest[place - 1], least[place - 1]
                    place -= 1
                nearest[place], least[place] = n, gaps[n]
        match, beyond = nearest[0], -1e9
        for vertex in nearest:
            out = (seen[0, vertex] - x) * right + (seen[1, vertex] - y) * down
            if out > beyond:
                match, beyond = vertex, out
        error = beyond * seen[2, match] / view[4, 0]
        if least[0] < 4 * squared_scale and error < 0:
            direction = _across(
                view, np.float64(seen[0, match]), np.float64(seen[1, match]), np.float64(right), np.float64(down)
            )
            weight = _OUTLINE_POINT * _robust_weight(2 * error, _OUTLINE_SIGMA)
            _add_residual(sums[controls[match]], view, direction, error, weight)
