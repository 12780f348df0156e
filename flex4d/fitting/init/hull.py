"""Surface points from silhouettes alone, for views that came without any."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_erosion

from flex4d.cameras.camera import nearest_to_rays
from flex4d.fitting.data import Target
from flex4d.runtime.kernels import kernel
from flex4d.views import Points
from flex4d.views.motion import Snapshot, sample, velocities, visibility

_COARSE_SIDE = 64  # voxels
_MASK_ALPHA = 100  # of 255
_FINE_VOXELS = 1_200_000
_FLOW_CAMERAS = 6
_COLOUR_CAMERAS = 12


@kernel
def _carve(
    solid: np.ndarray,
    low: np.ndarray,
    size: float,
    matrices: np.ndarray,
    frames: np.ndarray,
    masks: np.ndarray,
    misses: int,
) -> None:
    """Mark voxels that at least two cameras see inside the silhouette and at most `misses` see outside it.

    `frames` holds each whole picture's left, top, right and bottom in its crop's pixels; beyond it a camera has no say.
    """
    for i in range(solid.shape[0]):
        for j in range(solid.shape[1]):
            for k in range(solid.shape[2]):
                x, y, z = low[0] + i * size, low[1] + j * size, low[2] + k * size
                hits = missed = 0
                for c in range(len(matrices)):
                    depth = matrices[c, 2, 0] * x + matrices[c, 2, 1] * y + matrices[c, 2, 2] * z + matrices[c, 2, 3]
                    u = (
                        matrices[c, 0, 0] * x + matrices[c, 0, 1] * y + matrices[c, 0, 2] * z + matrices[c, 0, 3]
                    ) / depth
                    v = (
                        matrices[c, 1, 0] * x + matrices[c, 1, 1] * y + matrices[c, 1, 2] * z + matrices[c, 1, 3]
                    ) / depth
                    if depth <= 0 or not (frames[c, 0] <= u < frames[c, 2] and frames[c, 1] <= v < frames[c, 3]):
                        continue
                    if 0 <= u < masks.shape[2] and 0 <= v < masks.shape[1] and masks[c, int(v), int(u)]:
                        hits += 1
                    else:
                        missed += 1
                        if missed > misses:
                            break
                solid[i, j, k] = missed <= misses and hits >= max(2, len(matrices) // 2)


def _farthest_first(targets: Sequence[Target], count: int) -> list[Target]:
    """Some targets, each from as far from the earlier ones as can be."""
    directions = np.array([target.camera.forward for target in targets])
    chosen = [0]
    while len(chosen) < min(count, len(targets)):
        similarity = (directions @ directions[chosen].T).max(1)
        similarity[chosen] = np.inf
        chosen.append(int(similarity.argmin()))
    return [targets[index] for index in chosen]


def _surface(targets: Sequence[Target]) -> tuple[np.ndarray, np.ndarray] | None:
    """Positions and normals on the visual hull."""
    cameras = [target.camera for target in targets]
    origins = np.array([camera.position for camera in cameras])
    directions = np.array([c.unproject((c.width / 2, c.height / 2), 1) for c in cameras]) - origins
    centre = nearest_to_rays(origins, directions)
    centre = origins.mean(0) if centre is None else centre  # cameras that face each other
    radius = 0.65 * max(max(c.width / c.fx, c.height / c.fy) * np.linalg.norm(c.position - centre) for c in cameras)
    masks = np.zeros((len(targets), max(c.height for c in cameras), max(c.width for c in cameras)), bool)
    for mask, target in zip(masks, targets, strict=True):
        mask[: target.camera.height, : target.camera.width] = (target.pixels[3] > _MASK_ALPHA) | ~target.known
    matrices = np.array([camera.K @ camera.world_to_camera[:3] for camera in cameras])
    frames = np.array(
        [
            t.camera.project(t.whole.unproject([(0, 0), (t.whole.width, t.whole.height)], 1))[:, :2].ravel()
            for t in targets
        ]
    )

    def carve(low: np.ndarray, high: np.ndarray, size: float, misses: int) -> np.ndarray:
        solid = np.empty(np.ceil((high - low) / size).astype(int) + 1, bool)
        _carve(solid, low, size, matrices, frames, masks, misses)
        return solid

    size = 2 * radius / _COARSE_SIDE
    coarse = np.argwhere(carve(centre - radius, centre + radius, size, len(targets) // 4))
    if not len(coarse):
        return None
    low, high = centre - radius + (coarse.min(0) - 2) * size, centre - radius + (coarse.max(0) + 2) * size
    size = float(np.cbrt((high - low).prod() / _FINE_VOXELS))
    solid = np.pad(carve(low, high, size, len(targets) // 16), 2)
    voxels = np.argwhere(solid & ~binary_erosion(solid))
    offsets = np.argwhere(np.ones((5, 5, 5))) - 2
    flat = (voxels @ solid.strides)[:, None] + offsets @ solid.strides
    normals = -(solid.ravel()[flat].astype(np.float32) @ offsets.astype(np.float32)) + np.array([0, 0, 1e-3])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return (low + (voxels - 2) * size, normals) if len(voxels) else None


def hull_points(frames: dict[int, list[Target]], frame: int, times: Sequence[float], most: int) -> Points | None:
    """Up to `most` points on one frame's hull, or None if its silhouettes have nothing in common."""
    targets = _farthest_first(frames[frame], len(frames[frame]))
    if len(targets) < 2 or targets[0].is_blank:
        return None
    surface = _surface(targets)
    if surface is None:
        return None
    kept = np.linspace(0, len(surface[0]) - 1, min(most, len(surface[0]))).astype(int)
    positions, normals = surface[0][kept], surface[1][kept]
    summed = np.tile((0.5e-6, 0.5e-6, 0.5e-6, 1e-6), (len(positions), 1))
    for target in targets[:_COLOUR_CAMERAS]:
        pixels, weights = visibility(positions, normals, target.camera)
        weights = (weights**3 + 1e-4) * sample(target.known, pixels)
        summed += sample(target.pixels.transpose(1, 2, 0), pixels) * weights[:, None]
    pairs = [
        (Snapshot(now.camera, now.picture, times[frame]), Snapshot(other.camera, other.picture, times[neighbour]))
        for now in targets[:_FLOW_CAMERAS]
        for neighbour in (frame - 1, frame + 1)
        for other in frames.get(neighbour, ())
        if other.index == now.index
    ]
    return Points(positions, velocities(positions, normals, pairs), normals, summed[:, :3] / summed[:, 3:])
