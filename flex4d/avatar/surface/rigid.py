"""A subject's rigid motion before one camera: bundle adjustment of its corners over a sliding window.

Corners alone leave open how deep the subject is, and which way it turns. Two weak priors settle that: the corners lie
near the front of each frame's balloon, and the subject's origin lies behind the middle of its silhouette.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

from flex4d.avatar.surface.features import Observation

_WINDOW = 24  # observations
_FREE = 16  # the latest of them, whose poses are adjusted
_ITERATIONS = 5
_MIN_SHARED = 5  # corners, without which the motion is lost
_MIN_DEPTH = 0.02  # of the first: a fit that brings the subject nearer has diverged
_MIN_PARALLAX = np.radians(18)  # through which a corner must have turned for its depth to be known
_MAX_ERROR = 0.012  # of the subject's length: a corner that strays farther is not part of the rigid body
# Standard deviations, as shares of the subject's length.
_CORNER_SIGMA = 0.003
_HEIGHT_SIGMA = 0.4
_CENTROID_SIGMA = 0.01
_STEP_SIGMA = 0.1  # radians, or shares of the depth: damps each iteration


@dataclass
class Chain:
    """Poses over frames in which the subject was never lost. Its unit is the first one's depth."""

    observations: list[Observation] = field(default_factory=list)
    rotations: list[np.ndarray] = field(default_factory=list)  # subject to camera
    origins: list[np.ndarray] = field(default_factory=list)  # the subject's, in the camera's frame
    points: list[np.ndarray] = field(default_factory=list)  # (N, 3) well-placed corners, in the camera's frame


def chains(observations: Iterable[Observation]) -> Iterator[Chain]:
    chain = Chain()
    points: dict[int, np.ndarray] = {}
    for observation in observations:
        if chain.observations and np.isin(observation.ids, chain.observations[-1].ids).sum() < _MIN_SHARED:
            yield chain
            chain, points = Chain(), {}
        _extend(chain, observation)
        points = _adjust(chain, points)
        if not np.min(chain.origins[-_WINDOW:], 0)[2] > _MIN_DEPTH:
            chain, points = Chain(), {}
    if chain.observations:
        yield chain


def _extend(chain: Chain, observation: Observation) -> None:
    """With the last step of the turn repeated."""
    rotation = chain.rotations[-1] if chain.rotations else np.eye(3)
    if len(chain.rotations) > 1:
        rotation = (Rotation.from_matrix(rotation @ chain.rotations[-2].T @ rotation)).as_matrix()
    origin = np.r_[observation.centroid, 1]
    if chain.origins:
        origin = chain.origins[-1] + chain.origins[-1][2] * np.r_[origin[:2] - chain.observations[-1].centroid, 0]
    chain.observations.append(observation)
    chain.rotations.append(rotation)
    chain.origins.append(origin)
    chain.points.append(np.zeros((0, 3)))


