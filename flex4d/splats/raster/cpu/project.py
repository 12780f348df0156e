"""From 3D splats to ellipses on the screen, and the gradients back.

The kernels take a group: sixteen splats as one flat array, in which each column is a SIMD vector.
"""

from typing import Any

import numpy as np

from flex4d.cameras import Camera
from flex4d.runtime.kernels import inline, kernel
from flex4d.runtime.simd import WIDTH, floor, load, log2_at_least, maximum, minimum, sqrt, store, where
from flex4d.splats.columns import MEAN, OPACITY, QUAT, SCALE
from flex4d.splats.splats import MIN_OPACITY

# Columns of an ellipse, or projected splat: gsplat's means2d, conics, opacities, colors and depths. Its edge is where
# a x² + 2 b x y + c y² = cutoff. Its box is in tiles, ends excluded.
MEAN2D_X, MEAN2D_Y, CONIC_A, CONIC_B, CONIC_C, OPACITY2D = range(6)
RED, GREEN, BLUE = range(6, 9)
DETERMINANT, CUTOFF, DEPTH = range(9, 12)
LEFT, RIGHT, TOP, BOTTOM = range(12, WIDTH)
# What comes back for an ellipse: moments of d(loss)/d(log alpha) about its centre, then its colour's gradient.
MX, MY, MXX, MXY, MYY, M = range(RED)
LANE = BLUE + 1
"""The column of a gradient slot that says which of its group's ellipses it belongs to."""
TILE = 32
"""Pixels along a tile's side."""

_NEAR_PLANE = 0.01  # metres
_MARGIN = 0.15  # of the picture's size: how far outside it the Jacobian is clamped, as in gsplat
_TWO_LN_2 = 1.3862944
_EPS2D = 0.3  # square pixels added to every ellipse, so that none falls between pixel centres


def camera_table(camera: Camera, faintest: float = MIN_OPACITY) -> np.ndarray:
    """float32 [7, 4]: world-to-camera; fx fy cx cy; the Jacobian's limits of x/z and y/z; size, faintest; position.

    An ellipse ends where its alpha falls to `faintest`.
    """
    fx, fy, cx, cy = camera.fx, camera.fy, camera.cx, camera.cy
    width, height = camera.width, camera.height
    x_limits = (-cx - _MARGIN * width) / fx, ((1 + _MARGIN) * width - cx) / fx
    y_limits = (-cy - _MARGIN * height) / fy, ((1 + _MARGIN) * height - cy) / fy
    limits = *x_limits, *y_limits
    rows = (
        *camera.world_to_camera[:3],
        (fx, fy, cx, cy),
        limits,
        (width, height, faintest, 0),
        camera.camera_to_world[:, 3],
    )
    return np.array(rows, np.float32)


@inline
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _mix(a: Any, p: Any, b: Any, q: Any) -> Any:
    return a[0] * p + b[0] * q, a[1] * p + b[1] * q, a[2] * p + b[2] * q


@inline
def _multiply(a: Any, b: Any) -> Any:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def get(group: np.ndarray, column: int) -> Any:
    return load(group, column * WIDTH)


@inline
def put(group: np.ndarray, column: int, vector: Any) -> None:
    store(group, column * WIDTH, vector)


@inline
def get3(group: np.ndarray, column: int) -> Any:
    return get(group, column), get(group, column + 1), get(group, column + 2)


@inline
def put3(group: np.ndarray, column: int, vectors: Any) -> None:
    put(group, column, vectors[0])
    put(group, column + 1, vectors[1])
    put(group, column + 2, vectors[2])


@inline
def _rotation(splats: np.ndarray) -> Any:
    """The unit quaternion, 1 / its stored length, and the splat's three axes in the world."""
    w, (x, y, z) = get(splats, QUAT), get3(splats, QUAT + 1)
    inverse_norm = 1 / sqrt(maximum(w * w + x * x + y * y + z * z, 1e-24))
    w, x, y, z = w * inverse_norm, x * inverse_norm, y * inverse_norm, z * inverse_norm
    first = 1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)
    second = 2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)
    third = 2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)
    return (w, x, y, z), inverse_norm, (first, second, third)


@inline
def _view(splats: np.ndarray, camera: np.ndarray) -> Any:
    """Depth, 1 / depth, x/z and y/z, the same clamped, and the two rows of d(pixel)/d(world)."""
    mean = get3(splats, MEAN)
    right, down, forward = _axis(camera, 0), _axis(camera, 1), _axis(camera, 2)
    depth = dot(mean, forward) + camera[2, 3]
    inverse_depth = 1 / maximum(depth, _NEAR_PLANE)
    u, v = (dot(mean, right) + camera[0, 3]) * inverse_depth, (dot(mean, down) + camera[1, 3]) * inverse_depth
    cu, cv = minimum(maximum(u, camera[4, 0]), camera[4, 1]), minimum(maximum(v, camera[4, 2]), camera[4, 3])
    fx, fy = inverse_depth * camera[3, 0], inverse_depth * camera[3, 1]
    return (
        depth,
        inverse_depth,
        u,
        v,
        cu,
        cv,
        _mix(right, fx, forward, 0 - fx * cu),
        _mix(down, fy, forward, 0 - fy * cv),
    )


@inline
def _axis(camera: np.ndarray, row: int) -> Any:
    return camera[row, 0], camera[row, 1], camera[row, 2]


@inline
def _to_local(axes: Any, vector: Any) -> Any:
    return dot(axes[0], vector), dot(axes[1], vector), dot(axes[2], vector)


