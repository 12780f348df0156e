"""The refinement's inner loops."""

import numpy as np
from numpy import float32, uint64

from flex4d.runtime.kernels import fast_math_kernel, inline

_LEVEL = float32(1 / 255)


@inline
def _bilinear(image: np.ndarray, x: float, y: float) -> float:
    """With pixel centres at whole numbers. Nothing checks bounds."""
    left, top = int(x), int(y)
    u, v = x - left, y - top
    upper = image[top, left] * (1 - u) + image[top, left + 1] * u
    lower = image[top + 1, left] * (1 - u) + image[top + 1, left + 1] * u
    return upper * (1 - v) + lower * v


@fast_math_kernel
def on_contour(seen: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(V,) whether a projected vertex (x, y, depth) joins faces that turn towards the camera and away from it."""
    sides = np.zeros(len(seen), np.uint8)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        one = (seen[b, 0] - seen[a, 0]) * (seen[c, 1] - seen[a, 1])
        other = (seen[b, 1] - seen[a, 1]) * (seen[c, 0] - seen[a, 0])
        for vertex in (a, b, c):
            sides[vertex] |= 1 if one > other else 2
    return (sides == 3) & (seen[:, 2] > 0.1)


@fast_math_kernel
def gather(points: np.ndarray, limit: np.ndarray, pixels: np.ndarray, sums: np.ndarray) -> None:
    """Add to `sums` (N, 4) the pixels under the points (x, y, depth, weight) that are nearer than `limit` there."""
    height, width = limit.shape
    planes = pixels[:, :, 0], pixels[:, :, 1], pixels[:, :, 2], pixels[:, :, 3]
    for n in range(len(points)):
        x, y = points[n, 0] - 0.5, points[n, 1] - 0.5
        is_inside = 0 <= x < width - 1 and 0 <= y < height - 1
        if points[n, 3] > 0 and is_inside and points[n, 2] < limit[int(y + 0.5), int(x + 0.5)]:
            for channel in range(4):
                sums[n, channel] += points[n, 3] * _bilinear(planes[channel], x, y)


@fast_math_kernel
def patch_statistics(
    drawn: np.ndarray, real: np.ndarray, matted: np.ndarray, pixels: np.ndarray, moves: np.ndarray, radius: int
) -> np.ndarray:
    """(N, 4): each drawn patch's structure tensor (xx, xy, yy), and the variance of its miss once it has moved."""
    height, width = drawn.shape
    result = np.zeros((len(pixels), 4))
    for n in range(len(pixels)):
        count = xx = xy = yy = total = squares = 0.0
        for row in range(max(int(pixels[n, 1]) - radius, 1), min(int(pixels[n, 1]) + radius + 1, height - 1)):
            for column in range(max(int(pixels[n, 0]) - radius, 1), min(int(pixels[n, 0]) + radius + 1, width - 1)):
                x, y = column + moves[n, 0], row + moves[n, 1]
                if 0 <= x < width - 1 and 0 <= y < height - 1 and matted[int(y), int(x), 3] > 200:
                    miss = _bilinear(real, x, y) - drawn[row, column]
                    right = (float(drawn[row, column + 1]) - drawn[row, column - 1]) / 2
                    down = (float(drawn[row + 1, column]) - drawn[row - 1, column]) / 2
                    xx, xy, yy = xx + right * right, xy + right * down, yy + down * down
                    count, total, squares = count + 1, total + miss, squares + miss**2
        if count > radius**2:
            result[n, 0], result[n, 1], result[n, 2] = xx / count, xy / count, yy / count
            result[n, 3] = squares / count - (total / count) ** 2
    return result


@fast_math_kernel
def bounded_adam(state: np.ndarray, rows: np.ndarray, gradient: np.ndarray, rates: np.ndarray, epsilon: float) -> None:
    """A step for some rows of `state` (5, N, C): the values, their two moments, and their least and greatest."""
    values, first, second, least, greatest = state[0], state[1], state[2], state[3], state[4]
    for k in range(len(rows)):
        n = rows[k]
        for c in range(values.shape[1]):
            square = gradient[k, c] ** 2
            first[n, c] += 0.2 * (gradient[k, c] - first[n, c])
            second[n, c] = max(0.98 * second[n, c] + 0.02 * square, 0.25 * square)  # in place of a bias correction
            value = values[n, c] - rates[c] * first[n, c] / (np.sqrt(second[n, c]) + epsilon)
            values[n, c] = min(max(value, least[n, c]), greatest[n, c])


@fast_math_kernel
def substitute(starts: np.ndarray, rows: np.ndarray, lower: np.ndarray, pivots: np.ndarray, values: np.ndarray) -> None:
    """Solve L D Lᵀ x = `values` (N, 3) in place. L is in compressed columns, each led by its unit diagonal."""
    for column in range(len(pivots)):
        x, y, z = values[column, 0], values[column, 1], values[column, 2]
        for entry in range(uint64(starts[column] + 1), uint64(starts[column + 1])):
            row, factor = uint64(rows[entry]), lower[entry]
            values[row, 0] -= factor * x
            values[row, 1] -= factor * y
            values[row, 2] -= factor * z
    for column in range(len(pivots) - 1, -1, -1):
        x, y, z = values[column, 0], values[column, 1], values[column, 2]
        x, y, z = x / pivots[column], y / pivots[column], z / pivots[column]
        for entry in range(uint64(starts[column] + 1), uint64(starts[column + 1])):
            row, factor = uint64(rows[entry]), lower[entry]
            x, y, z = x - factor * values[row, 0], y - factor * values[row, 1], z - factor * values[row, 2]
        values[column, 0], values[column, 1], values[column, 2] = x, y, z


@fast_math_kernel
def colour_misses(drawn: np.ndarray, real: np.ndarray) -> np.ndarray:
    """(H, W, 4) drawn less real colours, each times the other's alpha, then the alphas' product.

    `drawn` is float32 (4, H, W) and `real` uint8 (H, W, 4), both premultiplied.
    """
    misses = np.zeros(real.shape, float32)
    for y in range(real.shape[0]):
        for x in range(real.shape[1]):
            if real[y, x, 3]:
                alpha = real[y, x, 3] * _LEVEL
                for channel in range(3):
                    misses[y, x, channel] = drawn[channel, y, x] * alpha - real[y, x, channel] * _LEVEL * drawn[3, y, x]
                misses[y, x, 3] = drawn[3, y, x] * alpha
    return misses


@fast_math_kernel
def huber_gradient(
    drawn: np.ndarray,
    real: np.ndarray,
    misses: np.ndarray,
    light: np.ndarray,
    counts: np.ndarray,
    huber: float,
    alpha_weight: float,
) -> np.ndarray:
    """(4, H, W) by `drawn`, of a loss on alpha and on the `colour_misses` less the `light` (H, W, 4)."""
    gradient = np.zeros_like(drawn)
    slope, one = float32(1 / huber), float32(1)
    for y in range(real.shape[0]):
        for x in range(real.shape[1]):
            if counts[y, x] and (real[y, x, 3] or drawn[3, y, x]):
                alpha = real[y, x, 3] * _LEVEL
                d_alpha = float32(alpha_weight) * min(max((drawn[3, y, x] - alpha) * slope, -one), one)
                for channel in range(3):
                    miss = misses[y, x, channel] - light[y, x, channel] * misses[y, x, 3]
                    d_miss = min(max(miss * slope, -one), one)
                    gradient[channel, y, x] = d_miss * alpha
                    d_alpha -= d_miss * real[y, x, channel] * _LEVEL
                gradient[3, y, x] = d_alpha
    return gradient
