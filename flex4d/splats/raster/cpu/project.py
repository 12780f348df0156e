"""From 3D splats to ellipses on the screen, and the gradients back.

The kernels take a group: sixteen splats as one flat array, in which each column is a vector.
"""

from typing import Any

import numpy as np

from flex4d.cameras import Camera
from flex4d.runtime.kernels import inline, kernel
from flex4d.runtime.simd import WIDTH, floor, load, log2_at_least, maximum, minimum, sqrt, store, where
from flex4d.splats.splats import MIN_OPACITY

# Columns of a splat.
MEAN, QUAT, SCALE, PEAK, SH = 0, 3, 7, 10, WIDTH
# Columns of an ellipse, whose edge is where A x² + 2 B x y + C y² = REACH. Its box is in tiles, ends excluded.
X, Y, A, B, C, OPACITY, RED, GREEN, BLUE, DETERMINANT, REACH, DEPTH, LEFT, RIGHT, TOP, BOTTOM = range(WIDTH)
# What comes back for an ellipse: moments of d(loss)/d(log alpha) about its centre, then its colour's gradient.
MX, MY, MXX, MXY, MYY, M = range(RED)
LANE = BLUE + 1
"""The column of a gradient slot that says which of its group's ellipses it belongs to."""
TILE = 32
"""Pixels along a tile's side."""

_NEAR = 0.01
_BLUR = 0.3  # square pixels added to every ellipse, so that none falls between pixel centres


def camera_table(camera: Camera) -> np.ndarray:
    """float32 [7, 4]: world-to-camera; fx fy cx cy; the slopes at which the Jacobian is clamped; size; position."""
    fx, fy, cx, cy, width, height = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    limits = (-cx - 0.15 * width) / fx, (1.15 * width - cx) / fx, (-cy - 0.15 * height) / fy, (1.15 * height - cy) / fy
    rows = *camera.world_to_camera[:3], (fx, fy, cx, cy), limits, (width, height, 0, 0), camera.camera_to_world[:, 3]
    return np.array(rows, np.float32)


@inline
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _mix(a: Any, p: Any, b: Any, q: Any) -> Any:
    return a[0] * p + b[0] * q, a[1] * p + b[1] * q, a[2] * p + b[2] * q


@inline
def _times(a: Any, b: Any) -> Any:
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
    shrink = 1 / sqrt(maximum(w * w + x * x + y * y + z * z, 1e-24))
    w, x, y, z = w * shrink, x * shrink, y * shrink, z * shrink
    first = 1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)
    second = 2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)
    third = 2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)
    return (w, x, y, z), shrink, (first, second, third)


@inline
def _view(splats: np.ndarray, camera: np.ndarray) -> Any:
    """Depth, 1 / depth, the slopes x/z and y/z, the same clamped, and the two rows of d(pixel)/d(world)."""
    mean = get3(splats, MEAN)
    right, down, forward = _axis(camera, 0), _axis(camera, 1), _axis(camera, 2)
    depth = dot(mean, forward) + camera[2, 3]
    near = 1 / maximum(depth, _NEAR)
    u, v = (dot(mean, right) + camera[0, 3]) * near, (dot(mean, down) + camera[1, 3]) * near
    cu, cv = minimum(maximum(u, camera[4, 0]), camera[4, 1]), minimum(maximum(v, camera[4, 2]), camera[4, 3])
    fx, fy = near * camera[3, 0], near * camera[3, 1]
    return depth, near, u, v, cu, cv, _mix(right, fx, forward, 0 - fx * cu), _mix(down, fy, forward, 0 - fy * cv)


@inline
def _axis(camera: np.ndarray, row: int) -> Any:
    return camera[row, 0], camera[row, 1], camera[row, 2]


@inline
def _along(axes: Any, vector: Any) -> Any:
    return dot(axes[0], vector), dot(axes[1], vector), dot(axes[2], vector)


@inline
def _in_world(axes: Any, local: Any) -> Any:
    return _mix(_mix(axes[0], local[0], axes[1], local[1]), 1, axes[2], local[2])


@inline
def _tiles(centre: Any, radius: Any, size: Any) -> Any:
    """The range of tiles that hold a pixel centre within the radius."""
    count = floor(centre * 0 + (size + TILE - 1) / TILE)
    first, last = floor((centre - radius + 0.5) * (1 / TILE)), floor((centre + radius - 0.5) * (1 / TILE))
    return minimum(maximum(first, 0), count), minimum(maximum(last + 1, 0), count)


