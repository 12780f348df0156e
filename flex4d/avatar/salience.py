"""The parts that a viewer looks at most, and whose shape they know best: the face and the hands."""

import numpy as np

from flex4d.bodies.skinning import Skeleton

_FACE_DEPTH = 0.04  # metres in front of the head's joint, over which the face begins
_FACE, _HEAD, _HANDS = 6, 1, 2  # what each adds to the salience of the rest


def face_and_hands(skeleton: Skeleton, vertices: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much of each vertex (V, 3) at rest, with its skinning weights, is the face, and how much a hand."""
    head = _from(skeleton, "head")
    in_front = ((skeleton.joints[head, 1] - vertices[:, 1:2]) / _FACE_DEPTH).clip(0, 1)
    return (weights[:, head] * in_front).sum(1), weights[:, _from(skeleton, "wrist")].sum(1)


def salience(skeleton: Skeleton, vertices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(V,) how many Gaussians an area deserves, against the same area of trousers."""
    face, hands = face_and_hands(skeleton, vertices, weights)
    return 1 + _FACE * face + _HEAD * weights[:, _from(skeleton, "head")].sum(1) + _HANDS * hands


def _from(skeleton: Skeleton, name: str) -> np.ndarray:
    """(J,) whether each joint has that name, on either side, or hangs from one that has."""
    found = np.array([own.endswith(name) for own in skeleton.names])
    for joint, parent in enumerate(skeleton.parents[1:], 1):
        found[joint] |= found[parent]
    return found
