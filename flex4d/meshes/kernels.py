"""The rasteriser's inner loops. They release the GIL, so callers draw several views on threads.

A picture is scanned in bands of rows that stay in the cache. A band holds four planes of samples: the nearest face
(-1 for none), its 1 / depth, and the perspective-correct weights of its first two corners.
"""

import numpy as np
from numpy import float32, uint32, uint64

from flex4d.runtime.kernels import fast_math_kernel
from flex4d.runtime.simd import WIDTH, floor, load, maximum, minimum, store, total, where

NEAR = 1e-3  # metres
MAX_FACES = 1 << 24  # that a float32 can count
_EDGE_TOLERANCE = -1e-5  # closes the cracks that rounding would open along shared edges
MAX_SAMPLES = 4
_RECIPROCALS = (1 << 23) // np.arange(MAX_SAMPLES**2 + 1).clip(1)  # 2³² / (512 × the count)
_RAMP = np.arange(WIDTH, dtype=float32)


@fast_math_kernel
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


@fast_math_kernel
def triangles_of(screen: np.ndarray, faces: np.ndarray, box: tuple, samples: int, keep: int) -> np.ndarray:
    """A row of numbers for `scan` for each face that may cover one of the `samples`² points in a pixel of the box.

    `keep` is 0 for every face, 1 for those that face the camera and -1 for those that face away.
    """
    # In these coordinates the sample points lie at whole numbers.
    grid = np.empty_like(screen)
    for i in range(len(screen)):
        grid[i, 0] = (screen[i, 0] - box[0]) * samples - 0.5
        grid[i, 1] = (screen[i, 1] - box[1]) * samples - 0.5
        grid[i, 2] = screen[i, 2]
    last_x, last_y = float32((box[2] - box[0]) * samples - 1), float32((box[3] - box[1]) * samples - 1)
    rows = np.empty((len(faces), 14), float32)
    count = 0
    zero = float32(0)
    for f in range(len(faces)):
        a, b, c = uint32(faces[f, 0]), uint32(faces[f, 1]), uint32(faces[f, 2])
        ax, ay, bx, by, cx, cy = grid[a, 0], grid[a, 1], grid[b, 0], grid[b, 1], grid[c, 0], grid[c, 1]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if area * keep > 0 or area == 0:
            continue
        left, right = max(np.ceil(min(ax, bx, cx)), zero), min(np.floor(max(ax, bx, cx)), last_x)
        top, bottom = max(np.ceil(min(ay, by, cy)), zero), min(np.floor(max(ay, by, cy)), last_y)
        wa, wb, wc = grid[a, 2], grid[b, 2], grid[c, 2]
        scale = float32(1) / area
        gradients = (by - cy) * scale, (cx - bx) * scale, (cy - ay) * scale, (ax - cx) * scale
        row = (top, bottom, left, right, cx, cy, wa, wb, wc, float32(f)) + gradients  # noqa: RUF005
        for k, value in enumerate(row):
            rows[uint64(count), k] = value
        count += (left <= right) & (top <= bottom) & (min(wa, wb, wc) > 0)
    return rows[:count]


@fast_math_kernel
def scan(triangles: np.ndarray, first_row: int, band: np.ndarray) -> None:
    """Fill a band [4, rows, columns]. Its rows reach `WIDTH` samples beyond the box."""
    _, rows, stride = band.shape
    plane = rows * stride
    ramp = load(_RAMP, 0)
    start, end = float32(first_row), float32(first_row + rows - 1)
    flat = band.reshape(-1)
    for i in range(plane):
        flat[i] = -1
    for i in range(plane):
        flat[uint64(plane + i)] = 0
    for k in range(len(triangles)):
        if (triangles[k, 0] > end) | (triangles[k, 1] < start):
            continue
        top, bottom = int(max(triangles[k, 0], start)), int(min(triangles[k, 1], end))
        left, right = int(triangles[k, 2]), triangles[k, 3]
        cx, cy = triangles[k, 4], triangles[k, 5]
        wa, wb, wc = triangles[k, 6], triangles[k, 7], triangles[k, 8]
        face = triangles[k, 9]
        ux, uy, vx, vy = triangles[k, 10], triangles[k, 11], triangles[k, 12], triangles[k, 13]
        for x in range(left, int(right) + 1, WIDTH):
            within = ramp + x <= right
            dx = ramp + x - cx
            for y in range(top, bottom + 1):
                dy = float32(y) - cy
                at = (y - first_row) * stride + x
                u, v = dx * ux + dy * uy, dx * vx + dy * vy
                w = 1 - u - v
                inverse_depth = u * wa + v * wb + w * wc
                old = load(band, plane + at)
                is_nearest = within & (minimum(minimum(u, v), w) >= _EDGE_TOLERANCE) & (inverse_depth > old)
                depth = 1 / inverse_depth
                store(band, at, where(is_nearest, face, load(band, at)))
                store(band, plane + at, where(is_nearest, inverse_depth, old))
                store(band, 2 * plane + at, where(is_nearest, u * wa * depth, load(band, 2 * plane + at)))
                store(band, 3 * plane + at, where(is_nearest, v * wb * depth, load(band, 3 * plane + at)))


