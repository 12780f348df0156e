"""From 3D splats to ellipses on the screen, and the gradients back. Sixteen splats at a time."""

from typing import Any

import numpy as np

from flex4d.cameras import Camera
from flex4d.splats.lanes import (
    WIDTH,
    floor,
    inline,
    kernel,
    load_column,
    log2_at_least,
    maximum,
    minimum,
    sqrt,
    store_column,
    where,
)
from flex4d.splats.splats import MIN_OPACITY

# Columns of an ellipse. The first nine are differentiable; its box is in blocks of 4 × 4 pixels, ends excluded.
X, Y, A, B, C, OPACITY, RED, GREEN, BLUE, DEPTH, LEFT, RIGHT, TOP, BOTTOM = range(14)
COLUMNS, GRADIENTS = 14, 9
BLOCK = 4

_NEAR = 0.01
_BLUR = 0.3  # square pixels added to every ellipse, so that none falls between pixel centres


def camera_table(camera: Camera) -> np.ndarray:
    """float32 [6, 4]: world-to-camera; fx fy cx cy; the slopes at which the Jacobian is clamped; size."""
    fx, fy, cx, cy, width, height = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    limits = (-cx - 0.15 * width) / fx, (1.15 * width - cx) / fx, (-cy - 0.15 * height) / fy, (1.15 * height - cy) / fy
    return np.array([*camera.world_to_camera[:3], (fx, fy, cx, cy), limits, (width, height, 0, 0)], np.float32)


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
def load_vectors(array: np.ndarray, row: int, column: int) -> Any:
    return load_column(array, row, column), load_column(array, row, column + 1), load_column(array, row, column + 2)


@inline
def store_vectors(array: np.ndarray, row: int, column: int, vectors: Any) -> None:
    store_column(array, row, column, vectors[0])
    store_column(array, row, column + 1, vectors[1])
    store_column(array, row, column + 2, vectors[2])


@inline
def _rotation(quats: np.ndarray, row: int) -> Any:
    """The unit quaternion, 1 / its stored length, and the splat's three axes in the world."""
    w, (x, y, z) = load_column(quats, row, 0), load_vectors(quats, row, 1)
    shrink = 1 / sqrt(maximum(w * w + x * x + y * y + z * z, 1e-24))
    w, x, y, z = w * shrink, x * shrink, y * shrink, z * shrink
    first = 1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)
    second = 2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)
    third = 2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)
    return (w, x, y, z), shrink, (first, second, third)


@inline
def _view(means: np.ndarray, row: int, camera: np.ndarray) -> Any:
    """Depth, 1 / depth, the slopes x/z and y/z, the same clamped, and the two rows of d(pixel)/d(world)."""
    mean = load_vectors(means, row, 0)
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
def _blocks(centre: Any, radius: Any, size: Any) -> Any:
    """The range of blocks that hold a pixel centre within the radius."""
    count = floor(centre * 0 + (size + BLOCK - 1) / BLOCK)
    first, last = floor((centre - radius + 0.5) * (1 / BLOCK)), floor((centre + radius - 0.5) * (1 / BLOCK))
    return minimum(maximum(first, 0), count), minimum(maximum(last + 1, 0), count)