@inline
def _to_world(axes: Any, local: Any) -> Any:
    return _mix(_mix(axes[0], local[0], axes[1], local[1]), 1, axes[2], local[2])


@inline
def _tile_range(centre: Any, radius: Any, size: Any) -> Any:
    """The range of tiles that hold a pixel centre within the radius."""
    count = floor(centre * 0 + (size + TILE - 1) / TILE)
    first, last = floor((centre - radius + 0.5) * (1 / TILE)), floor((centre + radius - 0.5) * (1 / TILE))
    return minimum(maximum(first, 0), count), minimum(maximum(last + 1, 0), count)


@kernel
def project(splats: np.ndarray, camera: np.ndarray, ellipses: np.ndarray) -> None:
    """Fill all but the colours of a group of ellipses. One that cannot show gets a box of zeros."""
    depth, _, u, v, _, _, jx, jy = _view(splats, camera)
    axes = _rotation(splats)[2]
    scale = get3(splats, SCALE)
    opacity, faintest = get(splats, OPACITY), camera[5, 2]
    mx, my = _multiply(_to_local(axes, jx), scale), _multiply(_to_local(axes, jy), scale)
    xx, xy, yy = dot(mx, mx) + _EPS2D, dot(mx, my), dot(my, my) + _EPS2D
    determinant = xx * yy - xy * xy
    is_visible = (depth > _NEAR_PLANE) & (determinant > 0) & (determinant < 1e30) & (opacity >= faintest)
    inverse = where(is_visible, 1 / determinant, 0)
    x, y = u * camera[3, 0] + camera[3, 2], v * camera[3, 1] + camera[3, 3]
    cutoff = _TWO_LN_2 * log2_at_least(opacity * (1 / faintest))  # squared deviations, where it turns invisible
    left, right = _tile_range(x, sqrt(cutoff * xx), camera[5, 0])
    top, bottom = _tile_range(y, sqrt(cutoff * yy), camera[5, 1])
    is_visible = is_visible & (right > left) & (bottom > top)
    put3(ellipses, MEAN2D_X, (x, y, yy * inverse))
    put3(ellipses, CONIC_B, (0 - xy * inverse, xx * inverse, opacity))
    put3(ellipses, DETERMINANT, (inverse, cutoff, depth))
    put3(ellipses, LEFT, (where(is_visible, left, 0), where(is_visible, right, 0), where(is_visible, top, 0)))
    put(ellipses, BOTTOM, where(is_visible, bottom, 0))


@kernel
def project_backward(
    splats: np.ndarray, camera: np.ndarray, ellipses: np.ndarray, moments: np.ndarray, d_splats: np.ndarray
) -> None:
    """Fill all but the harmonics of a group's gradients."""
    right, down, forward = _axis(camera, 0), _axis(camera, 1), _axis(camera, 2)
    _, inverse_depth, u, v, cu, cv, jx, jy = _view(splats, camera)
    (w, x, y, z), inverse_norm, axes = _rotation(splats)
    scale = get3(splats, SCALE)
    lx, ly = _to_local(axes, jx), _to_local(axes, jy)
    mx, my = _multiply(lx, scale), _multiply(ly, scale)
    put(d_splats, OPACITY, get(moments, M) / maximum(get(splats, OPACITY), MIN_OPACITY))

    # The conic is the inverse of the screen covariance, so that its gradient is −conic · d_conic · conic.
    a, b, c = get3(ellipses, CONIC_A)
    xx, xy, yy = get3(moments, MXX)
    dxx, dyy = a * a * xx + 2 * a * b * xy + b * b * yy, b * b * xx + 2 * b * c * xy + c * c * yy
    dxy = a * b * xx + (a * c + b * b) * xy + b * c * yy
    dmx, dmy = _mix(mx, dxx, my, dxy), _mix(mx, dxy, my, dyy)
    put3(d_splats, SCALE, _mix(_multiply(dmx, lx), 1, _multiply(dmy, ly), 1))

    # The torque about the splat's own axes gives the gradient along the unit sphere of quaternions.
    dlx, dly = _multiply(dmx, scale), _multiply(dmy, scale)
    tx = 2 * inverse_norm * (dlx[1] * lx[2] - dlx[2] * lx[1] + dly[1] * ly[2] - dly[2] * ly[1])
    ty = 2 * inverse_norm * (dlx[2] * lx[0] - dlx[0] * lx[2] + dly[2] * ly[0] - dly[0] * ly[2])
    tz = 2 * inverse_norm * (dlx[0] * lx[1] - dlx[1] * lx[0] + dly[0] * ly[1] - dly[1] * ly[0])
    put(d_splats, QUAT, 0 - (x * tx + y * ty + z * tz))
    put3(d_splats, QUAT + 1, (w * tx + y * tz - z * ty, w * ty + z * tx - x * tz, w * tz + x * ty - y * tx))

    djx, djy, sx, sy = _to_world(axes, dlx), _to_world(axes, dly), get(moments, MX), get(moments, MY)
    du = a * sx + b * sy - where((u >= cu) & (u <= cu), inverse_depth * dot(djx, forward), 0)
    dv = b * sx + c * sy - where((v >= cv) & (v <= cv), inverse_depth * dot(djy, forward), 0)
    du, dv = du * inverse_depth * camera[3, 0], dv * inverse_depth * camera[3, 1]
    d_depth = 0 - (du * u + dv * v + inverse_depth * (dot(djx, jx) + dot(djy, jy)))
    put3(d_splats, MEAN, _to_world((right, down, forward), (du, dv, d_depth)))