def _adjust(chain: Chain, known: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    """Moves the latest poses, and gives the corners' points in the subject's frame, starting from those `known`."""
    window = chain.observations[-_WINDOW:]
    fixed = max(len(window) - _FREE, 1)
    ids, counts = np.unique(np.concatenate([each.ids for each in window]), return_counts=True)
    ids = ids[counts > 1]
    if not len(ids):
        return {}
    places = np.zeros((len(window), len(ids), 3))
    is_seen = np.zeros((len(window), len(ids)), bool)
    for row, each in enumerate(window):
        is_seen[row] = np.isin(ids, each.ids)
        places[row, is_seen[row]] = each.places[np.isin(each.ids, ids)]
    rotations, origins = np.array(chain.rotations[-_WINDOW:]), np.array(chain.origins[-_WINDOW:])

    first = is_seen.argmax(0)
    x, y, height = places[first, np.arange(len(ids))].T
    on_balloon = np.c_[x, y, np.ones(len(ids))] * (origins[first, 2] * (1 + height))[:, None]
    guesses = np.einsum("nji,nj->ni", rotations[first], on_balloon - origins[first])
    points = np.array([known.get(each, guess) for each, guess in zip(ids.tolist(), guesses, strict=True)])

    for iteration in range(_ITERATIONS):
        softness = 2.0 ** (_ITERATIONS - 2 - iteration) + 0.5
        pose_steps, point_steps = _step(window, fixed, places, is_seen, rotations, origins, points, softness)
        rotations[fixed:] = Rotation.from_rotvec(pose_steps[:, :3]).as_matrix() @ rotations[fixed:]
        origins[fixed:] += pose_steps[:, 3:]
        points += point_steps
    chain.rotations[-_WINDOW:], chain.origins[-_WINDOW:] = rotations, origins
    seen = points @ rotations.mT + origins[:, None]
    errors = np.linalg.norm(seen[..., :2] / seen[..., 2:].clip(1e-3) - places[..., :2], axis=2) * is_seen
    is_rigid = errors.max(0) < _MAX_ERROR * window[-1].length
    last = len(window) - 1 - is_seen[::-1].argmax(0)
    is_placed = is_rigid & ((rotations[first, 2] * rotations[last, 2]).sum(1) < np.cos(_MIN_PARALLAX))
    for row in range(-min(len(window), _FREE + 1), 0):
        chain.points[row] = seen[row, is_seen[row] & is_placed]
    return dict(zip(ids.tolist(), points, strict=True))


def _step(
    window: list[Observation],
    fixed: int,
    places: np.ndarray,
    is_seen: np.ndarray,
    rotations: np.ndarray,
    origins: np.ndarray,
    points: np.ndarray,
    softness: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss–Newton steps of the free poses (F, 6) and the points (P, 3), with a Cauchy loss `softness` sigmas wide."""
    lengths = np.array([each.length for each in window])
    rows, columns = np.nonzero(is_seen)
    turned = (rotations[rows] @ points[columns, :, None])[..., 0]
    projected, by_shift = _projection(turned + origins[rows])
    residuals = np.c_[projected, turned[:, 2] / origins[rows, 2]] - places[rows, columns]
    by_turned = np.concatenate([by_shift, (0, 0, 1) / origins[rows, 2, None, None]], 1)
    weights = 1 / (lengths[rows, None] * (_CORNER_SIGMA, _CORNER_SIGMA, _HEIGHT_SIGMA))
    weights /= np.sqrt(1 + np.square(residuals * weights / softness)[:, :2].sum(1, keepdims=True))
    residuals = (residuals * weights)[..., None]
    by_turned *= weights[..., None]
    by_point = by_turned @ rotations[rows]
    by_pose = np.concatenate([np.cross(turned[:, None], by_turned), by_turned * np.array([[1], [1], [0]])], 2)

    point_hessian = _sums(by_point.mT @ by_point, columns, len(points)) + np.eye(3) / _STEP_SIGMA**2
    point_gradient = _sums(by_point.mT @ residuals, columns, len(points))
    pose_hessian = _sums(by_pose.mT @ by_pose, rows, len(window)) + np.eye(6) / _STEP_SIGMA**2
    pose_gradient = _sums(by_pose.mT @ residuals, rows, len(window))
    projected, by_shift = _projection(origins)
    weights = 1 / (_CENTROID_SIGMA * lengths[:, None, None]) ** 2
    pose_hessian[:, 3:, 3:] += weights * by_shift.mT @ by_shift
    pose_gradient[:, 3:] += weights * by_shift.mT @ (projected - [each.centroid for each in window])[..., None]

    # The Schur complement takes the points out.
    free = len(window) - fixed
    blocks = np.zeros((len(points), len(window), 6, 3))
    blocks[columns, rows] = by_pose.mT @ by_point
    coupling = blocks[:, fixed:].reshape(len(points), 6 * free, 3)
    inverse = np.linalg.inv(point_hessian)
    gain = coupling @ inverse
    reduced = block_diag(*pose_hessian[fixed:]) - np.tensordot(gain, coupling, ((0, 2), (0, 2)))
    pose_steps = np.linalg.solve(reduced, (gain @ point_gradient).sum(0) - pose_gradient[fixed:].reshape(-1, 1))
    return pose_steps.reshape(free, 6), -(inverse @ (point_gradient + coupling.mT @ pose_steps))[..., 0]


def _projection(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points (N, 3) on the plane at depth 1, and the Jacobian (N, 2, 3)."""
    depths = points[:, 2:].clip(1e-3)
    projected = points[:, :2] / depths
    identity = np.broadcast_to(np.eye(2), (len(points), 2, 2))
    return projected, np.concatenate([identity, -projected[..., None]], 2) / depths[..., None]


def _sums(blocks: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), (count, len(groups)))
    return (members @ blocks.reshape(len(blocks), -1)).reshape(count, *blocks.shape[1:])