@kernel
def project(
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    opacities: np.ndarray,
    camera: np.ndarray,
    ellipses: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill all but the colours of some rows of `ellipses`. One that cannot show gets an empty box."""
    for row in range(start, stop, WIDTH):
        depth, _, u, v, _, _, jx, jy = _view(means, row, camera)
        axes, scale, opacity = _rotation(quats, row)[2], load_vectors(scales, row, 0), load_column(opacities, row, 0)
        mx, my = _times(_along(axes, jx), scale), _times(_along(axes, jy), scale)
        xx, xy, yy = dot(mx, mx) + _BLUR, dot(mx, my), dot(my, my) + _BLUR
        determinant = xx * yy - xy * xy
        shows = (depth > _NEAR) & (determinant > 0) & (determinant < 1e30) & (opacity >= MIN_OPACITY)
        inverse = where(shows, 1 / determinant, 0)
        x, y = u * camera[3, 0] + camera[3, 2], v * camera[3, 1] + camera[3, 3]
        reach = 1.3862944 * log2_at_least(opacity * (1 / MIN_OPACITY))  # squared deviations, where it turns invisible
        left, right = _blocks(x, sqrt(reach * xx), camera[5, 0])
        top, bottom = _blocks(y, sqrt(reach * yy), camera[5, 1])
        store_vectors(ellipses, row, X, (x, y, yy * inverse))
        store_vectors(ellipses, row, B, (0 - xy * inverse, xx * inverse, opacity))
        store_vectors(ellipses, row, DEPTH, (depth, left, right))
        store_column(ellipses, row, TOP, top)
        store_column(ellipses, row, BOTTOM, where(shows & (right > left) & (bottom > top), bottom, top))


@kernel
def project_backward(
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    camera: np.ndarray,
    ellipses: np.ndarray,
    d_ellipses: np.ndarray,
    d_means: np.ndarray,
    d_quats: np.ndarray,
    d_scales: np.ndarray,
    start: int,
    stop: int,
) -> None:
    right, down, forward = _axis(camera, 0), _axis(camera, 1), _axis(camera, 2)
    for row in range(start, stop, WIDTH):
        _, near, u, v, cu, cv, jx, jy = _view(means, row, camera)
        (w, x, y, z), shrink, axes = _rotation(quats, row)
        scale, lx, ly = load_vectors(scales, row, 0), _along(axes, jx), _along(axes, jy)
        mx, my = _times(lx, scale), _times(ly, scale)

        # The conic is the inverse of the screen covariance, so that its gradient is −conic · d_conic · conic.
        (a, b, c), (da, db, dc) = load_vectors(ellipses, row, A), load_vectors(d_ellipses, row, A)
        dxx, dyy = -2 * (a * a * da + a * b * db + b * b * dc), -2 * (b * b * da + b * c * db + c * c * dc)
        dxy = 0 - (2 * a * b * da + (a * c + b * b) * db + 2 * b * c * dc)
        dmx, dmy = _mix(mx, dxx, my, dxy), _mix(mx, dxy, my, dyy)
        store_vectors(d_scales, row, 0, _mix(_times(dmx, lx), 1, _times(dmy, ly), 1))

        # The torque about the splat's own axes gives the gradient along the unit sphere of quaternions.
        dlx, dly = _times(dmx, scale), _times(dmy, scale)
        tx = 2 * shrink * (dlx[1] * lx[2] - dlx[2] * lx[1] + dly[1] * ly[2] - dly[2] * ly[1])
        ty = 2 * shrink * (dlx[2] * lx[0] - dlx[0] * lx[2] + dly[2] * ly[0] - dly[0] * ly[2])
        tz = 2 * shrink * (dlx[0] * lx[1] - dlx[1] * lx[0] + dly[0] * ly[1] - dly[1] * ly[0])
        store_column(d_quats, row, 0, 0 - (x * tx + y * ty + z * tz))
        store_vectors(d_quats, row, 1, (w * tx + y * tz - z * ty, w * ty + z * tx - x * tz, w * tz + x * ty - y * tx))

        djx, djy = _in_world(axes, dlx), _in_world(axes, dly)
        du = load_column(d_ellipses, row, X) - where((u >= cu) & (u <= cu), near * dot(djx, forward), 0)
        dv = load_column(d_ellipses, row, Y) - where((v >= cv) & (v <= cv), near * dot(djy, forward), 0)
        du, dv = du * near * camera[3, 0], dv * near * camera[3, 1]
        d_depth = 0 - (du * u + dv * v + near * (dot(djx, jx) + dot(djy, jy)))
        store_vectors(d_means, row, 0, _in_world((right, down, forward), (du, dv, d_depth)))
