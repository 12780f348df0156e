"""The rasteriser's inner loops. They release the GIL, so callers draw several views on threads."""

import numba
import numpy as np

NEAR = 1e-3  # metres

kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
inline = numba.njit(inline="always", fastmath=True, error_model="numpy")


@kernel
def project(vertices: np.ndarray, matrix: np.ndarray, width: int, height: int) -> tuple[np.ndarray, tuple]:
    """(V, 3) pixel x, pixel y and 1 / depth (0 behind the camera), and the pixel box that holds them."""
    screen = np.zeros((len(vertices), 3), np.float32)
    left, top, right, bottom = float(width), float(height), 0.0, 0.0
    for i in range(len(vertices)):
        x, y, z = vertices[i, 0], vertices[i, 1], vertices[i, 2]
        depth = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]
        if depth > NEAR:
            u = (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3]) / depth
            v = (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3]) / depth
            screen[i, 0], screen[i, 1], screen[i, 2] = u, v, 1 / depth
            left, top, right, bottom = min(left, u), min(top, v), max(right, u), max(bottom, v)
    x0, y0 = int(max(left, 0.0)), int(max(top, 0.0))
    return screen, (x0, y0, max(x0, int(min(right + 1, width))), max(y0, int(min(bottom + 1, height))))


@kernel
def scan(screen: np.ndarray, faces: np.ndarray, box: tuple, samples: int, keep: int) -> tuple[np.ndarray, np.ndarray]:
    """The nearest face (or -1) and its 1 / depth at `samples`² points in each pixel of the box.

    `keep` is 0 for every face, 1 for those that face the camera and -1 for those that face away.
    """
    width, height = (box[2] - box[0]) * samples, (box[3] - box[1]) * samples
    nearest = np.full((height, width), -1, np.int32)
    nearness = np.zeros((height, width), np.float32)
    # In these coordinates the sample points lie at whole numbers.
    grid = np.empty_like(screen)
    for i in range(len(screen)):
        grid[i, 0] = (screen[i, 0] - box[0]) * samples - 0.5
        grid[i, 1] = (screen[i, 1] - box[1]) * samples - 0.5
        grid[i, 2] = screen[i, 2]
    zero, last_x, last_y = np.float32(0), np.float32(width - 1), np.float32(height - 1)
    for f in range(len(faces)):
        a, b, c = np.uint32(faces[f, 0]), np.uint32(faces[f, 1]), np.uint32(faces[f, 2])
        ax, ay, bx, by, cx, cy = grid[a, 0], grid[a, 1], grid[b, 0], grid[b, 1], grid[c, 0], grid[c, 1]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if area * keep > 0 or area == 0:
            continue
        left, right = max(np.ceil(min(ax, bx, cx)), zero), min(np.floor(max(ax, bx, cx)), last_x)
        top, bottom = max(np.ceil(min(ay, by, cy)), zero), min(np.floor(max(ay, by, cy)), last_y)
        wa, wb, wc = grid[a, 2], grid[b, 2], grid[c, 2]
        if (left > right) | (top > bottom) | (min(wa, wb, wc) == 0):
            continue
        scale = np.float32(1) / area
        # The slack closes the cracks that rounding would open along shared edges.
        slack = np.float32(-1e-5)
        for y in range(np.uint32(top), np.uint32(bottom) + np.uint32(1)):
            day, dby, dcy = ay - np.float32(y), by - np.float32(y), cy - np.float32(y)
            for x in range(np.uint32(left), np.uint32(right) + np.uint32(1)):
                dax, dbx, dcx = ax - np.float32(x), bx - np.float32(x), cx - np.float32(x)
                u, v = (dbx * dcy - dby * dcx) * scale, (dcx * day - dcy * dax) * scale
                w = np.float32(1) - u - v
                near, old = u * wa + v * wb + w * wc, nearness[y, x]
                wins = (min(u, v, w) >= slack) & (near > old)
                nearness[y, x] = near if wins else old
                nearest[y, x] = np.int32(f) if wins else nearest[y, x]
    return nearest, nearness


@inline
def _weights(screen: np.ndarray, a: int, b: int, c: int, x: float, y: float) -> tuple[float, float, float]:
    """Perspective-correct barycentric weights of the point (x, y), which lies in the triangle."""
    ax, ay = screen[a, 0] - x, screen[a, 1] - y
    bx, by = screen[b, 0] - x, screen[b, 1] - y
    cx, cy = screen[c, 0] - x, screen[c, 1] - y
    # The floor keeps a sliver's weights finite, and every weight within 0..1.
    u = (abs(bx * cy - by * cx) + np.float32(1e-12)) * screen[a, 2]
    v = (abs(cx * ay - cy * ax) + np.float32(1e-12)) * screen[b, 2]
    w = (abs(ax * by - ay * bx) + np.float32(1e-12)) * screen[c, 2]
    scale = np.float32(1) / (u + v + w)
    return u * scale, v * scale, w * scale


