"""An avatar's motion as BVH: +Y up, centimetres, a T-pose at rest, and Mixamo's joint names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.model import Avatar
from flex4d.bodies.mixamo import MIXAMO_NAMES
from flex4d.cameras.camera import WORLD_TO_Y_UP
from flex4d.errors import InputError
from flex4d.storage.files import write_bytes

_TO_FILE = 100 * WORLD_TO_Y_UP
_ORDER = "YXZ"  # a body mostly turns about Y, which as the first axis never locks the gimbal


def joint_names(avatar: Avatar) -> list[str]:
    """Mixamo's, in the skeleton's order."""
    if unknown := set(avatar.skeleton.names) - set(MIXAMO_NAMES):
        raise InputError(
            f"The avatar in {avatar.folder} has a joint {min(unknown)!r}, which this flex4d does not know."
        )
    return [MIXAMO_NAMES[name] for name in avatar.skeleton.names]


def write_bvh(path: Path, avatar: Avatar, times: Sequence[float], fps: float) -> None:
    order: list[int] = []
    hierarchy = list(_joint_lines(avatar, 0, order))
    rotations, pelvis = avatar.poses(times)
    turned = Rotation.from_matrix((WORLD_TO_Y_UP @ rotations[:, order] @ WORLD_TO_Y_UP.T).reshape(-1, 3, 3))
    angles = turned.as_euler(_ORDER, suppress_warnings=True).reshape(len(times), -1)
    # Programs interpolate the angles themselves, so these must not jump by a whole turn.
    frames = np.c_[pelvis @ _TO_FILE.T, np.degrees(np.unwrap(angles, axis=0))]
    motion = [f"Frames: {len(frames)}", f"Frame Time: {1 / fps:.8f}", *map(_numbers, frames)]
    write_bytes(path, "\n".join(["HIERARCHY", *hierarchy, "MOTION", *motion, ""]).encode())


def _joint_lines(avatar: Avatar, joint: int, order: list[int]) -> Iterator[str]:
    """A joint and all that hangs from it, each of which is added to `order`."""
    skeleton, surface = avatar.skeleton, avatar.gaussians
    parent = skeleton.parents[joint]
    order.append(joint)
    channels = [f"{axis}position" for axis in "XYZ" if parent < 0] + [f"{axis}rotation" for axis in _ORDER]
    bone = (
        np.zeros(3) if parent < 0 else skeleton.to_t_pose[parent] @ (skeleton.joints[joint] - skeleton.joints[parent])
    )
    inside = [f"OFFSET {_numbers(_TO_FILE @ bone)}", f"CHANNELS {len(channels)} {' '.join(channels)}"]
    children = np.flatnonzero(skeleton.parents == joint).tolist()
    for child in children:
        inside += _joint_lines(avatar, child, order)
    if not len(children):  # it ends about twice as far off as the middle of its skin
        middle = np.average(surface.vertices, 0, surface.weights[:, joint]) - skeleton.joints[joint]
        inside += ["End Site", "{", f"\tOFFSET {_numbers(2 * _TO_FILE @ skeleton.to_t_pose[joint] @ middle)}", "}"]
    yield f"{'ROOT' if parent < 0 else 'JOINT'} {joint_names(avatar)[joint]}"
    yield from ["{", *(f"\t{line}" for line in inside), "}"]


def _numbers(values: np.ndarray) -> str:
    return " ".join(f"{value:.4f}" for value in values)
