"""The cage of quads that joins an animal's rings into one closed skin, and the joints that each ring follows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from flex4d.bodies.quadruped.rings import EAR_ROOT, FORE_ROOT, HIND_ROOT, Part
from flex4d.bodies.quadruped.skeleton import ANATOMY

FLIP = np.array([-1, 1, 1])
_SIDED = ("ear", "fore", "hind")
_LAGS = {"tail": 1, "ear": 0, "fore": -1, "hind": -1}
"""How far each tube's rings are rolled to start at the first corner of their patch."""

_HANDOVERS: dict[str, list[tuple[str, float, float]]] = {
    "body": [
        ("pelvis", 0, 0),
        ("waist", 5, 4),
        ("ribs", 8, 4),
        ("chest", 11, 4),
        ("neck", 14.8, 3.4),
        ("nape", 17.3, 3),
        ("head", 19.8, 2.4),
    ],
    "tail": [("pelvis", 0, 0), ("tail1", -0.7, 2), ("tail2", 1.7, 2.6), ("tail3", 4.0, 2.6), ("tail4", 6.3, 2.6)],
    "ear": [("head", 0, 0), ("ear", -0.4, 1.2)],
    "fore": [("shoulder", 0, 0), ("elbow", 0.4, 2), ("wrist", 5, 1.6), ("forepaw", 8.35, 1.6)],
    "hind": [("hip", 0, 0), ("knee", 1.2, 2.2), ("ankle", 5, 1.8), ("hindpaw", 8.35, 1.6)],
}
"""Along each tube: a joint, the ring at which it takes over from the one before, and over how many rings."""
_GIRDLES = [
    ("collar", 12, 2.2, [0, 0.3, 0.7, 0.9, 0.9, 0.9, 0.7, 0.3, 0]),
    ("shoulder", 12, 2, [0, 0, 0, 0.1, 0.4, 0.75, 0.8, 0.45, 0]),
    ("hip", 2.4, 2.2, [0, 0, 0.08, 0.3, 0.6, 0.85, 0.85, 0.5, 0]),
]
"""Joints that move the trunk's side: about which ring, over how many, and how much from the back round to the belly."""


@dataclass(frozen=True)
class Cage:
    quads: np.ndarray  # (Q, 4) anticlockwise from outside
    points: sparse.csr_array  # (C, P) the cage's corners from the points of `gather`
    rings: dict[str, np.ndarray]  # (rings, around) the points of each tube, such as "body" and "left_ear"


def _tubes(parts: dict[str, Part]) -> dict[str, np.ndarray]:
    tubes = {name: part.rings for name, part in parts.items() if name not in _SIDED}
    return tubes | {
        f"{side}_{name}": parts[name].rings * flip for side, flip in (("left", 1), ("right", FLIP)) for name in _SIDED
    }


def gather(parts: dict[str, Part]) -> tuple[np.ndarray, np.ndarray]:
    """The points (N, P, 3) of all the rings and the joints (N, J, 3), on both sides."""
    points = np.concatenate([rings.reshape(len(rings), -1, 3) for rings in _tubes(parts).values()], 1)
    joints = {name: joint for part in parts.values() for name, joint in part.joints.items()}
    sided = [joints[name.split("_")[-1]] * (FLIP if name.startswith("right") else 1) for name in ANATOMY.joints]
    return points, np.stack(sided, 1)


def _quads(grid: np.ndarray) -> np.ndarray:
    return np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], -1).reshape(-1, 4)


def _border(grid: np.ndarray) -> np.ndarray:
    """In the direction in which the grid's quads turn."""
    return np.concatenate([grid[:-1, 0], grid[-1, :-1], grid[:0:-1, -1], grid[0, :0:-1]])


def _closed(rings: np.ndarray) -> np.ndarray:
    return np.concatenate([rings, rings[:, :1]], 1)


def stitch(parts: dict[str, Part]) -> Cage:
    """Cap the body, cut a patch out of it for each other tube, and join the tube to the hole."""
    rings, count = {}, 0
    for name, tube in _tubes(parts).items():
        rings[name] = count + np.arange(tube[0, ..., 0].size).reshape(tube.shape[1:3])
        count += rings[name].size
    inner: list[np.ndarray] = []

    def cap(loop: np.ndarray, rows: int, columns: int) -> np.ndarray:
        """A grid whose border is the loop. Its inner corners are those of a Coons patch."""
        grid = np.zeros((rows + 1, columns + 1), int)
        grid.flat[_border(np.arange(grid.size).reshape(grid.shape))] = loop
        for row, column in np.ndindex(rows - 1, columns - 1):
            u, v = (row + 1) / rows, (column + 1) / columns
            mix = np.zeros(count)
            mix[grid[[0, -1], column + 1]] += [1 - u, u]
            mix[grid[row + 1, [0, -1]]] += [1 - v, v]
            mix[grid[::rows, ::columns]] -= np.outer([1 - u, u], [1 - v, v])
            grid[row + 1, column + 1] = count + len(inner)
            inner.append(mix)
        return grid

    body = rings["body"]
    rump, nose = cap(np.roll(body[0], 2), 4, 4), cap(np.roll(body[-1], -3)[::-1], 4, 4)
    quads = np.concatenate([_quads(grid) for grid in (_closed(body), rump, nose)])
    roots = {"tail": rump[1:4, :2]}
    for side, half in (("left", body), ("right", np.roll(body[:, ::-1], 1, 1))):
        roots |= {f"{side}_ear": half[EAR_ROOT], f"{side}_fore": half[FORE_ROOT], f"{side}_hind": half[HIND_ROOT]}
    for name, patch in roots.items():
        tube = np.roll(rings[name], _LAGS[name.split("_")[-1]], 1)
        end = cap(tube[-1], len(patch) - 1, patch.shape[1] - 1)
        added = np.concatenate([_quads(_closed(np.vstack([_border(patch), tube])).T), _quads(end)])
        kept = quads[~np.isin(quads, patch).all(1)]
        quads = np.concatenate([kept, added[:, ::-1] if name.startswith("right") else added])
    used, corners = np.unique(quads, return_inverse=True)
    points = sparse.csr_array(sparse.vstack([sparse.eye_array(count), sparse.csr_array(np.array(inner))]))
    return Cage(corners, points[used], rings)


def ring_weights(cage: Cage) -> np.ndarray:
    """(P, J) the skinning weights of the rings' points."""
    weights = np.zeros((cage.points.shape[1], len(ANATOMY.joints)))

    def hand_over(points: np.ndarray, joint: str, share: np.ndarray) -> None:
        weights[points] *= 1 - share[..., None]
        weights[points, ANATOMY.joint[joint]] += share

    for name, rings in cage.rings.items():
        side, _, tube = name.rpartition("_")
        along = np.arange(len(rings))[:, None]
        for joint, ring, width in _HANDOVERS[tube]:
            share = ((along - ring) / width + 0.5).clip(0, 1) if width else np.ones(along.shape)
            hand_over(rings, joint if joint in ANATOMY.joint else f"{side}_{joint}", share)
    body = cage.rings["body"]
    for joint, ring, length, around in _GIRDLES:
        share = np.exp(-(((np.arange(len(body))[:, None] - ring) / length) ** 4)) * around
        hand_over(body[:, : len(around)], f"left_{joint}", share)
        hand_over(body[:, -np.arange(len(around))], f"right_{joint}", share)
    return weights