@kernel
def barycentrics(screen: np.ndarray, faces: np.ndarray, nearest: np.ndarray, box: tuple, out: np.ndarray) -> None:
    for y in range(nearest.shape[0]):
        for x in range(nearest.shape[1]):
            f = nearest[y, x]
            if f >= 0:
                px, py = np.float32(box[0] + x + 0.5), np.float32(box[1] + y + 0.5)
                weights = _weights(screen, faces[f, 0], faces[f, 1], faces[f, 2], px, py)
                for k in range(3):
                    out[box[1] + y, box[0] + x, k] = weights[k]


@kernel
def interpolate(face: np.ndarray, weights: np.ndarray, faces: np.ndarray, values: np.ndarray) -> np.ndarray:
    out = np.zeros((face.shape[0], face.shape[1], values.shape[1]), np.float32)
    for y in range(face.shape[0]):
        for x in range(face.shape[1]):
            f = face[y, x]
            if f >= 0:
                a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
                u, v, w = weights[y, x, 0], weights[y, x, 1], weights[y, x, 2]
                for k in range(values.shape[1]):
                    out[y, x, k] = u * values[a, k] + v * values[b, k] + w * values[c, k]
    return out


@inline
def _lattice_cell(table: np.ndarray, face: int, s: np.float32, t: np.float32, steps: int) -> tuple:
    """The three lattice points about the place (s, t) on a face, and their weights."""
    i = min(int(s), steps - 1)
    j = min(int(t), steps - 1 - i)
    s, t, one = s - np.float32(i), t - np.float32(j), np.float32(1)
    a, b = np.uint32(table[face, i + 1, j]), np.uint32(table[face, i, j + 1])
    if s + t <= one or i + j == steps - 1:
        return a, b, np.uint32(table[face, i, j]), s, t, one - s - t
    return a, b, np.uint32(table[face, i + 1, j + 1]), one - t, one - s, s + t - one


@kernel
def shade(
    screen: np.ndarray,
    faces: np.ndarray,
    colours: np.ndarray,
    table: np.ndarray,
    nearest: np.ndarray,
    box: tuple,
    samples: int,
    out: np.ndarray,
) -> None:
    """Average each pixel's covered samples into straight-alpha RGBA. `table` is a `Lattice`'s, or empty."""
    step, steps = np.float32(1 / samples), table.shape[1] - 1
    for y in range(box[3] - box[1]):
        for x in range(box[2] - box[0]):
            red = green = blue = np.float32(0)
            covered = 0
            for j in range(y * samples, (y + 1) * samples):
                for i in range(x * samples, (x + 1) * samples):
                    f = nearest[np.uint32(j), np.uint32(i)]
                    if f < 0:
                        continue
                    g = np.uint32(f)
                    a, b, c = np.uint32(faces[g, 0]), np.uint32(faces[g, 1]), np.uint32(faces[g, 2])
                    px, py = np.float32(box[0] + (i + 0.5) * step), np.float32(box[1] + (j + 0.5) * step)
                    u, v, w = _weights(screen, a, b, c, px, py)
                    if steps > 0:
                        a, b, c, u, v, w = _lattice_cell(table, g, u * np.float32(steps), v * np.float32(steps), steps)
                    red += u * colours[a, 0] + v * colours[b, 0] + w * colours[c, 0]
                    green += u * colours[a, 1] + v * colours[b, 1] + w * colours[c, 1]
                    blue += u * colours[a, 2] + v * colours[b, 2] + w * colours[c, 2]
                    covered += 1
            if covered:
                row, column = box[1] + y, box[0] + x
                out[row, column, 0] = min(max(red / covered + 0.5, 0), 255)
                out[row, column, 1] = min(max(green / covered + 0.5, 0), 255)
                out[row, column, 2] = min(max(blue / covered + 0.5, 0), 255)
                out[row, column, 3] = 255 * covered / samples**2 + 0.5


@kernel
def summed_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    normals = np.zeros_like(vertices)
    for a, b, c in faces:
        for k in range(3):
            i, j = (k + 1) % 3, (k + 2) % 3
            part = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
            part -= (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
            normals[a, k] += part
            normals[b, k] += part
            normals[c, k] += part
    return normals
