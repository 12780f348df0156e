"""Loop closure: when a subject has turned all the way round, the error gathered on the way is shared out along it."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.surface.features import Frame, followed
from flex4d.avatar.surface.rigid import Chain
from flex4d.meshes import unit

_AWAY = np.radians(140)  # from the start of a loop, beyond which the subject has gone round
_BACK = np.radians(100)  # from the start, within which it may be back there
_MIN_MATCHES = 6
_MIN_SHARE = 0.3  # of the start's points
_MAX_ERROR = 0.012  # of the subject's length


def close_loops(chain: Chain, read: Callable[[int], Frame | None]) -> bool:
    """Corrects the chain in place, and tells whether any loop closed. Each starts where the last one ended."""
    directions = np.array([unit(o) @ r for o, r in zip(chain.origins, chain.rotations, strict=True)])
    travels = np.r_[0, np.arccos((directions[1:] * directions[:-1]).sum(1).clip(-1, 1)).cumsum()]
    start = index = 0
    has_left = is_closed = False
    while index < len(directions):
        returns = []
        while has_left and index < len(directions) and directions[index] @ directions[start] > np.cos(_BACK):
            returns.append(index)
            index += 1
        if returns:
            found = _best_return(chain, start, returns, read)
            if found:
                _share_out(chain, start, *found, travels)
                is_closed = True
            start = index = found[0] if found else returns[len(returns) // 2]
            has_left = False
        has_left = has_left or directions[index] @ directions[start] < np.cos(_AWAY)
        index += 1
    return is_closed


def _best_return(
    chain: Chain, start: int, candidates: list[int], read: Callable[[int], Frame | None]
) -> tuple[int, np.ndarray, np.ndarray] | None:
    """The observation in which most of the start's points are found again, with the rotation and origin they give."""
    points = chain.points[start]
    source = read(chain.observations[start].frame)
    most, best = max(_MIN_MATCHES, _MIN_SHARE * len(points)), None
    for index in candidates:
        target = read(chain.observations[index].frame)
        assert source and target
        places, is_found = followed(points[:, :2] / points[:, 2:], source, target)
        if is_found.sum() < most:
            continue
        centred = points[is_found] - chain.origins[start]
        _, turn, origin = cv2.solvePnP(
            centred, places[is_found], np.eye(3), None, np.zeros(3), chain.origins[start].copy(), True
        )
        rotation = Rotation.from_rotvec(turn.ravel()).as_matrix()
        seen = centred @ rotation.T + origin.ravel()
        errors = np.linalg.norm(seen[:, :2] / seen[:, 2:] - places[is_found], axis=1)
        if (matches := (errors < _MAX_ERROR * target.length).sum()) >= most and origin.ravel()[2] > 0:
            most, best = matches, (index, rotation @ chain.rotations[start], origin.ravel())
    return best


def _share_out(
    chain: Chain, start: int, end: int, rotation: np.ndarray, origin: np.ndarray, travels: np.ndarray
) -> None:
    """Gives `end` that pose. Later poses keep theirs beside it."""
    shares = np.interp(travels[start:], travels[[start, end]], (0, 1))[:, None]
    turn = Rotation.from_matrix(chain.rotations[end].T @ rotation).as_rotvec()
    zoom = origin[2] / chain.origins[end][2]
    shift = chain.rotations[end].T @ (origin - zoom * chain.origins[end])  # of the origin within the subject
    scales = zoom**shares
    rotations = np.array(chain.rotations[start:])
    chain.origins[start:] = scales * chain.origins[start:] + shares * (rotations @ shift)
    chain.rotations[start:] = rotations @ Rotation.from_rotvec(shares * turn).as_matrix()
    chain.points[start:] = [scale * points for scale, points in zip(scales, chain.points[start:], strict=True)]