@fast_math_kernel
def fragments(
    triangles: np.ndarray, band: np.ndarray, box: tuple, face: np.ndarray, weights: np.ndarray, depth: np.ndarray
) -> None:
    """Scan with one sample a pixel, into whole pictures."""
    for line in range(box[3] - box[1]):
        y = line % band.shape[1]
        if y == 0:
            scan(triangles, line, band)
        for x in range(box[2] - box[0]):
            if band[0, y, x] >= 0:
                row, column = uint64(box[1] + line), uint64(box[0] + x)
                u = min(max(band[2, y, x], float32(0)), float32(1))
                v = min(max(band[3, y, x], float32(0)), float32(1) - u)
                face[row, column] = band[0, y, x]
                depth[row, column] = float32(1) / band[1, y, x]
                weights[row, column, 0], weights[row, column, 1], weights[row, column, 2] = u, v, float32(1) - u - v


@fast_math_kernel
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


@fast_math_kernel
def texels_of(table: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """A `Lattice`'s table with colours in place of its indices.

    A texel holds red, blue and green at bits 0, 10 and 21, in half steps.
    """
    packed = np.zeros(len(colours), np.int32)
    for i in range(len(colours)):
        for k, shift in enumerate((0, 21, 10)):
            value = min(max(colours[i, k] * float32(2) + float32(0.5), float32(0)), float32(510))
            packed[i] |= np.int32(value) << shift
    texels = np.empty(table.size, np.int32)
    points = table.reshape(-1)
    for i in range(len(points)):
        texels[i] = packed[uint32(points[i])]
    return texels.reshape(table.shape)


@fast_math_kernel
def _widened(texel: int) -> int:
    """With 21 bits a channel, so that one product weighs all three: 9 for the value, 8 for a weight, 4 for a sum."""
    return (texel | texel << 32) & (511 | 511 << 21 | 511 << 42)


@fast_math_kernel
def shade(
    triangles: np.ndarray, band: np.ndarray, box: tuple, samples: int, texels: np.ndarray, out: np.ndarray
) -> None:
    """Scan, and average each pixel's covered samples into straight-alpha RGBA words [height, width]."""
    _, rows, stride = band.shape
    plane = rows * stride
    steps = texels.shape[1] - 1
    points = texels.reshape(-1)
    cells = np.empty((4, WIDTH), float32)
    sums = np.zeros(stride, np.int64)
    counts = np.zeros(stride, np.int32)
    row_step = uint64(steps + 1)
    face_step = uint64((steps + 1) ** 2)
    for y in range(box[3] - box[1]):
        left, right = stride, 0
        first_row = y * samples % rows
        if first_row == 0:
            scan(triangles, y * samples, band)
        for row in range(first_row, first_row + samples):
            for x in range(0, stride - WIDTH, WIDTH):
                at = row * stride + x
                if total(load(band, plane + at)) == 0:
                    continue
                left, right = min(left, x), max(right, x + WIDTH)
                # The small triangle of the lattice in which each sample lies, and the weights of two of its corners.
                s, t = (
                    minimum(maximum(load(band, 2 * plane + at), 0), 1) * steps,
                    minimum(maximum(load(band, 3 * plane + at), 0), 1) * steps,
                )
                i = minimum(floor(s), steps - 1)
                j = minimum(floor(t), steps - 1 - i)
                s, t = s - i, t - j
                cell = i * (steps + 1) + j
                upper = (s + t > 1) & (i + j < steps - 1)
                first = floor(256 * where(upper, 1 - t, s) + 0.5)
                store(cells, 0, cell)
                store(cells, WIDTH, where(upper, cell + (steps + 2), cell))
                store(cells, 2 * WIDTH, first)
                store(cells, 3 * WIDTH, minimum(256 * where(upper, 1 - s, t) + 0.5, 256 - first))
                for lane in range(WIDTH):
                    column = uint64(x + lane)
                    face = band[0, uint64(row), column]
                    if face >= 0:
                        own = uint64(int(face)) * face_step
                        corner = own + uint64(int(cells[0, lane]))
                        third = own + uint64(int(cells[1, lane]))
                        a, b = _widened(points[corner + row_step]), _widened(points[corner + uint64(1)])
                        c = _widened(points[third])
                        sums[column] += (a - c) * int(cells[2, lane]) + (b - c) * int(cells[3, lane]) + 256 * c
                        counts[column] += 1
        for x in range(left // samples, min(-(-right // samples), box[2] - box[0])):
            colour = count = 0
            column = uint64(x * samples)
            while column < uint64((x + 1) * samples):
                colour = colour + sums[column]
                count = count + counts[column]
                sums[column] = 0
                counts[column] = 0
                column = column + uint64(1)
            if count:
                word = int(float32(255 * count) / float32(samples**2) + float32(0.5)) << 24
                reciprocal = _RECIPROCALS[count]
                for k in range(3):
                    word |= (colour >> 21 * k & (1 << 21) - 1) * reciprocal + (1 << 31) >> 32 << 8 * k
                out[uint64(box[1] + y), uint64(box[0] + x)] = word


@fast_math_kernel
def normals_of(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    normals = np.zeros_like(vertices)
    for f in range(len(faces)):
        a, b, c = uint32(faces[f, 0]), uint32(faces[f, 1]), uint32(faces[f, 2])
        ux, uy, uz = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], vertices[b, 2] - vertices[a, 2]
        vx, vy, vz = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1], vertices[c, 2] - vertices[a, 2]
        for corner in (a, b, c):
            normals[corner, 0] += uy * vz - uz * vy
            normals[corner, 1] += uz * vx - ux * vz
            normals[corner, 2] += ux * vy - uy * vx
    for i in range(len(normals)):
        scale = float32(1) / (np.sqrt(normals[i, 0] ** 2 + normals[i, 1] ** 2 + normals[i, 2] ** 2) + float32(1e-20))
        for k in range(3):
            normals[i, k] *= scale
    return normals