@kernel
def project(splats: np.ndarray, camera: np.ndarray, ellipses: np.ndarray) -> None:
    """Fill all but the colours of a group of ellipses. One that cannot show gets a box of zeros."""
    depth, _, u, v, _, _, jx, jy = _view(splats, camera)
    axes, scale, opacity = _rotation(splats)[2], get3(splats, SCALE), get(splats, PEAK)
    mx, my = _times(_along(axes, jx), scale), _times(_along(axes, jy), scale)
    xx, xy, yy = dot(mx, mx) + _BLUR, dot(mx, my), dot(my, my) + _BLUR
    determinant = xx * yy - xy * xy
    shows = (depth > _NEAR) & (determinant > 0) & (determinant < 1e30) & (opacity >= MIN_OPACITY)
    inverse = where(shows, 1 / determinant, 0)
    x, y = u * camera[3, 0] + camera[3, 2], v * camera[3, 1] + camera[3, 3]
    reach = 1.3862944 * log2_at_least(opacity * (1 / MIN_OPACITY))  # squared deviations, where it turns invisible
    left, right = _tiles(x, sqrt(reach * xx), camera[5, 0])
    top, bottom = _tiles(y, sqrt(reach * yy), camera[5, 1])
    shows = shows & (right > left) & (bottom > top)
    put3(ellipses, X, (x, y, yy * inverse))
    put3(ellipses, B, (0 - xy * inverse, xx * inverse, opacity))
    put3(ellipses, DETERMINANT, (inverse, reach, depth))
    put3(ellipses, LEFT, (where(shows, left, 0), where(shows, right, 0), where(shows, top, 0)))
    put(ellipses, BOTTOM, where(shows, bottom, 0))


@kernel
def project_backward(
    splats: np.ndarray, camera: np.ndarray, ellipses: np.ndarray, moments: np.ndarray, d_splats: np.ndarray
) -> None:
    """Fill all but the harmonics of a group's gradients."""
    right, down, forward = _axis(camera, 0), _axis(camera, 1), _axis(camera, 2)
    _, near, u, v, cu, cv, jx, jy = _view(splats, camera)
    (w, x, y, z), shrink, axes = _rotation(splats)
    scale, lx, ly = get3(splats, SCALE), _along(axes, jx), _along(axes, jy)
    mx, my = _times(lx, scale), _times(ly, scale)
    put(d_splats, PEAK, get(moments, M) / maximum(get(splats, PEAK), MIN_OPACITY))

    # The conic is the inverse of the screen covariance, so that its gradient is −conic · d_conic · conic.
    (a, b, c), (xx, xy, yy) = get3(ellipses, A), get3(moments, MXX)
    dxx, dyy = a * a * xx + 2 * a * b * xy + b * b * yy, b * b * xx + 2 * b * c * xy + c * c * yy
    dxy = a * b * xx + (a * c + b * b) * xy + b * c * yy
    dmx, dmy = _mix(mx, dxx, my, dxy), _mix(mx, dxy, my, dyy)
    put3(d_splats, SCALE, _mix(_times(dmx, lx), 1, _times(dmy, ly), 1))

    # The torque about the splat's own axes gives the gradient along the unit sphere of quaternions.
    dlx, dly = _times(dmx, scale), _times(dmy, scale)
    tx = 2 * shrink * (dlx[1] * lx[2] - dlx[2] * lx[1] + dly[1] * ly[2] - dly[2] * ly[1])
    ty = 2 * shrink * (dlx[2] * lx[0] - dlx[0] * lx[2] + dly[2] * ly[0] - dly[0] * ly[2])
    tz = 2 * shrink * (dlx[0] * lx[1] - dlx[1] * lx[0] + dly[0] * ly[1] - dly[1] * ly[0])
    put(d_splats, QUAT, 0 - (x * tx + y * ty + z * tz))
    put3(d_splats, QUAT + 1, (w * tx + y * tz - z * ty, w * ty + z * tx - x * tz, w * tz + x * ty - y * tx))

    djx, djy, sx, sy = _in_world(axes, dlx), _in_world(axes, dly), get(moments, MX), get(moments, MY)
    du = a * sx + b * sy - where((u >= cu) & (u <= cu), near * dot(djx, forward), 0)
    dv = b * sx + c * sy - where((v >= cv) & (v <= cv), near * dot(djy, forward), 0)
    du, dv = du * near * camera[3, 0], dv * near * camera[3, 1]
    d_depth = 0 - (du * u + dv * v + near * (dot(djx, jx) + dot(djy, jy)))
    put3(d_splats, MEAN, _in_world((right, down, forward), (du, dv, d_depth)))
